/* Drives a leader's state machine, and carries out what follows from it. */
#include "broker/internal.h"
#include "millrace/base/logger.h"
#include "millrace/storage/replication.h"

#include <stdio.h>

enum {
    CHECKS_PER_LAG = 8,
    CHECK_MIN_MS = 10,
    CHECK_MAX_MS = 500,
    /* A follower that has not fetched for this much longer than a fetch may wait has stopped. */
    DESERTION_MS = 1500,
};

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

static void try_to_hand_over(struct partition *partition)
{
    if (partition->leader->handover_ms < 0)
        return;

    struct handover handover = {.appended_offset = log_offsets(partition->log).end,
                                .is_disk_hung = broker_has_hung_disk(partition->shard->broker)};

    if (leader_hand_over(partition->leader, handover, now_ms(partition)))
        alter_partition_send(partition, partition->leader->proposal);
}

void leading_take_commit(struct partition *partition)
{
    leader_take_commit(partition->leader, log_offsets(partition->log).durable, now_ms(partition));
    take_offsets(partition);
    appends_check(partition);
    partition_notify(partition);
}

void partition_take_follower_epoch(struct partition *partition, int32_t leader_epoch)
{
    if (partition != NULL && partition->leader != NULL && leader_epoch > partition->leader_epoch)
        partition->leader->is_outdated = true;
}

void partition_take_fetch(struct partition *partition, const struct follower_fetch *fetch)
{
    bool awaits_deletion =
        partition->leader->deleted_offset > leader_followers_start_offset(partition->leader);

    if (leader_take_fetch(partition->leader, fetch, now_ms(partition)))
        alter_partition_send(partition, partition->leader->proposal);
    try_to_hand_over(partition);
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

static void drop_laggards(struct partition *partition)
{
    const struct shard *shard = partition->shard;
    struct lag_rules rules = {shard->image->roster, shard->node->config->replica_lag_max_ms};

    if (!leader_drop_laggards(partition->leader, rules, now_ms(partition)))
        return;
    logger_warn_limited("%s-%d: a follower is behind, and has been for longer than "
                        "replica.lag.time.max.ms or has a full or hung disk",
                        partition->topic.data, partition->id.partition);
    alter_partition_send(partition, partition->leader->proposal);
}

/*
 * A broker with no lease cannot tell whether etcd is down for everyone, or it has been replaced.
 * Its followers can: they go on fetching in the first case, and stop in the second.
 */
static void check_desertion(struct partition *partition)
{
    const struct shard *shard = partition->shard;
    int64_t lease_until_ms = atomic_load(&shard->broker->lease_until_ms);
    int64_t since_ms =
        now_ms(partition) - DESERTION_MS - shard->node->config->replica_fetch_wait_ms;

    partition->is_deserted =
        since_ms >= lease_until_ms && leader_is_deserted(partition->leader, since_ms);
    if (partition->is_deserted) {
        appends_fail(partition, KAFKA_NOT_LEADER_OR_FOLLOWER);
        health_note_cut_off(shard, partition_count_status(partition->state, REPLICA_IN_SYNC) > 2
                                       ? CUT_OFF_SURELY
                                       : CUT_OFF_MAYBE);
    }
    /* This wakes the partition in its followers' sessions, so that an idle one sees fetches too. */
    if (now_ms(partition) >= lease_until_ms)
        partition_notify(partition);
}

static void check_lag(struct timer *timer)
{
    struct shard *shard = CONTAINER_OF(timer, struct shard, lag_check);
    struct partition *partition;

    TAILQ_FOREACH(partition, &shard->replicated, link) {
        /* Followers that cannot read from a hung disk are the ones that must take over from it. */
        if (!broker_has_hung_disk(shard->broker))
            drop_laggards(partition);
        check_desertion(partition);
        if (partition->leader->handover_ms >= 0) {
            try_to_hand_over(partition);
            appends_check(partition);
        }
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

/*
 * A leader that stops with no successor may have acks=1 records that its followers lack. Were one
 * of those elected, they would be lost, so the partition has to wait for this broker to return.
 */
static void disqualify_incomplete(struct partition *partition)
{
    if (broker_has_hung_disk(partition->shard->broker) ||
        !leader_disqualify_incomplete(partition->leader))
        return;
    logger_warn_limited("%s-%d: asking that replicas which lack its latest records do not lead "
                        "until they have them",
                        partition->topic.data, partition->id.partition);
    alter_partition_send(partition, partition->leader->proposal);
}

void leading_wind_up(struct shard *shard)
{
    struct partition *partition;

    shard->is_winding_up = true;
    TAILQ_FOREACH(partition, &shard->replicated, link)
        disqualify_incomplete(partition);
}

static void settle(struct partition *partition)
{
    partition->is_deserted = false;
    try_to_hand_over(partition);
    if (partition->shard->is_winding_up)
        disqualify_incomplete(partition);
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
    struct leader_start start = {offsets.end, offsets.durable,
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
    partition->is_deserted = false;
    partition_enlist(partition, NULL);
}

void leading_init(struct shard *shard)
{
    TAILQ_INIT(&shard->replicated);
    shard->lag_check.fire = check_lag;
}
