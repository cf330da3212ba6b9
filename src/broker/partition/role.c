/*
 * Decides what a replica does, from its partition's state and the condition of its log. It runs on
 * the owning shard. A role lasts for one leader epoch at most.
 *
 * A replica whose log is offline or has lost records is unfit. It neither leads nor follows until
 * it has resigned, which means that the store no longer counts it as having the committed records
 * (invariant 5). Only then may it discard its log and fetch a new copy.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/storage/replication.h"

static struct replica_entry *own_entry(const struct partition *partition)
{
    return partition_entry(partition->state, partition->shard->node->id);
}

/*
 * The state must name this very process. A broker that has restarted may have lost the end of its
 * log, so it must not lead in its old epoch, and waits for the controller to begin a new one.
 */
static bool is_named_leader(const struct partition *partition)
{
    const struct node *node = partition->shard->node;

    return partition->state->leader == node->id &&
           own_entry(partition)->earned_by.run == node->identity.run;
}

void partition_end_role(struct partition *partition, enum kafka_error reason)
{
    if (partition->leader != NULL)
        partition_leader_end(partition, reason);
    if (fetch_state_of(partition)->fetcher != NULL)
        fetcher_remove_partition(partition);
}

/* The control thread retries until the revision moves, so one request for each is enough. */
static void alter_state(struct partition *partition, const struct partition_state *state)
{
    if (role_of(partition)->altered_revision != state->revision)
        alter_partition_send(partition, state);
    role_of(partition)->altered_revision = state->revision;
}

static bool is_unfit(const struct partition *partition)
{
    const struct log *log = partition->log;

    /* A leader that is alone in the ISR carries on, since a log with a hole is better than none. */
    if (partition->leader != NULL && !log_is_offline(log) &&
        partition_count_status(partition->state, REPLICA_IN_SYNC) == 1)
        return false;
    return partition->state->count > 1 &&
           (role_of(partition)->needs_new_copy || log_is_offline(log) || log_is_incomplete(log));
}

/*
 * Asks the store to stop counting on this replica, and returns whether it has. The leader epoch
 * must have changed too, or a fetch that is still in flight could put the replica back in the ISR.
 */
static bool resign(struct partition *partition)
{
    struct partition_role *role = role_of(partition);
    const struct replica_entry *entry = own_entry(partition);
    struct partition_draft draft;

    if (role->has_resigned)
        return true;
    partition_end_role(partition, KAFKA_NOT_LEADER_OR_FOLLOWER);
    if (role->unfit_epoch < 0)
        role->unfit_epoch = partition->leader_epoch;
    role->has_resigned = partition->leader_epoch > role->unfit_epoch &&
                         (entry->status == REPLICA_OUT || entry->disowned);
    if (!role->has_resigned) {
        partition_disown(partition_draft(&draft, partition->state), entry->id);
        alter_state(partition, &draft.state);
    }
    return role->has_resigned;
}

static void become_fit(struct partition_role *role)
{
    role->needs_new_copy = role->has_resigned = false;
    role->unfit_epoch = -1;
}

static void start_new_copy(struct partition *partition)
{
    bool keeps_files = log_is_incomplete(partition->log);

    /* Invariant 5: a replica that could still be elected must keep its records. */
    CHECK(role_of(partition)->has_resigned);
    logger_warn_limited(
        "%s-%d is being copied anew from broker %d%s", partition->topic.data,
        partition->id.partition, partition->state->leader,
        keeps_files ? "; its old segments are kept as .log.damaged, until you delete them" : "");
    become_fit(role_of(partition));
    partition->high_watermark = fetch_state_of(partition)->stored_start_offset = 0;
    role_of(partition)->waits_for_log = true;
    log_discard(partition->log, 0);
}

/* When no replica is eligible, the controller asks where each log ends, and elects the longest. */
static void report_log_end(struct partition *partition)
{
    const struct node *node = partition->shard->node;
    /* An offline log ranks below even an empty one, whose last epoch is -1. */
    struct log_report report = {.run = node->identity.run, .offset = -1, .epoch = -2};
    struct partition_draft draft;

    if (!partition->state->wants_reports || own_entry(partition)->report.run == report.run)
        return;
    if (!log_is_offline(partition->log)) {
        report.offset = log_offsets(partition->log).end;
        report.epoch = log_last_epoch(partition->log);
    }
    partition_entry(partition_draft(&draft, partition->state), node->id)->report = report;
    alter_state(partition, &draft.state);
}

static void lead(struct partition *partition)
{
    if (partition->leader != NULL) {
        partition_leader_take_state(partition);
        return;
    }
    /* If it has lost records, it was elected in spite of that, so there is no better copy. */
    if (!log_is_offline(partition->log)) {
        log_accept_loss(partition->log);
        become_fit(role_of(partition));
    }
    partition_leader_begin(partition);
}

static void take_role(struct partition *partition)
{
    const struct partition_state *state = partition->state;
    const struct log *log = partition->log;
    bool unfit = is_unfit(partition);

    if (unfit && !resign(partition))
        return;
    if (is_named_leader(partition)) {
        lead(partition);
    } else if (state->leader == NO_BROKER || state->leader == partition->shard->node->id) {
        report_log_end(partition);
    } else if (unfit) {
        /* A log that is offline because its folder has failed cannot take a new copy either. */
        if (log_is_incomplete(log) || (role_of(partition)->needs_new_copy && !log_is_offline(log)))
            start_new_copy(partition);
    } else if (fetch_state_of(partition)->fetcher == NULL) {
        fetcher_add_partition(partition);
    }
}

void partition_update_role(struct partition *partition)
{
    const struct partition_state *state = partition->state;
    struct partition_role *role = role_of(partition);
    bool is_quiescing = shard_is_quiescing(partition->shard);

    CHECK(loop_is_current(partition->shard->loop));
    if (private_of(partition)->removal != NULL) {
        if (!is_quiescing)
            partition_continue_removal(partition);
        return;
    }
    /* If the folder has failed during a truncation, that will never end, so it is not awaited. */
    role->waits_for_log = log_is_truncating(partition->log) &&
                          (!log_is_offline(partition->log) || log_is_incomplete(partition->log));

    bool may_serve = own_entry(partition) != NULL && !role->waits_for_log && !is_quiescing;

    if (!may_serve || state->leader_epoch != partition->leader_epoch)
        partition_end_role(partition, KAFKA_NOT_LEADER_OR_FOLLOWER);
    if (state != NULL)
        partition->leader_epoch = state->leader_epoch;
    /* A follower's high watermark may cover records that are not durable, or were truncated. */
    partition->high_watermark = MIN(partition->high_watermark, log_offsets(partition->log).durable);
    if (may_serve)
        take_role(partition);
    partition_set_bounds(partition);
    if (may_serve && state->count > 1 && log_damaged_offset(partition->log) >= 0)
        repair_request(partition);
    partition_notify(partition);
}
