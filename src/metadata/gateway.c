/*
 * Sorts etcd's failures into those that another member might not have and those that the whole
 * cluster shares, and into those after which a request may and may not have taken effect. A request
 * that must not be repeated goes to another member only if it cannot have.
 */
#include "gateway.h"

#include <errno.h>
#include <sodium.h>
#include <time.h>

enum {
    POLL_MS = 50,
    /* etcd checks a password with bcrypt, so a wrong one is not tried again at once. */
    LOGIN_PAUSE_MS = 1000,
    REASON_MAX_BYTES = 200,
    HTTP_OK = 200,
    HTTP_CLIENT_ERROR = 400,
    HTTP_REQUEST_TIMEOUT = 408,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_SERVER_ERROR = 500,
};

/* Before this release the gateway capped replies at 4 MiB, which a large cluster's keys exceed. */
#define OLDEST_ETCD "3.4.17"

/* The status codes of gRPC that get a treatment of their own. */
enum grpc_code {
    GRPC_NONE = 0, /* etcd gave no code, so the answer, if any, may be a proxy's */
    GRPC_UNKNOWN = 2,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16,
};

/* The outcome of one request. */
struct gateway_attempt {
    json_t *reply; /* NULL on failure */
    enum {
        MEMBER_REFUSED,  /* the request had no effect, and another member may take it */
        MEMBER_FAILED,   /* the same, but it may have had its effect */
        CLUSTER_REFUSED, /* every member would answer alike */
    } failure;
    enum grpc_code code;
    long status; /* 0 if no whole answer came */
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

/* A server's text goes into logs and terminals, so it is shortened and made printable. */
static const char *printable(struct slice text, struct arena *arena)
{
    size_t size = MIN(text.size, (size_t)REASON_MAX_BYTES);
    char *copy = ARENA_NEW(arena, char, size + 1);

    for (size_t i = 0; i < size; i++)
        copy[i] = (char)(text.data[i] >= ' ' && text.data[i] <= '~' ? text.data[i] : ' ');
    return copy;
}

/* A stream puts its error one level down. */
static const json_t *error_of(const json_t *message)
{
    const json_t *inner = json_object_get(message, "error");

    return json_is_object(inner) ? inner : message;
}

const char *gateway_get_reason(const json_t *message, struct arena *arena)
{
    const json_t *result = json_object_get(message, "result");
    const json_t *text = result != NULL ? json_object_get(result, "cancel_reason")
                                        : json_object_get(error_of(message), "message");

    return printable(slice_of(json_string_value(text), json_string_length(text)), arena);
}

static enum grpc_code code_of(const json_t *message)
{
    const json_t *error = error_of(message);

    /* etcd gives no code when it cancels a watch at its creation, as it does for a stale token. */
    if (json_is_true(json_object_get(json_object_get(message, "result"), "canceled")))
        return GRPC_UNAUTHENTICATED;
    /* In a stream, releases before 3.6 use the second name. */
    return (enum grpc_code)json_integer_value(json_object_get(error, "code")
                                                  ?: json_object_get(error, "grpc_code"));
}

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS;
}

static const char *url_of(const struct gateway *gateway)
{
    return gateway->endpoints->config->endpoints[gateway->endpoint];
}

/* True for a failure of the network, and false for one of the settings, such as a certificate. */
static bool is_transient(CURLcode result)
{
    switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_PARTIAL_FILE:
        return true;
    default:
        return false;
    }
}

/* Decides by etcd's code, or failing that by the HTTP status, whose failure it is. */
static void classify(struct gateway_attempt *attempt, struct error *error)
{
    long status = attempt->status;

    switch (attempt->code) {
    case GRPC_INVALID_ARGUMENT:
    case GRPC_NOT_FOUND:
    case GRPC_PERMISSION_DENIED:
    case GRPC_UNAUTHENTICATED:
        attempt->failure = CLUSTER_REFUSED;
        return;
    case GRPC_RESOURCE_EXHAUSTED: /* the NOSPACE alarm, or too many requests */
    case GRPC_OUT_OF_RANGE:       /* a compaction between two pages of a list */
        attempt->failure = CLUSTER_REFUSED;
        break;
    case GRPC_FAILED_PRECONDITION: /* a learner, which may yet be promoted */
        attempt->failure = MEMBER_REFUSED;
        break;
    case GRPC_NONE:
        if (status >= HTTP_CLIENT_ERROR && status < HTTP_SERVER_ERROR &&
            status != HTTP_REQUEST_TIMEOUT && status != HTTP_TOO_MANY_REQUESTS) {
            attempt->failure = MEMBER_REFUSED;
            return;
        }
        attempt->failure = MEMBER_FAILED;
        break;
    default:
        attempt->failure = MEMBER_FAILED;
        break;
    }
    error->code = EAGAIN;
}

