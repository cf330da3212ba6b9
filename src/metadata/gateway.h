/* HTTP calls to etcd's JSON gateway, with its login, on whichever endpoint last answered. */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/config/config.h"

#include <curl/curl.h>
#include <jansson.h>
#include <stdatomic.h>

/* For one thread at a time. Set the first three, and zero the rest. */
struct gateway {
    const struct etcd_config *config;
    atomic_size_t *endpoint; /* shared, so that one thread's timeout spares the others theirs */
    int64_t timeout_ms;

    CURL *curl;
    struct curl_slist *headers;
    char *token;
    byte_vector reply;
    char problem[CURL_ERROR_SIZE];
};

void gateway_free(struct gateway *gateway);

/*
 * Takes the request's reference. NULL on failure. A call that must not be made twice goes to
 * another endpoint only if it never left for the first.
 */
json_t *gateway_call(struct gateway *gateway, const char *path, json_t *request, bool repeatable,
                     struct error *error);

/* Readies the handle for a call whose reply has no end, which gathers in `reply`. */
MUST_CHECK bool gateway_prepare_stream(struct gateway *gateway, size_t endpoint, const char *path,
                                       json_t *request, struct error *error);

/* Bytes are in base64, 64-bit numbers are strings, and a default value is left out. */
json_t *gateway_bytes(struct slice bytes);
json_t *gateway_number(int64_t number);
struct slice gateway_get_bytes(const json_t *object, const char *key, struct arena *arena);
int64_t gateway_get_number(const json_t *object, const char *key);
