/*
 * One partition's part in its fetcher's requests and replies. It runs on the owning shard. The
 * follower appends the leader's batches unchanged, reports only offsets that are durable, and
 * truncates only where the leader says that their logs diverge.
 */
#include "millrace/replica/follower.h"
#include "fetcher.h"
#include "millrace/base/bytes.h"
#include "millrace/base/logger.h"
#include "millrace/broker/replica_ages.h"
#include "millrace/storage/replication.h"
#include "millrace/storage/transactions.h"

/* A follower's part in a DeleteRecords. The partition may be gone by the time that it ends. */
struct follower_deletion {
    struct log_delete_records request;
    struct shard *shard;
    struct log_id id;
    const struct partition *partition; /* only to compare with what the id finds */
};

/* Whether it has records, or a new log start offset, that are not durable yet. */
static bool is_storing(const struct partition *partition)
{
    struct log_offsets offsets = log_offsets(partition->log);

    return offsets.durable < offsets.end || fetch_state_of(partition)->is_deleting_records;
}

static int64_t clean_offset_of(const struct partition *partition)
{
    return partition->config.cleanup_policy & CLEANUP_COMPACT ? log_clean_offset(partition->log)
                                                              : 0;
}

bool partition_follower_build_fetch(struct partition *partition,
                                    struct fetch_request_partition *out)
{
    struct partition_fetch_state *state = fetch_state_of(partition);
    struct log_offsets offsets = log_offsets(partition->log);
    int64_t room = follower_throttle_room(partition);

    if (is_storing(partition) || room == 0)
        return false;
    state->reported_clean_offset = clean_offset_of(partition);
    *out = (struct fetch_request_partition){
        .partition = partition->id.partition,
        .current_leader_epoch = partition->leader_epoch,
        .fetch_offset = offsets.end,
        .last_fetched_epoch = log_last_epoch(partition->log),
        .log_start_offset = state->stored_start_offset,
        .partition_max_bytes =
            (int32_t)MIN(partition->shard->node->config->replica_fetch_partition_bytes, room),
        .clean_offset = state->reported_clean_offset,
        .undated_offset = log_undated_offset(partition->log),
    };
    /* Invariant 2: the fetch offset acknowledges everything below it. */
    CHECK(out->fetch_offset <= offsets.durable);
    return true;
}

void partition_follower_take_log_change(struct partition *partition)
{
    struct partition_fetch_state *state = fetch_state_of(partition);
    struct fetcher *fetcher = state->fetcher;

    if ((state->queue == &fetcher->storing || state->queue == &fetcher->slow) &&
        !is_storing(partition)) {
        /* A fetch that has gone without it must not keep its acknowledgement waiting. */
        if (state->queue == &fetcher->slow)
            fetcher->has_new_partitions = true;
        fetcher_move_partition(partition, &fetcher->changed);
    }
    /* The leader has to hear of compaction too, since it keeps tombstones until it does. */
    if (state->queue == &fetcher->unchanged &&
        state->reported_clean_offset != clean_offset_of(partition))
        fetcher_move_partition(partition, &fetcher->changed);
}

/*
 * Truncates the log to the offset or, with `discard`, empties it and starts it there. The partition
 * leaves its fetcher meanwhile, and follows again when the log is ready.
 */
static void truncate_to(struct partition *partition, int64_t offset, bool discard)
{
    CHECK(partition->leader == NULL);
    if (offset < partition->high_watermark && !discard)
        logger_warn("%s-%d: the leader lacks offsets from %" PRId64 " on, which had been committed",
                    partition->topic.data, partition->id.partition, offset);
    else
        logger_info_limited("%s-%d: %s offset %" PRId64 ", to match broker %d",
                            partition->topic.data, partition->id.partition,
                            discard ? "starting anew at" : "truncating to", offset,
                            partition->state->leader);
    if (discard) {
        fetch_state_of(partition)->stored_start_offset = 0;
        log_discard(partition->log, offset);
    } else {
        log_truncate(partition->log, offset);
    }
    partition_update_role(partition);
}

