/*
 * Fetch serves consumers and followers alike, in these steps:
 *
 *   1. prepare authenticates a follower, applies the fetch session (session.h), and makes an item
 *      for each partition (item.h).
 *   2. wait_for_bytes waits until the partitions have min_bytes, or max_wait_ms is over (wait.h).
 *   3. reserve_room takes memory for the records, and divides it among the partitions in order.
 *   4. read_records has the owners read them. They return references, and not copies. A consumer
 *      near the end needs no such trip, since the owners read its records as the wait ends.
 *   5. answer charges the quota, and leaves out what a session's reader already knows.
 *
 * Unlike Kafka, it divides max_bytes before it reads, so a full reply may lack a batch that would
 * have fitted. Consumers always read from the leader. Versions 0 to 3 get UNSUPPORTED_VERSION,
 * because records are never converted to the old formats.
 */
#include "api/handlers.h"
#include "api/support/access.h"
#include "api/support/costs.h"
#include "session.h"
#include "suspend.h"
#include "wait.h"

enum {
    FIRST_VERSION_WITH_BATCHES = 4,
    FIRST_VERSION_WITH_STORAGE_ERROR = 6,
    BUDGET_RETRY_MS = 10,
    /*
     * How often a wait starts again to include partitions of its session that have woken. After
     * that the fetch answers, and leaves them to the next one.
     */
    RESTARTS_MAX = 4,
    /* A reply holds at most a quarter of a second's worth of the client's quota. */
    REPLIES_PER_QUOTA_SECOND = 4,
    /* A fetch with more partitions than this may be suspended to save memory (suspend.h). */
    SUSPEND_ABOVE_PARTITIONS = 64,
    /* The longest that a client is held back after a fetch that had no room to wait. */
    PAUSE_MAX_MS = 250,
    /* The most that a fetch reads before it has reserved memory for its records. */
    EARLY_MAX_BYTES = MIB,
};

struct fetch {
    struct fetch_request in;
    struct fetch_response out;
    struct fetch_wait wait;
    struct fetch_item *items;
    int64_t deadline_ms; /* when it stops waiting, for records or for memory; 0 for at once */
    struct fetch_reader reader;
    struct fetch_session *session;
    bool is_from_broker; /* so neither ACLs nor quotas apply */
    bool is_woken;       /* an idle partition of its session has changed during the wait */
    int restarts;
    size_t item_count;
    bool has_room_to_wait; /* without being suspended */
};

static enum kafka_error add_item(struct request *request, const struct topic *topic,
                                 struct fetch_item *item)
{
    struct fetch *fetch = request_state(request);

    /* Older versions need the records converted to formats 0 and 1. */
    if (request_version(request) < FIRST_VERSION_WITH_BATCHES)
        return KAFKA_UNSUPPORTED_VERSION;
    return calls_add(request->shard, &fetch->wait.calls, &item->call, topic, item->in->partition);
}

/* Makes the topic's items and chains them from `link`. It returns the link for the next item. */
static struct fetch_item **prepare_topic(struct request *request,
                                         const struct fetch_request_topic *in,
                                         struct fetch_response_topic *out, struct fetch_item **link)
{
    struct fetch *fetch = request_state(request);
    const struct topic *topic = image_find(request->shard->image, in->topic);
    struct fetch_item *items = ARENA_NEW(&request->arena, struct fetch_item, in->partitions.count);
    enum kafka_error denial =
        fetch->is_from_broker ? KAFKA_NONE : check_topic(request, OPERATION_READ, in->topic);

    /* Another broker may still mean a deleted topic that had the same name. */
    if (topic != NULL && !uuid_is_zero(in->expected_id) && !uuid_equal(in->expected_id, topic->id))
        topic = NULL;
    fetch->item_count += in->partitions.count;
    out->topic = in->topic;
    out->partitions = fetch_response_partition_array_create(&request->arena, in->partitions.count);
    for (size_t i = 0; i < in->partitions.count; i++) {
        struct fetch_item *item = *link = &items[i];

        item->reader = &fetch->reader;
        item->in = &in->partitions.items[i];
        item->out = &out->partitions.items[i];
        item->out->partition_index = item->in->partition;
        item->out->high_watermark = -1;
        item->out->error_code = (int16_t)(denial ?: add_item(request, topic, item));
        if (fetch->in.isolation_level != READ_COMMITTED)
            item->out->aborted_transactions.items = NULL;
        /* A fetch with an error is answered without waiting. */
        if (item->out->error_code != KAFKA_NONE)
            fetch->deadline_ms = 0;
        link = &item->next;
    }
    return link;
}

