/*
 * Runs requests on their connection's shard: decodes each frame, reserves its memory, and takes its
 * handler's steps in time slices until one replies. This is the service that net/server.h calls.
 */
#include "admission.h"
#include "api/fetch.h"
#include "api/handlers.h"
#include "millrace/api/api.h"
#include "millrace/base/bytes.h"
#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    /* With the request itself, this is one allocation that a small produce never outgrows. */
    ALLOCATION_BYTES = 1792,
    /* A request that sleeps for longer counts as waiting, and not as running. */
    SHORT_SLEEP_MS = 20,
    /* Enough for about 200,000 partitions in one request. */
    DECODE_BUDGET_BYTES = 8 * MIB,
    /*
     * This is below clients' timeouts. Any quota debt that remains delays the client's next
     * request.
     */
    THROTTLE_MAX_MS = 10 * 1000,
    /* A produce up to this size starts ahead of all queued work, and reads no clock. */
    SMALL_PRODUCE_BYTES = 4 * KIB,
    /* Guesses at what a frame takes to decode, by the byte. Records are only stepped over. */
    DECODE_NS_PER_BYTE = 8,
    PRODUCE_BYTES_PER_NS = 16,
    ENCODED_BYTES_PER_NS = 2,
    /* The scheduler takes a request that has reserved this much for one that overruns its slice. */
    LONG_WORK_BYTES = 2 * MIB,
};

struct pending_proposal {
    struct proposal proposal;
    struct request *request;
};

static struct request *request_of(struct exchange *exchange)
{
    return CONTAINER_OF(exchange, struct request, exchange);
}

void request_warn(const struct request *request, const char *format, ...)
{
    const struct request_header *header = &request->header;
    struct slice client = slice_of(header->client_id.data, MIN(header->client_id.size, 200U));
    char text[1024], unknown[32];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    snprintf(unknown, sizeof(unknown), "API %d", header->api_key);
    logger_warn_limited("refusing %s version %d from client \"%.*s\" at %s: %s",
                        request->api ? request->api->name : unknown, header->api_version,
                        SLICE_PRINT(client),
                        address_format(*exchange_peer(&request->exchange)).text, text);
}

const struct endpoint *request_endpoint(const struct request *request, int32_t broker_id)
{
    const struct node *node = request->shard->node;
    const struct endpoint *own = &node->endpoints[exchange_listener(&request->exchange)];
    const struct cluster_member *member = roster_find(request->shard->image->roster, broker_id);

    if (broker_id == node->id)
        return own;
    return member != NULL && member->alive ? member_endpoint(member, own->listener) : NULL;
}

int32_t request_controller_id(const struct request *request)
{
    int32_t id = request->shard->image->roster->controller_id;

    return request_endpoint(request, id) != NULL ? id : request->shard->node->id;
}

static void init_arena(struct request *request)
{
    size_t used = roundup(sizeof(*request), 16);

    arena_init(&request->arena, (char *)request + used, ALLOCATION_BYTES - used);
}

void request_clear(struct request *request)
{
    if (request->handler != NULL && request->handler->clean_up != NULL)
        request->handler->clean_up(request);
    arena_free(&request->arena);
    init_arena(request);
    request->handler = NULL;
    request->state = NULL;
    request->step = 0;
    request->proposal = NULL;
    request->coordinator_calls = NULL;
}

static void start_over(struct request *request)
{
    request_clear(request);
    request->is_hurried = request->was_hurried;
    request->task.expected_ns = (int64_t)request->exchange.frame_bytes * DECODE_NS_PER_BYTE;
    if (request->pending == 0)
        scheduler_queue(loop_scheduler(request->shard->loop), &request->task);
}

static void run_steps(struct request *request)
{
    void *out = (char *)request->state + request->handler->out_offset;

    while (request->pending == 0 && !request->task.queued) {
        request->is_in_step = true;

        enum step step = request->handler->steps[request->step](request);

        request->is_in_step = false;
        CHECK(step <= STEP_AGAIN || (request->pending == 0 && !request->task.queued));
        if (step > STEP_AGAIN)
            durations_add(&request->shard->counters.request_times[request->api - kafka_apis],
                          loop_now_ns(request->shard->loop) - request->began_ns);
        switch (step) {
        case STEP_NEXT:
            request->step++;
            break;
        case STEP_START_OVER:
            start_over(request);
            return;
        case STEP_AGAIN:
            break;
        case STEP_REPLY:
            request_reply(request, out);
            return;
        case STEP_REPLY_BARE:
            request_reply_bare(request, *(struct slice *)out);
            return;
        case STEP_NO_REPLY:
            exchange_finish(&request->exchange, NULL, 0, 0);
            return;
        case STEP_CLOSE:
            exchange_refuse(&request->exchange);
            return;
        }
    }
    exchange_charge(&request->exchange, (int64_t)request->arena.heap_bytes);
}

enum step step_reply(struct request *request)
{
    (void)request;
    return STEP_REPLY;
}

