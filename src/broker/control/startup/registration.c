/*
 * Registers this run of the broker in the store, before it serves. The controller decides from the
 * registration whether the broker's replicas still have what they acknowledged. So any reason for
 * doubt, such as a lost log folder, is stored before the evidence of it is removed.
 */
#include "millrace/security/file_users.h"
#include "millrace/security/lockout.h"
#include "startup.h"

#include <errno.h>

/* `before` is the registration that the store has for this node id, or NULL. */
static bool check_id_is_free(const struct control *control, const struct cluster_member *before,
                             struct error *error)
{
    if (before == NULL && control->image->roster->count >= ROSTER_MAX_MEMBERS)
        return error_set(error, "the cluster has %d brokers, which is the most",
                         ROSTER_MAX_MEMBERS);
    /* If this process holds one of that run's folders, the run is over though its lease is not. */
    if (before == NULL || !before->alive || !control->store->is_shared ||
        identity_has_known_folder(control))
        return true;
    error_describe(
        error, 0,
        "node %d is running elsewhere, on other disks; every broker needs a node.id of its own",
        before->id);
    error->code = EBUSY;
    return false;
}

/* Gives the node its identity and its secret for this run, and returns its registration. */
static struct cluster_member begin_run(struct control *control, const struct cluster_member *before,
                                       bool lost_disk)
{
    struct broker *broker = control->broker;
    const struct config *config = broker->options.config;
    struct node *node = &broker->node;

    node->identity.run = before != NULL ? before->identity.run + 1 : 1;
    node->identity.disk =
        before != NULL && !lost_disk ? before->identity.disk : run_entry_random_disk(control);
    node->secret = control_random_uuid(control);
    return (struct cluster_member){
        .id = node->id,
        .identity = node->identity,
        .clean_since_run = before != NULL && before->stopped_cleanly ? before->clean_since_run
                                                                     : node->identity.run,
        .syncs_by_default = control->image->settings->topic.durability == DURABILITY_SYNC,
        .leaving = before != NULL && before->leaving,
        .secret = node->secret,
        .rack = slice_of_text(config->rack),
        .endpoints = node->endpoints,
        .endpoint_count = config->listener_count,
        .peer_endpoint = config->peer_listener,
        .file_users = slice_of_text(broker->options.security->file_users),
    };
}

bool registration_open(struct control *control, struct error *error)
{
    struct broker *broker = control->broker;
    const struct cluster_member *before = roster_find(control->image->roster, broker->node.id);
    struct store_batch batch = {0};
    bool lost_disk = false;

    /*
     * A batch may take several commits, and a lost folder must not be forgotten before the new disk
     * identity is stored. So the registration goes first, and its value is filled in below.
     */
    store_batch_put(&batch, key_format(MEMBERS_PREFIX "%d", broker->node.id), slice_of(NULL, 0),
                    before != NULL ? before->revision : STORE_ABSENT);

    bool ok = (producer_ids_request_block(control, &batch) ||
               error_set(error, "%s, entry " PRODUCER_IDS_KEY ": damaged", control->store->name)) &&
              check_id_is_free(control, before, error) &&
              identity_register_folders(control, &batch, &lost_disk, error);

    if (ok) {
        struct cluster_member self = begin_run(control, before, lost_disk);

        batch.changes.items[0].value = encode_member(&batch.arena, &self);
        file_users_warn_of_hidden(broker->options.config, control->image->rules);
        lockout_warn(broker->options.config, control->image->rules);
        ok = store_batch_commit_at_start(&batch, control->store, error);
    }
    if (ok)
        producer_ids_take_block(control);
    store_batch_free(&batch);
    return ok;
}

/*
 * The store has missed a change of leader, so its ISR means nothing. This trusts no replica, which
 * has each report where its log ends, and moves the epoch past the log's. `known` may be NULL.
 */
static void reopen_election(int32_t node_id, const struct recovered_log *log,
                            const struct partition_state *known, struct store_batch *batch)
{
    struct partition_draft draft;
    struct partition_state *state = partition_draft(
        &draft, known ?: &(struct partition_state){.min_isr = 1, .goal = DEFAULT_REPLICAS});

    if (partition_entry(state, node_id) == NULL && state->count < REPLICAS_MAX)
        state->items[state->count++] = (struct replica_entry){.id = node_id};
    VECTOR_EACH(entry, state)
        *entry = (struct replica_entry){
            .id = entry->id, .status = REPLICA_ELIGIBLE, .move = entry->move, .disowned = true};
    state->leader = NO_BROKER;
    state->leader_epoch = MAX(state->leader_epoch, log->last_epoch) + 1;
    store_batch_put_partition(batch, log->id.topic_id, log->id.partition, state);
}

bool registration_check_epochs(struct control *control, const struct recovery *recovery,
                               struct error *error)
{
    struct store *store = control->store;
    bool restored = control->broker->options.config->etcd.restored;
    struct store_batch batch = {0};

    for (size_t i = 0; i < recovery->log_count; i++) {
        const struct recovered_log *log = &recovery->logs[i];

        if (log->deleted)
            continue;

        const struct topic *topic = image_find_id(control->image, log->id.topic_id);
        const struct partition_state *state = topic->partitions[log->id.partition].state;
        bool is_ahead = log->last_epoch > (state != NULL ? state->leader_epoch : -1);

        if (is_ahead && store->is_shared && !restored) {
            store_batch_free(&batch);
            return error_set(
                error,
                "%s-%d has records of leader epoch %d, which etcd does not know of. If etcd was "
                "restored from a backup, stop every broker, and start them all with "
                "etcd.restored=true",
                log->topic, log->id.partition, log->last_epoch);
        }
        if (is_ahead)
            reopen_election(control->broker->node.id, log, state, &batch);
    }
    return batch.changes.count == 0 || store_batch_commit_at_start(&batch, store, error);
}
