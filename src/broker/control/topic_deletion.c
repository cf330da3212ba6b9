/*
 * Deletes topics, on the control thread. Each leaves a tombstone in the store until its files are
 * gone from every broker, and a hash of its name for good.
 */
#include "broker/control/internal.h"
#include "millrace/base/checksum.h"

static struct key key_of_tombstone(struct uuid id)
{
    return key_format(DELETED_PREFIX "%s", uuid_format(id).text);
}

static unsigned hash_of_name(struct slice name)
{
    return checksum_extend(0, name) % DELETED_NAME_HASHES;
}

static struct key key_of_deleted_name(struct slice name)
{
    return key_format(DELETED_NAMES_PREFIX "%u", hash_of_name(name));
}

bool name_may_have_been_deleted(const struct catalog *catalog, struct slice name)
{
    return catalog_get(catalog, key_of_deleted_name(name).text).revision != STORE_ABSENT;
}

/* The store refuses a transaction that has the same key twice. */
static void remember_name(struct judging *judging, struct slice name)
{
    unsigned hash = hash_of_name(name);

    if (isset(judging->added_deleted_names, hash) ||
        name_may_have_been_deleted(&judging->control->catalog, name))
        return;
    setbit(judging->added_deleted_names, hash);
    store_batch_put(judging->batch, key_of_deleted_name(name), slice_of_text("{}"), STORE_ABSENT);
}

void judge_deletion(struct judging *judging, struct metadata_change *change)
{
    const struct topic *topic = image_find_id(judging->control->image, change->id);
    struct store_batch *batch = judging->batch;

    if (topic == NULL) {
        change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, "the topic has just been deleted");
        return;
    }

    struct key key = key_format(TOPICS_PREFIX "%s", topic->name.data);

    remember_name(judging, topic->name);
    store_batch_put(batch, key, slice_of(NULL, 0),
                    catalog_get(&judging->control->catalog, key.text).revision);
    store_batch_put(batch, key_of_tombstone(topic->id),
                    encode_tombstone(&batch->arena, &(struct tombstone){topic->name, topic->id,
                                                                        topic->partition_count}),
                    STORE_ABSENT);
}

static void put_receipt(struct store_batch *batch, struct tombstone tombstone, int32_t id)
{
    int32_t *ids = ARENA_NEW(&batch->arena, int32_t, tombstone.done_count + 1);

    for (size_t i = 0; i < tombstone.done_count; i++)
        ids[i] = tombstone.done_by[i];
    ids[tombstone.done_count++] = id;
    tombstone.done_by = ids;
    store_batch_put(batch, key_of_tombstone(tombstone.id),
                    encode_tombstone(&batch->arena, &tombstone), tombstone.revision);
}

void tombstones_plan_receipts(struct control *control, struct store_batch *batch)
{
    int32_t id = control->broker->node.id;

    for (const struct known_tombstone *each = control->catalog.tombstones;
         each != NULL && store_batch_has_room(batch, control->store); each = each->hh.next)
        if (!tombstone_is_done_by(&each->tombstone, id) &&
            removal_find(control, slice_of(NULL, 0), each->tombstone.id) == NULL)
            put_receipt(batch, each->tombstone, id);
}

static bool is_done_by_all(const struct tombstone *tombstone, const struct roster *roster)
{
    VECTOR_EACH(member, roster)
        if (!tombstone_is_done_by(tombstone, member->id))
            return false;
    return true;
}

static void clear(const struct catalog *catalog, const struct tombstone *tombstone,
                  struct store_batch *batch)
{
    for (int32_t i = 0; i < tombstone->partition_count; i++) {
        struct key key = key_of_partition(tombstone->id, i);
        int64_t revision = catalog_get(catalog, key.text).revision;

        if (revision != STORE_ABSENT)
            store_batch_put(batch, key, slice_of(NULL, 0), revision);
    }
    store_batch_put(batch, key_of_tombstone(tombstone->id), slice_of(NULL, 0), tombstone->revision);
}

void tombstones_plan_clearing(struct control *control, struct store_batch *batch)
{
    for (const struct known_tombstone *each = control->catalog.tombstones;
         each != NULL && batch->changes.count < CHANGES_PER_WRITE; each = each->hh.next)
        if (is_done_by_all(&each->tombstone, control->image->roster))
            clear(&control->catalog, &each->tombstone, batch);
}
