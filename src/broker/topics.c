/*
 * Creates and deletes topics. The store changes first. A creation then opens the partitions
 * before any shard's image names them; a deletion takes them out of the images before it removes
 * them. So a shard never sends a request to an owner that is yet to hear of the partition.
 */
#include "internal.h"
#include "millrace/base/logger.h"

struct topic_work {
    struct control *control;
    struct proposal *proposal;
    topic_vector topics;
    struct image *old_image;
    atomic_bool files_remain;
};

static struct topic_work *work_create(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = NEW(struct topic_work);

    work->control = control;
    work->proposal = proposal;
    return work;
}

static void work_finish(struct topic_work *work)
{
    proposal_answer(work->proposal);
    VECTOR_FREE(&work->topics);
    free(work);
}

static void refuse(struct topic_change *change, enum kafka_error error, const char *message)
{
    change->error = error;
    change->message = message;
}

/* Ends a proposal that changed nothing. A NULL error means that there was nothing to change. */
static void abandon(struct topic_work *work, const struct error *error)
{
    const struct proposal *proposal = work->proposal;

    for (struct topic_change *change = proposal->changes;
         error != NULL && change < proposal->changes + proposal->change_count; change++)
        if (change->error == KAFKA_NONE)
            refuse(change, KAFKA_STORAGE_ERROR,
                   "the metadata could not be stored; the broker's log has the cause");
    if (error != NULL)
        logger_warn_limited("cannot change topics: %s", error->text);
    VECTOR_EACH(topic, &work->topics)
        free(*topic);
    control_move_on(work->control);
    work_finish(work);
}

static void take_image(struct order *order)
{
    order->shard->image = ((struct topic_work *)order->argument)->control->image;
    order_finish(order);
}

static void publish(struct topic_work *work, struct image *image, void (*then)(void *))
{
    work->old_image = work->control->image;
    work->control->image = image;
    broadcast(work->control, take_image, then, work);
}

static void on_created(void *argument)
{
    struct topic_work *work = argument;

    VECTOR_EACH(topic, &work->topics)
        logger_info("created topic %s with %d partition%s", (*topic)->name.data,
                    (*topic)->partition_count, (*topic)->partition_count == 1 ? "" : "s");
    image_free(work->old_image);
    control_move_on(work->control);
    work_finish(work);
}

static void on_opened(void *argument)
{
    struct topic_work *work = argument;

    publish(work, image_with(work->control->image, work->topics.items, work->topics.count),
            on_created);
}

static void open_partitions(struct order *order)
{
    const struct topic_work *work = order->argument;

    VECTOR_EACH(topic, &work->topics)
        for (int32_t i = 0; i < (*topic)->partition_count; i++)
            if ((*topic)->partitions[i].shard == order->shard->index)
                partition_open(order->shard, *topic, i, NULL);
    order_finish(order);
}

static void judge_creation(const struct control *control, struct topic_change *change,
                           int64_t partitions_before)
{
    if (image_find(control->image, change->name) != NULL)
        refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, "the topic already exists");
    else if (image_find(control->removing, change->name) != NULL)
        refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, "the topic is still being deleted");
    else if (image_find_alike(control->image, change->name) !=
             NULL) /* as Kafka, for metric names */
        refuse(change, KAFKA_INVALID_TOPIC_EXCEPTION,
               "the name collides with a topic that differs only in '.' and '_'");
    else if (partitions_before + change->partition_count >
             control->broker->options.config->max_partitions)
        refuse(change, KAFKA_POLICY_VIOLATION,
               "the broker would have more partitions than max.partitions");
}

static bool store_creations(struct topic_work *work, struct error *error)
{
    const struct proposal *proposal = work->proposal;
    VECTOR(struct new_topic) added = {0};

    for (struct topic_change *change = proposal->changes;
         change < proposal->changes + proposal->change_count; change++) {
        if (change->error != KAFKA_NONE)
            continue;
        change->id = random_uuid(loop_io(work->control->loop));
        VECTOR_PUSH(&work->topics, topic_create(change->name, change->id, change->partition_count,
                                                &change->config));
        VECTOR_PUSH(&added, (struct new_topic){VECTOR_LAST(&work->topics), change->overrides,
                                               change->override_count});
    }

    bool stored = catalog_add_topics(&work->control->catalog, added.items, added.count, error);

    VECTOR_FREE(&added);
    return stored;
}

