/*
 * The parser of sasl.jaas.config, for the broker and for the command line's clients. It reads one
 * entry, such as:
 *
 * PlainLoginModule required username="a" password="b" user_c="d";
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/error.h"
#include "millrace/base/vector.h"
#include "millrace/config/security_config.h"

/* All zeroes is an empty one. Free `users` afterwards. */
struct jaas {
    struct login own;           /* `username` and `password`, or NULLs */
    VECTOR(struct login) users; /* each user_NAME="password" */
};

/*
 * Adds the entry's logins to `jaas`, with their text in the arena. Other options are ignored. An
 * error never quotes the text, since that holds passwords.
 */
MUST_CHECK bool jaas_parse(const char *text, struct arena *arena, struct jaas *jaas,
                           struct error *error);