static void on_woken(struct request *request)
{
    struct fetch *fetch = request_state(request);

    fetch->is_woken = true;
    fetch_wait_hurry(&fetch->wait);
}

static bool can_be_suspended(const struct fetch *fetch)
{
    return fetch->session == NULL && fetch->reader.kind != READER_FOLLOWER &&
           fetch->item_count > SUSPEND_ABOVE_PARTITIONS;
}

static int64_t quota_of(const struct request *request)
{
    const struct fetch *fetch = request_state(request);

    return fetch->is_from_broker ? 0 : quota_client_rate(request->quota_client, QUOTA_FETCH);
}

/* A consumer that takes any record, and has no quota, is all but sure to be sent what it finds. */
static int64_t early_bytes(const struct request *request)
{
    const struct fetch *fetch = request_state(request);

    if (fetch->reader.kind != READER_CONSUMER || fetch->in.min_bytes > 1 || quota_of(request) > 0)
        return 0;
    return MIN(fetch->in.max_bytes, EARLY_MAX_BYTES);
}

static void begin_waiting(struct request *request)
{
    struct fetch *fetch = request_state(request);
    struct fetch_item **link = &fetch->items;

    if (fetch->session != NULL)
        fetch->in.topics = fetch_session_list(fetch->session, request, on_woken);
    fetch->items = NULL;
    fetch->item_count = 0;
    fetch->wait = (struct fetch_wait){0};
    fetch->is_woken = false;
    fetch->out.responses =
        fetch_response_topic_array_create(&request->arena, fetch->in.topics.count);
    for (size_t i = 0; i < fetch->in.topics.count; i++)
        link = prepare_topic(request, &fetch->in.topics.items[i], &fetch->out.responses.items[i],
                             link);

    int64_t wait_ms = fetch->deadline_ms - loop_now_ms(request->shard->loop);

    /*
     * To wait, the request must move its memory to the budget for waiting requests. If there is no
     * room, the owners only report what they have now.
     */
    fetch->has_room_to_wait =
        wait_ms > 0 &&
        exchange_park(&request->exchange, exchange_reserved_bytes(&request->exchange),
                      can_be_suspended(fetch) ? WAITING_IF_PLENTIFUL : WAITING_MOST);
    fetch_wait_start(&fetch->wait, request,
                     (struct fetch_wait_options){
                         .max_wait_ms = fetch->has_room_to_wait ? wait_ms : 0,
                         .min_bytes = MIN(fetch->in.min_bytes, MAX(fetch->in.max_bytes, 1)),
                         .early_bytes = early_bytes(request),
                         .may_idle = fetch->session != NULL,
                         .may_gain_partitions = fetch->session != NULL &&
                                                fetch_session_has_idle_partitions(fetch->session),
                     });
}

/* A broker that is repairing a segment fetches as ANY_REPLICA, so only its secret identifies it. */
static bool is_a_peers_secret(const struct request *request, struct uuid secret)
{
    const struct roster *roster = request->shard->image->roster;

    for (size_t i = 0; i < roster->count && !uuid_is_zero(secret); i++)
        if (request_find_peer(request, roster->items[i].id, secret) != NULL)
            return true;
    return false;
}

/*
 * Returns false if the request claims to be a follower's without that broker's current secret. A
 * follower's fetch acknowledges records, so a forged one could advance the high watermark.
 */
static bool identify_reader(struct request *request)
{
    struct fetch *fetch = request_state(request);
    const struct fetch_request *in = &fetch->in;
    const struct cluster_member *member =
        request_find_peer(request, in->replica_id, in->replica_secret);

    if (in->replica_id < 0) {
        fetch->reader.kind =
            in->replica_id == ANY_REPLICA ? READER_OF_ANY_REPLICA : READER_CONSUMER;
        fetch->reader.isolation = in->isolation_level == READ_COMMITTED ? ISOLATION_LAST_STABLE
                                                                        : ISOLATION_HIGH_WATERMARK;
        fetch->is_from_broker = is_a_peers_secret(request, in->replica_secret);
        return true;
    }
    if (member == NULL)
        return false;
    fetch->reader = (struct fetch_reader){.kind = READER_FOLLOWER,
                                          .broker_id = member->id,
                                          .run = member->identity.run,
                                          .isolation = ISOLATION_FOLLOWER};
    fetch->is_from_broker = true;
    exchange_trust(&request->exchange);
    return true;
}

/* Versions before 7 have no top-level error code, so the error is repeated for each partition. */
static enum step refuse_unauthenticated_follower(struct request *request)
{
    struct fetch *fetch = request_state(request);