/*
 * A small produce runs at once, and so may a larger one or a fetch if no one is waiting. Anything
 * else runs from the queue, where it can be interleaved, since its size says little of its cost.
 */
static void schedule(struct request *request)
{
    struct scheduler *scheduler = loop_scheduler(request->shard->loop);

    /* The memory that it holds is a sign of how long its reply will take to make. */
    request->task.expected_ns =
        MAX(request->task.expected_ns, (int64_t)request->arena.heap_bytes / ENCODED_BYTES_PER_NS);
    if (request->exchange.pipelined && request->exchange.frame_bytes <= SMALL_PRODUCE_BYTES &&
        !request->has_yielded)
        scheduler_run_small(scheduler, &request->task);
    else if (request->exchange.pipelined || request->header.api_key == API_FETCH)
        scheduler_submit(scheduler, &request->task);
    else
        scheduler_queue(scheduler, &request->task);
}

void request_resume(struct request *request)
{
    if (--request->pending == 0 && !request->task.queued)
        schedule(request);
}

bool request_yields(struct request *request, int64_t work_ns)
{
    struct scheduler *scheduler = loop_scheduler(request->shard->loop);

    if (!scheduler_slice_is_over(scheduler, work_ns))
        return false;
    request->has_yielded = true;
    scheduler_queue(scheduler, &request->task);
    return true;
}

static void on_slept(struct timer *timer)
{
    struct request *request = CONTAINER_OF(timer, struct request, sleep);

    if (request->suspended_calls != NULL)
        fetch_end_suspension(request);
    request_resume(request);
}

void request_sleep(struct request *request, int64_t delay_ms)
{
    struct exchange *exchange = &request->exchange;

    if (delay_ms > SHORT_SLEEP_MS)
        exchange_park(exchange, exchange_reserved_bytes(exchange), WAITING_MOST);
    request->pending++;
    request->sleep.fire = on_slept;
    timer_start(request->shard->loop, &request->sleep, delay_ms);
}

void request_wake(struct request *request)
{
    if (timer_is_running(&request->sleep))
        timer_start(request->shard->loop, &request->sleep, 0);
}

int32_t request_throttle(struct request *request, enum quota_kind kind, int64_t wait_ns)
{
    int64_t time_ns = clamp(quota_client_debt_ns(request->quota_client, kind) - wait_ns, 0,
                            THROTTLE_MAX_MS * NS_PER_MS);
    int64_t added_ns =
        wait_ns + time_ns > 0 ? exchange_pause_input(&request->exchange, wait_ns + time_ns) : 0;

    request->quota_client->stats.throttled_ns += added_ns;
    request->shard->counters.throttled_ns[kind] += added_ns;
    return (int32_t)howmany(time_ns, NS_PER_MS);
}

static void on_decided(struct proposal *proposal)
{
    struct request *request = CONTAINER_OF(proposal, struct pending_proposal, proposal)->request;

    arena_adopt(&request->arena, &proposal->arena);
    request_resume(request);
}

void request_propose(struct request *request, struct proposal proposal)
{
    struct pending_proposal *pending = ARENA_NEW(&request->arena, struct pending_proposal, 1);

    *pending = (struct pending_proposal){proposal, request};
    pending->proposal.done = on_decided;
    request->proposal = &pending->proposal;
    request->pending++;
    control_propose(request->shard, request->proposal);
}

static bool refuse(struct request *request)
{
    exchange_refuse(&request->exchange);
    return false;
}

static bool refuse_malformed(struct request *request, const struct wire_reader *reader)
{
    request_warn(request, "the request is malformed: %s %s", reader->field, reader->problem);
    return refuse(request);
}

/* False if the request has been refused, or must wait for memory. */
static bool decode(struct request *request)
{
    struct wire_reader reader =
        wire_reader_of(slice_of(request->exchange.frame, request->exchange.frame_bytes),
                       &request->arena, DECODE_BUDGET_BYTES);
    bool has_header = request_header_decode(&reader, &request->header);
    const struct handler *handler = handler_find(request->header.api_key);
    const struct kafka_api *api = request->api = kafka_api_find(request->header.api_key);

    if (!has_header)
        return refuse_malformed(request, &reader);

    bool known_version = handler != NULL && kafka_api_has_version(api, request_version(request));

    /*
     * A newer client learns this broker's versions from the answer to its ApiVersions, so that
     * request is answered in any version.
     */
    if (handler == NULL || (!known_version && request->header.api_key != API_API_VERSIONS)) {
        request_warn(request, "this broker does not serve that %s", handler ? "version" : "API");
        return refuse(request);
    }
    if (!client_may_ask(request))
        return refuse(request);

    char *state = arena_allocate(&request->arena, handler->state_bytes);

    if (known_version &&
        !api->request.decode(&reader, request_version(request), state + handler->in_offset))
        return refuse_malformed(request, &reader);
    api->response.set_defaults(state + handler->out_offset);
    request->state = state;
    request->handler = handler;
    request->quota_client = request->quota_client ?: client_hold_quotas(request);
    return admission_ask(request, &reader);
}

