/*
 * ListOffsets finds a partition's earliest offset, its latest, the first at or after a timestamp,
 * or that of the largest timestamp. A new leader that does not know its high watermark yet answers
 * with a retriable error where the result depends on it, so that the latest offset never goes back
 * (KIP-207).
 *
 * Unlike in Kafka, the search for the largest timestamp skips records that DeleteRecords has
 * deleted.
 */
#include "api/support/access.h"
#include "api/support/calls.h"
#include "api/support/repeats.h"
#include "api/support/time_lookup.h"
#include "handlers.h"
#include "millrace/storage/transactions.h"

enum { LATEST = -1, EARLIEST = -2, MAX_TIMESTAMP = -3, FIRST_VERSION_WITH_MAX_TIMESTAMP = 7 };
enum { FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE = 5 };
/* If the disk takes longer than this, the start offset is returned although it is not durable. */
enum { START_TIMEOUT_MS = 2000 };

struct offset_item {
    struct partition_call call;
    const struct list_offsets_request_partition *in;
    struct list_offsets_response_partition *out;
    union {
        struct time_lookup lookup;
        struct log_delete_records start;
    };
    bool any_replica;   /* a tool asks about this replica, whether or not it is the leader */
    int64_t end_offset; /* the client may see only the records below it */
    bool knows_end;     /* false on a new leader, until it knows its high watermark */
    enum kafka_error unknown_end_error;
    bool only_stable; /* read_committed */
};

/* One owner's part of the request. */
struct offsets_call {
    struct shard_call call;
    struct time_lookups lookups;
};

struct named_partition {
    struct slice topic;
    int32_t index;
};

struct list_offsets {
    struct list_offsets_request in;
    struct list_offsets_response out;
    struct calls calls;
    atomic_bool is_cancelled;
};

static void finish(struct offset_item *item, enum kafka_error error)
{
    struct list_offsets_response_partition *out = item->out;

    out->error_code = (int16_t)error;
    /* Version 0 returns a list of offsets. This one has at most one. */
    out->old_style_offsets.items = &out->offset;
    out->old_style_offsets.count = out->offset >= 0 && item->in->max_num_offsets > 0;
    partition_call_finish(&item->call);
}

static void on_searched(struct time_lookup *lookup)
{
    struct offset_item *item = CONTAINER_OF(lookup, struct offset_item, lookup);
    const struct log_search *search = &lookup->search;

    if (search->status == READ_UNFINISHED) {
        finish(item, KAFKA_REQUEST_TIMED_OUT);
        return;
    }
    /* librdkafka retries ListOffsets after this error, and not after KAFKA_STORAGE_ERROR. */
    if (search->status == READ_REPAIRING) {
        finish(item, KAFKA_LEADER_NOT_AVAILABLE);
        return;
    }
    if (search->status != READ_OK) {
        finish(item, search->status == READ_DAMAGED ? KAFKA_CORRUPT_MESSAGE : KAFKA_STORAGE_ERROR);
        return;
    }
    if (search->found_offset < 0 || search->found_offset >= item->end_offset) {
        finish(item, item->knows_end ? KAFKA_NONE : item->unknown_end_error);
        return;
    }
    item->out->offset = search->found_offset;
    item->out->timestamp = search->found_timestamp;
    item->out->leader_epoch = search->leader_epoch;
    finish(item, KAFKA_NONE);
}

static void on_start_stored(struct log_delete_records *start, bool stored)
{
    (void)stored;
    finish(CONTAINER_OF(start, struct offset_item, start), KAFKA_NONE);
}

/*
 * Retention raises the start offset before it removes the files, and a crash in between would lower
 * it again. So the answer waits for the start to be stored, by deleting the records below it.
 */
static void finish_once_start_is_durable(struct offset_item *item, struct log *log)
{
    if (log_start_is_durable(log)) {
        finish(item, KAFKA_NONE);
        return;
    }
    item->start = (struct log_delete_records){
        .offset = item->out->offset, .done = on_start_stored, .timeout_ms = START_TIMEOUT_MS};
    log_delete_below(log, &item->start);
}

/* The partition may have changed while a lookup by time waited for a validator. */
static void refuse(struct offset_item *item, enum kafka_error error)
{
    if (item->lookup.lookups != NULL)
        time_lookup_abandon(&item->lookup);
    finish(item, error);
}

static void look_up_on_owner(struct partition_call *call, struct shard *owner)
{
    struct offset_item *item = CONTAINER_OF(call, struct offset_item, call);
    struct partition *partition = partition_find(owner, call->id);
    enum kafka_error error = (item->any_replica ? partition_check_replica : partition_check)(
        partition, item->in->current_leader_epoch);
    int64_t timestamp = item->in->timestamp;

    if (error != KAFKA_NONE) {
        refuse(item, error);
        return;
    }
    item->end_offset =
        item->any_replica ? log_offsets(partition->log).durable : partition->high_watermark;
    if (item->only_stable)
        item->end_offset =
            MAX(log_stable_offset(partition->log), log_offsets(partition->log).start);
    item->knows_end = item->any_replica || leader_knows_high_watermark(partition->leader);
    if (timestamp == EARLIEST) {
        item->out->offset = log_offsets(partition->log).start;
        item->out->leader_epoch = item->out->offset < log_offsets(partition->log).end
                                      ? log_epoch_at(partition->log, item->out->offset)
                                      : partition->leader_epoch;
        finish_once_start_is_durable(item, partition->log);
    } else if (timestamp < 0 && !item->knows_end) {
        refuse(item, item->unknown_end_error);
    } else if (timestamp == LATEST) {
        item->out->offset = item->end_offset;
        item->out->leader_epoch = partition->leader_epoch;
        finish(item, KAFKA_NONE);
    } else {
        item->lookup.lookups = &CONTAINER_OF(call->shard_call, struct offsets_call, call)->lookups;
        item->lookup.search.timestamp = timestamp;
        item->lookup.search.largest = timestamp == MAX_TIMESTAMP;
        time_lookup_start(&item->lookup, partition->log);
    }
}

