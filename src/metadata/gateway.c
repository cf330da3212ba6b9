#include "gateway.h"

#include <errno.h>
#include <sodium.h>

enum {
    REPLY_MAX_BYTES = 256 * MIB,
    CONNECT_TIMEOUT_MS = 1000,
    LOGIN_TIMEOUT_MS = 5000, /* etcd checks a password with bcrypt */
    HTTP_OK = 200,
    HTTP_UNAUTHORIZED = 401,
    HTTP_REQUEST_TIMEOUT = 408,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_SERVER_ERROR = 500,
};

json_t *gateway_bytes(struct slice bytes)
{
    size_t size = sodium_base64_ENCODED_LEN(bytes.size, sodium_base64_VARIANT_ORIGINAL);
    char *text = sodium_bin2base64(memory_allocate(size), size, bytes.data, bytes.size,
                                   sodium_base64_VARIANT_ORIGINAL);
    json_t *value = json_string_nocheck(text);

    free(text);
    return value;
}

json_t *gateway_number(int64_t number)
{
    return json_sprintf("%" PRId64, number);
}

struct slice gateway_get_bytes(const json_t *object, const char *key, struct arena *arena)
{
    const json_t *text = json_object_get(object, key);
    size_t length = json_string_length(text), size = 0;
    uint8_t *bytes = arena_allocate(arena, length + 1);

    if (length > 0 && sodium_base642bin(bytes, length, json_string_value(text), length, NULL, &size,
                                        NULL, sodium_base64_VARIANT_ORIGINAL) != 0)
        size = 0;
    return slice_of(bytes, size);
}

int64_t gateway_get_number(const json_t *object, const char *key)
{
    return strtoll(json_string_value(json_object_get(object, key)) ?: "0", NULL, 10);
}

static size_t gather(char *bytes, size_t unit, size_t count, void *argument)
{
    byte_vector *reply = argument;

    if (reply->count > REPLY_MAX_BYTES)
        return 0;
    pack_bytes(reply, slice_of(bytes, unit * count));
    return unit * count;
}

static void set_token(struct gateway *gateway, const char *token)
{
    free(gateway->token);
    gateway->token = token != NULL ? memory_format("Authorization: %s", token) : NULL;
    curl_slist_free_all(gateway->headers);
    /* A member that has lost its quorum then says so, instead of falling silent. */
    gateway->headers = curl_slist_append(NULL, "Grpc-Metadata-Hasleader: true");
    gateway->headers = curl_slist_append(gateway->headers, "Content-Type: application/json");
    gateway->headers = curl_slist_append(gateway->headers, "Expect:");
    if (token != NULL)
        gateway->headers = curl_slist_append(gateway->headers, gateway->token);
}

static void open_handle(struct gateway *gateway)
{
    const struct etcd_config *config = gateway->config;
    CURL *curl = gateway->curl = curl_easy_init();

    CHECK(curl != NULL);
    set_token(gateway, NULL);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* not one that the environment names */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, gateway->problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, gather);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &gateway->reply);
    curl_easy_setopt(curl, CURLOPT_SSLCERT, config->certificate_path);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, config->key_path);
    if (config->ca_path != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, config->ca_path);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
}

static void prepare(struct gateway *gateway, size_t endpoint, const char *path,
                    const json_t *request, int64_t timeout_ms)
{
    char *url = memory_format("%s/v3/%s", gateway->config->endpoints[endpoint], path);
    char *body = json_dumps(request, JSON_COMPACT);

    CHECK(body != NULL);
    if (gateway->curl == NULL)
        open_handle(gateway);
    gateway->reply.count = 0;
    gateway->problem[0] = '\0';
    curl_easy_setopt(gateway->curl, CURLOPT_URL, url);
    curl_easy_setopt(gateway->curl, CURLOPT_HTTPHEADER, gateway->headers);
    curl_easy_setopt(gateway->curl, CURLOPT_COPYPOSTFIELDS, body);
    curl_easy_setopt(gateway->curl, CURLOPT_TIMEOUT_MS, (long)timeout_ms);
    free(body);
    free(url);
}

/* The outcome of one request. */
struct attempt {
    json_t *reply; /* NULL on failure */
    long status;
    bool was_sent;
};

static int code_of(CURLcode result)
{
    switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_PARTIAL_FILE:
        return EAGAIN;
    default:
        return 0;
    }
}