void topics_create(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = work_create(control, proposal);
    int64_t partitions = control->partition_count;
    struct error error;

    for (struct topic_change *change = proposal->changes;
         change < proposal->changes + proposal->change_count; change++) {
        if (change->error == KAFKA_NONE)
            judge_creation(control, change, partitions);
        if (change->error == KAFKA_NONE)
            partitions += change->partition_count;
    }
    if (partitions == control->partition_count || proposal->validate_only) {
        abandon(work, NULL);
    } else if (!store_creations(work, &error)) {
        abandon(work, &error);
    } else {
        VECTOR_EACH(topic, &work->topics)
            control_place(control, *topic);
        broadcast(control, open_partitions, on_opened, work);
    }
}

static void replace_image(struct image **slot, struct image *image)
{
    image_free(*slot);
    *slot = image;
}

/* While files remain, so do the tombstones, and the next start finishes the job. */
static void on_removed(void *argument)
{
    struct topic_work *work = argument;
    struct control *control = work->control;
    struct error error;

    if (!atomic_load(&work->files_remain)) {
        if (!catalog_forget_topics(&control->catalog, &work->topics, &error))
            logger_warn("cannot finish a deletion, so the next start will: %s", error.text);
        replace_image(&control->removing,
                      image_without(control->removing, work->topics.items, work->topics.count));
        VECTOR_EACH(topic, &work->topics) {
            logger_info("deleted topic %s", (*topic)->name.data);
            free(*topic);
        }
    }
    work_finish(work);
}

struct shard_removal {
    struct log_removal removal;
    struct order *order;
    int64_t unfinished;
};

static void on_log_removed(struct log_removal *removal, bool removed)
{
    struct shard_removal *all = CONTAINER_OF(removal, struct shard_removal, removal);

    if (!removed)
        atomic_store(&((struct topic_work *)all->order->argument)->files_remain, true);
    if (--all->unfinished > 0)
        return;
    order_finish(all->order);
    free(all);
}

static void remove_partitions(struct order *order)
{
    const struct topic_work *work = order->argument;
    struct shard_removal *all = NEW(struct shard_removal);

    *all = (struct shard_removal){{on_log_removed}, order, 1};
    VECTOR_EACH(topic, &work->topics) {
        for (int32_t i = 0; i < (*topic)->partition_count; i++) {
            if ((*topic)->partitions[i].shard != order->shard->index)
                continue;
            all->unfinished++;
            partition_remove(partition_find(order->shard, (struct log_id){(*topic)->id, i}),
                             &all->removal);
        }
    }
    on_log_removed(&all->removal, true);
}

static void on_unpublished(void *argument)
{
    struct topic_work *work = argument;
    struct control *control = work->control;
    topic_vector originals = {0};

    VECTOR_EACH(topic, &work->topics) {
        VECTOR_PUSH(&originals, (struct topic *)image_find_id(work->old_image, (*topic)->id));
        for (int32_t i = 0; i < (*topic)->partition_count; i++)
            control->partitions_by_shard[(*topic)->partitions[i].shard]--;
        control->partition_count -= (*topic)->partition_count;
    }
    VECTOR_EACH(topic, &originals)
        free(*topic);
    VECTOR_FREE(&originals);
    image_free(work->old_image);
    replace_image(&control->removing,
                  image_with(control->removing, work->topics.items, work->topics.count));
    broadcast(control, remove_partitions, on_removed, work);
    /* Removing files can take long, and no other proposal needs to wait for it. */
    control_move_on(control);
}

static struct topic *make_tombstone(const struct topic *topic)
{
    struct topic *copy =
        topic_create(topic->name, topic->id, topic->partition_count, &topic->config);

    copy->revision = topic->revision;
    memcpy(copy->partitions, topic->partitions,
           topic->partition_count * sizeof(struct topic_partition));
    return copy;
}

void topics_delete(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = work_create(control, proposal);
    struct error error;

    for (struct topic_change *change = proposal->changes;
         change < proposal->changes + proposal->change_count; change++) {
        const struct topic *topic =
            change->error == KAFKA_NONE ? image_find_id(control->image, change->id) : NULL;

        if (topic != NULL)
            VECTOR_PUSH(&work->topics, make_tombstone(topic));
        else if (change->error == KAFKA_NONE)
            refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, "the topic has just been deleted");
    }
    if (work->topics.count == 0)
        abandon(work, NULL);
    else if (!catalog_delete_topics(&control->catalog, &work->topics, &error))
        abandon(work, &error);
    else
        publish(work, image_without(control->image, work->topics.items, work->topics.count),
                on_unpublished);
}
