/*
 * Makes each new image on the control thread, decides which replicas the shards must open and
 * remove for it, and takes them through the three steps of ../image_update.h.
 *
 * One publication is in flight at a time. The old image is freed only after every shard has
 * switched to the new one.
 */
#include "internal.h"
#include "millrace/base/logger.h"

static void remove_replica(struct replica_removal *removal, int32_t index,
                           const struct replica_assignment *replica)
{
    VECTOR_PUSH(&removal->parts[replica->shard].partitions, index);
    shard_assignment_release(removal->control, replica);
}

static void prepare_deleted_topic(struct control *control, const struct topic *topic)
{
    const struct topic_assignment *assignment = control->update.old_map->by_slot[topic->slot];
    struct replica_removal *removal = replica_removal_begin(control, topic, true);

    for (int32_t i = 0; i < topic->partition_count; i++)
        if (assignment->partitions[i].shard != NO_SHARD)
            remove_replica(removal, i, &assignment->partitions[i]);
    control->partition_count -= topic->partition_count;
}

static void prepare_changed_topic(struct control *control, const struct topic *topic)
{
    const struct topic *old = image_find_id(control->update.change.old, topic->id);
    struct topic_assignment *assignment = control->shard_map->by_slot[topic->slot];
    bool may_open = replica_removal_find(control, topic->name) == NULL;
    struct replica_removal *removal = NULL;

    for (int32_t i = 0; i < topic->partition_count; i++) {
        const struct partition_state *state = topic->partitions[i].state;
        struct replica_assignment *replica = &assignment->partitions[i];
        bool is_ours = partition_entry(state, control->broker->node.id) != NULL;

        if (is_ours && replica->shard == NO_SHARD && may_open) {
            shard_assignment_add(control, replica);
        } else if (!is_ours && state != NULL && replica->shard != NO_SHARD) {
            /*
             * Records are removed only when a state says that the replica is elsewhere. A state
             * that is missing or damaged is no reason to.
             */
            removal = removal ?: replica_removal_begin(control, topic, false);
            remove_replica(removal, i, replica);
            replica->shard = NO_SHARD;
        }
    }
    control->partition_count += topic->partition_count - (old != NULL ? old->partition_count : 0);
}

static void log_overrides(const char *owner, struct overrides old, struct overrides new)
{
    VECTOR_EACH(each, &new) {
        struct key name = key_format("%.*s", (int)MIN(each->name.size, 128U), each->name.data);

        if (overrides_find(old, name.text).data == NULL ||
            !slice_equal(overrides_find(old, name.text), each->value))
            logger_info("%s: %s is now %.*s", owner, name.text, SLICE_PRINT(each->value));
    }
}

static void log_topic(const struct topic *old, const struct topic *topic)
{
    if (old == NULL || old->partition_count != topic->partition_count)
        logger_info("%s topic %s %s %d partition%s", old ? "grew" : "created", topic->name.data,
                    old ? "to" : "with", topic->partition_count,
                    topic->partition_count == 1 ? "" : "s");
    if (old != NULL && old->revision != topic->revision)
        log_overrides((const char *)topic->name.data, old->overrides, topic->overrides);
}

static void log_brokers(const struct roster *old, const struct roster *roster)
{
    VECTOR_EACH(member, roster) {
        const struct cluster_member *before = roster_find(old, member->id);

        if (member->alive != (before != NULL && before->alive))
            logger_info("broker %d is %s", member->id, member->alive ? "up" : "down");
    }
    if (roster->controller_id != old->controller_id && roster->controller_id != NO_BROKER)
        logger_info("broker %d is the controller", roster->controller_id);
}

static void on_published(void *argument)
{
    struct image_update *update = argument;
    struct control *control = CONTAINER_OF(update, struct control, update);
    struct image_change *change = &update->change;

    VECTOR_EACH(topic, &change->topics)
        log_topic(image_find_id(change->old, (*topic)->id), *topic);
    if (change->old->settings != change->image->settings) {
        log_overrides("this broker", change->old->settings->broker,
                      change->image->settings->broker);
        log_overrides("the default for brokers", change->old->settings->cluster,
                      change->image->settings->cluster);
    }
    if (change->old->roster != change->image->roster && control->store->is_shared)
        log_brokers(change->old->roster, change->image->roster);
    controller_take_change(control, change);
    shard_map_free((struct shard_map *)update->old_map, update->map);
    image_change_finish(change);
    VECTOR_FREE(&update->removals);
    *update = (struct image_update){0};
    control_wake(control);
}

static void on_switched(void *argument)
{
    struct image_update *update = argument;

    if (update->removals.count > 0)
        broadcast_sliced(CONTAINER_OF(update, struct control, update)->broker,
                         image_update_remove_partitions, on_published, update);
    else
        on_published(update);
}

static void on_partitions_applied(void *update)
{
    broadcast(CONTAINER_OF(update, struct control, update)->broker, image_update_switch,
              on_switched, update);
}

void image_publisher_start(struct control *control)
{
    struct image_update *update = &control->update;
    struct error error;

    CHECK(!control_is_publishing(control));
    metadata_copy_take_changes(control);
    if (!catalog_make_image(&control->catalog, control->image, &update->change, &error))
        logger_error("%s, %s; it is ignored", control->store->name, error.text);
    control->image = update->change.image;
    update->old_map = control->shard_map;
    update->map = control->shard_map = shard_map_create(update->old_map, &update->change);
    disk_budget_take_settings(control->broker, control->image->settings);
    /*
     * Deletions come first, so that a new topic with the same name waits for the old files to go.
     */
    VECTOR_EACH(topic, &update->change.deleted)
        prepare_deleted_topic(control, *topic);
    VECTOR_EACH(topic, &update->change.topics)
        prepare_changed_topic(control, *topic);
    broadcast_sliced(control->broker, image_update_apply_partitions, on_partitions_applied, update);
}
