/*
 * Connects a partition that this broker leads to the state machine in millrace/replica/leader.h. It
 * runs on the owning shard. The machine is told of durable writes, fetches, new states and the
 * time. In turn, its high watermark finishes appends and wakes fetches, and its proposals go to the
 * control thread to be stored.
 */
#include "broker/coordinators.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/storage/replication.h"

#include <stdio.h>

enum {
    /* How often the ISR is checked within replica.lag.time.max.ms, and the interval's limits. */
    CHECKS_PER_LAG = 8,
    CHECK_MIN_MS = 10,
    CHECK_MAX_MS = 500,
    /* A follower counts as having stopped once its next fetch is this much overdue. */
    FETCH_OVERDUE_MS = 1500,
};

static int64_t now_ms(const struct partition *partition)
{
    return loop_now_ms(partition->shard->loop);
}

static bool has_hung_disk(const struct shard *shard)
{
    return broker_has_hung_disk(shard_broker(shard));
}

/* Copies the high watermark and the tombstone offset, and returns whether either has moved. */
static bool update_offsets(struct partition *partition)
{
    const struct leader *leader = partition->leader;
    int64_t tombstone_offset = partition->tombstone_offset;

    if (leader->count > 0 && (partition->config.cleanup_policy & CLEANUP_COMPACT))
        tombstone_offset =
            MAX(tombstone_offset, leader_clean_offset(leader, log_clean_offset(partition->log)));
    if (partition->high_watermark == leader->high_watermark &&
        partition->tombstone_offset == tombstone_offset)
        return false;
    /* Invariant 2: the leader's own copy counts only as far as it is durable. */
    CHECK(leader->high_watermark <= log_offsets(partition->log).durable ||
          log_is_truncating(partition->log));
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
                                .is_disk_hung = has_hung_disk(partition->shard)};

    if (leader_hand_over(partition->leader, handover, now_ms(partition)))
        alter_partition_send(partition, partition->leader->proposal);
}

void partition_leader_take_log_change(struct partition *partition)
{
    /*
     * A leader's log is truncating only if its folder failed while it was truncating as a follower.
     * It is then offline, and its durable offset may still fall.
     */
    if (!log_is_truncating(partition->log))
        leader_take_durable_offset(partition->leader, log_offsets(partition->log).durable,
                                   now_ms(partition));
    update_offsets(partition);
    appends_check(partition);
    /* The followers may have flushed first, so that a handover was waiting only for this disk. */
    try_to_hand_over(partition);
    partition_notify(partition);
}

void partition_leader_take_fetch(struct partition *partition, const struct follower_fetch *fetch)
{
    /* A DeleteRecords request watches for the followers' log start offsets to rise. */
    bool awaits_deletion =
        partition->leader->deleted_offset > leader_followers_start_offset(partition->leader);

    CHECK(loop_is_current(partition->shard->loop));
    /* Invariant 1: the fetch was checked against the epoch that the state machine is for. */
    CHECK(partition->leader->state->leader_epoch == partition->leader_epoch);
    /* Invariant 19: a follower may be ahead of this broker's disk, but never of its log. */
    CHECK(fetch->offset <= log_offsets(partition->log).end);
    if (leader_take_fetch(partition->leader, fetch, now_ms(partition)))
        alter_partition_send(partition, partition->leader->proposal);
    try_to_hand_over(partition);
    if (update_offsets(partition) || awaits_deletion) {
        appends_check(partition);
        partition_notify(partition);
    }
}

void partition_ask_followers_to_delete(struct partition *partition, int64_t offset)
{
    CHECK(loop_is_current(partition->shard->loop));
    partition->leader->deleted_offset = MAX(partition->leader->deleted_offset, offset);
    partition_notify(partition);
}

static void schedule_isr_check(struct shard *shard)
{
    struct shard_partitions *partitions = partitions_of(shard);

    if (!TAILQ_EMPTY(&partitions->replicated) && !timer_is_running(&partitions->isr_check))
        timer_start(shard->loop, &partitions->isr_check,
                    clamp(shard->node->config->replica_lag_max_ms / CHECKS_PER_LAG, CHECK_MIN_MS,
                          CHECK_MAX_MS));
}

static void shrink_isr(struct partition *partition)
{
    const struct shard *shard = partition->shard;
    struct lag_rules rules = {.roster = shard->image->roster,
                              .max_ms = shard->node->config->replica_lag_max_ms};

    if (!leader_shrink_isr(partition->leader, rules, now_ms(partition)))
        return;
    logger_warn_limited("%s-%d: a follower is behind, and has been for longer than "
                        "replica.lag.time.max.ms or has a full or hung disk",
                        partition->topic.data, partition->id.partition);
    alter_partition_send(partition, partition->leader->proposal);
}

/*
 * A broker with no lease cannot tell whether etcd is down for everyone, or it alone is cut off and
 * has been replaced. Its followers show which: they go on fetching in the first case, and stop in
 * the second (invariant 17).
 */
