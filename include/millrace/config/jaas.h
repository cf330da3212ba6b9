/* A JAAS entry, such as: PlainLoginModule required username="a" password="b" user_c="d"; */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/error.h"
#include "millrace/base/vector.h"
#include "millrace/config/security_config.h"

/* All zeroes is an empty one. Free `users` afterwards. */
struct jaas {
    struct login own;
    VECTOR(struct login) users;
};

/* Adds what the text says, in the arena. An error never quotes it, since it holds passwords. */
MUST_CHECK bool jaas_parse(const char *text, struct arena *arena, struct jaas *jaas,
                           struct error *error);
