/*
 * Tracks, on the control thread, the removal of this broker's files of deleted topics and of
 * replicas that have been reassigned. The shards remove the files (../image_update.c).
 *
 * A log's folder is named after its topic. So no replica of a topic with the same name is opened
 * until the removal has ended, and it is this file that has them opened then.
 */
#include "internal.h"
#include "millrace/base/logger.h"

const struct replica_removal *replica_removal_find(const struct control *control, struct slice name)
{
    const struct replica_removal *removal;

    TAILQ_FOREACH(removal, &control->removals, link)
        if (slice_equal(slice_of_text(removal->topic_name), name))
            return removal;
    return NULL;
}

const struct replica_removal *replica_removal_find_id(const struct control *control, struct uuid id)
{
    const struct replica_removal *removal;

    TAILQ_FOREACH(removal, &control->removals, link)
        if (uuid_equal(removal->topic_id, id))
            return removal;
    return NULL;
}

static struct replica_removal *removal_create(struct control *control, struct slice name,
                                              struct uuid id, bool topic_is_deleted)
{
    struct replica_removal *removal = NEW(struct replica_removal);

    CHECK(name.size < sizeof(removal->topic_name));
    *removal = (struct replica_removal){
        .control = control,
        .topic_id = id,
        .topic_is_deleted = topic_is_deleted,
        .parts = NEW_ARRAY(struct shard_removal, control->broker->options.config->shard_count),
    };
    memcpy(removal->topic_name, name.data, name.size);
    TAILQ_INSERT_TAIL(&control->removals, removal, link);
    return removal;
}

static void removal_free(struct replica_removal *removal)
{
    TAILQ_REMOVE(&removal->control->removals, removal, link);
    for (int64_t i = 0; i < removal->control->broker->options.config->shard_count; i++)
        VECTOR_FREE(&removal->parts[i].partitions);
    free(removal->parts);
    free(removal);
}

void replica_removals_free(struct control *control)
{
    for (struct replica_removal *each = TAILQ_FIRST(&control->removals), *next; each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, link);
        removal_free(each);
    }
}

static void on_shard_done(struct message *message, struct loop *loop)
{
    struct shard_removal *part = CONTAINER_OF(message, struct shard_removal, done);
    struct replica_removal *removal = part->whole;
    struct control *control = removal->control;
    const struct topic *same_name = image_find(control->image, slice_of_text(removal->topic_name));

    (void)loop;
    CHECK(removal->unfinished_shards > 0);
    control_wake(control);
    removal->has_failed = removal->has_failed || part->has_failed;
    if (--removal->unfinished_shards > 0 || removal->has_failed)
        return;
    if (removal->topic_is_deleted)
        logger_info("deleted topic %s", removal->topic_name);
    /* Its replicas may have been waiting for the folders' names. The next image opens them. */
    if (same_name != NULL)
        catalog_touch_topic(&control->catalog, same_name->id);
    removal_free(removal);
}

struct replica_removal *replica_removal_begin(struct control *control, const struct topic *topic,
                                              bool topic_is_deleted)
{
    struct replica_removal *removal =
        removal_create(control, topic->name, topic->id, topic_is_deleted);

    removal->unfinished_shards = control->broker->options.config->shard_count;
    for (int64_t i = 0; i < removal->unfinished_shards; i++)
        removal->parts[i] = (struct shard_removal){.whole = removal,
                                                   .topic_id = topic->id,
                                                   .topic_is_deleted = topic_is_deleted,
                                                   .done.run = on_shard_done};
    VECTOR_PUSH(&control->update.removals, removal->parts);
    control->update.deletes_a_topic = control->update.deletes_a_topic || topic_is_deleted;
    return removal;
}

void replica_removal_note_failure(struct control *control, struct slice name, struct uuid id)
{
    if (replica_removal_find_id(control, id) == NULL)
        removal_create(control, name, id, true)->has_failed = true;
}
