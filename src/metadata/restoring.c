/*
 * A broker's copy of the store: what goes into it, how it compares with the store and with other
 * copies, and how the store is rebuilt from it. Nothing here blocks.
 */
#include "millrace/metadata/restoring.h"

/*
 * More leader epochs than a partition can have used since any copy or snapshot was taken. An epoch
 * that was used twice would make two different logs look alike.
 */
enum { SKIPPED_EPOCHS = 10 * 1000 };

/* Likewise, more producer ids than can have been given out. */
static const int64_t SKIPPED_PRODUCER_IDS = (int64_t)1 << 40;

enum { REMOVED = -1 /* in place of a value's size */ };

bool key_is_copied(const char *key)
{
    return key[0] != '\0' && strlen(key) < sizeof(struct key) && strcmp(key, CONTROLLER_KEY) != 0 &&
           !key_has_prefix(key, PRESENCE_PREFIX) && !key_has_prefix(key, RESTORE_KEY);
}

void copy_pack_entry(byte_vector *out, const struct store_entry *entry)
{
    struct slice key = slice_of_text(entry->key);

    pack_i16(out, (int16_t)key.size);
    pack_i64(out, entry->revision);
    pack_bytes(out, key);
    pack_i32(out, entry->value.data != NULL ? (int32_t)entry->value.size : REMOVED);
    if (entry->value.data != NULL)
        pack_bytes(out, entry->value);
}

/* An entry never has an empty key, so that marks a revision. */
void copy_pack_revision(byte_vector *out, int64_t revision)
{
    pack_i16(out, 0);
    pack_i64(out, revision);
}

bool copy_unpack(struct slice contents, struct catalog *copy)
{
    struct unpacker in = {.rest = contents};

    while (in.rest.size > 0 && !in.failed) {
        size_t key_size = (uint16_t)unpack_i16(&in);
        int64_t revision = unpack_i64(&in);

        if (key_size == 0) {
            copy->revision = revision;
            continue;
        }

        struct slice name = unpack_bytes(&in, key_size);
        int32_t size = unpack_i32(&in);
        struct slice value = size != REMOVED ? unpack_bytes(&in, (size_t)size) : slice_of(NULL, 0);

        if (in.failed || key_size >= sizeof(struct key))
            return false;

        struct key key = key_format("%.*s", SLICE_PRINT(name));

        catalog_set(copy,
                    &(struct store_entry){.key = key.text, .value = value, .revision = revision});
    }
    return !in.failed;
}

struct restore_offer offer_describe(const struct catalog *copy, const struct catalog *store,
                                    struct arena *arena)
{
    struct metadata_version theirs = metadata_version_of(store);
    struct restore_offer offer = {
        .status = OFFER_OPEN,
        .has_copy = catalog_get(copy, CLUSTER_KEY).value.data != NULL,
        .version = metadata_version_of(copy),
        .brokers = ARENA_NEW(arena, int32_t, copy->members.count + 1),
    };

    VECTOR_EACH(member, &copy->members)
        if ((*member)->stored.value.data != NULL)
            offer.brokers[offer.broker_count++] = key_node_id((*member)->stored.key);
    if (!offer.has_copy || offer.version.generation < theirs.generation)
        return offer;
    offer.has_lost_changes = offer.version.generation > theirs.generation;
    offer.is_ahead = offer.has_lost_changes || offer.version.revision > theirs.revision;
    CATALOG_EACH(entry, copy, "") {
        struct store_entry stored = catalog_get(store, entry->stored.key);

        offer.has_lost_changes |= changes_exceed(&entry->stored, stored.value);
        offer.is_ahead |= entry_has_gone_back(&entry->stored, &stored);
    }
    return offer;
}

/*
 * Within one history, all of these measures give the same order. There are two histories if some
 * broker did not notice the old snapshot and ran on it. That broker's revisions may be the higher
 * ones, so the history that the store has lost is preferred before revisions are compared.
 */
bool offer_is_newer(const struct restore_offer *a, const struct restore_offer *b)
{
    if (a->has_copy != b->has_copy)
        return a->has_copy;
    if (a->version.generation != b->version.generation)
        return a->version.generation > b->version.generation;
    if (a->has_lost_changes != b->has_lost_changes)
        return a->has_lost_changes;
    if (a->version.changes != b->version.changes)
        return a->version.changes > b->version.changes;
    if (a->is_ahead != b->is_ahead)
        return a->is_ahead;
    return a->version.revision > b->version.revision;
}