/*
 * The logs can agree only as far as both have the epoch that the leader names. The follower's own
 * high watermark is no guide, since it may be below records that are committed (invariant 1).
 */
static void take_divergence(struct partition *partition,
                            const struct fetch_response_epoch_end *theirs)
{
    int64_t offset = MIN(theirs->end_offset, log_epoch_end(partition->log, theirs->epoch).offset);

    if (offset >= 0 && offset < log_offsets(partition->log).end)
        truncate_to(partition, offset, false);
    else
        fetcher_delay_partition(partition);
}

static void take_error(struct partition *partition, const struct fetch_response_partition *in)
{
    struct log_offsets offsets = log_offsets(partition->log);
    int64_t leader_start = in->log_start_offset;

    /* The leader knows of a newer epoch than this broker's image has. */
    if (in->error_code == KAFKA_FENCED_LEADER_EPOCH)
        health_note_cut_off(partition->shard, CUT_OFF_SURELY);
    /*
     * The log starts again where the leader's starts, if the leader has deleted the records that it
     * needs next, or if it is empty and so has nothing to lose. An absurd offset is not believed.
     */
    if (in->error_code == KAFKA_OFFSET_OUT_OF_RANGE && leader_start >= 0 &&
        leader_start <= INT64_MAX / 8 &&
        (leader_start > offsets.end || offsets.first == offsets.end) && leader_start != offsets.end)
        truncate_to(partition, leader_start, true);
    else
        fetcher_delay_partition(partition);
}

static void on_records_deleted(struct log_delete_records *request, bool stored)
{
    struct follower_deletion *deletion = CONTAINER_OF(request, struct follower_deletion, request);
    struct partition *partition = partition_find(deletion->shard, deletion->id);

    if (partition == deletion->partition) {
        struct partition_fetch_state *state = fetch_state_of(partition);

        state->is_deleting_records = false;
        if (stored)
            state->stored_start_offset = MIN(request->offset, log_offsets(partition->log).start);
        if (state->fetcher != NULL)
            partition_follower_take_log_change(partition);
    }
    free(deletion);
}

/* Follows the leader's high watermark, tombstone offset and log start offset. */
static void take_offsets(struct partition *partition, const struct fetch_response_partition *in)
{
    struct partition_fetch_state *state = fetch_state_of(partition);
    struct log_offsets offsets = log_offsets(partition->log);
    int64_t deleted_offset = in->leader_log->deleted_offset;

    partition->high_watermark =
        MAX(partition->high_watermark, MIN(in->high_watermark, offsets.end));
    partition->tombstone_offset =
        MAX(partition->tombstone_offset, in->leader_log->tombstone_offset);
    partition_set_bounds(partition);
    log_raise_start(partition->log, clamp(in->log_start_offset, 0, offsets.durable));
    /* A start that DeleteRecords has set must also be made durable, and reported to the leader. */
    if (deleted_offset > state->stored_start_offset && deleted_offset <= offsets.durable &&
        !state->is_deleting_records) {
        struct follower_deletion *deletion = NEW(struct follower_deletion);

        *deletion = (struct follower_deletion){
            .request = {.offset = deleted_offset, .done = on_records_deleted},
            .shard = partition->shard,
            .id = partition->id,
            .partition = partition,
        };
        state->is_deleting_records = true;
        log_delete_below(partition->log, &deletion->request);
    }
    partition_notify(partition);
}