static void look_up_again(struct time_lookup *lookup)
{
    look_up_on_owner(&CONTAINER_OF(lookup, struct offset_item, lookup)->call,
                     lookup->lookups->owner);
}

static int compare_partitions(const void *left, const void *right)
{
    const struct named_partition *a = left, *b = right;

    return a->index != b->index ? (a->index > b->index) - (a->index < b->index)
                                : slice_compare(a->topic, b->topic);
}

/*
 * Returns an entry for each partition that the request names, across its topics and in its order.
 */
static enum repeat *find_repeats(struct arena *arena, const struct list_offsets_request *in)
{
    VECTOR(struct named_partition) partitions_named = {0};

    VECTOR_EACH(topic, &in->topics)
        VECTOR_EACH(partition, &topic->partitions)
            VECTOR_PUSH(&partitions_named,
                        (struct named_partition){.topic = topic->name,
                                                 .index = partition->partition_index});

    enum repeat *repeats = REPEATS_FIND(arena, &partitions_named, compare_partitions);

    VECTOR_FREE(&partitions_named);
    return repeats;
}

static void prepare_topic(struct request *request, const struct list_offsets_request_topic *in,
                          const enum repeat *repeats, struct list_offsets_response_topic *out)
{
    struct list_offsets *list = request_state(request);
    const struct topic *topic = image_find(request->shard->image, in->name);
    enum kafka_error denial = check_topic(request, OPERATION_DESCRIBE, in->name);
    int64_t lowest_timestamp =
        request_version(request) >= FIRST_VERSION_WITH_MAX_TIMESTAMP ? MAX_TIMESTAMP : EARLIEST;

    out->name = in->name;
    out->partitions =
        list_offsets_response_partition_array_create(&request->arena, in->partitions.count);
    out->partitions.count = 0;
    for (size_t i = 0; i < in->partitions.count; i++) {
        if (repeats[i] == REPEAT_LATER)
            continue;

        struct offset_item *item = ARENA_NEW(&request->arena, struct offset_item, 1);

        item->in = &in->partitions.items[i];
        item->any_replica = list->in.replica_id == ANY_REPLICA;
        item->only_stable = !item->any_replica && list->in.isolation_level == READ_COMMITTED;
        item->unknown_end_error =
            request_version(request) >= FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE
                ? KAFKA_OFFSET_NOT_AVAILABLE
                : KAFKA_LEADER_NOT_AVAILABLE;
        item->out = &out->partitions.items[out->partitions.count++];
        item->out->partition_index = item->in->partition_index;
        if (denial != KAFKA_NONE)
            item->out->error_code = (int16_t)denial;
        else if (repeats[i] == REPEAT_FIRST) /* it is answered once, with this error, as in Kafka */
            item->out->error_code = KAFKA_INVALID_REQUEST;
        else if (item->in->timestamp < lowest_timestamp)
            item->out->error_code = KAFKA_UNSUPPORTED_VERSION;
        else
            item->out->error_code = (int16_t)calls_add(request->shard, &list->calls, &item->call,
                                                       topic, item->in->partition_index);
    }
}

/* Gives up on expensive batches once the client has gone, or the broker is stopping. */
static void hurry(struct request *request)
{
    struct list_offsets *list = request_state(request);

    if (exchange_input_has_ended(&request->exchange))
        atomic_store(&list->is_cancelled, true);
}

static enum step ask_owners(struct request *request)
{
    struct list_offsets *list = request_state(request);
    const enum repeat *repeats = find_repeats(&request->arena, &list->in);

    list->out.topics =
        list_offsets_response_topic_array_create(&request->arena, list->in.topics.count);
    for (size_t i = 0; i < list->in.topics.count; i++) {
        prepare_topic(request, &list->in.topics.items[i], repeats, &list->out.topics.items[i]);
        repeats += list->in.topics.items[i].partitions.count;
    }
    calls_split_by_shard(&list->calls, request, sizeof(struct offsets_call));
    for (struct shard_call *call = list->calls.shard_calls; call != NULL; call = call->next) {
        CONTAINER_OF(call, struct offsets_call, call)->lookups =
            (struct time_lookups){.owner = call->owner,
                                  .is_cancelled = &list->is_cancelled,
                                  .restart = look_up_again,
                                  .done = on_searched};
        shard_call_send_each(call, look_up_on_owner);
    }
    return STEP_NEXT;
}

const struct handler list_offsets_handler = {HANDLER(list_offsets, ask_owners, step_reply),
                                             .hurry = hurry};
