/* The reader of JKS, Java's own format of keystore, which no C library has. */
#pragma once

#include "millrace/base/slice.h"
#include "millrace/security/keystore.h"

#include <openssl/x509.h>

/* What a store of either format holds. Its owner frees each part. */
struct keystore_contents {
    EVP_PKEY *key;            /* the first one; NULL if there is none, or it was not wanted */
    STACK_OF(X509) * chain;   /* of that key, starting with its own certificate */
    STACK_OF(X509) * trusted; /* the certificates without a key, and each key's own */
};

bool jks_is_format(struct slice bytes);

/* Adds to `contents`, whose lists must exist. Without a password, damage may go unnoticed. */
MUST_CHECK bool jks_read(struct slice bytes, struct keystore store,
                         struct keystore_contents *contents, struct error *error);

/* The setting that gives the store's password, for messages. */
static inline const char *keystore_password_key(struct keystore store)
{
    return store.is_truststore ? "ssl.truststore.password" : "ssl.keystore.password";
}