    request_warn(request, "it fetches as broker %d, and has not shown that it is",
                 fetch->in.replica_id);
    fetch->out.error_code = KAFKA_CLUSTER_AUTHORIZATION_FAILED;
    fetch->out.responses =
        fetch_response_topic_array_create(&request->arena, fetch->in.topics.count);
    for (size_t i = 0; i < fetch->in.topics.count; i++) {
        const struct fetch_request_topic *in = &fetch->in.topics.items[i];
        struct fetch_response_topic *out = &fetch->out.responses.items[i];

        out->topic = in->topic;
        out->partitions =
            fetch_response_partition_array_create(&request->arena, in->partitions.count);
        for (size_t j = 0; j < in->partitions.count; j++) {
            out->partitions.items[j].partition_index = in->partitions.items[j].partition;
            out->partitions.items[j].error_code = KAFKA_CLUSTER_AUTHORIZATION_FAILED;
            out->partitions.items[j].high_watermark = -1;
        }
    }
    return STEP_REPLY;
}

static enum step prepare(struct request *request)
{
    struct fetch *fetch = request_state(request);
    enum kafka_error error;

    if (!identify_reader(request))
        return refuse_unauthenticated_follower(request);
    fetch->session =
        fetch_session_open(request, &fetch->in, fetch->reader.kind == READER_FOLLOWER, &error);
    fetch->out.error_code = (int16_t)error;
    if (error != KAFKA_NONE)
        return STEP_REPLY;
    if (request_version(request) < FIRST_VERSION_WITH_BATCHES)
        request_warn(request,
                     "records are not converted to formats 0 and 1; set the client's Kafka "
                     "version to 0.11 or later");
    fetch->in.max_bytes =
        (int32_t)clamp(fetch->in.max_bytes, 0, request->shard->node->config->fetch_max_bytes);
    /* A suspended fetch starts over, but its max_wait_ms still counts from the first start. */
    request->first_step_ms = request->first_step_ms ?: loop_now_ms(request->shard->loop);
    fetch->deadline_ms = request->was_hurried ? 0 : request->first_step_ms + fetch->in.max_wait_ms;
    begin_waiting(request);
    return STEP_NEXT;
}

/* For a fetch that has found too little, and has no room to keep its items while it waits. */
static enum step suspend_or_answer(struct request *request, int64_t missing_bytes, int64_t wait_ms)
{
    struct fetch *fetch = request_state(request);

    if (can_be_suspended(fetch) &&
        exchange_park(&request->exchange, fetch_suspension_bytes(&fetch->wait, fetch->item_count),
                      WAITING_MOST)) {
        fetch_suspend(&fetch->wait, &fetch->reader, missing_bytes);
        request_sleep(request, wait_ms);
        return STEP_START_OVER;
    }
    /* The client would ask again at once after an empty reply, so it is made to wait instead. */
    exchange_pause_input(&request->exchange, MIN(wait_ms, PAUSE_MAX_MS) * NS_PER_MS);
    return STEP_NEXT;
}

/* The arena keeps the old items, so listing the session's partitions again needs more memory. */
static bool has_room_to_restart(struct request *request)
{
    const struct fetch *fetch = request_state(request);
    int64_t size_bytes = request->reserved_bytes +
                         (int64_t)fetch_session_active_count(fetch->session) * FETCH_ITEM_BYTES;

    if (!exchange_park(&request->exchange, size_bytes, WAITING_MOST))
        return false;
    request->reserved_bytes = size_bytes;
    return true;
}

static enum step wait_for_bytes(struct request *request)
{
    struct fetch *fetch = request_state(request);

    if (!fetch_wait_is_over(&fetch->wait))
        return STEP_AGAIN;

    int64_t missing_bytes = fetch_wait_missing_bytes(&fetch->wait);
    int64_t wait_ms = fetch->deadline_ms - loop_now_ms(request->shard->loop);

    if (missing_bytes == 0 || wait_ms <= 0)
        return STEP_NEXT;
    if (!fetch->has_room_to_wait)
        return suspend_or_answer(request, missing_bytes, wait_ms);
    /* If the wait ended because an idle partition woke, wait again with that one included. */
    if (!fetch->is_woken || fetch->restarts++ == RESTARTS_MAX || !has_room_to_restart(request))
        return STEP_NEXT;
    begin_waiting(request);
    return STEP_AGAIN;
}

