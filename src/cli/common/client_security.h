/* Client properties, for the commands that connect without librdkafka. */
#pragma once

#include "millrace/security/listener_security.h"
#include "tool.h"

/* It must not move once it is open. */
struct identity {
    struct client_credentials credentials;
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
