/*
 * Reads Java's keystores and truststores, in PKCS12 or JKS, by turning them into PEM. As in Java,
 * the format is told from the file's contents, whatever type the settings give it.
 */
#pragma once

#include "millrace/base/error.h"

#include <openssl/types.h>

enum { KEYSTORE_MAX_BYTES = 16 << 20 };

struct keystore {
    const char *path;
    const char *password, *key_password; /* either may be NULL */
    bool is_truststore;
};

/*
 * A keystore gives its first private key, unencrypted, with that key's certificate and chain. A
 * truststore gives the certificates that it trusts. The caller frees `*pem`, which is in memory. It
 * is NULL if the file has neither format, and so may be PEM already. This blocks.
 */
MUST_CHECK bool keystore_to_pem(struct keystore store, BIO **pem, struct error *error);
