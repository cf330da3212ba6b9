/*
 * Deletes topics, on the control thread. A deletion replaces the topic's entry with one under
 * deleted-topics/, from which even a broker that was down learns to remove its files. Each broker
 * adds itself to that entry when it has, and the controller removes the entry once all have.
 *
 * A hash of the name is kept for good, so that a later topic with that name is known to be
 * recreated.
 */
#include "millrace/base/checksum.h"
#include "proposal_plan.h"

static struct key key_of_deleted_topic(struct uuid id)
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

/* Two names in one batch may have the same hash, and etcd refuses a commit that has a key twice. */
static void remember_name(struct plan_context *context, struct slice name)
{
    unsigned hash = hash_of_name(name);

    if (isset(context->added_deleted_names, hash) ||
        name_may_have_been_deleted(&context->control->catalog, name))
        return;
    setbit(context->added_deleted_names, hash);
    store_batch_put(context->batch, key_of_deleted_name(name), slice_of_text("{}"), STORE_ABSENT);
}

void plan_delete_topic(struct plan_context *context, struct metadata_change *change)
{
    const struct topic *topic = plan_find_topic(context, change);
    struct store_batch *batch = context->batch;

    if (topic == NULL)
        return;

    struct key key = key_format(TOPICS_PREFIX "%s", topic->name.data);

    remember_name(context, topic->name);
    store_batch_put(batch, key, slice_of(NULL, 0),
                    catalog_get(&context->control->catalog, key.text).revision);
    store_batch_put(
        batch, key_of_deleted_topic(topic->id),
        encode_deleted_topic(&batch->arena,
                             &(struct deleted_topic){.name = topic->name,
                                                     .id = topic->id,
                                                     .partition_count = topic->partition_count}),
        STORE_ABSENT);
}

static void put_acknowledgement(struct store_batch *batch, struct deleted_topic deleted, int32_t id)
{
    int32_t *ids = ARENA_NEW(&batch->arena, int32_t, deleted.done_count + 1);

    for (size_t i = 0; i < deleted.done_count; i++)
        ids[i] = deleted.done_by[i];
    ids[deleted.done_count++] = id;
    deleted.done_by = ids;
    store_batch_put(batch, key_of_deleted_topic(deleted.id),
                    encode_deleted_topic(&batch->arena, &deleted), deleted.revision);
}

void deleted_topics_plan_acknowledgements(struct control *control, struct store_batch *batch)
{
    int32_t id = control->broker->node.id;

    for (const struct catalog_deleted_topic *each = control->catalog.deleted_topics;
         each != NULL && store_batch_has_room(batch, control->store); each = each->hh.next)
        if (!deleted_topic_is_done_by(&each->topic, id) &&
            replica_removal_find_id(control, each->topic.id) == NULL)
            put_acknowledgement(batch, each->topic, id);
}

static bool is_done_by_all(const struct deleted_topic *deleted, const struct roster *roster)
{
    VECTOR_EACH(member, roster)
        if (!deleted_topic_is_done_by(deleted, member->id))
            return false;
    return true;
}

/*
 * The deleted topic's own entry goes last, so that a cleanup that is cut short is taken up again.
 */
static void remove_entries(const struct catalog *catalog, const struct deleted_topic *deleted,
                           struct store_batch *batch)
{
    for (int32_t i = 0; i < deleted->partition_count; i++) {
        struct key key = key_of_partition(deleted->id, i);
        int64_t revision = catalog_get(catalog, key.text).revision;

        if (revision != STORE_ABSENT)
            store_batch_put(batch, key, slice_of(NULL, 0), revision);
    }
    store_batch_put(batch, key_of_deleted_topic(deleted->id), slice_of(NULL, 0), deleted->revision);
}

void deleted_topics_plan_cleanup(struct control *control, struct store_batch *batch)
{
    for (const struct catalog_deleted_topic *each = control->catalog.deleted_topics;
         each != NULL && batch->changes.count < CHANGES_PER_WRITE; each = each->hh.next)
        if (is_done_by_all(&each->topic, control->image->roster))
            remove_entries(&control->catalog, &each->topic, batch);
}
