/*
 * The file has a magic number, a version and a count of entries, and after the entries a digest of
 * the password and all that came before. An entry has a tag, an alias and a date. Then follows
 * either one certificate, or an encrypted private key and its chain. Numbers are big-endian.
 */
#include "jks.h"

#include "millrace/base/packing.h"

#include <openssl/pkcs12.h>
#include <openssl/sha.h>

enum { TAG_KEY = 1, TAG_CERTIFICATE = 2 };

struct reader {
    struct unpacker in;
    int32_t version;
    struct slice password, key_password; /* in UTF-16BE */
    const char *key_advice;              /* for when the key cannot be decrypted */
    bool wants_key;
    struct keystore_contents *contents;
};

bool jks_is_format(struct slice bytes)
{
    return bytes.size >= 4 && memcmp(bytes.data, "\xfe\xed\xfe\xed", 4) == 0;
}

/* Release its bytes with OPENSSL_free. */
static struct slice to_utf16(const char *password)
{
    int size = 0;
    const uint8_t *bytes = OPENSSL_utf82uni(password, -1, NULL, &size);

    /* OpenSSL ends it with a zero character. It fails only on what is not Unicode. */
    return slice_of(bytes, bytes != NULL ? size - 2 : 0);
}

static void digest_of(const struct slice parts[], size_t count, uint8_t digest[SHA_DIGEST_LENGTH])
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();

    CHECK(EVP_DigestInit(context, EVP_sha1()) == 1);
    for (size_t i = 0; i < count; i++)
        CHECK(EVP_DigestUpdate(context, parts[i].data, parts[i].size) == 1);
    CHECK(EVP_DigestFinal(context, digest, NULL) == 1);
    EVP_MD_CTX_free(context);
}

static bool has_digest(const struct slice parts[], size_t count, const uint8_t *expected)
{
    uint8_t digest[SHA_DIGEST_LENGTH];

    digest_of(parts, count, digest);
    return memcmp(digest, expected, sizeof(digest)) == 0;
}

/*
 * `sealed` is a salt, the key, and a digest of the password and the key. The key is XORed with a
 * series of digests, each of the password and the digest before it, starting from the salt.
 */
static EVP_PKEY *unseal(struct slice sealed, struct slice password)
{
    if (sealed.size <= 2UL * SHA_DIGEST_LENGTH)
        return NULL;

    size_t size = sealed.size - 2UL * SHA_DIGEST_LENGTH;
    uint8_t *plain = NEW_ARRAY(uint8_t, size), mask[SHA_DIGEST_LENGTH];
    const uint8_t *next = plain;

    memcpy(mask, sealed.data, sizeof(mask));
    for (size_t i = 0; i < size; i++) {
        if (i % sizeof(mask) == 0)
            digest_of((struct slice[]){password, slice_of(mask, sizeof(mask))}, 2, mask);
        plain[i] = sealed.data[sizeof(mask) + i] ^ mask[i % sizeof(mask)];
    }

    EVP_PKEY *key = has_digest((struct slice[]){password, slice_of(plain, size)}, 2,
                               sealed.data + sizeof(mask) + size)
                        ? d2i_AutoPrivateKey(NULL, &next, (long)size)
                        : NULL;

    OPENSSL_cleanse(plain, size);
    free(plain);
    return key;
}

/* The sealed key is wrapped in PKCS #8's EncryptedPrivateKeyInfo, which OpenSSL calls X509_SIG. */
static EVP_PKEY *decrypt_key(struct slice wrapped, struct slice password)
{
    X509_SIG *info = d2i_X509_SIG(NULL, &wrapped.data, (long)wrapped.size);
    const ASN1_OCTET_STRING *sealed;

    if (info == NULL)
        return NULL;
    X509_SIG_get0(info, NULL, &sealed);

    EVP_PKEY *key =
        unseal(slice_of(ASN1_STRING_get0_data(sealed), ASN1_STRING_length(sealed)), password);

    X509_SIG_free(info);
    return key;
}

