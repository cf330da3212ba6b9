#pragma once

#include "millrace/security/tls.h"

/* Reads and checks all that the config names. NULL on failure. */
SSL_CTX *tls_context_load(const struct tls_config *config, enum tls_role role, struct error *error);

/* When the first of its certificates expires, or INT64_MAX if it has none. */
int64_t tls_context_expiry_seconds(SSL_CTX *context);
