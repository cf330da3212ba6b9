/*
 * SCRAM's keys (RFC 5802 §3) and syntax (§5). As in Kafka, names and passwords are not normalised.
 */
#include "scram.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sodium.h>

enum { FAKE_SALT_BYTES = 16 };

static const EVP_MD *digest_of(enum mechanism mechanism)
{
    return mechanism == MECHANISM_SCRAM_256 ? EVP_sha256() : EVP_sha512();
}

size_t scram_key_bytes(enum mechanism mechanism)
{
    return EVP_MD_get_size(digest_of(mechanism));
}

struct scram_key scram_sign(enum mechanism mechanism, const struct scram_key *key,
                            struct slice text)
{
    struct scram_key signature = {0};

    CHECK(HMAC(digest_of(mechanism), key->bytes, (int)scram_key_bytes(mechanism), text.data,
               text.size, signature.bytes, NULL) != NULL);
    return signature;
}

struct scram_key scram_hash(enum mechanism mechanism, const struct scram_key *key)
{
    struct scram_key hash = {0};

    CHECK(EVP_Digest(key->bytes, scram_key_bytes(mechanism), hash.bytes, NULL, digest_of(mechanism),
                     NULL));
    return hash;
}

struct scram_key scram_xor(struct scram_key a, struct scram_key b)
{
    for (size_t i = 0; i < sizeof(a.bytes); i++)
        a.bytes[i] ^= b.bytes[i];
    return a;
}

struct scram_key scram_salt_password(const struct credential *credential, struct slice password)
{
    struct scram_key salted = {0};

    CHECK(PKCS5_PBKDF2_HMAC((const char *)password.data, (int)password.size, credential->salt.data,
                            (int)credential->salt.size, credential->iterations,
                            digest_of(credential->mechanism),
                            (int)scram_key_bytes(credential->mechanism), salted.bytes));
    return salted;
}

void credential_set_keys(struct credential *credential, const struct scram_key *salted_password)
{
    enum mechanism mechanism = credential->mechanism;
    struct scram_key client_key =
        scram_sign(mechanism, salted_password, slice_of_text("Client Key"));

    credential->stored_key = scram_hash(mechanism, &client_key);
    credential->server_key = scram_sign(mechanism, salted_password, slice_of_text("Server Key"));
}

bool credential_has_password(const struct credential *credential, struct slice password)
{
    struct credential offered = *credential;
    struct scram_key salted = scram_salt_password(credential, password);

    credential_set_keys(&offered, &salted);
    return sodium_memcmp(&offered.stored_key, &credential->stored_key, sizeof(struct scram_key)) ==
           0;
}

struct credential credential_fake(struct arena *arena, struct slice user, enum mechanism mechanism,
                                  struct uuid secret)
{
    struct scram_key key = {0};

    memcpy(key.bytes, &secret, sizeof(secret));
    key = scram_sign(mechanism, &key, user);
    return (struct credential){.user = user,
                               .salt = arena_copy(arena, slice_of(key.bytes, FAKE_SALT_BYTES)),
                               .mechanism = mechanism,
                               .iterations = SCRAM_MIN_ITERATIONS};
}

struct slice base64_encode(struct arena *arena, struct slice bytes)
{
    size_t room = sodium_base64_ENCODED_LEN(bytes.size, sodium_base64_VARIANT_ORIGINAL);

    return slice_of_text(sodium_bin2base64(arena_allocate(arena, room), room, bytes.data,
                                           bytes.size, sodium_base64_VARIANT_ORIGINAL));
}

struct slice base64_decode(struct arena *arena, struct slice text)
{
    uint8_t *bytes = arena_allocate(arena, text.size + 1);
    size_t size;

    if (text.data == NULL ||
        sodium_base642bin(bytes, text.size, (const char *)text.data, text.size, NULL, &size, NULL,
                          sodium_base64_VARIANT_ORIGINAL) != 0)
        return slice_of(NULL, 0);
    return slice_of(bytes, size);
}

struct slice scram_take_field(struct slice *text)
{
    if (text->size == 0)
        return slice_of(NULL, 0);

    const uint8_t *comma = memchr(text->data, ',', text->size);
    struct slice field =
        slice_of(text->data, comma != NULL ? (size_t)(comma - text->data) : text->size);

    *text = slice_skip(*text, field.size + (comma != NULL));
    return field;
}

struct slice scram_take_value(struct slice *text, char letter)
{
    struct slice field = scram_take_field(text);

    return field.size > 2 && field.data[0] == (uint8_t)letter && field.data[1] == '='
               ? slice_skip(field, 2)
               : slice_of(NULL, 0);
}
