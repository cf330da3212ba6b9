/* The broker's side of PLAIN and SCRAM. Every token is from a client that has not logged in yet. */
#include "scram.h"

#include <sodium.h>

static struct slice take_until_zero(struct slice *text)
{
    const uint8_t *zero = text->size > 0 ? memchr(text->data, '\0', text->size) : NULL;
    struct slice field = zero != NULL ? slice_of(text->data, zero - text->data) : slice_of(NULL, 0);

    if (zero != NULL)
        *text = slice_skip(*text, field.size + 1);
    return field;
}

bool plain_read(struct slice token, struct slice *user, struct slice *password)
{
    struct slice acts_as = take_until_zero(&token);

    *user = take_until_zero(&token);
    *password = token;
    return user->size > 0 && token.size > 0 && memchr(token.data, '\0', token.size) == NULL &&
           (acts_as.size == 0 || slice_equal(acts_as, *user));
}

/*
 * Decodes "=2C" and "=3D" in a user's name (RFC 5802 §5.1). Returns null if any other "=" occurs.
 */
static struct slice unescape_name(struct arena *arena, struct slice name)
{
    uint8_t *bytes = arena_allocate(arena, name.size + 1);
    size_t size = 0;

    while (name.size > 0) {
        bool is_comma = name.size >= 3 && memcmp(name.data, "=2C", 3) == 0;
        bool is_escape = is_comma || (name.size >= 3 && memcmp(name.data, "=3D", 3) == 0);

        if (name.data[0] == '=' && !is_escape)
            return slice_of(NULL, 0);
        bytes[size++] = is_comma ? ',' : name.data[0];
        name = slice_skip(name, is_escape ? 3 : 1);
    }
    return slice_of(bytes, size);
}

bool scram_read_client_first(struct sasl_exchange *exchange, struct slice token, struct slice *user)
{
    if (token.size == 0 || memchr(token.data, '\0', token.size) != NULL)
        return false;

    struct slice whole = arena_copy(&exchange->arena, token), rest = whole;
    struct slice binding = scram_take_field(&rest), acts_as = scram_take_field(&rest);

    exchange->header = slice_of(whole.data, whole.size - rest.size);
    exchange->transcript = rest;

    struct slice name = scram_take_value(&rest, 'n');

    exchange->nonce = scram_take_value(&rest, 'r');
    *user = unescape_name(&exchange->arena, name);
    /*
     * The broker offers no channel binding. So the client must say "n" (it does not support it) or
     * "y" (it does, but thinks that the server does not).
     */
    return binding.size == 1 && (binding.data[0] == 'n' || binding.data[0] == 'y') &&
           user->size > 0 && exchange->nonce.size > 0 &&
           (acts_as.size == 0 || slice_equal(scram_take_value(&acts_as, 'a'), name));
}

struct slice scram_challenge(struct sasl_exchange *exchange, struct uuid random)
{
    const struct credential *credential = &exchange->credential;
    struct arena *arena = &exchange->arena;

    exchange->nonce =
        arena_format(arena, "%.*s%s", SLICE_PRINT(exchange->nonce), uuid_format(random).text);

    struct slice challenge =
        arena_format(arena, "r=%s,s=%s,i=%d", exchange->nonce.data,
                     base64_encode(arena, credential->salt).data, credential->iterations);

    exchange->transcript =
        arena_format(arena, "%.*s,%s", SLICE_PRINT(exchange->transcript), challenge.data);
    return challenge;
}

static bool ends_with(struct slice text, struct slice end)
{
    return text.size >= end.size && slice_equal(slice_skip(text, text.size - end.size), end);
}

struct slice scram_verify(struct sasl_exchange *exchange, struct slice token)
{
    const struct credential *credential = &exchange->credential;
    enum mechanism mechanism = credential->mechanism;
    struct arena *arena = &exchange->arena;
    const uint8_t *comma = token.data != NULL ? memrchr(token.data, ',', token.size) : NULL;
    struct scram_key key = {0};

    if (comma == NULL || memchr(token.data, '\0', token.size) != NULL)
        return slice_of(NULL, 0);

    struct slice rest = slice_of(token.data, comma - token.data),
                 last = slice_skip(token, rest.size + 1);
    struct slice signed_text =
        arena_format(arena, "%s,%.*s", exchange->transcript.data, SLICE_PRINT(rest));
    struct slice header = base64_decode(arena, scram_take_value(&rest, 'c'));
    struct slice proof = base64_decode(arena, scram_take_value(&last, 'p'));

    /*
     * Only the end of the nonce is compared, because librdkafka before 2.6.1 puts its own part in
     * front a second time.
     */
    if (!slice_equal(header, exchange->header) ||
        !ends_with(scram_take_value(&rest, 'r'), exchange->nonce) ||
        proof.size != scram_key_bytes(mechanism))
        return slice_of(NULL, 0);
    /* RFC 5802 §3: the proof XOR the client's signature is ClientKey, whose hash is StoredKey. */
    memcpy(key.bytes, proof.data, proof.size);
    key = scram_xor(key, scram_sign(mechanism, &credential->stored_key, signed_text));
    key = scram_hash(mechanism, &key);
    if (sodium_memcmp(&key, &credential->stored_key, sizeof(key)) != 0)
        return slice_of(NULL, 0);
    key = scram_sign(mechanism, &credential->server_key, signed_text);
    return arena_format(arena, "v=%s", base64_encode(arena, slice_of(key.bytes, proof.size)).data);
}