/* Drops the records that were read early, unless the item's part of the reply holds them all. */
static void review_early_read(struct request *request, struct fetch_item *item)
{
    struct log_bytes *bytes = &item->read.bytes;

    if (item->has_budget && bytes->size_bytes > 0 && bytes->size_bytes <= item->read.max_bytes)
        item->out->records = (union wire_records){.source = bytes, .size = bytes->size_bytes};
    else if (bytes->size_bytes > 0)
        log_bytes_release(bytes, loop_io(request->shard->loop)->disk);
}

static void divide_budget(struct fetch *fetch, int64_t budget_bytes)
{
    bool first = true;

    for (struct fetch_item *item = fetch->items; item != NULL && budget_bytes > 0;
         item = item->next) {
        if (item->backlog.readable_bytes == 0)
            continue;
        item->has_budget = true;
        item->read.isolation = fetch->reader.isolation;
        item->read.offset = item->in->fetch_offset;
        item->read.max_bytes = MIN(item->backlog.readable_bytes, budget_bytes);
        /* As in Kafka, a consumer must get past a batch that is larger than its limits (KIP-74). */
        item->read.at_least_one = first;
        first = false;
        budget_bytes -= item->read.max_bytes;
    }
}

/*
 * A client that is over its quota gets no records, and any other no more than it can soon pay for.
 */
static int64_t allowed_bytes(const struct request *request)
{
    const struct fetch *fetch = request_state(request);
    int64_t quota = quota_of(request);

    if (quota > 0 && quota_client_debt_ns(request->quota_client, QUOTA_FETCH) > 0)
        return 0;
    return clamp(fetch->in.max_bytes, 1, quota > 0 ? quota / REPLIES_PER_QUOTA_SECOND : INT64_MAX);
}

static enum step reserve_room(struct request *request)
{
    struct fetch *fetch = request_state(request);
    int64_t readable_bytes = 0;
    bool is_limited = false;

    for (const struct fetch_item *item = fetch->items; item != NULL; item = item->next) {
        readable_bytes += item->backlog.readable_bytes;
        is_limited = is_limited ||
                     fetch_is_at_limit(item->backlog.readable_bytes, item->in->partition_max_bytes);
    }
    if (readable_bytes == 0)
        return STEP_NEXT;

    int64_t wanted = MIN(allowed_bytes(request), readable_bytes);
    /* The first batch is sent whole, however low the limits are, so reserve room for that too. */
    bool may_exceed = wanted > 0 && (is_limited || wanted < readable_bytes);
    int64_t granted =
        exchange_reserve_records(&request->exchange, MAX(wanted, may_exceed ? MIB : 0));

    divide_budget(fetch, MIN(granted, wanted));
    for (struct fetch_item *item = fetch->items; item != NULL; item = item->next)
        review_early_read(request, item);
    if (granted == 0 && loop_now_ms(request->shard->loop) < fetch->deadline_ms) {
        request_sleep(request, BUDGET_RETRY_MS);
        return STEP_AGAIN;
    }
    return STEP_NEXT;
}

static void on_read(struct log_read *read)
{
    static const enum kafka_error errors[] = {
        [READ_OK] = KAFKA_NONE,
        [READ_EXPIRED] = KAFKA_OFFSET_OUT_OF_RANGE,
        [READ_DAMAGED] = KAFKA_CORRUPT_MESSAGE,
        [READ_REPAIRING] = KAFKA_STORAGE_ERROR, /* which clients retry */
        [READ_FAILED] = KAFKA_STORAGE_ERROR,
    };
    struct fetch_item *item = CONTAINER_OF(read, struct fetch_item, read);
    struct partition *partition = item->reader->kind == READER_CONSUMER
                                      ? partition_find(item->call.shard_call->owner, item->call.id)
                                      : NULL;

    if (partition != NULL)
        partition->counters.fetched_bytes += read->bytes.size_bytes;
    if (item->is_throttled)
        partition_throttle_spend(item->call.shard_call->owner, read->bytes.size_bytes);
    /* A broker that wants to repair its own copy must learn that this one is no better. */
    if (read->status == READ_REPAIRING && item->reader->kind == READER_OF_ANY_REPLICA)
        read->status = READ_DAMAGED;
    item->out->error_code = (int16_t)errors[read->status];
    item->out->records =
        (union wire_records){.source = &read->bytes, .size = read->bytes.size_bytes};
    partition_call_finish(&item->call);
}

static bool must_be_read(const struct fetch_item *item)
{
    return item->has_budget && item->read.bytes.size_bytes == 0;
}

