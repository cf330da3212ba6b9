/*
 * The TLS and SASL settings of a command that connects with Millrace's own client and not with
 * librdkafka. They come from the same client properties.
 */
#pragma once

#include "millrace/security/listener_security.h"
#include "tool.h"

/* It points into itself, so it must not move once it is open. */
struct client_security {
    struct client_credentials credentials;
    const char *servers;   /* bootstrap.servers, or NULL */
    const char *client_id; /* client.id, or NULL */

    /* Private. */
    struct client_config config;
    json_t *properties;
};

/* Call client_security_close afterwards, whatever the result. */
MUST_CHECK bool client_security_open(struct client_security *security,
                                     const struct common_options *options, struct error *error);
void client_security_close(struct client_security *security);
