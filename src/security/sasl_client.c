/* The client's side of PLAIN and SCRAM. The messages are named as in RFC 5802 §7. */
#include "scram.h"

#include <stdlib.h>

/* The gs2-header: no channel binding, and no other user to act as. */
#define HEADER "n,,"
#define HEADER_IN_BASE64 "biws"

/* Kafka's limit is far lower, but a hostile broker must not keep a client hashing for ever. */
enum { ITERATIONS_MAX = 1000 * 1000 };

static struct slice make_client_first(struct sasl_exchange *exchange, const char *user,
                                      struct uuid random)
{
    char *name = arena_allocate(&exchange->arena, 3 * strlen(user) + 1), *end = name;

    for (; *user != '\0'; user++) {
        if (*user == ',')
            end = stpcpy(end, "=2C");
        else if (*user == '=')
            end = stpcpy(end, "=3D");
        else
            *end++ = *user;
    }
    exchange->nonce = arena_format(&exchange->arena, "%s", uuid_format(random).text);
    exchange->transcript = arena_format(&exchange->arena, "n=%s,r=%s", name, exchange->nonce.data);
    return arena_format(&exchange->arena, HEADER "%s", exchange->transcript.data);
}

/* Returns null if the server-first-message is malformed or does not extend the client's nonce. */
static struct slice make_client_final(struct sasl_exchange *exchange,
                                      const struct client_config *config, struct slice challenge)
{
    struct arena *arena = &exchange->arena;
    struct credential *credential = &exchange->credential;
    struct slice rest = challenge, nonce = scram_take_value(&rest, 'r');
    struct slice salt = base64_decode(arena, scram_take_value(&rest, 's'));
    struct slice count = scram_take_value(&rest, 'i');
    long iterations =
        strtol((const char *)arena_format(arena, "%.*s", SLICE_PRINT(count)).data, NULL, 10);

    if (nonce.size <= exchange->nonce.size ||
        memcmp(nonce.data, exchange->nonce.data, exchange->nonce.size) != 0 || salt.size == 0 ||
        iterations < SCRAM_MIN_ITERATIONS || iterations > ITERATIONS_MAX)
        return slice_of(NULL, 0);
    *credential = (struct credential){
        .salt = salt, .mechanism = config->mechanism, .iterations = (int32_t)iterations};

    struct scram_key salted =
        scram_salt_password(credential, slice_of_text(config->login.password));
    struct slice answer = arena_format(arena, "c=" HEADER_IN_BASE64 ",r=%.*s", SLICE_PRINT(nonce));

    credential_set_keys(credential, &salted);
    exchange->transcript = arena_format(arena, "%s,%.*s,%s", exchange->transcript.data,
                                        SLICE_PRINT(challenge), answer.data);

    struct scram_key proof =
        scram_xor(scram_sign(config->mechanism, &salted, slice_of_text("Client Key")),
                  scram_sign(config->mechanism, &credential->stored_key, exchange->transcript));

    return arena_format(
        arena, "%s,p=%s", answer.data,
        base64_encode(arena, slice_of(proof.bytes, scram_key_bytes(config->mechanism))).data);
}

/* The signature in the server-final-message proves that the broker has the user's credential. */
static bool verify_server_final(struct sasl_exchange *exchange, struct slice token)
{
    const struct credential *credential = &exchange->credential;
    struct scram_key expected =
        scram_sign(credential->mechanism, &credential->server_key, exchange->transcript);

    return slice_equal(base64_decode(&exchange->arena, scram_take_value(&token, 'v')),
                       slice_of(expected.bytes, scram_key_bytes(credential->mechanism)));
}

enum sasl_step sasl_client_step(struct sasl_exchange *exchange, const struct client_config *config,
                                struct uuid random, struct slice *token)
{
    int step = exchange->steps++;

    if (config->mechanism == MECHANISM_PLAIN && step > 0)
        return SASL_DONE;
    if (config->mechanism == MECHANISM_PLAIN)
        *token = arena_format(&exchange->arena, "%c%s%c%s", '\0', config->login.user, '\0',
                              config->login.password);
    else if (step == 0)
        *token = make_client_first(exchange, config->login.user, random);
    else if (step == 1)
        *token = make_client_final(exchange, config, *token);
    else
        return verify_server_final(exchange, *token) ? SASL_DONE : SASL_FAILED;
    return token->data != NULL ? SASL_SEND : SASL_FAILED;
}
