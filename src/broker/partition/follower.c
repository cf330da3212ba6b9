#include "millrace/replica/follower.h"
#include "fetcher.h"
#include "millrace/base/bytes.h"
#include "millrace/base/logger.h"
#include "millrace/broker/replica_ages.h"
#include "millrace/storage/replication.h"
#include "millrace/storage/transactions.h"

/* DeleteRecords waits for this. The partition may be gone by the time that it ends. */
struct follower_cut {
    struct log_delete_records cut;
    struct shard *shard;
    struct log_id id;
    const struct partition *partition;
};

static bool is_storing(const struct partition *partition)
{
    struct log_offsets offsets = log_offsets(partition->log);

    return offsets.durable < offsets.end || partition->following.is_cutting;
}

static int64_t clean_offset_of(const struct partition *partition)
{
    return partition->config.cleanup_policy & CLEANUP_COMPACT ? log_clean_offset(partition->log)
                                                              : 0;
}

static bool is_throttled(const struct partition *partition)
{
    return replica_is_throttled(partition->state, partition->shard->node->id,
                                partition->is_listed_as_follower);
}

bool following_describe(struct partition *partition, struct fetch_request_partition *out)
{
    const struct shard *shard = partition->shard;
    int64_t room = is_throttled(partition)
                       ? throttle_room(&shard->broker->follower_throttle,
                                       shard->image->settings->follower_throttle_rate,
                                       loop_now_ns(shard->loop))
                       : INT64_MAX;

    /* The offset is an acknowledgement, so all that is below it must be durable. */
    if (is_storing(partition) || room == 0)
        return false;
    partition->following.told_clean_offset = clean_offset_of(partition);
    *out = (struct fetch_request_partition){
        .partition = partition->id.partition,
        .current_leader_epoch = partition->leader_epoch,
        .fetch_offset = log_offsets(partition->log).end,
        .last_fetched_epoch = log_last_epoch(partition->log),
        .log_start_offset = partition->following.stored_start_offset,
        .partition_max_bytes =
            (int32_t)MIN(shard->node->config->replica_fetch_partition_bytes, room),
        .clean_offset = partition->following.told_clean_offset,
        .undated_offset = log_undated_offset(partition->log),
    };
    return true;
}

void following_take_commit(struct partition *partition)
{
    struct following *following = &partition->following;
    struct fetcher *fetcher = following->fetcher;

    if ((following->queue == &fetcher->storing && !is_storing(partition)) ||
        (following->queue == &fetcher->quiet &&
         following->told_clean_offset != clean_offset_of(partition)))
        following_enqueue(partition, &fetcher->moved);
}

/* It follows again once the log has been cut. */
static void cut_back(struct partition *partition, int64_t offset, bool discard)
{
    if (offset < partition->high_watermark && !discard)
        logger_warn("%s-%d: the leader lacks offsets from %" PRId64 " on, which had been committed",
                    partition->topic.data, partition->id.partition, offset);
    else
        logger_info_limited("%s-%d: %s offset %" PRId64 ", to match broker %d",
                            partition->topic.data, partition->id.partition,
                            discard ? "starting anew at" : "truncating to", offset,
                            partition->state->leader);
    if (discard)
        partition->following.stored_start_offset = 0;
    (discard ? log_discard : log_truncate)(partition->log, offset);
    partition_review(partition);
}

/* Only the leader's word on where the two logs part is trusted, and never a high watermark. */
static void take_divergence(struct partition *partition,
                            const struct fetch_response_epoch_end *theirs)
{
    int64_t offset = MIN(theirs->end_offset, log_epoch_end(partition->log, theirs->epoch).offset);

    if (offset >= 0 && offset < log_offsets(partition->log).end)
        cut_back(partition, offset, false);
    else
        following_rest(partition);
}

static void take_error(struct partition *partition, const struct fetch_response_partition *in)
{
    struct log_offsets offsets = log_offsets(partition->log);

    if (in->error_code == KAFKA_FENCED_LEADER_EPOCH)
        health_note_cut_off(partition->shard, CUT_OFF_SURELY);
    if (in->error_code == KAFKA_OFFSET_OUT_OF_RANGE && in->log_start_offset >= 0 &&
        in->log_start_offset <= INT64_MAX / 8 &&
        (in->log_start_offset > offsets.end || offsets.first == offsets.end) &&
        in->log_start_offset != offsets.end)
        cut_back(partition, in->log_start_offset, true);
    else
        following_rest(partition);
}

static void on_cut(struct log_delete_records *base, bool stored)
{
    struct follower_cut *cut = CONTAINER_OF(base, struct follower_cut, cut);
    struct partition *partition = partition_find(cut->shard, cut->id);

    if (partition == cut->partition) {
        partition->following.is_cutting = false;
        if (stored)
            partition->following.stored_start_offset =
                MIN(base->offset, log_offsets(partition->log).start);
        if (partition->following.fetcher != NULL)
            following_take_commit(partition);
    }
    free(cut);
}