static void skip_text(struct unpacker *in)
{
    unpack_bytes(in, (uint16_t)unpack_i16(in));
}

static struct slice take_block(struct unpacker *in)
{
    return unpack_bytes(in, (uint32_t)unpack_i32(in));
}

static void take_certificate(struct reader *reader, bool is_trusted, bool is_in_chain)
{
    if (reader->version == 2)
        skip_text(&reader->in); /* its type, which is always X.509 */

    struct slice der = take_block(&reader->in);
    X509 *certificate = reader->in.failed ? NULL : d2i_X509(NULL, &der.data, (long)der.size);

    reader->in.failed |= certificate == NULL;
    if (certificate != NULL && is_trusted)
        CHECK(X509_add_cert(reader->contents->trusted, certificate, X509_ADD_FLAG_UP_REF) == 1);
    if (certificate != NULL && is_in_chain)
        CHECK(X509_add_cert(reader->contents->chain, certificate, X509_ADD_FLAG_UP_REF) == 1);
    X509_free(certificate);
}

static bool take_key(struct reader *reader, struct error *error)
{
    struct slice wrapped = take_block(&reader->in);
    bool is_wanted = reader->wants_key && reader->contents->key == NULL;

    for (int32_t i = 0, count = unpack_i32(&reader->in); i < count && !reader->in.failed; i++)
        take_certificate(reader, i == 0, is_wanted);
    if (!is_wanted || reader->in.failed)
        return true;
    reader->contents->key = decrypt_key(wrapped, reader->key_password);
    return reader->contents->key != NULL || error_set(error, "%s", reader->key_advice);
}

static bool take_entries(struct reader *reader, struct error *error)
{
    struct unpacker *in = &reader->in;

    unpack_i32(in); /* the magic number */
    reader->version = unpack_i32(in);
    in->failed |= reader->version != 1 && reader->version != 2;
    for (int32_t count = unpack_i32(in); count > 0 && !in->failed; count--) {
        int32_t tag = unpack_i32(in);

        skip_text(in);  /* the alias */
        unpack_i64(in); /* the date */
        if (tag == TAG_CERTIFICATE)
            take_certificate(reader, true, false);
        else if (tag != TAG_KEY)
            in->failed = true;
        else if (!take_key(reader, error))
            return false;
    }
    return (!in->failed && in->rest.size >= SHA_DIGEST_LENGTH) ||
           error_set(error, "it is JKS, but is damaged or cut short");
}

static const char *advise_on_key(struct keystore store)
{
    if (store.key_password != NULL)
        return "ssl.key.password does not open its private key";
    return store.password != NULL ? "its private key has another password; set ssl.key.password"
                                  : "it needs ssl.keystore.password";
}

bool jks_read(struct slice bytes, struct keystore store, struct keystore_contents *contents,
              struct error *error)
{
    struct reader reader = {.in = {.rest = bytes},
                            .password = to_utf16(store.password ?: ""),
                            .key_password = to_utf16(store.key_password ?: store.password ?: ""),
                            .key_advice = advise_on_key(store),
.wants_key = !store.is_truststore,
                            .contents = contents};
    struct slice body =
        slice_of(bytes.data, bytes.size - MIN(bytes.size, (size_t)SHA_DIGEST_LENGTH));
    const struct slice digested[] = {reader.password, slice_of_text("Mighty Aphrodite"), body};
    bool is_intact =
        store.password == NULL || (body.size > 0 && has_digest(digested, 3, body.data + body.size));
    bool ok = is_intact ? take_entries(&reader, error)
                        : error_set(error, "%s does not open it, or it is damaged",
                                    keystore_password_key(store));

    OPENSSL_clear_free((void *)reader.password.data, reader.password.size);
    OPENSSL_clear_free((void *)reader.key_password.data, reader.key_password.size);
    return ok;
}
