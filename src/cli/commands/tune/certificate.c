/*
 * The certificate of a trial with TLS. A certificate affects only the handshakes, which come before
 * the measurement, so the operator's private key need never be read.
 */
#include "tune.h"

#include <errno.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

enum { RSA_BITS = 2048, LIFETIME_SECONDS = 365 * 24 * 3600 };

static bool sign_for_loopback(X509 *certificate, EVP_PKEY *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_EXTENSION *address = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "IP:127.0.0.1");
    bool ok = address != NULL && X509_set_version(certificate, X509_VERSION_3) == 1 &&
              ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
              X509_gmtime_adj(X509_getm_notBefore(certificate), -LIFETIME_SECONDS) != NULL &&
              X509_gmtime_adj(X509_getm_notAfter(certificate), LIFETIME_SECONDS) != NULL &&
              X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)"millrace tune",
                                         -1, -1, 0) == 1 &&
              X509_set_issuer_name(certificate, name) == 1 &&
              X509_set_pubkey(certificate, key) == 1 &&
              X509_add_ext(certificate, address, -1) == 1 &&
              X509_sign(certificate, key, EVP_sha256()) > 0;

    X509_EXTENSION_free(address);
    return ok;
}

static bool write_pem(const char *path, X509 *certificate, EVP_PKEY *key, struct error *error)
{
    FILE *file = fopen(path, "wxe");
    bool ok = file != NULL && PEM_write_X509(file, certificate) == 1 &&
              PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL) == 1;

    if (file != NULL && fclose(file) != 0)
        ok = false;
    return ok || error_system(error, errno, "cannot write %s", path);
}

bool certificate_write(const char *path, bool needs_rsa, struct error *error)
{
    EVP_PKEY *key = needs_rsa ? EVP_RSA_gen(RSA_BITS) : EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    bool ok = (key != NULL && certificate != NULL && sign_for_loopback(certificate, key)) ||
              error_set(error, "OpenSSL cannot make a certificate for the trials");

    ok = ok && write_pem(path, certificate, key, error);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return ok;
}
