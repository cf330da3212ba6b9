/* What a broker's settings for TLS and SASL come to, once files are read and passwords hashed. */
#pragma once

#include "millrace/config/config.h"
#include "millrace/security/rules.h"
#include "millrace/security/tls.h"

struct guard {
    struct tls *tls;     /* NULL without TLS */
    unsigned mechanisms; /* 0 without SASL */
    struct rules *users; /* those that the file names */
};

/* How a process connects to a broker. */
struct passport {
    const struct client_config *config;
    struct tls *tls; /* NULL without TLS */
};

struct guards {
    struct guard listeners[CONFIG_MAX_LISTENERS];
    struct passport peers;
    char *file_users; /* see file_users.h */
};

/* These block. After a failure too, call guards_close. The config must outlive them. */
MUST_CHECK bool guards_open(struct guards *guards, const struct config *config,
                            struct error *error);
/* See tls_refresh. */
void guards_refresh(const struct guards *guards);
void guards_close(struct guards *guards);
