/* Deletes topics. Each leaves a tombstone in the store until its files are gone. */
#include "millrace/base/logger.h"
#include "topic_work.h"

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
    coordinators_forget_deleted_topics(order->shard);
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
    struct error error;

    return topic_revise(topic, topic->partition_count, &topic->config, (struct overrides){0},
                        &error);
}

void topics_delete(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = work_create(control, proposal);
    struct error error;

    VECTOR_EACH(change, &proposal->changes) {
        const struct topic *topic =
            change->error == KAFKA_NONE ? image_find_id(control->image, change->id) : NULL;

        if (topic != NULL)
            VECTOR_PUSH(&work->topics, make_tombstone(topic));
        else
            change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION,
                          "the topic has just been deleted");
    }
    if (work->topics.count == 0)
        work_abandon(work, NULL);
    else if (!catalog_delete_topics(&control->catalog, &work->topics, &error))
        work_abandon(work, &error);
    else
        work_publish(work, image_without(control->image, work->topics.items, work->topics.count),
                     on_unpublished);
}
