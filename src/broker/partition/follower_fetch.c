/* These checks keep invariant 1: a fetch counts only if the two logs match. */
#include "millrace/broker/follower_fetch.h"

#include "internal.h"

enum kafka_error partition_check_follower(const struct partition *partition, int32_t follower_id,
                                          const struct fetch_request_partition *in)
{
    /* In a fetch, Kafka takes any negative epoch to mean none. A follower must name one. */
    int32_t epoch = MAX(in->current_leader_epoch, -1);
    enum kafka_error error = partition_check(partition, epoch);

    if (error != KAFKA_NONE)
        return error;
    CHECK(partition != NULL && partition->leader != NULL);
    if (epoch < 0 || partition_entry(partition->leader->state, follower_id) == NULL)
        return KAFKA_UNKNOWN_LEADER_EPOCH;
    return KAFKA_NONE;
}

bool partition_follower_diverges(const struct partition *partition,
                                 const struct fetch_request_partition *in, struct epoch_end *shared)
{
    int32_t epoch = in->last_fetched_epoch;

    /* The follower's log is empty. */
    if (epoch < 0)
        return false;
    /* Either the leader has no records of the follower's last epoch, or it has fewer. */
    *shared = log_epoch_end(partition->log, epoch);
    return shared->epoch < epoch || shared->offset < in->fetch_offset;
}

bool partition_replica_offset_is_in_range(const struct partition *partition, int64_t offset)
{
    struct log_offsets offsets = log_offsets(partition->log);

    return offset >= offsets.first && offset <= offsets.end;
}

bool partition_record_follower_fetch(struct partition *partition, int32_t follower_id, int64_t run,
                                     const struct fetch_request_partition *in)
{
    struct epoch_end shared;

    /* The follower has seen a newer epoch before this broker has. It will copy nothing more. */
    if (partition != NULL && partition->leader != NULL &&
        in->current_leader_epoch > partition->leader_epoch)
        partition->leader->is_outdated = true;
    if (partition_check_follower(partition, follower_id, in) != KAFKA_NONE ||
        partition_follower_diverges(partition, in, &shared) ||
        !partition_replica_offset_is_in_range(partition, in->fetch_offset))
        return false;

    const struct image *image = partition->shard->image;
    const struct cluster_member *member = roster_find(image->roster, follower_id);
    const struct topic *topic = image_find_id(image, partition->id.topic_id);

    /* A partition is updated before its shard takes the new image, so the image may be behind. */
    if (member == NULL || topic == NULL)
        return false;
    partition_leader_take_fetch(partition, &(struct follower_fetch){
                                               .member = member,
                                               .run = run,
                                               .synced = topic_is_synced_on(topic, member),
                                               .offset = in->fetch_offset,
                                               .start_offset = in->log_start_offset,
                                               .clean_offset = in->clean_offset,
                                           });
    return true;
}
