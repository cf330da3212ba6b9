#include "broker/control/internal.h"

const struct cluster_member *control_self(const struct control *control)
{
    const struct node *node = &control->broker->node;
    const struct cluster_member *self = roster_find(control->image->roster, node->id);

    return self != NULL && uuid_equal(self->secret, node->secret) ? self : NULL;
}

static void quiesce(struct control *control)
{
    if (control->is_quiet || control->store_watcher.busy ||
        control->store_writer.state == STORE_WRITER_COMMITTING)
        return;
    control->is_quiet = true;
    stop_take_step(control->broker);
}

static void advance(struct task *task)
{
    struct control *control = CONTAINER_OF(task, struct control, advance);

    if (control->change.image != NULL)
        return;
    if (control->is_quiescing) {
        quiesce(control);
    } else if (catalog_has_changes(&control->catalog)) {
        image_publisher_start(control);
    } else {
        confirmation_advance(control);
        /* The watch goes on last, so that a stream of news cannot keep this broker from writing. */
        store_writer_advance(control);
        proposals_settle(control);
        membership_advance(control);
        store_watcher_advance(control);
    }
}

void control_init(struct control *control, struct broker *broker)
{
    const struct config *config = broker->options.config;

    *control = (struct control){
        .broker = broker,
        .loop = broker->options.control,
        .store = broker->options.store,
        .catalog = {config},
        .advance = {advance},
        .weights_by_shard = NEW_ARRAY(int64_t, config->shard_count),
    };
    TAILQ_INIT(&control->removals);
    proposals_init(control);
    store_writer_init(control);
    membership_init(control);
    confirmation_init(control);
}

void control_start(struct control *control)
{
    store_watcher_init(control);
    controller_init(control);
    metadata_copy_start(control);
    membership_start(control);
    confirmation_start(control);
    health_start(control->broker);
    control_wake(control);
}

void control_free(struct control *control)
{
    removals_free(control);
    metadata_copy_free(control);
    alter_partitions_free(control);
    image_free_whole(control->image);
    catalog_free(&control->catalog);
    store_batch_free(&control->store_writer.batch);
    VECTOR_FREE(&control->controller.unsettled);
    free(control->weights_by_shard);
}

const struct image *control_image(const struct control *control)
{
    return control->image;
}

const struct shard_map *control_shard_map(const struct control *control)
{
    (void)control;
    return NULL;
}
