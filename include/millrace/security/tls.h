/*
 * The TLS state of one listener or client: its certificate, key, trusted authorities and principal
 * mapping. Any thread may start sessions with it while one thread reloads it. A mutex guards the
 * switch to a new certificate.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/config/security_config.h"
#include "millrace/security/acl.h"

#include <openssl/types.h>

struct tls;

enum tls_role { TLS_SERVER, TLS_CLIENT };

/*
 * Loads the files, and so blocks. The config must outlive the result. The label names the owner in
 * log lines. Returns NULL on failure.
 */
struct tls *tls_create(const struct tls_config *config, enum tls_role role, const char *label,
                       struct error *error);
/* It accepts NULL. */
void tls_destroy(struct tls *tls);

/*
 * Reloads the files if they have changed, and so blocks. If the new files are invalid, the old
 * certificate stays in use. It also warns, once a day, of a certificate that is about to expire.
 */
void tls_refresh(struct tls *tls);

struct tls_status {
    int64_t expiry_seconds; /* the earliest expiry in the chain, as Unix time */
    bool is_stale;          /* the files are bad, so an older certificate is in use */
};

struct tls_status tls_status(struct tls *tls);

/*
 * Starts a session with the current certificate. A client passes the host name that the server's
 * certificate must match, and a server passes NULL.
 */
SSL *tls_begin(struct tls *tls, const char *host);

/*
 * Maps the peer's certificate to a principal and its aliases, by ssl.principal.mapping.rules. The
 * principal is NULL if the peer sent no certificate. The caller frees the text of the principal and
 * of each alias. Returns false if no rule matches the certificate's subject.
 */
MUST_CHECK bool tls_find_user(const struct tls *tls, const SSL *session, char **principal,
                              struct aliases *aliases, struct error *error);

/* The certificate's subject, formatted as Java does it. The caller frees the result. */
char *certificate_subject(const X509 *certificate);
