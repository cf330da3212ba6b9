/*
 * The parser of sasl.jaas.config and of JAAS files, for the broker and for the command line's
 * clients. The setting is one entry, and a file has named sections of them. This is an entry:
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

struct jaas_section {
    const char *name;    /* such as KafkaServer */
    unsigned mechanisms; /* 1 << mechanism for each; the entries of other modules are skipped */
    bool is_found;       /* set if the file has the section */
};

/* The same for one section of a file. Its first login is `own`, and any others are users. This
 * blocks. */
MUST_CHECK bool jaas_read_section(const char *path, struct jaas_section *section,
                                  struct arena *arena, struct jaas *jaas, struct error *error);