/* Checks the reply's next batch and, if it passes, moves it from the reply to the log. */
static enum copy_result take_batch(struct partition *partition, struct fetch_response_partition *in,
                                   bool is_first)
{
    struct copy_rules rules = {
        .end_offset = log_offsets(partition->log).end,
        .last_epoch = log_last_epoch(partition->log),
        .leader_epoch = partition->leader_epoch,
        .leader_end_offset = in->leader_log->end_offset,
        /* A gap between two batches of a reply is believed only if compaction can have made it. */
        .allows_gap = is_first || (partition->config.cleanup_policy & CLEANUP_COMPACT),
    };
    size_t size;
    enum copy_result result = follower_check_batch(&rules, in->records.bytes, &size);

    if (result != COPY_APPEND)
        return result;

    struct original_spans original;
    bool is_dated = replica_ages_find(in, load_i64(in->records.bytes.data),
                                      fetch_state_of(partition)->fetcher->reply_wall_ms, &original);

    log_append_copy(partition->log, slice_of(in->records.bytes.data, size),
                    is_dated ? &original : NULL);
    in->records.bytes = slice_skip(in->records.bytes, size);
    fetch_state_of(partition)->fetcher->appended_bytes += (int64_t)size;
    follower_throttle_spend(partition, (int64_t)size);
    return result;
}

static void ask_for_new_copy(struct partition *partition)
{
    role_of(partition)->needs_new_copy = true;
    partition_update_role(partition);
}

/*
 * Whether a transaction is still open here although the leader has ended it, and this log has all
 * that is committed. A new copy can get a transaction's records from one leader, and then a gap
 * from the next, which has compacted the marker away (invariant 12).
 */
static bool has_missed_marker(const struct partition *partition,
                              const struct fetch_response_partition *in)
{
    return log_first_open_offset(partition->log) < in->last_stable_offset &&
           log_offsets(partition->log).end >= in->high_watermark &&
           (partition->config.cleanup_policy & CLEANUP_COMPACT);
}

/* Returns false if it has to pause until the storage has room. */
static bool take_records(struct partition *partition, struct fetch_response_partition *in)
{
    struct fetcher *fetcher = fetch_state_of(partition)->fetcher;
    enum copy_result result = COPY_APPEND;

    if (in->undated_segment != NULL && !fetcher->has_taken_batch)
        log_correct_append_times(partition->log,
                                 replica_ages_to_span(in->undated_segment, fetcher->reply_wall_ms));
    while (in->records.bytes.size > 0 && result == COPY_APPEND) {
        enum log_room room = log_room(partition->log);

        if (room == LOG_ROOM_LATER && !fetcher->is_past_room_deadline)
            return false;
        /* A slow, full or failed disk may stay so, and must not hold up the other partitions. */
        if (room != LOG_ROOM_NOW) {
            fetcher_delay_partition(partition);
            return true;
        }
        result = take_batch(partition, in, !fetcher->has_taken_batch);
        fetcher->has_taken_batch = true;
    }
    if (result == COPY_DAMAGED || result == COPY_MISALIGNED) {
        logger_warn_limited("%s-%d: broker %d sent a batch for offset %" PRId64 " that %s",
                            partition->topic.data, partition->id.partition,
                            partition->state->leader, log_offsets(partition->log).end,
                            result == COPY_DAMAGED ? "is damaged" : "starts before it");
        fetcher_delay_partition(partition);
        /* The two logs divide their records into different batches, which no retry can fix. */
        if (result == COPY_MISALIGNED)
            ask_for_new_copy(partition);
        return true;
    }
    if (has_missed_marker(partition, in)) {
        fetcher_delay_partition(partition);
        ask_for_new_copy(partition);
        return true;
    }
    take_offsets(partition, in);
    if (is_storing(partition))
        fetcher_move_partition(partition, &fetcher->storing);
    else if (fetcher->has_taken_batch || in->undated_segment != NULL)
        fetcher_move_partition(partition, &fetcher->changed);
    return true;
}

bool partition_follower_take_reply(struct partition *partition, struct fetch_response_partition *in)
{
    if (log_is_offline(partition->log))
        fetcher_delay_partition(partition);
    else if (in->error_code == KAFKA_NONE && in->diverging_epoch != NULL)
        take_divergence(partition, in->diverging_epoch);
    else if (in->error_code != KAFKA_NONE || in->leader_log == NULL)
        take_error(partition, in);
    else
        return take_records(partition, in);
    return true;
}