/* Takes the first message that has been received. */
static struct gateway_attempt take_answer(struct gateway *gateway, size_t size, struct error *error)
{
    struct http_client *http = &gateway->http;
    json_t *message =
        json_loadb((const char *)http->received.items, size, JSON_DISABLE_EOF_CHECK, NULL);
    struct gateway_attempt attempt = {.code = code_of(message), .status = http_status(http)};
    struct arena arena = {0};

    if (attempt.status == HTTP_OK && attempt.code == GRPC_NONE && json_is_object(message) &&
        json_object_get(message, "error") == NULL) {
        VECTOR_DROP_FIRST(&http->received, size);
        attempt.reply = message;
        return attempt;
    }

    const char *reason = gateway_get_reason(message, &arena);

    error_describe(error, 0, "etcd at %s answered %ld: %s", url_of(gateway), attempt.status,
                   reason[0] != '\0' ? reason : printable(packed(&http->received), &arena));
    classify(&attempt, error);
    http_stop(http);
    arena_free(&arena);
    json_decref(message);
    return attempt;
}

/* Another thread has given up on this request's endpoint, and has found one that works. */
static bool is_superseded(const struct gateway *gateway)
{
    return atomic_load(&gateway->endpoints->current) != gateway->endpoint &&
           atomic_load(&gateway->endpoints->has_answered);
}

/* The size of a stream's first message, or 0 while that is incomplete. */
static size_t measure_first_line(const byte_vector *received)
{
    const uint8_t *end =
        received->count > 0 ? memchr(received->items, '\n', received->count) : NULL;

    return end != NULL ? (size_t)(end + 1 - received->items) : 0;
}

/* Makes one request of the gateway's present endpoint. */
static struct gateway_attempt send_request(struct gateway *gateway, const char *path,
                                           const json_t *body, enum call_kind kind,
                                           int64_t timeout_ms, struct error *error)
{
    struct http_client *http = &gateway->http;
    char *url = memory_format("%s/%s", url_of(gateway), path);
    int64_t began_ms = now_ms(), waited_ms = 0;

    http_start(http, gateway->endpoints->config, url, body);
    free(url);
    do {
        http_receive(http, (int)MIN((int64_t)POLL_MS, timeout_ms - waited_ms));
        waited_ms = now_ms() - began_ms;

        size_t size = kind == CALL_STREAM ? measure_first_line(&http->received) : 0;

        if (size > 0)
            return take_answer(gateway, size, error);
    } while (http->is_running && waited_ms < timeout_ms &&
             (kind == CALL_ONCE || !is_superseded(gateway)));

    if (http->is_running) {
        http_stop(http);
        http->result = CURLE_OPERATION_TIMEDOUT;
        snprintf(http->problem, sizeof(http->problem), "no answer in %" PRId64 " ms", waited_ms);
    }
    if (http->result == CURLE_OK) {
        struct gateway_attempt attempt = take_answer(gateway, http->received.count, error);

        VECTOR_FREE(&http->received);
        return attempt;
    }
    error_describe(error, 0, "cannot reach etcd at %s: %s", url_of(gateway),
                   http->problem[0] != '\0' ? http->problem : curl_easy_strerror(http->result));
    error->code = is_transient(http->result) ? EAGAIN : 0;
    return (struct gateway_attempt){.failure =
                                        http_was_sent(http) ? MEMBER_FAILED : MEMBER_REFUSED};
}

/*
 * A proxy may pass on nothing but the API, so a member that answers without a version is accepted.
 */
static bool check_version(struct gateway *gateway, struct error *error)
{
    uint64_t bit = UINT64_C(1) << gateway->endpoint;

    if (!gateway->checks_version || (gateway->recent_members & bit))
        return true;

    struct gateway_attempt attempt =
        send_request(gateway, "version", NULL, CALL_REPEATABLE, gateway->timeout_ms, error);
    const char *version = json_string_value(json_object_get(attempt.reply, "etcdserver"));
    bool passes = version != NULL ? strverscmp(version, OLDEST_ETCD) >= 0 : attempt.status != 0;

    if (version != NULL && passes)
        gateway->recent_members |= bit;
    else if (version != NULL)
        error_describe(error, 0,
                       "etcd at %s is version %.*s, and Millrace needs " OLDEST_ETCD
                       " or later; upgrade it",
                       url_of(gateway), (int)strspn(version, "0123456789."), version);
    json_decref(attempt.reply);
    return passes;
}

/*
 * Whether a new token may cure a refusal. etcd calls an expired token unauthenticated. It calls a
 * missing one an invalid argument, and so too one from before a change to any user or role, for
 * which early releases of 3.4 have no code.
 */
static bool wants_login(const struct gateway *gateway, enum grpc_code code)
{
    return gateway->endpoints->config->username != NULL &&
           (code == GRPC_UNAUTHENTICATED || code == GRPC_INVALID_ARGUMENT || code == GRPC_UNKNOWN ||
            (code == GRPC_PERMISSION_DENIED && gateway->http.token == NULL));
}

