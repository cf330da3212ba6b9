/* A certificate and what goes with it. Any thread may use it, while one other reloads it. */
#pragma once

#include "millrace/base/error.h"
#include "millrace/config/security_config.h"
#include "millrace/security/acl.h"

#include <openssl/types.h>

struct tls;

enum tls_role { TLS_SERVER, TLS_CLIENT };

/* Blocks. The config must outlive it. The label is for the log. NULL on failure. */
struct tls *tls_create(const struct tls_config *config, enum tls_role role, const char *label,
                       struct error *error);
/* Takes NULL too. */
void tls_destroy(struct tls *tls);

/*
 * Blocks. Reads the files again, if they have changed, and keeps what it had if they are
 * bad. It warns daily of a certificate that is about to expire.
 */
void tls_refresh(struct tls *tls);

struct tls_status {
    int64_t expiry_seconds; /* of the first in the chain to expire, since 1970 */
    bool is_stale;          /* the files are bad, so an older certificate is in use */
};

struct tls_status tls_status(struct tls *tls);

/* A session with the present certificate. A client gives the host that the server must be. */
SSL *tls_begin(struct tls *tls, const char *host);

/*
 * The principal that the rules give the peer's certificate, or NULL if it showed none, and the
 * user's aliases. The caller frees the text of each. False if no rule takes the subject.
 */
MUST_CHECK bool tls_find_user(const struct tls *tls, const SSL *session, char **principal,
                              struct aliases *aliases, struct error *error);

/* As Java writes it. Free it. */
char *certificate_subject(const X509 *certificate);