static void describe_refusal(const struct gateway *gateway, size_t endpoint, long status,
                             const json_t *reply, struct error *error)
{
    /* A stream puts its error one level down. */
    const char *message =
        json_string_value(json_object_get(reply, "message"))
            ?: json_string_value(json_object_get(json_object_get(reply, "error"), "message"));
    struct slice text = message ? slice_of_text(message)
                                : slice_of(gateway->reply.items, MIN(gateway->reply.count, 200U));

    error_describe(error, 0, "etcd at %s answered %ld: %.*s", gateway->config->endpoints[endpoint],
                   status, SLICE_PRINT(text));
    if (status >= HTTP_SERVER_ERROR || status == HTTP_REQUEST_TIMEOUT ||
        status == HTTP_TOO_MANY_REQUESTS || status == HTTP_OK)
        error->code = EAGAIN;
}

static struct attempt post(struct gateway *gateway, size_t endpoint, const char *path,
                           const json_t *request, int64_t timeout_ms, struct error *error)
{
    struct attempt attempt = {0};
    long sent_bytes = 0;

    prepare(gateway, endpoint, path, request, timeout_ms);

    CURLcode result = curl_easy_perform(gateway->curl);

    curl_easy_getinfo(gateway->curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    attempt.was_sent = sent_bytes > 0 && result != CURLE_COULDNT_CONNECT;
    if (result != CURLE_OK) {
        error_describe(error, 0, "cannot reach etcd at %s: %s",
                       gateway->config->endpoints[endpoint],
                       gateway->problem[0] ? gateway->problem : curl_easy_strerror(result));
        error->code = code_of(result);
        return attempt;
    }
    curl_easy_getinfo(gateway->curl, CURLINFO_RESPONSE_CODE, &attempt.status);
    attempt.reply = json_loadb((const char *)gateway->reply.items, gateway->reply.count,
                               JSON_DISABLE_EOF_CHECK, NULL);
    if (attempt.status != HTTP_OK || !json_is_object(attempt.reply) ||
        json_object_get(attempt.reply, "error") != NULL) {
        describe_refusal(gateway, endpoint, attempt.status, attempt.reply, error);
        json_decref(attempt.reply);
        attempt.reply = NULL;
    }
    VECTOR_FREE(&gateway->reply);
    return attempt;
}

static bool log_in(struct gateway *gateway, size_t endpoint, struct error *error)
{
    const struct etcd_config *config = gateway->config;

    if (config->username == NULL || gateway->token != NULL)
        return true;

    json_t *request =
        json_pack("{s:s, s:s}", "name", config->username, "password", config->password);

    if (request == NULL)
        return error_set(error, "etcd.username and etcd.password must be UTF-8");

    json_t *reply =
        post(gateway, endpoint, "auth/authenticate", request, LOGIN_TIMEOUT_MS, error).reply;

    if (reply != NULL)
        set_token(gateway, json_string_value(json_object_get(reply, "token")) ?: "");
    json_decref(request);
    json_decref(reply);
    return gateway->token != NULL;
}

/* A token expires, and so does any once a user or a role has changed. */
static bool needs_new_token(const struct gateway *gateway, const struct attempt *attempt,
                            const struct error *error)
{
    return gateway->token != NULL && attempt->reply == NULL &&
           (attempt->status == HTTP_UNAUTHORIZED || strstr(error->text, "auth") != NULL);
}

static struct attempt try_endpoint(struct gateway *gateway, size_t endpoint, const char *path,
                                   const json_t *request, struct error *error)
{
    struct attempt attempt = {0};

    for (int tries = 0; tries < 2 && log_in(gateway, endpoint, error); tries++) {
        attempt = post(gateway, endpoint, path, request, gateway->timeout_ms, error);
        if (!needs_new_token(gateway, &attempt, error))
            break;
        set_token(gateway, NULL);
    }
    return attempt;
}

json_t *gateway_call(struct gateway *gateway, const char *path, json_t *request, bool repeatable,
                     struct error *error)
{
    size_t count = gateway->config->endpoint_count, first = atomic_load(gateway->endpoint);
    struct attempt attempt = {0};

    for (size_t i = 0; i < count; i++) {
        size_t endpoint = (first + i) % count;

        attempt = try_endpoint(gateway, endpoint, path, request, error);
        if (attempt.reply != NULL || (attempt.status != 0 && error->code != EAGAIN))
            break;
        atomic_compare_exchange_strong(gateway->endpoint, &endpoint, (endpoint + 1) % count);
        if (attempt.was_sent && !repeatable)
            break;
    }
    json_decref(request);
    return attempt.reply;
}

bool gateway_prepare_stream(struct gateway *gateway, size_t endpoint, const char *path,
                            json_t *request, struct error *error)
{
    bool ok = log_in(gateway, endpoint, error);

    if (ok)
        prepare(gateway, endpoint, path, request, 0);
    json_decref(request);
    return ok;
}

void gateway_free(struct gateway *gateway)
{
    curl_easy_cleanup(gateway->curl);
    curl_slist_free_all(gateway->headers);
    free(gateway->token);
    VECTOR_FREE(&gateway->reply);
}