static void check_isolation(struct partition *partition)
{
    const struct shard *shard = partition->shard;
    int64_t lease_until_ms = atomic_load(&shard_broker(shard)->lease_until_ms);
    int64_t since_ms =
        now_ms(partition) - FETCH_OVERDUE_MS - shard->node->config->replica_fetch_wait_ms;

    partition->is_isolated =
        since_ms >= lease_until_ms && leader_is_isolated(partition->leader, since_ms);
    if (partition->is_isolated) {
        appends_fail(partition, KAFKA_NOT_LEADER_OR_FOLLOWER);
        /* One silent follower may simply have died, but several at once are unlikely to have. */
        health_note_cut_off(shard, partition_count_status(partition->state, REPLICA_IN_SYNC) > 2
                                       ? CUT_OFF_SURELY
                                       : CUT_OFF_MAYBE);
    }
    /*
     * A fetch session skips its idle partitions. Waking this one makes the followers' fetches reach
     * it, so that it does not take them for silent.
     */
    if (now_ms(partition) >= lease_until_ms)
        partition_notify(partition);
}

static void on_isr_check(struct timer *timer)
{
    struct shard_partitions *partitions = CONTAINER_OF(timer, struct shard_partitions, isr_check);
    struct partition_private *each;

    TAILQ_FOREACH(each, &partitions->replicated, link) {
        struct partition *partition = &each->partition;

        /*
         * If this broker's disk is hung, the followers lag because they cannot read from it. They
         * must stay in the ISR, since one of them has to take over.
         */
        if (!has_hung_disk(partitions->shard))
            shrink_isr(partition);
        check_isolation(partition);
        /* A handover's conditions relax with time, and so does its hold on new appends. */
        if (partition->leader->handover_ms >= 0) {
            try_to_hand_over(partition);
            appends_check(partition);
        }
    }
    schedule_isr_check(partitions->shard);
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
 * A leader that stops with no successor may have acks=1 records that its followers lack. If one of
 * those were elected, the records would be lost. So they are made ineligible, even though the
 * partition may then have to wait for this broker to return (invariant 16).
 */
static void disqualify_incomplete(struct partition *partition)
{
    if (has_hung_disk(partition->shard) || !leader_disqualify_incomplete(partition->leader))
        return;
    logger_warn_limited("%s-%d: asking that replicas which lack its latest records do not lead "
                        "until they have them",
                        partition->topic.data, partition->id.partition);
    alter_partition_send(partition, partition->leader->proposal);
}

void partitions_prepare_to_stop(struct shard *shard)
{
    struct partition_private *each;

    CHECK(loop_is_current(shard->loop));
    partitions_of(shard)->is_preparing_to_stop = true;
    TAILQ_FOREACH(each, &partitions_of(shard)->replicated, link)
        disqualify_incomplete(&each->partition);
}

/* A new state ends any proposal, and may have other replicas, another ISR, or a successor. */
static void act_on_state(struct partition *partition)
{
    struct shard_partitions *partitions = partitions_of(partition->shard);

    partition->is_isolated = false;
    try_to_hand_over(partition);
    if (partitions->is_preparing_to_stop)
        disqualify_incomplete(partition);
    partition_move_to_list(partition,
                           partition->leader->count > 0 ? &partitions->replicated : NULL);
    schedule_isr_check(partition->shard);
    update_offsets(partition);
    appends_check(partition);
}

void partition_leader_take_state(struct partition *partition)
{
    if (partition_count_status(partition->leader->state, REPLICA_IN_SYNC) !=
        partition_count_status(partition->state, REPLICA_IN_SYNC))
        log_isr(partition);
    leader_take_state(partition->leader, partition->state, now_ms(partition));
    act_on_state(partition);
}

void partition_leader_begin(struct partition *partition)
{
    struct log_offsets offsets = log_offsets(partition->log);
    struct leader_start start = {.epoch_start_offset = offsets.end,
                                 .durable_offset = offsets.durable,
                                 .high_watermark = MAX(partition->high_watermark, offsets.start),
                                 .start_offset = offsets.start};

    /* Invariant 8: no append from an earlier epoch may be acknowledged in this one. */
    CHECK(partition->leader == NULL && !appends_are_waiting(partition));
    partition->leader = leader_create(partition->state, start, now_ms(partition));
    if (partition->state->count > 1 && partition->leader_epoch > 0)
        log_isr(partition);
    act_on_state(partition);
    if (topic_name_is_internal(partition->topic))
        coordinator_open(partition);
}

void partition_leader_end(struct partition *partition, enum kafka_error reason)
{
    if (partition_coordinator(partition) != NULL)
        coordinator_close(partition);
    /* A later leader may put other records at the offsets that these appends are waiting for. */
    appends_fail(partition, reason);
    leader_destroy(partition->leader);
    partition->leader = NULL;
    partition->is_isolated = false;
    partition_move_to_list(partition, NULL);
}

void partition_leaders_init(struct shard_partitions *partitions)
{
    TAILQ_INIT(&partitions->replicated);
    partitions->isr_check.fire = on_isr_check;
}