/*
 * The last change of leader or of ISR may be in no copy, so no replica is trusted: each reports
 * where its log ends, and the longest leads. The election goes ahead without an absent broker only
 * if a replica that was in sync still has its disk, which is why each keeps its `earned_by`.
 */
static struct slice reopen_election(struct arena *arena, const struct catalog *store,
                                    struct slice value)
{
    struct partition_draft old, draft;

    if (!decode_partition(value, &old))
        return value;

    struct partition_state *state = partition_draft(
        &draft, &(struct partition_state){
                    .leader = NO_BROKER,
                    .leader_epoch = (int32_t)MIN((int64_t)old.state.leader_epoch + SKIPPED_EPOCHS,
                                                 INT32_MAX - SKIPPED_EPOCHS),
                    .min_isr = old.state.min_isr,
                    .goal = old.state.goal,
                });

    VECTOR_EACH(entry, &old.state) {
        struct key offer = key_format(OFFERS_PREFIX "%d", entry->id);
        bool is_absent =
            slice_equal(catalog_get(store, offer.text).value, slice_of_text(ABSENT_OFFER));

        state->items[state->count++] = (struct replica_entry){
            .id = entry->id,
            .status = is_absent ? REPLICA_OUT : REPLICA_ELIGIBLE,
            .move = entry->move,
            .disowned = !is_absent,
            .earned_by = entry->disowned ? (struct identity){0} : entry->earned_by,
        };
    }
    return encode_partition(arena, state);
}

static struct slice restored_value(struct arena *arena, const struct catalog *store,
                                   const struct store_entry *entry)
{
    int64_t next_id;

    if (key_has_prefix(entry->key, PARTITIONS_PREFIX))
        return reopen_election(arena, store, entry->value);
    if (strcmp(entry->key, PRODUCER_IDS_KEY) == 0 && decode_producer_ids(entry->value, &next_id))
        return encode_producer_ids(arena, next_id + SKIPPED_PRODUCER_IDS);
    return entry->value;
}

void restoring_put_entries(struct store_batch *batch, const struct catalog *store,
                           const struct catalog *source)
{
    /* A snapshot brings leases back too, and with them the keys of processes that are gone. */
    CATALOG_EACH(entry, store, "") {
        const char *key = entry->stored.key;
        bool is_leased = key_has_prefix(key, PRESENCE_PREFIX) || strcmp(key, CONTROLLER_KEY) == 0;

        if (is_leased || (key_is_copied(key) && strcmp(key, GENERATION_KEY) != 0 &&
                          catalog_get(source, key).value.data == NULL))
            store_batch_put(batch, key_format("%.*s", (int)sizeof(struct key) - 1, key),
                            slice_of(NULL, 0), entry->stored.revision);
    }
    CATALOG_EACH(entry, source, "") {
        const char *key = entry->stored.key;

        if (!key_is_copied(key) || strcmp(key, GENERATION_KEY) == 0)
            continue;

        struct store_entry stored = catalog_get(store, key);
        struct slice value = restored_value(&batch->arena, store, &entry->stored);

        if (stored.value.data == NULL || !slice_equal(stored.value, value))
            store_batch_put(batch, key_format("%s", key), value, stored.revision);
    }
}

void restoring_put_replica(struct store_batch *batch, const struct catalog *store,
                           struct key partition, int32_t node_id)
{
    struct store_entry stored = catalog_get(store, partition.text);
    struct partition_draft draft;
    struct partition_state *state =
        partition_draft(&draft, &(struct partition_state){.leader = NO_BROKER,
                                                          .leader_epoch = SKIPPED_EPOCHS,
                                                          .min_isr = 1,
                                                          .goal = DEFAULT_REPLICAS});

    if ((stored.value.data != NULL && !decode_partition(stored.value, &draft)) ||
        partition_entry(state, node_id) != NULL || state->count >= REPLICAS_MAX)
        return;
    /* Replicas that are being removed stay last. */
    size_t place = state->count - (size_t)partition_count_move(state, REPLICA_REMOVING);

    memmove(state->items + place + 1, state->items + place,
            (state->count++ - place) * sizeof(*state->items));
    state->items[place] =
        (struct replica_entry){.id = node_id, .status = REPLICA_ELIGIBLE, .disowned = true};
    store_batch_put(batch, partition, encode_partition(&batch->arena, state), stored.revision);
}
