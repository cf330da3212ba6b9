/*
 * Certificates and keys are read as PEM, from a file, from the text of a setting, or from what
 * keystore.c makes of a Java store. Each error names the file or the setting that is at fault.
 */
#include "tls_context.h"

#include "millrace/base/packing.h"
#include "millrace/security/keystore.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <time.h>

/* AES-128 first: it is the fastest, and strong enough. */
#define DEFAULT_SUITES_1_3 \
    "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define DEFAULT_SUITES_1_2 "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20"

enum { PEM_LINE_BYTES = 64 };

/* Describes a failure, with OpenSSL's reason if it has one. Returns false. */
static bool explain(struct error *error, struct pem pem, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    error_describe(error, 0, "%s %s%s%s%s", pem.path ?: "the PEM text in the settings", what,
                   reason ? " (" : "", reason ?: "", reason ? ")" : "");
    ERR_clear_error();
    return false;
}

/* PEM text from a properties file has lost its line breaks. This puts them back for OpenSSL. */
static BIO *open_text(const char *text)
{
    BIO *lines = BIO_new(BIO_s_mem());
    const char *end;

    for (int column = 0; *text != '\0';) {
        if (strncmp(text, "-----", 5) == 0 && (end = strstr(text + 5, "-----")) != NULL) {
            BIO_printf(lines, "%s%.*s\n", column > 0 ? "\n" : "", (int)(end + 5 - text), text);
            text = end + 5;
            column = 0;
        } else if (!isspace((uint8_t)*text++)) {
            column = (column + 1) % PEM_LINE_BYTES;
            BIO_printf(lines, "%c%s", text[-1], column == 0 ? "\n" : "");
        }
    }
    return lines;
}

/* `pem` is one of the config's three fields. */
static BIO *open_pem(const struct tls_config *config, const struct pem *source, struct error *error)
{
    struct pem pem = *source;
    bool is_truststore = source == &config->trust;
    struct keystore store = {.path = pem.path,
                             .password = is_truststore ? config->truststore_password
                                                       : config->keystore_password,
                             .key_password = is_truststore ? NULL : config->key_password,
                             .is_truststore = is_truststore};
    BIO *input;

    if (pem.text != NULL)
        return open_text(pem.text);
    if (!keystore_to_pem(store, &input, error))
        return NULL;
    if (input == NULL && (input = BIO_new_file(pem.path, "r")) == NULL)
        error_describe(error, errno, "cannot read %s", pem.path);
    ERR_clear_error();
    return input;
}

/* Returns at least one certificate, or NULL on failure. */
static STACK_OF(X509) * read_certificates(const struct tls_config *config, const struct pem *source,
                                          struct error *error)
{
    BIO *input = open_pem(config, source, error);

    if (input == NULL)
        return NULL;

    STACK_OF(X509) *certificates = sk_X509_new_null();

    for (X509 *each; (each = PEM_read_bio_X509(input, NULL, NULL, "")) != NULL;)
        sk_X509_push(certificates, each);
    BIO_free(input);

    bool is_at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;

    if (is_at_end)
        ERR_clear_error();
    if (is_at_end && sk_X509_num(certificates) > 0)
        return certificates;
    explain(error, *source,
            is_at_end ? "has no certificate in PEM, and is not a whole PKCS12 or JKS file"
                      : "has a damaged certificate");
    sk_X509_pop_free(certificates, X509_free);
    return NULL;
}

static EVP_PKEY *read_key(const struct tls_config *config, struct error *error)
{
    BIO *input = open_pem(config, &config->key, error);

    if (input == NULL)
        return NULL;

    /* With no password at all, OpenSSL would ask the terminal for one. */
    EVP_PKEY *key =
        PEM_read_bio_PrivateKey(input, NULL, NULL, (void *)(config->key_password ?: ""));

    BIO_free(input);
    if (key == NULL)
        explain(error, config->key,
                "has no private key in PEM, or ssl.key.password does not open it");
    return key;
}

static bool use_identity(SSL_CTX *context, const struct tls_config *config, struct error *error)
{
    STACK_OF(X509) *chain = read_certificates(config, &config->chain, error);
    EVP_PKEY *key = chain != NULL ? read_key(config, error) : NULL;
    X509 *own = key != NULL ? sk_X509_shift(chain) : NULL;
    bool ok =
        key != NULL &&
        (X509_check_private_key(own, key) == 1 ||
         explain(error, config->chain, "does not start with the certificate of the private key")) &&
        (SSL_CTX_use_cert_and_key(context, own, key, chain, 1) == 1 ||
         explain(error, config->chain, "cannot be used"));

    X509_free(own);
    EVP_PKEY_free(key);
    sk_X509_pop_free(chain, X509_free);
    return ok;
}

static bool use_trust(SSL_CTX *context, const struct tls_config *config, struct error *error)
{
    if (!pem_is_given(config->trust))
        return SSL_CTX_set_default_verify_paths(context) == 1 ||
               error_set(error, "cannot read the system's authorities");

    STACK_OF(X509) *authorities = read_certificates(config, &config->trust, error);

    for (int i = 0; i < sk_X509_num(authorities); i++) {
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), sk_X509_value(authorities, i));
        SSL_CTX_add_client_CA(context, sk_X509_value(authorities, i));
    }
    /* As in Java, every listed certificate is trusted, even if it is not a root. */
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
    sk_X509_pop_free(authorities, X509_free);
    return authorities != NULL;
}

