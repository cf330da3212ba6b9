/*
 * A broker's TLS and SASL settings in the form that connections use, with the certificates loaded
 * and the passwords hashed. They are built once at start-up, and any thread may then read them.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/security/rules.h"
#include "millrace/security/tls.h"

/* How one listener secures and authenticates its connections. */
struct listener_security {
    struct tls *tls;     /* NULL without TLS */
    unsigned mechanisms; /* a bit for each `enum mechanism`; 0 without SASL */
    struct rules *users; /* the credentials of the users in sasl.jaas.config */
};

/* The TLS and SASL settings with which a tool, or another broker, connects to a broker. */
struct client_credentials {
    const struct client_config *config;
    struct tls *tls; /* NULL without TLS */
};

struct broker_security {
    struct listener_security listeners[CONFIG_MAX_LISTENERS];
    struct client_credentials peers; /* for connections to other brokers */
    char *file_users;                /* see file_users.h */
};

/*
 * These block. Call broker_security_close even after a failure. The config must outlive the result.
 */
MUST_CHECK bool broker_security_open(struct broker_security *security, const struct config *config,
                                     struct error *error);
/* Reloads each certificate whose files have changed, as tls_refresh does. */
void broker_security_refresh(const struct broker_security *security);
void broker_security_close(struct broker_security *security);
