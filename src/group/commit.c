/* OffsetCommit, and TxnOffsetCommit. */
#include "internal.h"

/*
 * A client with no generation assigns partitions itself, which it may only while no member does.
 * Older producers do not know their consumer's, and rely on their own fencing.
 */
static enum kafka_error check_committer(struct group *group, const struct group_call *call,
                                        const struct group_turn *turn)
{
    const struct offset_commit_request *in = call->in;
    bool is_old_producer =
        call->txn != NULL && in->member_id.size == 0 && in->group_instance_id.data == NULL;
    struct member *member;

    if (in->generation_id < 0 && (group->state <= GROUP_EMPTY || is_old_producer))
        return KAFKA_NONE;
    if (group->state == GROUP_DEAD)
        return KAFKA_ILLEGAL_GENERATION;

    enum kafka_error error = member_identify(group, in->member_id, in->group_instance_id, &member);

    if (error != KAFKA_NONE)
        return error;
    if (in->generation_id != group->generation)
        return KAFKA_ILLEGAL_GENERATION;
    if (call->txn != NULL)
        return KAFKA_NONE;
    if (group->state == GROUP_COMPLETING)
        return KAFKA_REBALANCE_IN_PROGRESS;
    member_renew_session(group, member, turn);
    return KAFKA_NONE;
}

static struct offset_record record_of(const struct offset_commit_request *request,
                                      const struct topic *topic,
                                      const struct offset_commit_request_partition *in,
                                      const struct group_turn *turn)
{
    int64_t retention_ms = clamp(request->retention_time_ms, -1, INT64_MAX / 2);

    return (struct offset_record){
        .topic = topic->name,
        .partition = in->partition_index,
        .offset = in->committed_offset,
        .leader_epoch = in->committed_leader_epoch,
        .metadata = in->committed_metadata.data ? in->committed_metadata : slice_of_text(""),
        .commit_ms = turn->wall_ms,
        .expire_ms = retention_ms == -1 ? -1 : turn->wall_ms + retention_ms,
        .topic_id = topic->id,
    };
}

/* Kafka's limit counts UTF-16 units, whatever its name says. None takes more than three bytes. */
static int64_t java_length(struct slice text)
{
    int64_t units = 0;

    for (size_t i = 0; i < text.size; i++)
        units += ((text.data[i] & 0xc0) != 0x80) + (text.data[i] >= 0xf0);
    return MAX(units, (int64_t)howmany(text.size, 3));
}

/* No text has more units than bytes, so nearly all is passed without being read. */
static bool is_longer_than(struct slice text, int64_t limit)
{
    return (int64_t)text.size > limit && java_length(text) > limit;
}

struct commit {
    struct {
        struct offset_record *items;
        size_t count;
    } offsets;
    int64_t size_bytes;
    int64_t growth_bytes;
};

static void gather_topic(const struct group *group, const struct group_call *call, size_t index,
                         const struct group_turn *turn, struct commit *commit)
{
    const struct offset_commit_request *request = call->in;
    const struct offset_commit_request_topic *in = &request->topics.items[index];
    const struct offset_commit_response_topic *out =
        &((struct offset_commit_response *)call->out)->topics.items[index];
    const struct topic *topic = image_find(turn->image, in->name);
    const struct committed_topic *committed = offsets_of_topic(group, in->name);

    commit->growth_bytes += committed == NULL && topic != NULL ? TABLE_BYTES : 0;
    for (size_t i = 0; i < in->partitions.count; i++) {
        const struct offset_commit_request_partition *partition = &in->partitions.items[i];

        if (out->partitions.items[i].error_code != KAFKA_NONE)
            continue; /* the caller has refused it */
        if (!topic_has_partition(topic, partition->partition_index)) {
            out->partitions.items[i].error_code = KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
        } else if (is_longer_than(partition->committed_metadata,
                                  turn->config->offset_metadata_max_bytes)) {
            out->partitions.items[i].error_code = KAFKA_OFFSET_METADATA_TOO_LARGE;
        } else {
            const struct committed *old =
                call->txn == NULL ? offsets_find(committed, partition->partition_index) : NULL;
            struct offset_record offset = record_of(request, topic, partition, turn);

            commit->offsets.items[commit->offsets.count++] = offset;
            commit->size_bytes += offset_size_bytes(group, &offset);
            commit->growth_bytes += MAX(0, offset_size_bytes(group, &offset) -
                                               (old ? offset_size_bytes(group, &old->stored) : 0));
        }
    }
}

static void store(struct group *group, const struct txn_id *txn, const struct commit *commit,
                  struct group_turn *turn)
{
    if (txn != NULL)
        batch_queue_switch(turn->records, txn);
    VECTOR_EACH(offset, &commit->offsets) {
        if (txn != NULL)
            pending_add(group, txn->producer_id, offset);
        else
            offsets_set(group, offset);
        group_record_add(turn->records,
                         &(struct group_record){group->id, RECORD_OFFSET, .offset = *offset},
                         turn->wall_ms);
    }
    if (txn != NULL)
        batch_queue_switch(turn->records, NULL);
}

static enum kafka_error apply(struct group *group, struct group_call *call,
                              const struct commit *commit, struct group_turn *turn)
{
    enum kafka_error error = check_committer(group, call, turn);

    if (error != KAFKA_NONE || commit->offsets.count == 0)
        return error;
    if (commit->size_bytes > GROUP_MAX_BYTES)
        return call_refuse(call, KAFKA_INVALID_COMMIT_OFFSET_SIZE,
                           "the commit is larger than 64 MiB");
    error = group->members ? call_check_slack(call, turn, commit->growth_bytes)
                           : call_check_room(group, call, turn, commit->growth_bytes);
    if (error != KAFKA_NONE)
        return error;
    if (group->state == GROUP_DEAD)
        group_enter(group, GROUP_EMPTY, turn);
    store(group, call->txn, commit, turn);
    return KAFKA_NONE;
}

enum kafka_error group_commit(struct group *group, struct group_call *call, struct group_turn *turn)
{
    const struct offset_commit_request *in = call->in;
    struct commit commit = {0};
    size_t count = 0;

    VECTOR_EACH(topic, &in->topics)
        count += topic->partitions.count;
    commit.offsets.items = NEW_ARRAY(struct offset_record, count);
    for (size_t i = 0; i < in->topics.count; i++)
        gather_topic(group, call, i, turn, &commit);

    enum kafka_error error = apply(group, call, &commit, turn);

    free(commit.offsets.items);
    return error;
}
