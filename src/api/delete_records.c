#include "api/support/access.h"
#include "api/support/calls.h"
#include "handlers.h"
#include "millrace/broker/partition.h"

enum { HIGH_WATERMARK = -1, FOLLOWERS_MAX_MS = 10 * 1000 };

struct cut_item {
    struct partition_call call;
    struct log_delete_records cut;
    int64_t start_offset;
    int32_t leader_epoch;
    int32_t timeout_ms;
    struct partition_watch watch; /* on the followers */
    struct timer deadline;
    struct delete_records_response_partition *out;
};

struct delete_records {
    struct delete_records_request in;
    struct delete_records_response out;
    struct calls calls;
};

static void finish(struct cut_item *item, enum kafka_error error)
{
    item->out->error_code = (int16_t)error;
    item->out->low_watermark = error == KAFKA_NONE ? item->start_offset : -1;
    partition_call_finish(&item->call);
}

static void stop_waiting(struct cut_item *item, enum kafka_error error)
{
    partition_unwatch(&item->watch);
    timer_stop(item->call.shard_call->owner->loop, &item->deadline);
    finish(item, error);
}

/* Otherwise the records could come back with the next leader. */
static void check_followers(struct partition_watch *watch)
{
    struct cut_item *item = CONTAINER_OF(watch, struct cut_item, watch);
    const struct partition *partition = watch->partition;

    if (partition_check(partition, item->leader_epoch) != KAFKA_NONE)
        stop_waiting(item, KAFKA_NOT_LEADER_OR_FOLLOWER);
    else if (leader_followers_start_offset(partition->leader) >= item->cut.offset)
        stop_waiting(item, KAFKA_NONE);
}

static void on_deadline(struct timer *timer)
{
    stop_waiting(CONTAINER_OF(timer, struct cut_item, deadline), KAFKA_REQUEST_TIMED_OUT);
}

static void on_cut(struct log_delete_records *cut, bool stored)
{
    struct cut_item *item = CONTAINER_OF(cut, struct cut_item, cut);
    struct shard *owner = item->call.shard_call->owner;
    struct partition *partition = partition_find(owner, item->call.id);

    if (!stored || partition == NULL) {
        finish(item, KAFKA_STORAGE_ERROR);
        return;
    }
    item->watch.changed = check_followers;
    item->deadline.fire = on_deadline;
    timer_start(owner->loop, &item->deadline, clamp(item->timeout_ms, 0, FOLLOWERS_MAX_MS));
    partition_watch(partition, &item->watch);
    check_followers(&item->watch);
}

static enum kafka_error check(const struct partition *partition, int64_t offset)
{
    enum kafka_error error = partition_check(partition, -1);

    if (error != KAFKA_NONE)
        return error;
    if (partition->config.cleanup_policy == CLEANUP_COMPACT)
        return KAFKA_POLICY_VIOLATION;
    return offset < HIGH_WATERMARK || offset > partition->high_watermark ? KAFKA_OFFSET_OUT_OF_RANGE
                                                                         : KAFKA_NONE;
}

static void cut_on_owner(struct partition_call *call, struct shard *owner)
{
    struct cut_item *item = CONTAINER_OF(call, struct cut_item, call);
    struct partition *partition = partition_find(owner, call->id);
    enum kafka_error error = check(partition, item->cut.offset);

    if (error != KAFKA_NONE) {
        finish(item, error);
        return;
    }
    if (item->cut.offset == HIGH_WATERMARK)
        item->cut.offset = partition->high_watermark;
    item->start_offset = MAX(item->cut.offset, log_offsets(partition->log).start);
    item->cut.done = on_cut;
    item->leader_epoch = partition->leader_epoch;
    log_delete_below(partition->log, &item->cut);
    partition_ask_followers_to_delete(partition, item->cut.offset);
}

static void prepare_topic(struct request *request, const struct delete_records_request_topic *in,
                          struct delete_records_response_topic *out)
{
    struct delete_records *deletion = request_state(request);
    const struct topic *topic = image_find(request->shard->image, in->name);
    enum kafka_error error = check_topic(request, OPERATION_DELETE, in->name);

    if (error == KAFKA_NONE && topic != NULL && topic_name_is_internal(in->name))
        error = KAFKA_INVALID_TOPIC_EXCEPTION;
    out->name = in->name;
    out->partitions =
        delete_records_response_partition_array_create(&request->arena, in->partitions.count);
    for (size_t i = 0; i < in->partitions.count; i++) {
        struct cut_item *item = ARENA_NEW(&request->arena, struct cut_item, 1);

        item->cut.offset = in->partitions.items[i].offset;
        item->timeout_ms = deletion->in.timeout_ms;
        item->out = &out->partitions.items[i];
        item->out->partition_index = in->partitions.items[i].partition_index;
        item->out->error_code =
            (int16_t)(error
                          ?: calls_add(request->shard, &deletion->calls, &item->call, topic,
                                       item->out->partition_index));
    }
}

static enum step ask_owners(struct request *request)
{
    struct delete_records *deletion = request_state(request);

    deletion->out.topics =
        delete_records_response_topic_array_create(&request->arena, deletion->in.topics.count);
    for (size_t i = 0; i < deletion->in.topics.count; i++)
        prepare_topic(request, &deletion->in.topics.items[i], &deletion->out.topics.items[i]);
    calls_send_each(&deletion->calls, request, cut_on_owner);
    return STEP_NEXT;
}

const struct handler delete_records_handler = {HANDLER(delete_records, ask_owners, step_reply)};