static void take_offsets(struct partition *partition, const struct fetch_response_partition *in)
{
    struct following *following = &partition->following;
    struct log_offsets offsets = log_offsets(partition->log);
    int64_t deleted_offset = in->leader_log->deleted_offset;

    partition->high_watermark =
        MAX(partition->high_watermark, MIN(in->high_watermark, offsets.end));
    partition->tombstone_offset =
        MAX(partition->tombstone_offset, in->leader_log->tombstone_offset);
    partition_set_bounds(partition);
    log_raise_start(partition->log, clamp(in->log_start_offset, 0, offsets.durable));
    if (deleted_offset > following->stored_start_offset && deleted_offset <= offsets.durable &&
        !following->is_cutting) {
        struct follower_cut *cut = NEW(struct follower_cut);

        *cut = (struct follower_cut){
            {deleted_offset, on_cut}, partition->shard, partition->id, partition};
        following->is_cutting = true;
        log_delete_below(partition->log, &cut->cut);
    }
    partition_notify(partition);
}

static enum copy_verdict take_batch(struct partition *partition,
                                    struct fetch_response_partition *in, bool is_first)
{
    /* A gap inside a reply is believed only where compaction can have made one. */
    struct copy_rules rules = {log_offsets(partition->log).end, log_last_epoch(partition->log),
                               partition->leader_epoch, in->leader_log->end_offset,
                               is_first || (partition->config.cleanup_policy & CLEANUP_COMPACT)};
    size_t size;
    enum copy_verdict verdict = follower_judge_batch(&rules, in->records.bytes, &size);

    if (verdict != COPY_TAKE)
        return verdict;

    struct original_spans original;
    bool is_dated = replica_ages_find(in, load_i64(in->records.bytes.data),
                                      partition->following.fetcher->reply_wall_ms, &original);

    log_append_copy(partition->log, slice_of(in->records.bytes.data, size),
                    is_dated ? &original : NULL);
    in->records.bytes = slice_skip(in->records.bytes, size);
    if (is_throttled(partition))
        throttle_spend(&partition->shard->broker->follower_throttle,
                       partition->shard->image->settings->follower_throttle_rate,
                       loop_now_ns(partition->shard->loop), (int64_t)size);
    return verdict;
}

static void refuse_batch(struct partition *partition, enum copy_verdict verdict)
{
    logger_warn_limited("%s-%d: broker %d sent a batch for offset %" PRId64 " that %s",
                        partition->topic.data, partition->id.partition, partition->state->leader,
                        log_offsets(partition->log).end,
                        verdict == COPY_DAMAGED ? "is damaged" : "starts before it");
    following_rest(partition);
    if (verdict == COPY_MISALIGNED) {
        partition->needs_new_copy = true;
        partition_review(partition);
    }
}

/* A new copy can take a transaction's records from one leader, and meet a gap where the next has
 * compacted its marker away. */
static bool has_missed_marker(const struct partition *partition,
                              const struct fetch_response_partition *in)
{
    return log_first_open_offset(partition->log) < in->last_stable_offset &&
           log_offsets(partition->log).end >= in->high_watermark &&
           (partition->config.cleanup_policy & CLEANUP_COMPACT);
}

static bool take_records(struct partition *partition, struct fetch_response_partition *in)
{
    struct fetcher *fetcher = partition->following.fetcher;
    enum copy_verdict verdict = COPY_TAKE;

    if (in->undated_segment != NULL && !fetcher->has_taken_batch)
        log_correct_append_times(partition->log,
                                 replica_ages_to_span(in->undated_segment, fetcher->reply_wall_ms));
    while (in->records.bytes.size > 0 && verdict == COPY_TAKE) {
        enum log_room room = log_room(partition->log);

        if (room == LOG_ROOM_LATER)
            return false;
        if (room != LOG_ROOM_NOW) {
            following_rest(partition);
            return true;
        }
        verdict = take_batch(partition, in, !fetcher->has_taken_batch);
        fetcher->has_taken_batch = true;
    }
    if (verdict == COPY_DAMAGED || verdict == COPY_MISALIGNED) {
        refuse_batch(partition, verdict);
        return true;
    }
    if (has_missed_marker(partition, in)) {
        following_rest(partition);
        partition->needs_new_copy = true;
        partition_review(partition);
        return true;
    }
    take_offsets(partition, in);
    if (is_storing(partition))
        following_enqueue(partition, &fetcher->storing);
    else if (fetcher->has_taken_batch || in->undated_segment != NULL)
        following_enqueue(partition, &fetcher->moved);
    return true;
}

bool following_take_reply(struct partition *partition, struct fetch_response_partition *in)
{
    if (log_is_offline(partition->log))
        following_rest(partition);
    else if (in->error_code == KAFKA_NONE && in->diverging_epoch != NULL)
        take_divergence(partition, in->diverging_epoch);
    else if (in->error_code != KAFKA_NONE || in->leader_log == NULL)
        take_error(partition, in);
    else
        return take_records(partition, in);
    return true;
}
