/* What a broker's settings for TLS and SASL come to, once files are read and passwords hashed. */
#pragma once

#include "millrace/config/config.h"
#include "millrace/security/rules.h"
#include "millrace/security/tls.h"

struct listener_security {
    struct tls *tls;     /* NULL without TLS */
    unsigned mechanisms; /* 0 without SASL */
    struct rules *users; /* those that the file names */
};

/* How a process connects to a broker. */
struct client_credentials {
    const struct client_config *config;
    struct tls *tls; /* NULL without TLS */
};

struct broker_security {
    struct listener_security listeners[CONFIG_MAX_LISTENERS];
    struct client_credentials peers;
    char *file_users; /* see file_users.h */
};

/* These block. After a failure too, call broker_security_close. The config must outlive them. */
MUST_CHECK bool broker_security_open(struct broker_security *security, const struct config *config,
                                     struct error *error);
/* See tls_refresh. */
void broker_security_refresh(const struct broker_security *security);
void broker_security_close(struct broker_security *security);
