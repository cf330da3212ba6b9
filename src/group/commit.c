/*
 * OffsetCommit and TxnOffsetCommit. A commit is checked whole before any of it is applied, so it
 * either stores every partition that has no error of its own, or stores nothing.
 */
#include "internal.h"

/*
 * A consumer without a generation assigns partitions itself, and may commit only while the group
 * has no members. A transactional producer from before KIP-447 does not know its consumer's
 * generation, and is fenced by its producer epoch instead.
 */
static enum kafka_error check_committer(struct group *group, const struct group_call *call,
                                        const struct group_context *context)
{
    const struct offset_commit_request *in = call->commit.request;
    bool is_old_producer =
        call->commit.txn != NULL && in->member_id.size == 0 && in->group_instance_id.data == NULL;
    struct group_member *member;

    if (in->generation_id < 0 && (group->state <= GROUP_EMPTY || is_old_producer))
        return KAFKA_NONE;
    if (group->state == GROUP_DEAD)
        return KAFKA_ILLEGAL_GENERATION;

    enum kafka_error error = member_identify(group, in->member_id, in->group_instance_id, &member);

    if (error != KAFKA_NONE)
        return error;
    if (in->generation_id != group->generation)
        return KAFKA_ILLEGAL_GENERATION;
    /* This comes from the member's producer, so it is no sign that the consumer is alive. */
    if (call->commit.txn != NULL)
        return KAFKA_NONE;
    if (group->state == GROUP_COMPLETING)
        return KAFKA_REBALANCE_IN_PROGRESS;
    member_renew_session(group, member, context);
    return KAFKA_NONE;
}

static struct offset_record record_of(const struct offset_commit_request *request,
                                      const struct topic *topic,
                                      const struct offset_commit_request_partition *in,
                                      const struct group_context *context)
{
    int64_t retention_ms = clamp(request->retention_time_ms, -1, INT64_MAX / 2);

    return (struct offset_record){
        .topic = topic->name,
        .partition = in->partition_index,
        .offset = in->committed_offset,
        .leader_epoch = in->committed_leader_epoch,
        .metadata = in->committed_metadata.data ? in->committed_metadata : slice_of_text(""),
        .commit_ms = context->wall_ms,
        .expire_ms = retention_ms == -1 ? -1 : context->wall_ms + retention_ms,
        .topic_id = topic->id,
    };
}

/*
 * Kafka compares offset.metadata.max.bytes with the length of a Java string, which is in UTF-16
 * units. Valid UTF-8 has at most three bytes for each unit, and invalid text is held to that too.
 */
static int64_t java_length(struct slice text)
{
    int64_t units = 0;

    for (size_t i = 0; i < text.size; i++)
        units += ((text.data[i] & 0xc0) != 0x80) + (text.data[i] >= 0xf0);
    progress_report((int64_t)text.size);
    return MAX(units, (int64_t)howmany(text.size, 3));
}

/* No text has more units than bytes, so text that is short enough in bytes need not be read. */
static bool is_longer_than(struct slice text, int64_t limit)
{
    return (int64_t)text.size > limit && java_length(text) > limit;
}

struct commit_size {
    size_t count; /* of partitions that are to be stored */
    int64_t size_bytes;
    int64_t growth_bytes; /* of the group, which is less where an offset replaces another */
};

/* Gives each of the topic's partitions that cannot be stored its error, and measures the rest. */
static void check_topic(const struct group *group, const struct group_commit *commit, size_t index,
                        const struct group_context *context, struct commit_size *size)
{
    const struct offset_commit_request_topic *in = &commit->request->topics.items[index];
    const struct offset_commit_response_topic *out = &commit->response->topics.items[index];
    const struct topic *topic = image_find(context->image, in->name);
    const struct committed_topic *committed = offsets_of_topic(group, in->name);

    progress_report(200 + (int64_t)in->name.size);
    if (committed == NULL && topic != NULL)
        size->growth_bytes += TABLE_BYTES;
    for (size_t i = 0; i < in->partitions.count; i++) {
        const struct offset_commit_request_partition *partition = &in->partitions.items[i];

        progress_report_item();
        if (out->partitions.items[i].error_code != KAFKA_NONE)
            continue;
        if (!topic_has_partition(topic, partition->partition_index)) {
            out->partitions.items[i].error_code = KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
        } else if (is_longer_than(partition->committed_metadata,
                                  context->config->offset_metadata_max_bytes)) {
            out->partitions.items[i].error_code = KAFKA_OFFSET_METADATA_TOO_LARGE;
        } else {
            /* A pending offset replaces nothing until its transaction ends. */
            const struct committed_offset *old =
                commit->txn == NULL ? offsets_find(committed, partition->partition_index) : NULL;
            struct offset_record offset = record_of(commit->request, topic, partition, context);
            int64_t size_bytes = offset_size_bytes(group, &offset);

            size->count++;
            size->size_bytes += size_bytes;
            size->growth_bytes +=
                MAX(0, size_bytes - (old ? offset_size_bytes(group, &old->stored) : 0));
        }
    }
}

static void store_topic(struct group *group, const struct group_commit *commit, size_t index,
                        struct group_context *context)
{
    const struct offset_commit_request_topic *in = &commit->request->topics.items[index];
    const struct offset_commit_response_topic *out = &commit->response->topics.items[index];
    const struct topic *topic = image_find(context->image, in->name);

    progress_report(200 + (int64_t)in->name.size);
    for (size_t i = 0; i < in->partitions.count; i++) {
        if (out->partitions.items[i].error_code != KAFKA_NONE)
            continue;

        struct group_record record = {
            .group_id = group->id,
            .kind = RECORD_OFFSET,
            .offset = record_of(commit->request, topic, &in->partitions.items[i], context)};

        if (commit->txn != NULL)
            pending_offsets_add(group, commit->txn->producer_id, &record.offset);
        else
            offsets_set(group, &record.offset);
        group_record_add(context->records, &record, context->wall_ms);
    }
}

enum kafka_error serve_commit(struct group *group, struct group_call *call,
                              struct group_context *context)
{
    const struct group_commit *commit = &call->commit;
    size_t topic_count = commit->request->topics.count;
    struct commit_size size = {0};

    CHECK(commit->response->topics.count == topic_count);
    for (size_t i = 0; i < topic_count; i++)
        check_topic(group, commit, i, context, &size);

    enum kafka_error error = check_committer(group, call, context);

    if (error != KAFKA_NONE || size.count == 0)
        return error;
    if (size.size_bytes > GROUP_MAX_BYTES)
        return call_refuse(call, KAFKA_INVALID_COMMIT_OFFSET_SIZE,
                           "the commit is larger than 64 MiB");
    error = group->members ? call_check_reserved_room(call, context, size.growth_bytes)
                           : call_check_room(group, call, context, size.growth_bytes);
    if (error != KAFKA_NONE)
        return error;

    if (group->state == GROUP_DEAD)
        group_enter(group, GROUP_EMPTY, context);
    if (commit->txn != NULL)
        batch_queue_switch(context->records, commit->txn);
    for (size_t i = 0; i < topic_count; i++)
        store_topic(group, commit, i, context);
    if (commit->txn != NULL)
        batch_queue_switch(context->records, NULL);
    call->commit.has_stored = true;
    return KAFKA_NONE;
}