/* The attempt has a reply if there is a new token. */
static struct gateway_attempt log_in(struct gateway *gateway, struct error *error)
{
    struct etcd_endpoints *endpoints = gateway->endpoints;
    int64_t began_ms = now_ms();

    free(gateway->http.token);
    gateway->http.token = NULL;
    /* etcd has only just refused the password, so that refusal is repeated without asking. */
    if (began_ms < gateway->next_login_ms) {
        *error = gateway->login_refusal;
        return (struct gateway_attempt){.failure = CLUSTER_REFUSED};
    }

    json_t *request = json_pack("{s:s, s:s}", "name", endpoints->config->username, "password",
                                endpoints->config->password);

    if (request == NULL) {
        error_describe(error, 0, "etcd.username and etcd.password must be UTF-8");
        return (struct gateway_attempt){.failure = CLUSTER_REFUSED};
    }

    /* The short timeout of a lease's calls has no room for bcrypt, whose cost is etcd's choice. */
    struct gateway_attempt attempt =
        send_request(gateway, "v3/auth/authenticate", request, CALL_REPEATABLE,
                     gateway->timeout_ms + atomic_load(&endpoints->login_ms), error);

    json_decref(request);
    if (attempt.reply != NULL) {
        gateway->http.token =
            memory_format("%s", json_string_value(json_object_get(attempt.reply, "token")) ?: "");
        atomic_store(&endpoints->login_ms, now_ms() - began_ms);
    } else if (attempt.failure == CLUSTER_REFUSED) {
        gateway->login_refusal = *error;
        gateway->next_login_ms = now_ms() + LOGIN_PAUSE_MS;
    } else {
        /* Whatever became of the login, the call that needed it has had no effect. */
        attempt.failure = MEMBER_REFUSED;
    }
    return attempt;
}

/*
 * A broker logs in only once etcd has refused a call. So it can have its password before etcd's
 * authentication is turned on, and keep it after that is turned off.
 */
static struct gateway_attempt try_endpoint(struct gateway *gateway, const char *path,
                                           const json_t *request, enum call_kind kind,
                                           struct error *error)
{
    if (!check_version(gateway, error))
        return (struct gateway_attempt){.failure = MEMBER_REFUSED};

    struct gateway_attempt attempt =
        send_request(gateway, path, request, kind, gateway->timeout_ms, error);

    if (attempt.reply != NULL || !wants_login(gateway, attempt.code))
        return attempt;

    struct gateway_attempt login = log_in(gateway, error);

    /* A failed precondition means that authentication is off, so the call needs no token. */
    if (login.reply == NULL && login.code != GRPC_FAILED_PRECONDITION)
        return login;
    json_decref(login.reply);
    return send_request(gateway, path, request, kind, gateway->timeout_ms, error);
}

/* Makes the next endpoint the one to try first, unless another thread has already moved on. */
static void skip_endpoint(struct etcd_endpoints *endpoints, size_t endpoint)
{
    if (atomic_load(&endpoints->current) != endpoint)
        return;
    atomic_store(&endpoints->has_answered, false);
    atomic_compare_exchange_strong(&endpoints->current, &endpoint,
                                   (endpoint + 1) % endpoints->config->endpoint_count);
}

/*
 * Joins the endpoints' errors. The code says that waiting may help if it does at any one of them.
 */
static void add_failure(struct error *all, const struct error *one)
{
    struct error before = *all;

    error_describe(all, 0, "%s%s%s", before.text, before.text[0] != '\0' ? "; " : "", one->text);
    all->code = before.code ?: one->code;
}

json_t *gateway_call(struct gateway *gateway, const char *path, json_t *request,
                     enum call_kind kind, struct error *error)
{
    struct etcd_endpoints *endpoints = gateway->endpoints;
    size_t count = endpoints->config->endpoint_count;
    struct gateway_attempt attempt = {0};
    struct error failures = {0}, failure = {0};
    uint64_t tried = 0;

    /* `tried` has a bit for each endpoint. */
    CHECK(count <= 64);
    for (size_t i = 0; i < count; i++) {
        size_t endpoint = atomic_load(&endpoints->current);

        while (tried & (UINT64_C(1) << endpoint))
            endpoint = (endpoint + 1) % count;
        tried |= UINT64_C(1) << endpoint;
        gateway->endpoint = endpoint;
        attempt = try_endpoint(gateway, path, request, kind, &failure);
        if (attempt.reply != NULL) {
            if (atomic_load(&endpoints->current) == endpoint)
                atomic_store(&endpoints->has_answered, true);
            break;
        }
        if (attempt.failure == CLUSTER_REFUSED) {
            failures = failure;
            break;
        }
        add_failure(&failures, &failure);
        skip_endpoint(endpoints, endpoint);
        if (attempt.failure == MEMBER_FAILED && kind == CALL_ONCE)
            break;
    }
    json_decref(request);
    if (attempt.reply == NULL)
        *error = failures;
    return attempt.reply;
}
