/*
 * What a run tells the store before it serves, and after. Others decide from this whether its
 * replicas still have what they once acknowledged, so a doubt is recorded before its cause is gone.
 */
#include "broker/control/internal.h"
#include "millrace/base/logger.h"
#include "millrace/security/file_users.h"

#include <errno.h>

enum { ATTEMPTS = 20 };

static int64_t draw_disk(const struct broker *broker)
{
    struct io *io = loop_io(broker->options.control);
    uint64_t random;

    io->random(io, &random, sizeof(random));
    return (int64_t)(random >> 12) + 2; /* exact in any JSON reader, and never a first one's */
}

static bool check_id_is_free(const struct broker *broker, const struct cluster_member *before,
                             struct error *error)
{
    if (before == NULL && broker->control->image->roster->count >= ROSTER_MAX_MEMBERS)
        return error_set(error, "the cluster has %d brokers, which is the most",
                         ROSTER_MAX_MEMBERS);
    if (before == NULL || !before->alive || !broker->options.store->is_shared ||
        identity_has_known_folder(broker))
        return true;
    error_describe(
        error, 0,
        "node %d is running elsewhere, on other disks; every broker needs a node.id of its own",
        before->id);
    error->code = EBUSY;
    return false;
}

static struct cluster_member describe_run(struct broker *broker,
                                          const struct cluster_member *before, bool lost_disk)
{
    const struct config *config = broker->options.config;
    struct node *node = &broker->node;

    node->identity.run = before != NULL ? before->identity.run + 1 : 1;
    node->identity.disk = before != NULL && !lost_disk ? before->identity.disk : draw_disk(broker);
    node->secret = random_uuid(loop_io(broker->options.control));
    return (struct cluster_member){
        .id = node->id,
        .identity = node->identity,
        .clean_since_run = before != NULL && before->stopped_cleanly ? before->clean_since_run
                                                                     : node->identity.run,
        .syncs_by_default = broker->control->image->settings->topic.durability == DURABILITY_SYNC,
        .leaving = before != NULL && before->leaving,
        .secret = node->secret,
        .rack = slice_of_text(config->rack),
        .endpoints = node->endpoints,
        .endpoint_count = config->listener_count,
        .peer_endpoint = config->peer_listener,
        .file_users = slice_of_text(broker->options.security->file_users),
    };
}

/* The run's entry goes first: a folder must not be forgotten before the disk is renewed. */
bool registration_open(struct broker *broker, struct error *error)
{
    struct control *control = broker->control;
    const struct cluster_member *before = roster_find(control->image->roster, broker->node.id);
    struct store_batch batch = {0};
    bool lost_disk = false;

    store_batch_put(&batch, key_format(MEMBERS_PREFIX "%d", broker->node.id), slice_of(NULL, 0),
                    before != NULL ? before->revision : STORE_ABSENT);

    int64_t first_id = membership_put_producer_ids(control, &batch);
    bool ok = (first_id >= 0 ||
               error_set(error, "%s, entry " PRODUCER_IDS_KEY ": damaged", control->store->name)) &&
              check_id_is_free(broker, before, error) &&
              identity_settle_folders(broker, &batch, &lost_disk, error);

    if (ok) {
        struct cluster_member self = describe_run(broker, before, lost_disk);

        batch.changes.items[0].value = encode_member(&batch.arena, &self);
        membership_take_producer_ids(control, first_id);
        file_users_warn_of_hidden(broker->options.config, control->image->rules);
    }
    ok = ok && store_batch_commit_at_start(&batch, control->store, error);
    store_batch_free(&batch);
    return ok;
}

/* Gives a key's new value, or null to leave it as it is. */
typedef struct slice rewriter(struct broker *broker, struct slice value, struct arena *arena);

static bool rewrite(struct broker *broker, struct key key, rewriter *change, struct error *error)
{
    struct store *store = broker->options.store;
    int64_t outcome = STORE_CONFLICT;

    for (int attempt = 0; attempt < ATTEMPTS && outcome == STORE_CONFLICT; attempt++) {
        struct store_entries found = {0};
        bool listed = store->list(store, key.text, &found, error);
        const struct store_entry *entry = found.all.items;
        struct slice value = listed && entry != NULL && strcmp(entry->key, key.text) == 0
                                 ? change(broker, entry->value, &found.arena)
                                 : slice_of(NULL, 0);

        if (value.data != NULL)
            outcome = store->commit(store, &(struct store_change){key.text, value, entry->revision},
                                    1, error);
        else
            outcome = listed ? 1 : STORE_FAILED;
        store_entries_free(&found);
    }
    if (outcome == STORE_CONFLICT) {
        error_describe(error, 0, "%s keeps changing in %s", key.text, store->name);
        error->code = EAGAIN;
    }
    return outcome > 0;
}

