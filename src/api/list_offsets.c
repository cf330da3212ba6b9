#include "api/support/access.h"
#include "api/support/calls.h"
#include "api/support/repeats.h"
#include "handlers.h"
#include "millrace/storage/read.h"
#include "millrace/storage/transactions.h"

enum { LATEST = -1, EARLIEST = -2, MAX_TIMESTAMP = -3, FIRST_VERSION_WITH_MAX_TIMESTAMP = 7 };
enum { FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE = 5 };
/* Past this, a reader is better served by a start that may not last than by none. */
enum { START_PATIENCE_MS = 2000 };

struct offset_item {
    struct partition_call call;
    const struct list_offsets_request_partition *in;
    struct list_offsets_response_partition *out;
    struct log_search search;
    struct log_delete_records start;
    bool any_replica;         /* a tool asks how far this copy goes, whether or not it leads */
    int64_t end_offset;       /* what the asker may see */
    enum kafka_error not_yet; /* for a leader that does not know its high watermark yet */
    bool knows_end;
    bool only_stable;
};

struct place {
    struct slice topic;
    int32_t index;
};

struct list_offsets {
    struct list_offsets_request in;
    struct list_offsets_response out;
    struct calls calls;
};

static void finish(struct offset_item *item, enum kafka_error error)
{
    struct list_offsets_response_partition *out = item->out;

    out->error_code = (int16_t)error;
    out->old_style_offsets.items = &out->offset;
    out->old_style_offsets.count = out->offset >= 0 && item->in->max_num_offsets > 0;
    partition_call_finish(&item->call);
}

static void on_searched(struct log_search *search)
{
    struct offset_item *item = CONTAINER_OF(search, struct offset_item, search);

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
        finish(item, item->knows_end ? KAFKA_NONE : item->not_yet);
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

/* Retention raises the start before it removes the files, and a crash in between would undo that.
 */
static void finish_once_start_is_durable(struct offset_item *item, struct log *log)
{
    if (log_start_is_durable(log)) {
        finish(item, KAFKA_NONE);
        return;
    }
    item->start = (struct log_delete_records){
        .offset = item->out->offset, .done = on_start_stored, .timeout_ms = START_PATIENCE_MS};
    log_delete_below(log, &item->start);
}

static void look_up_on_owner(struct partition_call *call, struct shard *owner)
{
    struct offset_item *item = CONTAINER_OF(call, struct offset_item, call);
    struct partition *partition = partition_find(owner, call->id);
    enum kafka_error error = (item->any_replica ? partition_check_replica : partition_check)(
        partition, item->in->current_leader_epoch);
    int64_t timestamp = item->in->timestamp;

    if (error != KAFKA_NONE) {
        finish(item, error);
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
        finish(item, item->not_yet);
    } else if (timestamp == LATEST) {
        item->out->offset = item->end_offset;
        item->out->leader_epoch = partition->leader_epoch;
        finish(item, KAFKA_NONE);
    } else {
        item->search.timestamp = timestamp;
        item->search.largest = timestamp == MAX_TIMESTAMP;
        item->search.done = on_searched;
        log_search(partition->log, &item->search);
    }
}

static int compare_places(const void *left, const void *right)
{
    const struct place *a = left, *b = right;

    return a->index != b->index ? (a->index > b->index) - (a->index < b->index)
                                : slice_compare(a->topic, b->topic);
}

/* One for each partition of the request, in its order. */
static enum repeat *find_repeats(struct arena *arena, const struct list_offsets_request *in)
{
    VECTOR(struct place) places = {0};

    VECTOR_EACH(topic, &in->topics)
        VECTOR_EACH(partition, &topic->partitions)
            VECTOR_PUSH(&places, (struct place){topic->name, partition->partition_index});

    enum repeat *repeats = REPEATS_FIND(arena, &places, compare_places);

    VECTOR_FREE(&places);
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
        item->not_yet = request_version(request) >= FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE
                            ? KAFKA_OFFSET_NOT_AVAILABLE
                            : KAFKA_LEADER_NOT_AVAILABLE;
        item->out = &out->partitions.items[out->partitions.count++];
        item->out->partition_index = item->in->partition_index;
        if (denial != KAFKA_NONE)
            item->out->error_code = (int16_t)denial;
        else if (repeats[i] == REPEAT_FIRST) /* a client could not tell two answers apart */
            item->out->error_code = KAFKA_INVALID_REQUEST;
        else if (item->in->timestamp < lowest_timestamp)
            item->out->error_code = KAFKA_UNSUPPORTED_VERSION;
        else
            item->out->error_code = (int16_t)calls_add(request->shard, &list->calls, &item->call,
                                                       topic, item->in->partition_index);
    }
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
    calls_send_each(&list->calls, request, look_up_on_owner);
    return STEP_NEXT;
}

const struct handler list_offsets_handler = {HANDLER(list_offsets, ask_owners, step_reply)};