static bool has_unread_items(const struct shard_call *call)
{
    for (const struct partition_call *each = call->first; each != NULL; each = each->next)
        if (must_be_read(CONTAINER_OF(each, struct fetch_item, call)))
            return true;
    return false;
}

static void read_on_owner(struct partition_call *call, struct shard *owner)
{
    struct fetch_item *item = CONTAINER_OF(call, struct fetch_item, call);
    struct partition *partition = must_be_read(item) ? partition_find(owner, call->id) : NULL;

    /* The partition may have changed, or lost its leadership, since the wait ended. */
    if (must_be_read(item))
        fetch_item_update_status(item, partition);
    item->read.done = on_read;
    item->read.in_memory = exchange_sends_only_buffers(&call->shard_call->request->exchange);
    if (partition == NULL || item->backlog.readable_bytes == 0)
        partition_call_finish(call);
    else if (log_read_cached(partition->log, &item->read))
        on_read(&item->read);
    else
        log_read_stored(partition->log, &item->read);
}

static enum step read_records(struct request *request)
{
    struct fetch *fetch = request_state(request);

    for (struct shard_call *call = fetch->wait.calls.shard_calls; call != NULL; call = call->next)
        if (has_unread_items(call))
            shard_call_send_each(call, read_on_owner);
    return STEP_NEXT;
}

/*
 * If the first batch was larger than its share, the records of later partitions may no longer fit
 * in max_bytes, and are dropped. It returns the bytes that remain.
 */
static int64_t trim_to_limit(const struct fetch *fetch)
{
    int64_t size_bytes = 0;

    for (const struct fetch_item *item = fetch->items; item != NULL; item = item->next) {
        if (size_bytes > 0 && size_bytes + item->read.bytes.size_bytes > fetch->in.max_bytes)
            item->out->records = (union wire_records){0};
        else
            size_bytes += item->read.bytes.size_bytes;
    }
    return size_bytes;
}

static void charge(struct request *request, int64_t size_bytes)
{
    struct fetch *fetch = request_state(request);

    request->quota_client->stats.fetched_bytes += size_bytes;
    if (quota_of(request) == 0)
        return;
    quota_client_spend(request->quota_client, QUOTA_FETCH, size_bytes);
    fetch->out.throttle_time_ms = request_throttle(request, QUOTA_FETCH, 0);
}

static void list_aborted(struct arena *arena, const struct fetch_item *item)
{
    const aborted_vector *aborted = &item->read.bytes.aborted;

    if (aborted->count == 0 || item->out->records.size == 0)
        return;
    item->out->aborted_transactions = fetch_response_aborted_array_create(arena, aborted->count);
    for (size_t i = 0; i < aborted->count; i++)
        item->out->aborted_transactions.items[i] =
            (struct fetch_response_aborted){.producer_id = aborted->items[i].producer_id,
                                            .first_offset = aborted->items[i].first_offset};
}

static enum step answer(struct request *request)
{
    struct fetch *fetch = request_state(request);

    charge(request, trim_to_limit(fetch));
    for (const struct fetch_item *item = fetch->items; item != NULL; item = item->next) {
        list_aborted(&request->arena, item);
        if (item->out->error_code == KAFKA_STORAGE_ERROR &&
            request_version(request) < FIRST_VERSION_WITH_STORAGE_ERROR)
            item->out->error_code = KAFKA_NOT_LEADER_OR_FOLLOWER;
    }
    if (fetch->session != NULL) {
        fetch->out.session_id = fetch_session_id(fetch->session);
        fetch_session_finish(fetch->session, fetch->items, &fetch->out,
                             fetch->in.session_epoch > 0);
    }
    return STEP_REPLY;
}

static void hurry(struct request *request)
{
    struct fetch *fetch = request_state(request);

    fetch->deadline_ms = 0;
    fetch_wait_hurry(&fetch->wait);
}

static void clean_up(struct request *request)
{
    const struct fetch *fetch = request_state(request);

    for (struct fetch_item *item = fetch->items; item != NULL; item = item->next) {
        log_bytes_release(&item->read.bytes, loop_io(request->shard->loop)->disk);
        replica_ages_free(&item->ages);
    }
}

/* A session changes when its idle watches fire, so the loop must not take a turn inside a step. */
static bool may_use_session(const struct request *request)
{
    const struct fetch *fetch = request_state(request);

    return fetch->in.session_epoch >= 0 || request->client->fetch_session != NULL;
}

const struct handler fetch_handler = {
    HANDLER(fetch, prepare, wait_for_bytes, reserve_room, read_records, answer), .hurry = hurry,
    .clean_up = clean_up, .uses_shard_state = may_use_session};