static struct slice disown(struct broker *broker, struct slice value, struct arena *arena)
{
    struct partition_draft draft;

    if (!decode_partition(value, &draft) || draft.state.count == 1 ||
        partition_entry(&draft.state, broker->node.id) == NULL)
        return slice_of(NULL, 0);
    partition_disown(&draft.state, broker->node.id);
    return encode_partition(arena, &draft.state);
}

static bool decode_self(const struct broker *broker, struct slice value, struct arena *arena,
                        struct cluster_member *self)
{
    return decode_member(value, arena, self) && uuid_equal(self->secret, broker->node.secret);
}

static struct slice renew_disk(struct broker *broker, struct slice value, struct arena *arena)
{
    struct cluster_member self;

    if (!decode_self(broker, value, arena, &self))
        return slice_of(NULL, 0);
    self.identity.disk = broker->node.identity.disk = draw_disk(broker);
    return encode_member(arena, &self);
}

bool registration_report_loss(void *argument, const struct recovered_log *log, struct error *error)
{
    struct broker *broker = argument;

    if (!broker->options.store->is_shared)
        return true;
    return log != NULL ? rewrite(broker, key_of_partition(log->id.topic_id, log->id.partition),
                                 disown, error)
                       : rewrite(broker, key_format(MEMBERS_PREFIX "%d", broker->node.id),
                                 renew_disk, error);
}

/* The store no longer knows who has what, so every replica is to report, in an epoch past all. */
static void restart_epochs(const struct broker *broker, const struct recovered_log *log,
                           const struct partition_state *known, struct store_batch *batch)
{
    struct partition_draft draft;
    struct partition_state *state = partition_draft(
        &draft, known ?: &(struct partition_state){.min_isr = 1, .goal = DEFAULT_REPLICAS});

    if (partition_entry(state, broker->node.id) == NULL && state->count < REPLICAS_MAX)
        state->items[state->count++] = (struct replica_entry){broker->node.id};
    VECTOR_EACH(entry, state)
        *entry = (struct replica_entry){entry->id, REPLICA_ELIGIBLE, entry->move, .disowned = true};
    state->leader = NO_BROKER;
    state->leader_epoch = MAX(state->leader_epoch, log->last_epoch) + 1;
    store_batch_put_partition(batch, log->id.topic_id, log->id.partition, state);
}

bool registration_check_epochs(struct broker *broker, const struct recovery *recovery,
                               struct error *error)
{
    struct store *store = broker->options.store;
    bool restored = broker->options.config->etcd.restored && store->is_shared;
    struct store_batch batch = {0};

    for (const struct recovered_log *log = recovery->logs;
         log < recovery->logs + recovery->log_count; log++) {
        if (log->deleted)
            continue;

        const struct partition_state *state =
            image_find_id(broker->control->image, log->id.topic_id)
                ->partitions[log->id.partition]
                .state;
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
            restart_epochs(broker, log, state, &batch);
    }
    return batch.changes.count == 0 || store_batch_commit_at_start(&batch, store, error);
}

static struct slice mark_clean(struct broker *broker, struct slice value, struct arena *arena)
{
    struct cluster_member self;

    if (!decode_self(broker, value, arena, &self))
        return slice_of(NULL, 0);
    self.stopped_cleanly = true;
    return encode_member(arena, &self);
}

void registration_close(struct broker *broker, int64_t lease, bool clean)
{
    struct store *store = broker->options.store;
    struct error error;

    if ((clean &&
         !rewrite(broker, key_format(MEMBERS_PREFIX "%d", broker->node.id), mark_clean, &error)) ||
        (lease != 0 && !store->revoke(store, lease, &error)))
        logger_warn("cannot tell the cluster of this stop, so it will count as a crash: %s",
                    error.text);
}
