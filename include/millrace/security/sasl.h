/*
 * SASL PLAIN (RFC 4616) and SCRAM (RFC 5802 and 7677), for both sides. Pure: tokens in, tokens out.
 * Whatever hashes a password takes milliseconds, so it is not for a shard.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/uuid.h"
#include "millrace/config/security_config.h"

enum { SCRAM_KEY_MAX_BYTES = 64, SCRAM_MIN_ITERATIONS = 4096, SCRAM_MAX_ITERATIONS = 16384 };

/* Only its mechanism's size is used. */
struct scram_key {
    uint8_t bytes[SCRAM_KEY_MAX_BYTES];
};

/* What a broker knows of a password. It does not suffice to log in. */
struct credential {
    struct slice user;
    struct slice salt;
    enum mechanism mechanism;
    int32_t iterations;
    struct scram_key stored_key;
    struct scram_key server_key;
};

size_t scram_key_bytes(enum mechanism mechanism);

/* Hashes a password with the credential's mechanism, salt and iterations. */
struct scram_key scram_salt_password(const struct credential *credential, struct slice password);
void credential_set_keys(struct credential *credential, const struct scram_key *salted_password);
/* Hashes it. */
bool credential_has_password(const struct credential *credential, struct slice password);

/* One that no password matches, and that looks like a user's, so that no one learns who exists. */
struct credential credential_invent(struct arena *arena, struct slice user,
                                    enum mechanism mechanism, struct uuid secret);

/* False if it is malformed, or asks to act as another user. */
MUST_CHECK bool plain_read(struct slice token, struct slice *user, struct slice *password);

/* One side's state. Zero it, and free its arena afterwards. */
struct sasl_exchange {
    struct arena arena;
    struct credential credential;
    bool is_invented;
    struct slice header;     /* of the client's first message */
    struct slice transcript; /* what both sign, so far */
    struct slice nonce;
    int steps;
};

/* The broker reads the user's name, sets the credential, challenges, and verifies. */
MUST_CHECK bool scram_read_hello(struct sasl_exchange *exchange, struct slice token,
                                 struct slice *user);
struct slice scram_challenge(struct sasl_exchange *exchange, struct uuid random);
/* Returns the last token, or null if the proof is wrong. */
struct slice scram_verify(struct sasl_exchange *exchange, struct slice token);

enum sasl_step { SASL_SEND, SASL_DONE, SASL_FAILED };

/* A client takes the broker's token, none at first, and gives its next. It may hash a password. */
enum sasl_step sasl_client_step(struct sasl_exchange *exchange, const struct client_config *config,
                                struct uuid random, struct slice *token);
