#include "topic_work.h"

#include "millrace/base/logger.h"

#include <stdio.h>

void change_refuse(struct topic_change *change, enum kafka_error error, const char *message)
{
    if (change->error != KAFKA_NONE)
        return;
    change->error = error;
    change->message = message;
}

struct topic_work *work_create(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = NEW(struct topic_work);

    work->control = control;
    work->proposal = proposal;
    return work;
}

void work_finish(struct topic_work *work)
{
    proposal_answer(work->proposal);
    VECTOR_FREE(&work->topics);
    free(work);
}

void work_abandon(struct topic_work *work, const struct error *error)
{
    if (error != NULL) {
        logger_warn_limited("cannot change the metadata: %s", error->text);
        VECTOR_EACH(change, &work->proposal->changes)
            change_refuse(change, KAFKA_STORAGE_ERROR,
                          "the metadata could not be stored; the broker's log has the cause");
    }
    VECTOR_EACH(topic, &work->topics)
        free(*topic);
    free(work->settings);
    control_move_on(work->control);
    work_finish(work);
}

static void take_image(struct order *order)
{
    const struct control *control = ((struct topic_work *)order->argument)->control;

    order->shard->image = control->image;
    if (order->shard->index == 0)
        acceptor_set_limit(control->broker->acceptor, broker_connection_limit(control->broker));
    order_finish(order);
}

void work_publish(struct topic_work *work, struct image *image, void (*then)(void *work))
{
    work->old_image = work->control->image;
    work->control->image = image;
    broadcast(work->control, take_image, then, work);
}

static void log_overrides(const char *owner, struct overrides old, struct overrides new)
{
    VECTOR_EACH(each, &new) {
        char name[128];

        snprintf(name, sizeof(name), "%.*s", SLICE_PRINT(each->name));
        if (overrides_find(old, name).data == NULL ||
            !slice_equal(overrides_find(old, name), each->value))
            logger_info("%s: %s is now %.*s", owner, name, SLICE_PRINT(each->value));
    }
}

static void log_topic(const struct topic *old, const struct topic *topic)
{
    if (old == NULL || old->partition_count != topic->partition_count)
        logger_info("%s topic %s %s %d partition%s", old ? "grew" : "created", topic->name.data,
                    old ? "to" : "with", topic->partition_count,
                    topic->partition_count == 1 ? "" : "s");
    if (old != NULL)
        log_overrides((const char *)topic->name.data, old->overrides, topic->overrides);
}

static void on_installed(void *argument)
{
    struct topic_work *work = argument;
    const struct live_settings *old_settings = work->old_image->settings;
    topic_vector replaced = {0};

    VECTOR_EACH(topic, &work->topics) {
        VECTOR_PUSH(&replaced, (struct topic *)image_find_id(work->old_image, (*topic)->id));
        log_topic(VECTOR_LAST(&replaced), *topic);
    }
    VECTOR_EACH(topic, &replaced)
        free(*topic);
    VECTOR_FREE(&replaced);
    if (work->settings != NULL) {
        log_overrides("this broker", old_settings->broker, work->settings->broker);
        log_overrides("the default for brokers", old_settings->cluster, work->settings->cluster);
        free((void *)old_settings);
    }
    image_free(work->old_image);
    control_move_on(work->control);
    work_finish(work);
}

static void on_opened(void *argument)
{
    struct topic_work *work = argument;
    topic_vector replaced = {0};

    VECTOR_EACH(topic, &work->topics)
        if (image_find_id(work->control->image, (*topic)->id) != NULL)
            VECTOR_PUSH(&replaced, *topic);

    struct image *others = image_without(work->control->image, replaced.items, replaced.count);
    struct image *image = image_with(others, work->topics.items, work->topics.count);

    if (work->settings != NULL)
        image->settings = work->settings;
    image_free(others);
    VECTOR_FREE(&replaced);
    work_publish(work, image, on_installed);
}

static void open_partitions(struct order *order)
{
    const struct topic_work *work = order->argument;

    VECTOR_EACH(each, &work->topics) {
        const struct topic *topic = *each;

        for (int32_t i = 0; i < topic->partition_count; i++) {
            if (topic->partitions[i].shard != order->shard->index)
                continue;

            struct partition *partition =
                partition_find(order->shard, (struct log_id){topic->id, i});

            if (partition == NULL)
                partition_open(order->shard, topic, i, NULL);
            else
                partition_reconfigure(partition, &topic->config);
        }
    }
    order_finish(order);
}

void work_install(struct topic_work *work)
{
    struct control *control = work->control;
    struct error error;

    if (work->proposal->validate_only || (work->topics.count == 0 && work->settings == NULL)) {
        work_abandon(work, NULL);
        return;
    }
    if (!(work->settings ? catalog_set_settings(&control->catalog, work->settings, &error)
                         : catalog_set_topics(&control->catalog, &work->topics, &error))) {
        work_abandon(work, &error);
        return;
    }
    VECTOR_EACH(topic, &work->topics) {
        const struct topic *old = image_find_id(control->image, (*topic)->id);

        control_place(control, *topic, old ? old->partition_count : 0);
    }
    broadcast(control, open_partitions, on_opened, work);
}
