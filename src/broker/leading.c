/* Drives a leader's state machine, and carries out what follows from it. */
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/storage/replication.h"

#include <stdio.h>

enum { CHECKS_PER_LAG = 8, CHECK_MIN_MS = 10, CHECK_MAX_MS = 1000 };

static int64_t now_ms(const struct partition *partition)
{
    return loop_now_ms(partition->shard->loop);
}

/* Returns whether anything has moved. */
static bool take_offsets(struct partition *partition)
{
    const struct leader *leader = partition->leader;
    int64_t tombstone_offset = partition->tombstone_offset;

    if (leader->count > 0 && (partition->config.cleanup_policy & CLEANUP_COMPACT))
        tombstone_offset =
            MAX(tombstone_offset, leader_clean_offset(leader, log_clean_offset(partition->log)));
    if (partition->high_watermark == leader->high_watermark &&
        partition->tombstone_offset == tombstone_offset)
        return false;
    partition->high_watermark = leader->high_watermark;
    partition->tombstone_offset = tombstone_offset;
    partition_set_bounds(partition);
    return true;
}

void leading_take_commit(struct partition *partition)
{
    leader_take_commit(partition->leader, log_offsets(partition->log).committed, now_ms(partition));
    take_offsets(partition);
    appends_check(partition);
    partition_notify(partition);
}

void partition_take_fetch(struct partition *partition, const struct follower_fetch *fetch)
{
    bool awaits_deletion =
        partition->leader->deleted_offset > leader_followers_start_offset(partition->leader);

    if (leader_take_fetch(partition->leader, fetch, now_ms(partition)))
        amendment_send(partition, partition->leader->proposal);
    if (take_offsets(partition) || awaits_deletion) {
        appends_check(partition);
        partition_notify(partition);
    }
}

void partition_ask_followers_to_delete(struct partition *partition, int64_t offset)
{
    partition->leader->deleted_offset = MAX(partition->leader->deleted_offset, offset);
    partition_notify(partition);
}

static void schedule_lag_check(struct shard *shard)
{
    if (!TAILQ_EMPTY(&shard->replicated) && !timer_is_running(&shard->lag_check))
        timer_start(shard->loop, &shard->lag_check,
                    clamp(shard->node->config->replica_lag_max_ms / CHECKS_PER_LAG, CHECK_MIN_MS,
                          CHECK_MAX_MS));
}

static void check_lag(struct timer *timer)
{
    struct shard *shard = CONTAINER_OF(timer, struct shard, lag_check);
    struct partition *partition;

    TAILQ_FOREACH(partition, &shard->replicated, link) {
        if (!leader_drop_laggards(partition->leader, shard->node->config->replica_lag_max_ms,
                                  now_ms(partition)))
            continue;
        logger_warn_limited(
            "%s-%d: a follower has been behind for longer than replica.lag.time.max.ms",
            partition->topic.data, partition->id.partition);
        amendment_send(partition, partition->leader->proposal);
    }
    schedule_lag_check(shard);
}

static void log_isr(const struct partition *partition)
{
    char ids[ENTRIES_MAX * sizeof(",2147483647")] = "";

    VECTOR_EACH(entry, partition->state)
        if (entry->status == REPLICA_IN_SYNC)
            snprintf(ids + strlen(ids), sizeof(ids) - strlen(ids), ",%d", entry->id);
    logger_info_limited(
        "%s-%d: leading in epoch %d, with ISR %s%s", partition->topic.data, partition->id.partition,
        partition->leader_epoch, ids + 1,
        partition_is_below_minimum(partition->state) ? ", which is below min.insync.replicas" : "");
}

static void settle(struct partition *partition)
{
    partition_enlist(partition,
                     partition->leader->count > 0 ? &partition->shard->replicated : NULL);
    schedule_lag_check(partition->shard);
    take_offsets(partition);
    appends_check(partition);
}

void leading_take_state(struct partition *partition)
{
    if (partition_count_status(partition->leader->state, REPLICA_IN_SYNC) !=
        partition_count_status(partition->state, REPLICA_IN_SYNC))
        log_isr(partition);
    leader_take_state(partition->leader, partition->state, now_ms(partition));
    settle(partition);
}

void leading_begin(struct partition *partition)
{
    struct log_offsets offsets = log_offsets(partition->log);
    struct leader_start start = {offsets.end, offsets.committed,
                                 MAX(partition->high_watermark, offsets.start), offsets.start};

    partition->leader = leader_create(partition->state, start, now_ms(partition));
    if (partition->state->count > 1 && partition->leader_epoch > 0)
        log_isr(partition);
    settle(partition);
    if (topic_name_is_internal(partition->topic))
        coordinator_open(partition);
}

/* What waits belongs to the epoch: a later leader may put other records at the same offsets. */
void leading_end(struct partition *partition, enum kafka_error reason)
{
    if (partition->coordinator != NULL)
        coordinator_close(partition);
    appends_fail(partition, reason);
    leader_destroy(partition->leader);
    partition->leader = NULL;
    partition_enlist(partition, NULL);
}

void leading_init(struct shard *shard)
{
    TAILQ_INIT(&shard->replicated);
    shard->lag_check.fire = check_lag;
}
