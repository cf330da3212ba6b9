/* Builds an OpenSSL context from Kafka's ssl.* settings. Loading reads files, and so blocks. */
#pragma once

#include "millrace/security/tls.h"

/* Reads and checks every certificate and key that the config names. Returns NULL on failure. */
SSL_CTX *tls_context_load(const struct tls_config *config, enum tls_role role, struct error *error);

/* When the first of its certificates expires, or INT64_MAX if it has none. */
int64_t tls_context_expiry_seconds(SSL_CTX *context);