/* After SaslHandshake 0, a frame is a token and nothing else. */
static bool take_bare_token(struct request *request)
{
    request->api = kafka_api_find(API_SASL_AUTHENTICATE);
    request->handler = &bare_token_handler;
    request->state = arena_allocate(&request->arena, bare_token_handler.state_bytes);
    return true;
}

/*
 * Looks, before decoding, for a Fetch with a replica id. The handler refuses one that does not come
 * from a broker, so a client gains nothing by making the claim.
 */
static bool claims_to_follow(const uint8_t *frame, size_t frame_bytes)
{
    enum { AT_VERSION = 2, AT_CLIENT_ID = 8, FOLLOWERS_VERSION = 12 };

    if (frame_bytes < AT_CLIENT_ID + sizeof(int16_t) || load_i16(frame) != API_FETCH ||
        load_i16(frame + AT_VERSION) != FOLLOWERS_VERSION)
        return false;

    size_t at_tags = AT_CLIENT_ID + sizeof(int16_t) + (uint16_t)load_i16(frame + AT_CLIENT_ID);

    return at_tags + 1 + sizeof(int32_t) <= frame_bytes && frame[at_tags] == 0 &&
           load_i32(frame + at_tags + 1) >= 0;
}

static struct exchange *create(void *shard, const uint8_t *frame, size_t frame_bytes)
{
    struct request *request = memory_allocate(ALLOCATION_BYTES);

    *request =
        (struct request){.shard = shard, .began_ns = loop_now_ns(((struct shard *)shard)->loop)};
    request->exchange.pipelined = frame_bytes >= sizeof(int16_t) && load_i16(frame) == API_PRODUCE;
    request->exchange.urgent = claims_to_follow(frame, frame_bytes);
    init_arena(request);
    return &request->exchange;
}

static void hurry(struct exchange *exchange)
{
    struct request *request = request_of(exchange);

    request->was_hurried = true;
    request->is_hurried = request->task.queued || request->is_running || request->handler == NULL;
    if (request->handler == NULL)
        request_wake(request);
    else if (!request->is_hurried && request->handler->hurry != NULL)
        request->handler->hurry(request);
}

/*
 * Lets the shard take a turn inside a long step. That is unsafe while the request has anything
 * pending, which could complete in that turn and find the step half done.
 */
static void hear_progress(struct progress_listener *listener)
{
    struct request *request = CONTAINER_OF(listener, struct request, listener);
    int64_t work_ns = listener->unheard_ns;

    listener->unheard_ns = 0;
    if (request->pending > 0 || request->task.queued)
        return;
    if (!request->is_in_step || request->handler->uses_shard_state == NULL ||
        !request->handler->uses_shard_state(request))
        loop_interleave(request->shard->loop, work_ns);
}

/*
 * Only one request at a time can have the shard take turns inside its steps. A second one that runs
 * in such a turn would hold the shard for the whole of its step, so a request that has reserved
 * much queues again as long work. Produces and fetches save their place instead, and need not wait.
 */
static bool waits_for_interleaving(struct request *request)
{
    struct loop *loop = request->shard->loop;

    if (request->reserved_bytes < LONG_WORK_BYTES || !loop_is_interleaving(loop) ||
        request->exchange.pipelined || request->header.api_key == API_FETCH)
        return false;
    request->task.expected_ns = request->reserved_bytes / ENCODED_BYTES_PER_NS;
    scheduler_queue(loop_scheduler(loop), &request->task);
    return true;
}

static void run_slice(struct sliced_task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    int64_t expected_ns = task->expected_ns;
    bool is_ready = request->handler != NULL;

    task->expected_ns = 0;
    request->is_running = true;
    progress_listener = &request->listener;
    if (!is_ready)
        is_ready = (request->client->sends_bare_tokens ? take_bare_token : decode)(request) &&
                   !request_yields(request, expected_ns);
    if (is_ready && !waits_for_interleaving(request))
        run_steps(request);
    progress_listener = NULL;
    request->is_running = false;
    if (request->is_hurried && request->pending > 0)
        hurry(&request->exchange);
}

static void start(struct exchange *exchange)
{
    struct request *request = request_of(exchange);
    int64_t frame_bytes = (int64_t)exchange->frame_bytes;

    if (!client_attach(request)) {
        exchange_refuse(exchange);
        return;
    }
    request->listener.hear = hear_progress;
    request->task = (struct sliced_task){
        .run = run_slice,
        .share = &request->client->time_share,
        .expected_ns = exchange->pipelined ? frame_bytes / PRODUCE_BYTES_PER_NS
                                           : frame_bytes * DECODE_NS_PER_BYTE,
    };
    schedule(request);
}

static void destroy(struct exchange *exchange)
{
    struct request *request = request_of(exchange);

    request_clear(request);
    quota_client_release(request->quota_client);
    buffer_release(request->reply);
    free(request);
}

const struct service api_service = {
    .create = create,
    .start = start,
    .proceed = start,
    .hurry = hurry,
    .destroy = destroy,
    .detach = client_detach,
};
