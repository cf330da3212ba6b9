/* What a replica is to do, given its partition's state and the condition of its log. */
#include "broker/internal.h"
#include "millrace/base/logger.h"
#include "millrace/storage/replication.h"

static struct replica_entry *own_entry(const struct partition *partition)
{
    return partition_entry(partition->state, partition->shard->node->id);
}

/* A broker that has restarted may have lost the end of its log, so it needs a new epoch. */
static bool is_named_leader(const struct partition *partition)
{
    const struct node *node = partition->shard->node;

    return partition->state->leader == node->id &&
           own_entry(partition)->earned_by.run == node->identity.run;
}

void partition_stand_aside(struct partition *partition, enum kafka_error reason)
{
    if (partition->leader != NULL)
        leading_end(partition, reason);
    if (partition->following.fetcher != NULL)
        following_end(partition);
}

static void amend(struct partition *partition, const struct partition_state *state)
{
    if (partition->altered_revision != state->revision)
        alter_partition_send(partition, state);
    partition->altered_revision = state->revision;
}

static bool is_unfit(const struct partition *partition)
{
    const struct log *log = partition->log;

    /* A leader with a hole in its log is better than none. */
    if (partition->leader != NULL && !log_is_offline(log) &&
        partition_count_status(partition->state, REPLICA_IN_SYNC) == 1)
        return false;
    return partition->state->count > 1 &&
           (partition->needs_new_copy || log_is_offline(log) || log_is_incomplete(log));
}

/* True once no one counts on this replica, and nothing that it has sent can change that. */
static bool resign(struct partition *partition)
{
    const struct replica_entry *entry = own_entry(partition);
    struct partition_draft draft;

    if (partition->has_resigned)
        return true;
    partition_stand_aside(partition, KAFKA_NOT_LEADER_OR_FOLLOWER);
    if (partition->unfit_epoch < 0)
        partition->unfit_epoch = partition->leader_epoch;
    partition->has_resigned = partition->leader_epoch > partition->unfit_epoch &&
                              (entry->status == REPLICA_OUT || entry->disowned);
    if (!partition->has_resigned) {
        partition_disown(partition_draft(&draft, partition->state), entry->id);
        amend(partition, &draft.state);
    }
    return partition->has_resigned;
}

static void become_fit(struct partition *partition)
{
    partition->needs_new_copy = partition->has_resigned = false;
    partition->unfit_epoch = -1;
}

static void start_new_copy(struct partition *partition)
{
    bool keeps_files = log_is_incomplete(partition->log);

    logger_warn_limited(
        "%s-%d is being copied anew from broker %d%s", partition->topic.data,
        partition->id.partition, partition->state->leader,
        keeps_files ? "; its old segments are kept as .log.damaged, until you delete them" : "");
    become_fit(partition);
    partition->high_watermark = partition->following.stored_start_offset = 0;
    partition->waits_for_log = true;
    log_discard(partition->log, 0);
}

static void report_log_end(struct partition *partition)
{
    const struct node *node = partition->shard->node;
    struct log_report report = {node->identity.run, -1, -2};
    struct partition_draft draft;

    if (!partition->state->wants_reports || own_entry(partition)->report.run == report.run)
        return;
    if (!log_is_offline(partition->log))
        report = (struct log_report){report.run, log_offsets(partition->log).end,
                                     log_last_epoch(partition->log)};
    partition_entry(partition_draft(&draft, partition->state), node->id)->report = report;
    amend(partition, &draft.state);
}

static void lead(struct partition *partition)
{
    if (partition->leader != NULL) {
        leading_take_state(partition);
        return;
    }
    /* It was chosen in spite of any loss, so there is no better copy. */
    if (!log_is_offline(partition->log)) {
        log_accept_loss(partition->log);
        become_fit(partition);
    }
    leading_begin(partition);
}

static void take_role(struct partition *partition)
{
    const struct partition_state *state = partition->state;
    bool unfit = is_unfit(partition);

    if (unfit && !resign(partition))
        return;
    if (is_named_leader(partition))
        lead(partition);
    else if (state->leader == NO_BROKER || state->leader == partition->shard->node->id)
        report_log_end(partition);
    else if (unfit && (partition->needs_new_copy || log_is_incomplete(partition->log)) &&
             (!log_is_offline(partition->log) || log_is_incomplete(partition->log)))
        start_new_copy(partition);
    else if (!unfit && partition->following.fetcher == NULL)
        following_begin(partition);
}

void partition_review(struct partition *partition)
{
    const struct partition_state *state = partition->state;

    if (partition->removal != NULL) {
        if (partition->shard->quiesced == NULL)
            partition_continue_removal(partition);
        return;
    }
    /* A truncation that a failed folder has cut short will never end. */
    partition->waits_for_log =
        log_is_truncating(partition->log) &&
        (!log_is_offline(partition->log) || log_is_incomplete(partition->log));

    bool may_serve = own_entry(partition) != NULL && !partition->waits_for_log &&
                     partition->shard->quiesced == NULL;

    if (!may_serve || state->leader_epoch != partition->leader_epoch)
        partition_stand_aside(partition, KAFKA_NOT_LEADER_OR_FOLLOWER);
    if (state != NULL)
        partition->leader_epoch = state->leader_epoch;
    partition->high_watermark = MIN(partition->high_watermark, log_offsets(partition->log).durable);
    if (may_serve)
        take_role(partition);
    partition_set_bounds(partition);
    if (may_serve && state->count > 1 && log_damaged_offset(partition->log) >= 0)
        repair_request(partition);
    partition_notify(partition);
}
