/*
 * DeleteRecords raises the start offset of partitions. It answers once the new start is durable on
 * the leader and on every follower that could be elected, since the records would otherwise come
 * back with the next leader. Unlike in Kafka, it waits at most 10 s for followers, removes the
 * segments at once, and refuses the internal topics.
 */
#include "api/support/access.h"
#include "api/support/calls.h"
#include "handlers.h"
#include "millrace/broker/partition.h"

enum {
    HIGH_WATERMARK = -1, /* as the offset in a request */
    FOLLOWER_WAIT_MAX_MS = 10 * 1000,
};

struct deletion_item {
    struct partition_call call;
    struct log_delete_records deletion;
    int64_t start_offset;
    int32_t leader_epoch;
    int32_t timeout_ms;
    struct partition_watch watch; /* for the followers' progress */
    struct timer deadline;
    struct delete_records_response_partition *out;
};

struct delete_records {
    struct delete_records_request in;
    struct delete_records_response out;
    struct calls calls;
};

static void finish(struct deletion_item *item, enum kafka_error error)
{
    item->out->error_code = (int16_t)error;
    item->out->low_watermark = error == KAFKA_NONE ? item->start_offset : -1;
    partition_call_finish(&item->call);
}

static void stop_waiting(struct deletion_item *item, enum kafka_error error)
{
    partition_unwatch(&item->watch);
    timer_stop(item->call.shard_call->owner->loop, &item->deadline);
    finish(item, error);
}

/* Runs at each change of the partition. That is NULL if it has been deleted or moved away. */
static void check_followers(struct partition_watch *watch)
{
    struct deletion_item *item = CONTAINER_OF(watch, struct deletion_item, watch);
    const struct partition *partition = watch->partition;

    if (partition_check(partition, item->leader_epoch) != KAFKA_NONE)
        stop_waiting(item, KAFKA_NOT_LEADER_OR_FOLLOWER);
    else if (leader_followers_start_offset(partition->leader) >= item->deletion.offset)
        stop_waiting(item, KAFKA_NONE);
}

static void on_deadline(struct timer *timer)
{
    stop_waiting(CONTAINER_OF(timer, struct deletion_item, deadline), KAFKA_REQUEST_TIMED_OUT);
}

static void on_deleted(struct log_delete_records *deletion, bool stored)
{
    struct deletion_item *item = CONTAINER_OF(deletion, struct deletion_item, deletion);
    struct shard *owner = item->call.shard_call->owner;
    struct partition *partition = partition_find(owner, item->call.id);

    if (!stored || partition == NULL) {
        finish(item, KAFKA_STORAGE_ERROR);
        return;
    }
    item->watch.changed = check_followers;
    item->deadline.fire = on_deadline;
    timer_start(owner->loop, &item->deadline, clamp(item->timeout_ms, 0, FOLLOWER_WAIT_MAX_MS));
    partition_watch(partition, &item->watch);
    check_followers(&item->watch);
}

static enum kafka_error check_deletion(const struct partition *partition, int64_t offset)
{
    enum kafka_error error = partition_check(partition, -1);

    if (error != KAFKA_NONE)
        return error;
    if (partition->config.cleanup_policy == CLEANUP_COMPACT)
        return KAFKA_POLICY_VIOLATION;
    return offset < HIGH_WATERMARK || offset > partition->high_watermark ? KAFKA_OFFSET_OUT_OF_RANGE
                                                                         : KAFKA_NONE;
}

static void delete_on_owner(struct partition_call *call, struct shard *owner)
{
    struct deletion_item *item = CONTAINER_OF(call, struct deletion_item, call);
    struct partition *partition = partition_find(owner, call->id);
    enum kafka_error error = check_deletion(partition, item->deletion.offset);

    if (error != KAFKA_NONE) {
        finish(item, error);
        return;
    }
    if (item->deletion.offset == HIGH_WATERMARK)
        item->deletion.offset = partition->high_watermark;
    item->start_offset = MAX(item->deletion.offset, log_offsets(partition->log).start);
    item->deletion.done = on_deleted;
    item->leader_epoch = partition->leader_epoch;
    log_delete_below(partition->log, &item->deletion);
    partition_ask_followers_to_delete(partition, item->deletion.offset);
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
        struct deletion_item *item = ARENA_NEW(&request->arena, struct deletion_item, 1);

        item->deletion.offset = in->partitions.items[i].offset;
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
    calls_send_each(&deletion->calls, request, delete_on_owner);
    return STEP_NEXT;
}

const struct handler delete_records_handler = {HANDLER(delete_records, ask_owners, step_reply)};
