/*
 * SASL PLAIN (RFC 4616) and SCRAM (RFC 5802 and 7677), for both the broker and its clients. The
 * functions do no I/O: they take the peer's token and return the next one. Those that hash a
 * password take milliseconds, so a shard must not call them.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/uuid.h"
#include "millrace/config/security_config.h"

enum { SCRAM_KEY_MAX_BYTES = 64, SCRAM_MIN_ITERATIONS = 4096, SCRAM_MAX_ITERATIONS = 16384 };

/* A key or a signature. Only the first scram_key_bytes(mechanism) bytes are used. */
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
/* Whether this is the credential's password. It hashes the password to find out. */
bool credential_has_password(const struct credential *credential, struct slice password);

/*
 * Makes a credential for a user that does not exist. No password matches it, and its salt is the
 * same at each attempt, so a client cannot learn from a failed login which users exist.
 */
struct credential credential_fake(struct arena *arena, struct slice user, enum mechanism mechanism,
                                  struct uuid secret);

/* Parses a PLAIN token. Returns false if it is malformed, or asks to act as another user. */
MUST_CHECK bool plain_read(struct slice token, struct slice *user, struct slice *password);

/* One side's state during a login. Zero it before use, and free its arena afterwards. */
struct sasl_exchange {
    struct arena arena;
    struct credential credential;
    bool is_fake;            /* the credential is from credential_fake */
    struct slice header;     /* the gs2-header of the client's first message */
    struct slice transcript; /* the AuthMessage that both sides sign, as far as it is known */
    struct slice nonce;
    int steps;
};

/*
 * The broker's side of SCRAM has three steps. The first parses the client-first-message and gives
 * the user's name. The caller then sets `credential`.
 */
MUST_CHECK bool scram_read_client_first(struct sasl_exchange *exchange, struct slice token,
                                        struct slice *user);
/* Returns the server-first-message. */
struct slice scram_challenge(struct sasl_exchange *exchange, struct uuid random);
/*
 * Checks the client-final-message. Returns the server-final-message, or null if the proof is wrong.
 */
struct slice scram_verify(struct sasl_exchange *exchange, struct slice token);

enum sasl_step { SASL_SEND, SASL_DONE, SASL_FAILED };

/*
 * The client's side. `token` holds the broker's last token, which the first call ignores. With
 * SASL_SEND it is replaced by the token to send. The call may hash a password.
 */
enum sasl_step sasl_client_step(struct sasl_exchange *exchange, const struct client_config *config,
                                struct uuid random, struct slice *token);
