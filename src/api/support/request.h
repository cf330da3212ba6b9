/*
 * A request in progress, on its connection's shard. A handler is a state struct, with the decoded
 * request as `in` and the response as `out`, and named steps. The runner takes the next step once
 * nothing that the last one started is pending.
 *
 * A long step either returns to be run again (request_yields) or reports its progress
 * (base/progress.h), and then the shard serves other connections inside the report. The shard's
 * image stays the same for the whole of a step, and until the reply is encoded after the last.
 */
#pragma once

#include "client_state.h"
#include "millrace/broker/partition.h"
#include "millrace/broker/proposal.h"
#include "millrace/net/server.h"
#include "millrace/protocol/api.h"

struct request;

enum step {
    STEP_NEXT,
    STEP_START_OVER, /* from the frame, once any sleep is over; nothing else may be pending */
    STEP_AGAIN,
    STEP_REPLY,
    STEP_REPLY_BARE, /* with `out`, a slice, as a frame of its own */
    STEP_NO_REPLY,
    STEP_CLOSE, /* the connection, with no reply */
};

struct handler {
    size_t state_bytes;
    size_t in_offset;
    size_t out_offset;
    enum step (*const *steps)(struct request *request);
    /*
     * Both are optional. `hurry` ends a long wait early. `clean_up` releases what the handler holds
     * outside the arena, once the reply no longer needs it.
     */
    void (*hurry)(struct request *request);
    void (*clean_up)(struct request *request);
    /*
     * Optional. It returns true if the steps use state that the shard's other work may change. The
     * shard then takes no turn in the middle of a step.
     */
    bool (*uses_shard_state)(const struct request *request);
};

#define HANDLER(state, ...)                                                                     \
    .state_bytes = sizeof(struct state), .in_offset = offsetof(struct state, in),               \
    .out_offset = offsetof(struct state, out), .steps = (enum step(*const[])(struct request *)) \
    {                                                                                           \
        __VA_ARGS__                                                                             \
    }

/* NULL if the API is not served. */
const struct handler *handler_find(int api_key);

struct request {
    struct exchange exchange;
    struct shard *shard;
    struct arena arena;
    struct request_header header;
    void *state;
    struct client_state *client;
    struct quota_client *quota_client; /* NULL before a login */

    /* For the runner. */
    const struct kafka_api *api;
    const struct handler *handler;
    int64_t began_ns;
    size_t step;
    int64_t pending;
    struct sliced_task task;
    struct progress_listener listener;
    bool is_running;
    bool is_in_step;
    bool has_yielded;
    bool is_hurried; /* it was asked to hurry while it was running or queued */
    struct timer sleep;
    struct proposal *proposal;
    struct coordinator_calls *coordinator_calls;
    struct buffer *reply;
    struct piece only_piece;

    /* These outlast a start over. */
    int64_t first_step_ms; /* a fetch's, from which its wait is counted */
    bool was_hurried;
    struct suspended_call *suspended_calls;
    struct uuid member_uuid; /* a JoinGroup's, for the id of the member that it adds */
    int64_t reserved_bytes;
    int64_t allowance_bytes; /* see admission.h */
    int64_t needed_allowance_bytes;
    atomic_llong allowance_left_bytes; /* for any shard; below 0 it has run out */
};

static inline void *request_state(const struct request *request)
{
    return request->state;
}

static inline int16_t request_version(const struct request *request)
{
    return request->header.api_version;
}

static inline const struct listener_security *
request_listener_security(const struct request *request)
{
    return &request->shard->node->security->listeners[exchange_listener(&request->exchange)];
}

/* Where a client on this connection's listener finds a broker. NULL if it is down, or has none. */
const struct endpoint *request_endpoint(const struct request *request, int32_t broker_id);
/*
 * The controller if it is up, and otherwise this broker. Any broker serves the requests that
 * clients send to the controller.
 */
int32_t request_controller_id(const struct request *request);

/* Logs a refusal with the client's id and address, and the API and version. */
void request_warn(const struct request *request, const char *format, ...) PRINTF_LIKE(2);

/* Frees all that the handler has made, and the decoded form. Nothing may be using them. */
void request_clear(struct request *request);

/* A last step, for a handler whose owners have filled in the response. */
enum step step_reply(struct request *request);

/*
 * Reports that one pending operation has ended. After the last, the next step runs. Never call it
 * from within a step.
 */
void request_resume(struct request *request);

/*
 * For a step whose length a client chooses to call after each piece of its work, with a rough guess
 * at the time that the piece took. True if its time slice is over: it must then return, with
 * STEP_AGAIN if it has more to do. The shard's image may be replaced before the request goes on.
 */
MUST_CHECK bool request_yields(struct request *request, int64_t work_ns);

/* Each of these starts an operation that is pending until it ends. */
void request_sleep(struct request *request, int64_t delay_ms);
void request_propose(struct request *request, struct proposal proposal);
/* Ends a sleep early, if it has one. */
void request_wake(struct request *request);

/*
 * For a client that is over its quota. It stops reading from the connection until the debt is paid,
 * and returns the reply's throttle_time_ms, given that the reply leaves after `wait_ns`.
 */
int32_t request_throttle(struct request *request, enum quota_kind kind, int64_t wait_ns);

/* reply.c: encodes `out`, whose records have a `struct log_bytes` as their source, and finishes. */
void request_reply(struct request *request, const void *out);
void request_reply_bare(struct request *request, struct slice bytes);
