/* OpenSSL reads PKCS12, and jks.c reads JKS. */
#include "jks.h"
#include "millrace/base/whole_file.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <openssl/provider.h>
#include <pthread.h>

static OSSL_PROVIDER *legacy_provider;

/*
 * Java before 17 encrypted a PKCS12 file's certificates with RC2, which OpenSSL keeps in its legacy
 * provider. Loading that adds no cipher suite to TLS, whose lists are given in full.
 */
static void load_legacy_ciphers(void)
{
    legacy_provider = OSSL_PROVIDER_try_load(NULL, "legacy", true);
}

static bool explain_pkcs12(struct keystore store, struct error *error)
{
    unsigned long code = ERR_peek_last_error();

    if (ERR_GET_REASON(code) == PKCS12_R_MAC_VERIFY_FAILURE)
        return error_set(error, store.password ? "%s does not open it" : "it needs %s",
                         keystore_password_key(store));
    return error_set(error, "it is PKCS12, but cannot be decrypted (%s)%s",
                     ERR_reason_error_string(code) ?: "damaged",
                     legacy_provider == NULL ? "; OpenSSL's legacy provider is missing" : "");
}

static bool read_pkcs12(PKCS12 *file, struct keystore store, struct keystore_contents *contents,
                        struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    STACK_OF(X509) *others = NULL;
    X509 *own = NULL;
    const char *password = store.password ?: store.key_password;

    pthread_once(&once, load_legacy_ciphers);
    /* Given a password, OpenSSL 3.0 takes a file that has no MAC for one whose MAC is wrong. */
    if (password != NULL && !PKCS12_mac_present(file) &&
        PKCS12_set_mac(file, password, -1, NULL, 0, 1, NULL) != 1)
        return explain_pkcs12(store, error);
    if (PKCS12_parse(file, password, &contents->key, &own, &others) != 1)
        return explain_pkcs12(store, error);

    /* The file does not say which of the others belong to the key's chain. */
    STACK_OF(X509) *chain =
        own != NULL ? X509_build_chain(own, others, NULL, true, NULL, NULL) : NULL;

    CHECK(X509_add_certs(contents->chain, chain, X509_ADD_FLAG_UP_REF) == 1);
    CHECK(X509_add_certs(contents->trusted, others, X509_ADD_FLAG_UP_REF) == 1);
    CHECK(own == NULL || X509_add_cert(contents->trusted, own, X509_ADD_FLAG_UP_REF) == 1);
    sk_X509_pop_free(chain, X509_free);
    sk_X509_pop_free(others, X509_free);
    X509_free(own);
    return true;
}

static bool write_pem(const struct keystore_contents *contents, struct keystore store, BIO **pem,
                      struct error *error)
{
    STACK_OF(X509) *certificates = store.is_truststore ? contents->trusted : contents->chain;

    if (!store.is_truststore && contents->key == NULL)
        return error_set(error, "it has no private key, so it may be a truststore");
    if (sk_X509_num(certificates) == 0)
        return error_set(error, "it has no certificate%s",
                         store.is_truststore ? "" : " for its private key");
    *pem = BIO_new(BIO_s_mem());
    if (!store.is_truststore)
        CHECK(PEM_write_bio_PrivateKey(*pem, contents->key, NULL, NULL, 0, NULL, NULL) == 1);
    for (int i = 0; i < sk_X509_num(certificates); i++)
        CHECK(PEM_write_bio_X509(*pem, sk_X509_value(certificates, i)) == 1);
    return true;
}

static bool convert(struct slice bytes, struct keystore store, BIO **pem, struct error *error)
{
    if (bytes.size >= 4 && memcmp(bytes.data, "\xce\xce\xce\xce", 4) == 0)
        return error_set(error, "it is JCEKS; convert it to PKCS12 with keytool -importkeystore");

    const uint8_t *next = bytes.data;
    PKCS12 *pkcs12 = d2i_PKCS12(NULL, &next, (long)bytes.size);

    if (pkcs12 == NULL && !jks_is_format(bytes))
        return true;

    struct keystore_contents contents = {.chain = sk_X509_new_null(),
                                         .trusted = sk_X509_new_null()};
    bool ok = (pkcs12 != NULL ? read_pkcs12(pkcs12, store, &contents, error)
                              : jks_read(bytes, store, &contents, error)) &&
              write_pem(&contents, store, pem, error);

    PKCS12_free(pkcs12);
    EVP_PKEY_free(contents.key);
    sk_X509_pop_free(contents.chain, X509_free);
    sk_X509_pop_free(contents.trusted, X509_free);
    return ok;
}

bool keystore_to_pem(struct keystore store, BIO **pem, struct error *error)
{
    byte_vector bytes = {0};

    *pem = NULL;

    bool ok = whole_file_read(store.path, KEYSTORE_MAX_BYTES, &bytes, error) &&
              convert(packed(&bytes), store, pem, error);

    ERR_clear_error();
    VECTOR_FREE(&bytes);
    return ok || error_wrap(error, "cannot read %s", store.path);
}
