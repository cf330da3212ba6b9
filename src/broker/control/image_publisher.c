/*
 * Gives the shards a new image. Replicas are open before any shard's image names them, and leave
 * the images before they are removed, so no request reaches an owner that lacks its partition.
 */
#include "broker/control/internal.h"
#include "broker/coordinators.h"
#include "millrace/base/logger.h"

/* Guesses at the time that a shard takes over one partition. */
enum { CHANGED_PARTITION_NS = 5000, SKIPPED_PARTITION_NS = 20 };

/* One shard's part in a removal. */
struct removal_part {
    struct log_removal logs;
    struct removal *removal;
    struct loop *loop;
    int64_t unfinished;
    bool has_failed;
    struct message done;
};

const struct removal *removal_find(const struct control *control, struct slice name, struct uuid id)
{
    const struct removal *removal;

    TAILQ_FOREACH(removal, &control->removals, link)
        if (name.data != NULL ? slice_equal(removal->topic->name, name)
                              : uuid_equal(removal->topic->id, id))
            return removal;
    return NULL;
}

static void removal_free(struct removal *removal)
{
    TAILQ_REMOVE(&removal->control->removals, removal, link);
    topic_destroy(removal->topic);
    free(removal->parts);
    free(removal);
}

void removals_free(struct control *control)
{
    for (struct removal *each = TAILQ_FIRST(&control->removals), *next; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        removal_free(each);
    }
}

static void on_part_done(struct message *message, struct loop *loop)
{
    struct removal_part *part = CONTAINER_OF(message, struct removal_part, done);
    struct removal *removal = part->removal;
    struct control *control = removal->control;
    const struct topic *namesake = image_find(control->image, removal->topic->name);

    (void)loop;
    control_wake(control);
    removal->has_failed = removal->has_failed || part->has_failed;
    if (--removal->unfinished_shards > 0 || removal->has_failed)
        return;
    if (removal->topic_is_deleted)
        logger_info("deleted topic %s", removal->topic->name.data);
    /* Its replicas may have been waiting for the folders' names. */
    if (namesake != NULL)
        catalog_touch_topic(&control->catalog, namesake->id);
    removal_free(removal);
}

static void on_log_removed(struct log_removal *logs, bool removed)
{
    struct removal_part *part = CONTAINER_OF(logs, struct removal_part, logs);

    part->has_failed = part->has_failed || !removed;
    if (--part->unfinished == 0)
        loop_send(part->loop, part->removal->control->loop, &part->done);
}

static struct removal *removal_create(struct control *control, const struct topic *topic,
                                      bool is_deleted)
{
    int64_t shard_count = control->broker->options.config->shard_count;
    struct topic_definition definition = {topic->name, topic->id, topic->partition_count};
    struct removal *removal = NEW(struct removal);
    struct error error;

    *removal = (struct removal){topic_create(&definition, &topic->config, NULL, &error), is_deleted,
                                .unfinished_shards = shard_count, .control = control,
                                .parts = NEW_ARRAY(struct removal_part, shard_count)};
    for (int64_t i = 0; i < shard_count; i++)
        removal->parts[i] = (struct removal_part){{on_log_removed},
                                                  removal,
                                                  control->broker->node.shards[i]->loop,
                                                  1,
                                                  .done = {on_part_done}};
    TAILQ_INSERT_TAIL(&control->removals, removal, link);
    return removal;
}

void removal_note_failure(struct control *control, struct slice name, struct uuid id)
{
    if (removal_find(control, slice_of(NULL, 0), id) != NULL)
        return;

    struct topic topic = {.name = name,
                          .id = id,
                          .partition_count = 1,
                          .config = control->broker->options.config->topic};
    struct removal *removal = removal_create(control, &topic, true);

    removal->has_begun = removal->has_failed = true;
    removal->unfinished_shards = 0;
}

static void add_to_removal(struct removal *removal, int32_t index,
                           const struct topic_partition *partition)
{
    removal->topic->partitions[index].shard = partition->shard;
    placement_remove(removal->control, partition);
}

static void plan_deletion(struct control *control, const struct topic *topic)
{
    struct removal *removal = removal_create(control, topic, true);

    for (int32_t i = 0; i < topic->partition_count; i++)
        add_to_removal(removal, i, &topic->partitions[i]);
    control->partition_count -= topic->partition_count;
}

/* A log is removed only where a state says that this broker has no replica, never for want of one.
 */
