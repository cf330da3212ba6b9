/*
 * Calls to etcd's JSON gateway. A call goes to the endpoint that last worked, logs in if etcd asks
 * for that, and moves on to the next endpoint if the failure is that member's own.
 */
#pragma once

#include "gateway_http.h"

#include <stdatomic.h>

/* What all threads know of the endpoints, so that one thread's timeout spares the others theirs. */
struct etcd_endpoints {
    const struct etcd_config *config;
    atomic_size_t current;    /* the one to try first */
    atomic_bool has_answered; /* since it became current */
    atomic_llong login_ms;    /* how long the last login took */
};

/* One thread uses it at a time. Set the first three fields, and zero the rest. */
struct gateway {
    struct etcd_endpoints *endpoints;
    int64_t timeout_ms; /* for each endpoint */
    bool checks_version;

    struct http_client http;
    size_t endpoint;         /* of the latest request */
    uint64_t recent_members; /* a bit for each endpoint whose version has passed the check */
    struct error login_refusal;
    /* Until this time, a login is not tried again and fails with that refusal. */
    int64_t next_login_ms;
};

enum call_kind {
    CALL_ONCE, /* it goes to another endpoint only if it cannot have taken effect at the first */
    CALL_REPEATABLE,
    CALL_STREAM, /* repeatable; it returns the first message, and `http` gets the others */
};

/*
 * Blocks, and takes over the request's reference. On failure it returns NULL, and the error's code
 * is EAGAIN if waiting may help.
 */
json_t *gateway_call(struct gateway *gateway, const char *path, json_t *request,
                     enum call_kind kind, struct error *error);

/*
 * These follow the gateway's JSON: bytes are base64, 64-bit numbers are strings, and a field with
 * its default value is left out.
 */
json_t *gateway_bytes(struct slice bytes);
json_t *gateway_number(int64_t number);
struct slice gateway_get_bytes(const json_t *object, const char *key, struct arena *arena);
int64_t gateway_get_number(const json_t *object, const char *key);
/* Why etcd refused a call or ended a stream, as printable text in the arena. It may be empty. */
const char *gateway_get_reason(const json_t *message, struct arena *arena);
