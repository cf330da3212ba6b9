/*
 * The rules for consumers are here. Those for followers, on which replication's safety depends, are
 * in broker/follower_fetch.h.
 */
#include "item.h"

#include "millrace/storage/transactions.h"

static bool is_follower(const struct fetch_item *item)
{
    return item->reader->kind == READER_FOLLOWER;
}

static enum kafka_error check_reader(const struct fetch_item *item,
                                     const struct partition *partition)
{
    if (is_follower(item))
        return partition_check_follower(partition, item->reader->broker_id, item->in);

    /* In a fetch, Kafka takes any negative epoch to mean none. */
    int32_t epoch = MAX(item->in->current_leader_epoch, -1);
    enum kafka_error error = item->reader->kind == READER_OF_ANY_REPLICA
                                 ? partition_check_replica(partition, epoch)
                                 : partition_check(partition, epoch);

    /*
     * An isolated leader has probably been replaced. It still serves its committed records, but a
     * consumer that has read them all is sent to look for the new leader.
     */
    if (error == KAFKA_NONE && partition->is_isolated && item->reader->kind == READER_CONSUMER &&
        item->in->fetch_offset >= (item->reader->isolation == ISOLATION_LAST_STABLE
                                       ? log_stable_offset(partition->log)
                                       : partition->high_watermark))
        return KAFKA_NOT_LEADER_OR_FOLLOWER;
    return error;
}

static bool is_in_range(const struct fetch_item *item, const struct partition *partition,
                        struct log_offsets offsets)
{
    int64_t offset = item->in->fetch_offset;

    if (item->reader->kind != READER_CONSUMER)
        return partition_replica_offset_is_in_range(partition, offset);
    return offset >= offsets.start && offset <= offsets.end;
}

void fetch_item_record_position(struct fetch_item *item, struct partition *partition)
{
    const struct fetch_reader *reader = item->reader;

    CHECK(loop_is_current(item->call.shard_call->owner->loop));
    if (reader->kind == READER_CONSUMER && partition != NULL && item->in->fetch_offset >= 0 &&
        item->in->fetch_offset < log_offsets(partition->log).start)
        partition->missed_offset = MIN(partition->missed_offset, item->in->fetch_offset);
    if (is_follower(item) && !item->is_recorded &&
        partition_record_follower_fetch(partition, reader->broker_id, reader->run, item->in)) {
        item->is_recorded = true;
        item->recorded_version = partition->version;
    }
}

static void update_follower_status(struct fetch_item *item, const struct partition *partition)
{
    const struct fetch_request_partition *in = item->in;
    int64_t room = partition_throttle_room(partition, item->reader->broker_id);

    item->leader_log =
        (struct fetch_response_log){.end_offset = log_offsets(partition->log).end,
                                    .tombstone_offset = partition->tombstone_offset,
                                    .deleted_offset = partition->leader->deleted_offset};
    item->out->leader_log = &item->leader_log;
    /* DeleteRecords is waiting for this follower to raise its start offset, so tell it at once. */
    item->is_urgent = partition->leader->deleted_offset > in->log_start_offset &&
                      in->fetch_offset >= partition->leader->deleted_offset;
    if (replica_ages_answer(&item->ages, partition, in, item->out))
        item->is_urgent = true;
    item->is_stale = !item->is_recorded || item->recorded_version != partition->version;
    item->is_throttled = room != INT64_MAX;
    if (room > 0)
        item->backlog = log_backlog(partition->log, in->fetch_offset,
                                    MIN(in->partition_max_bytes, room), ISOLATION_FOLLOWER);
    /* The records' ages are needed only when the records are about to be read. */
    if (item->has_budget && item->backlog.readable_bytes > 0)
        replica_ages_describe(&item->ages, partition, in->fetch_offset, item->out);
}

static void refuse(struct fetch_item *item, enum kafka_error error)
{
    item->out->error_code = (int16_t)error;
    item->out->high_watermark = item->out->last_stable_offset = item->out->log_start_offset = -1;
    item->is_urgent = true;
}

void fetch_item_update_status(struct fetch_item *item, const struct partition *partition)
{
    struct fetch_response_partition *out = item->out;
    enum kafka_error error = check_reader(item, partition);
    struct epoch_end shared;

    item->backlog = (struct log_backlog){0};
    out->diverging_epoch = NULL;
    if (error != KAFKA_NONE) {
        refuse(item, error);
        return;
    }

    struct log_offsets offsets = log_offsets(partition->log);

    item->version = partition->version;
    out->error_code = KAFKA_NONE;
    out->high_watermark = MAX(partition->high_watermark, offsets.start);
    out->last_stable_offset =
        MAX(log_stable_offset(partition->log), is_follower(item) ? 0 : offsets.start);
    out->log_start_offset = offsets.start;
    if (is_follower(item) && partition_follower_diverges(partition, item->in, &shared)) {
        item->divergence =
            (struct fetch_response_epoch_end){.epoch = shared.epoch, .end_offset = shared.offset};
        out->diverging_epoch = &item->divergence;
        item->is_urgent = true;
    } else if (!is_in_range(item, partition, offsets)) {
        refuse(item, KAFKA_OFFSET_OUT_OF_RANGE);
        /* A replica that is out of range needs to know where a new copy can begin. */
        out->log_start_offset = item->reader->kind == READER_CONSUMER ? -1 : offsets.first;
    } else if (is_follower(item)) {
        update_follower_status(item, partition);
    } else {
        item->backlog = log_backlog(partition->log, item->in->fetch_offset,
                                    item->in->partition_max_bytes, item->reader->isolation);
    }
}

bool fetch_item_read_early(struct fetch_item *item, struct partition *partition, int64_t room_bytes)
{
    int64_t size_bytes = item->backlog.readable_bytes;

    if (size_bytes == 0)
        return true;
    /* At the limit, what is read depends on whether the partition comes first in the reply. */
    if (size_bytes > room_bytes || fetch_is_at_limit(size_bytes, item->in->partition_max_bytes))
        return false;
    CHECK(item->reader->kind == READER_CONSUMER && item->read.bytes.size_bytes == 0);
    item->read.isolation = item->reader->isolation;
    item->read.offset = item->in->fetch_offset;
    item->read.max_bytes = size_bytes;
    if (!log_read_cached(partition->log, &item->read))
        return false;
    partition->counters.fetched_bytes += item->read.bytes.size_bytes;
    return true;
}