static void plan_topic(struct control *control, struct topic *topic)
{
    const struct topic *old = image_find_id(control->change.old, topic->id);
    bool may_open = removal_find(control, topic->name, topic->id) == NULL;
    struct removal *removal = NULL;

    for (int32_t i = 0; i < topic->partition_count; i++) {
        struct topic_partition *partition = &topic->partitions[i];
        bool is_ours = partition_entry(partition->state, control->broker->node.id) != NULL;

        if (is_ours && partition->shard == NO_SHARD && may_open) {
            placement_add(control, partition);
        } else if (!is_ours && partition->state != NULL && partition->shard != NO_SHARD) {
            removal = removal ?: removal_create(control, topic, false);
            add_to_removal(removal, i, partition);
            partition->shard = NO_SHARD;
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
    struct control *control = argument;
    struct image_change *change = &control->change;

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
    image_change_finish(change);
    control_wake(control);
}

/* The removals that one publication begins, which stay until every shard has done its part. */
struct removal_list {
    struct control *control;
    VECTOR(struct removal *) all;
    bool deletes_a_topic;
};

/* Counts one partition as done. If that ends the time slice, the order is queued for another. */
static bool yields_after_partition(struct order *order, bool was_changed)
{
    order->partition_index++;
    if (!scheduler_slice_is_over(loop_scheduler(order->shard->loop),
                                 was_changed ? CHANGED_PARTITION_NS : SKIPPED_PARTITION_NS))
        return false;
    order_continue(order);
    return true;
}

static void remove_partitions(struct order *order)
{
    const struct removal_list *list = order->argument;
    struct shard *shard = order->shard;

    for (; order->topic_index < list->all.count; order->topic_index++, order->partition_index = 0) {
        const struct removal *removal = list->all.items[order->topic_index];
        const struct topic *topic = removal->topic;
        struct removal_part *part = &removal->parts[shard->index];

        while (order->partition_index < topic->partition_count) {
            struct log_id id = {topic->id, order->partition_index};
            bool is_ours = topic->partitions[id.partition].shard == shard->index;

            if (is_ours) {
                part->unfinished++;
                partition_remove(partition_find(shard, id), &part->logs,
                                 !removal->topic_is_deleted);
            }
            if (yields_after_partition(order, is_ours))
                return;
        }
        on_log_removed(&part->logs, true);
    }
    if (list->deletes_a_topic)
        coordinators_forget_deleted_topics(shard);
    order_finish(order);
}

static void on_removals_begun(void *argument)
{
    struct removal_list *list = argument;

    on_published(list->control);
    VECTOR_FREE(&list->all);
    free(list);
}

static void on_image_taken(void *argument)
{
    struct control *control = argument;
    struct removal_list *list = NEW(struct removal_list);
    struct removal *removal;

    list->control = control;
    TAILQ_FOREACH(removal, &control->removals, link) {
        if (removal->has_begun)
            continue;
        VECTOR_PUSH(&list->all, removal);
        list->deletes_a_topic = list->deletes_a_topic || removal->topic_is_deleted;
        removal->has_begun = true;
    }
    if (list->all.count > 0)
        broadcast_sliced(control, remove_partitions, on_removals_begun, list);
    else
        on_removals_begun(list);
}

/* A follower that was waiting to be known, or to be alive, is looked at again. */
static void take_image(struct order *order)
{
    const struct control *control = order->argument;
    struct shard *shard = order->shard;
    bool has_new_roster = shard->image->roster != control->image->roster;
    bool has_new_rules = shard->image->rules->version != control->image->rules->version;

    /* A request is in the middle of a step, and is reading the old image. */
    if (loop_is_interleaving(shard->loop)) {
        order_retry(order);
        return;
    }
    shard->image = control->image;
    if (has_new_rules)
        logins_review(shard);
    if (shard_private(shard)->acceptor != NULL)
        acceptor_set_limits(shard_private(shard)->acceptor,
                            broker_connection_limits(shard_broker(shard), shard->image));
    if (has_new_roster)
        partitions_take_roster(shard);
    order_finish(order);
}

static void on_partitions_updated(void *control)
{
    broadcast(control, take_image, on_image_taken, control);
}

/* Returns whether the shard had anything to do for it. */
static bool update_partition(struct shard *shard, const struct topic *old,
                             const struct topic *topic, int32_t index, bool reconfigure)
{
    if (topic->partitions[index].shard != shard->index ||
        (!reconfigure && topic_has_partition(old, index) &&
         old->partitions[index].shard != NO_SHARD &&
         old->partitions[index].state == topic->partitions[index].state))
        return false;

    struct partition *partition = partition_find(shard, (struct log_id){topic->id, index});

    if (partition == NULL)
        partition_open(shard, topic, index, NULL);
    else
        partition_update(partition, topic, reconfigure);
    return true;
}

static void update_partitions(struct order *order)
{
    const struct image_change *change = &((const struct control *)order->argument)->change;

    for (; order->topic_index < change->topics.count;
         order->topic_index++, order->partition_index = 0) {
        const struct topic *topic = change->topics.items[order->topic_index];
        const struct topic *old = image_find_id(change->old, topic->id);
        bool reconfigure = old != NULL && (old->revision != topic->revision ||
                                           change->old->settings != change->image->settings);

        while (order->partition_index < topic->partition_count) {
            bool was_changed =
                update_partition(order->shard, old, topic, order->partition_index, reconfigure);

            if (yields_after_partition(order, was_changed))
                return;
        }
    }
    order_finish(order);
}

void image_publisher_start(struct control *control)
{
    struct image_change *change = &control->change;
    struct error error;

    metadata_copy_take_news(control);
    if (!catalog_make_image(&control->catalog, control->image, change, &error))
        logger_error("%s, %s; it is ignored", control->store->name, error.text);
    control->image = change->image;
    eviction_take_settings(&control->broker->eviction, control->image->settings);
    VECTOR_EACH(topic, &change->deleted)
        plan_deletion(control, *topic);
    VECTOR_EACH(topic, &change->topics)
        plan_topic(control, *topic);
    broadcast_sliced(control, update_partitions, on_partitions_updated, control);
}
