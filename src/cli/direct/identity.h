/* Client properties, for the commands that connect without librdkafka. */
#pragma once

#include "millrace/security/guards.h"
#include "tools/tool.h"

/* It must not move once it is open. */
struct identity {
    struct passport passport;
    const char *servers;   /* NULL unless they were given */
    const char *client_id; /* likewise */

    /* Private. */
    struct client_config config;
    json_t *properties;
};

/* Call identity_close afterwards, whatever the result. */
MUST_CHECK bool identity_open(struct identity *identity, const struct common_options *options,
                              struct error *error);
void identity_close(struct identity *identity);
