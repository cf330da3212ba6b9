/*
 * Changes to what the store says of this run of the broker, after startup/registration.c has
 * registered it. The controller goes by these entries when it decides whether a replica still has
 * every record that it acknowledged.
 *
 * Only run_entry_plan_durability goes through the store writer. The others read the store directly
 * and block, because they are needed before the control loop runs or after it has quiesced.
 */
#include "internal.h"

#include <errno.h>

enum { ATTEMPTS = 20 };

void run_entry_plan_durability(struct control *control, struct store_batch *batch)
{
    const struct cluster_member *self = control_self(control);
    bool syncs = control->image->settings->topic.durability == DURABILITY_SYNC;

    if (self == NULL || self->syncs_by_default == syncs)
        return;

    struct cluster_member revised = *self;

    revised.syncs_by_default = syncs;
    store_batch_put(batch, key_format(MEMBERS_PREFIX "%d", self->id),
                    encode_member(&batch->arena, &revised), self->revision);
}

/*
 * It has 52 random bits, so that any JSON reader holds it exactly. It is at least 2, because 1 is
 * the disk of a broker that was converted from format 1.
 */
int64_t run_entry_random_disk(const struct control *control)
{
    struct io *io = loop_io(control->loop);
    uint64_t random;

    io->random(io, &random, sizeof(random));
    return (int64_t)(random >> 12) + 2;
}

/* Gives a key's new value, in the arena, or null to leave the key as it is. */
typedef struct slice rewriter(struct control *control, struct slice value, struct arena *arena);

/* Reads a key, changes it and commits it, and starts again if another broker changed it first. */
static bool rewrite(struct control *control, struct key key, rewriter *change, struct error *error)
{
    struct store *store = control->store;

    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        struct store_entries found = {0};
        struct store_change write = {.key = key.text};
        bool listed = store->list(store, key.text, &found, error);

        /* A list is by prefix, so it may have longer keys too. The key itself would come first. */
        if (listed && found.all.count > 0 && strcmp(found.all.items[0].key, key.text) == 0) {
            write.value = change(control, found.all.items[0].value, &found.arena);
            write.revision = found.all.items[0].revision;
        }
        if (write.value.data == NULL) {
            store_entries_free(&found);
            return listed;
        }

        int64_t outcome = store->commit(store, &write, 1, error);

        store_entries_free(&found);
        if (outcome != STORE_CONFLICT)
            return outcome > 0;
    }
    error_describe(error, 0, "%s keeps changing in %s", key.text, store->name);
    error->code = EAGAIN;
    return false;
}

/* An only replica keeps its place, since no other could be elected in its stead. */
static struct slice disown(struct control *control, struct slice value, struct arena *arena)
{
    int32_t id = control->broker->node.id;
    struct partition_draft draft;

    if (!decode_partition(value, &draft) || draft.state.count == 1 ||
        partition_entry(&draft.state, id) == NULL)
        return slice_of(NULL, 0);
    partition_disown(&draft.state, id);
    return encode_partition(arena, &draft.state);
}

bool run_entry_disown_replica(struct control *control, struct log_id id, struct error *error)
{
    return rewrite(control, key_of_partition(id.topic_id, id.partition), disown, error);
}

/* False if the entry is damaged, or is now another process's. */
static bool decode_self(const struct control *control, struct slice value, struct arena *arena,
                        struct cluster_member *self)
{
    return decode_member(value, arena, self) &&
           uuid_equal(self->secret, control->broker->node.secret);
}

static struct slice replace_disk(struct control *control, struct slice value, struct arena *arena)
{
    struct cluster_member self;

    if (!decode_self(control, value, arena, &self))
        return slice_of(NULL, 0);
    self.identity.disk = control->broker->node.identity.disk = run_entry_random_disk(control);
    return encode_member(arena, &self);
}

/* Every replica's place in an ISR names the old disk, so this withdraws them all in one write. */
bool run_entry_replace_disk(struct control *control, struct error *error)
{
    return rewrite(control, key_format(MEMBERS_PREFIX "%d", control->broker->node.id), replace_disk,
                   error);
}

static struct slice mark_clean(struct control *control, struct slice value, struct arena *arena)
{
    struct cluster_member self;

    if (!decode_self(control, value, arena, &self))
        return slice_of(NULL, 0);
    self.stopped_cleanly = true;
    return encode_member(arena, &self);
}

bool run_entry_mark_clean(struct control *control, struct error *error)
{
    return rewrite(control, key_format(MEMBERS_PREFIX "%d", control->broker->node.id), mark_clean,
                   error);
}