/*
 * Splits ssl.cipher.suites into the two lists that OpenSSL takes: lists[0] for TLS 1.2 and lists[1]
 * for TLS 1.3. Only the standard names of 1.2 contain "_WITH_".
 */
static bool split_suites(const char *names, byte_vector lists[2], struct error *error)
{
    char *copy = memory_format("%s", names), *rest = copy;
    bool ok = true;

    for (const char *name; ok && (name = strtok_r(rest, ", \t", &rest)) != NULL;) {
        const char *own_name = OPENSSL_cipher_name(name);
        byte_vector *list = &lists[strstr(name, "_WITH_") == NULL];

        ok = strcmp(own_name, "(NONE)") != 0 ||
             error_set(error, "ssl.cipher.suites: %s is unknown", name);
        pack_bytes(list, slice_of_text(list->count > 0 ? ":" : ""));
        pack_bytes(list, slice_of_text(own_name));
    }
    free(copy);
    return ok;
}

static bool use_suites(SSL_CTX *context, const struct tls_config *config, struct error *error)
{
    byte_vector lists[2] = {0};

    if (config->cipher_suites == NULL) {
        pack_bytes(&lists[0], slice_of_text(DEFAULT_SUITES_1_2));
        pack_bytes(&lists[1], slice_of_text(DEFAULT_SUITES_1_3));
    }

    bool ok = config->cipher_suites == NULL || split_suites(config->cipher_suites, lists, error);
    bool has_1_2 = lists[0].count > 0 && !config->refuses_1_2,
         has_1_3 = lists[1].count > 0 && !config->refuses_1_3;

    VECTOR_PUSH(&lists[0], '\0');
    VECTOR_PUSH(&lists[1], '\0');
    ok = ok &&
         (((has_1_2 || has_1_3) &&
           (!has_1_2 || SSL_CTX_set_cipher_list(context, (char *)lists[0].items) == 1) &&
           (!has_1_3 || SSL_CTX_set_ciphersuites(context, (char *)lists[1].items) == 1)) ||
          error_set(error, "none of ssl.cipher.suites can be used with ssl.enabled.protocols"));
    SSL_CTX_set_min_proto_version(context, has_1_2 ? TLS1_2_VERSION : TLS1_3_VERSION);
    SSL_CTX_set_max_proto_version(context, has_1_3 ? TLS1_3_VERSION : TLS1_2_VERSION);
    VECTOR_FREE(&lists[0]);
    VECTOR_FREE(&lists[1]);
    return ok;
}

/*
 * Offers the server every cipher suite, from a client in memory. It fails if no client could
 * connect, such as when the suites are all for RSA and the key is not.
 */
static bool check_handshake(SSL_CTX *context, const struct tls_config *config, struct error *error)
{
    SSL_CTX *lenient = SSL_CTX_new(TLS_client_method());
    BIO *client_end, *server_end;

    SSL_CTX_set_security_level(lenient, 0);
    CHECK(SSL_CTX_set_cipher_list(lenient, "ALL:COMPLEMENTOFALL") == 1);
    CHECK(SSL_CTX_set_ciphersuites(lenient, DEFAULT_SUITES_1_3
                                   ":TLS_AES_128_CCM_SHA256:TLS_AES_128_CCM_8_SHA256") == 1);
    CHECK(BIO_new_bio_pair(&client_end, 0, &server_end, 0) == 1);

    SSL *client = SSL_new(lenient), *server = SSL_new(context);

    SSL_set_bio(client, client_end, client_end);
    SSL_set_bio(server, server_end, server_end);
    ERR_clear_error();
    SSL_connect(client);

    bool ok = SSL_get_error(server, SSL_accept(server)) != SSL_ERROR_SSL ||
              explain(error, config->chain,
                      "has a key that no client could use with ssl.cipher.suites and "
                      "ssl.enabled.protocols");

    SSL_free(client);
    SSL_free(server);
    SSL_CTX_free(lenient);
    return ok;
}

SSL_CTX *tls_context_load(const struct tls_config *config, enum tls_role role, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(role == TLS_SERVER ? TLS_server_method() : TLS_client_method());
    bool verifies = role == TLS_CLIENT || config->client_auth != CLIENT_AUTH_NONE;
    bool requires_certificate = config->client_auth == CLIENT_AUTH_REQUIRED;

    CHECK(context != NULL);
    /*
     * Resumption is off, because a resumed session would stay trusted after its certificates are
     * not.
     */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_verify(context,
                       verifies ? SSL_VERIFY_PEER |
                                      (requires_certificate ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0)
                                : SSL_VERIFY_NONE,
                       NULL);
    if (use_suites(context, config, error) &&
        (!pem_is_given(config->chain) || use_identity(context, config, error)) &&
        (!verifies || use_trust(context, config, error)) &&
        (role == TLS_CLIENT || check_handshake(context, config, error)))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

static int64_t expiry_of(const X509 *certificate)
{
    struct tm calendar;

    return certificate != NULL && ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &calendar) == 1
               ? timegm(&calendar)
               : INT64_MAX;
}

int64_t tls_context_expiry_seconds(SSL_CTX *context)
{
    int64_t earliest = expiry_of(SSL_CTX_get0_certificate(context));
    STACK_OF(X509) *chain = NULL;

    SSL_CTX_get0_chain_certs(context, &chain);
    for (int i = 0; i < sk_X509_num(chain); i++)
        earliest = MIN(earliest, expiry_of(sk_X509_value(chain, i)));
    return earliest;
}
