/*
 * The control thread's life cycle, and the one task that decides what it does next. That task gives
 * the other parts their turn only while the shards have the latest image, so none of them acts on
 * metadata that this broker's requests cannot see yet.
 */
#include "internal.h"
#include "millrace/base/logger.h"

const struct image *control_image(const struct control *control)
{
    CHECK(loop_is_current(control->loop));
    return control->image;
}

const struct shard_map *control_shard_map(const struct control *control)
{
    CHECK(loop_is_current(control->loop));
    return control->shard_map;
}

void control_wake(struct control *control)
{
    CHECK(loop_is_current(control->loop));
    loop_defer(control->loop, &control->advance);
}

/* Each run draws a new secret, so that tells this run from any other with the same node id. */
const struct cluster_member *control_self(const struct control *control)
{
    const struct node *node = &control->broker->node;
    const struct cluster_member *self = roster_find(control->image->roster, node->id);

    return self != NULL && uuid_equal(self->secret, node->secret) ? self : NULL;
}

const char *control_store_problem(const struct control *control)
{
    const char *problems[] = {
        control->lease.is_failing ? control->lease.error.text : "",
        control->store_watcher.list_problem.text,
        control->store_writer.problem.text,
        control->store_watcher.watch_problem.text,
    };

    for (size_t i = 0; i < COUNT_OF(problems) && control->store->is_shared; i++)
        if (problems[i][0] != '\0')
            return problems[i];
    return NULL;
}

struct uuid control_random_uuid(const struct control *control)
{
    struct io *io = loop_io(control->loop);
    struct uuid id;

    /* Kafka's tools would take an id that starts with a dash for an option. */
    do {
        io->random(io, id.bytes, sizeof(id.bytes));
    } while (uuid_is_zero(id) || uuid_format(id).text[0] == '-');
    return id;
}

void control_set_displaced(struct control *control)
{
    const struct broker_options *options = &control->broker->options;

    control->is_displaced = true;
    options->failed(options->argument);
    control_wake(control);
}

static void check_still_registered(struct control *control)
{
    int32_t id = control->broker->node.id;

    if (control->is_displaced || control_self(control) != NULL)
        return;
    if (roster_find(control->image->roster, id) != NULL)
        logger_error(
            "another process has started as node %d; every broker needs a node.id of its own", id);
    else
        logger_error("node %d has been decommissioned", id);
    control_set_displaced(control);
}

/*
 * Clients are accepted once the cluster shows this broker as alive and, if it is the controller, it
 * has made its first decisions. A broker that cannot write to the store, as on a full disk, accepts
 * them too, so that it can tell them why it does not lead.
 */
static void accept_when_ready(struct control *control)
{
    const struct cluster_member *self = control_self(control);

    if (control->is_accepting || control_is_stopping(control) || self == NULL)
        return;
    if ((self->alive && !controller_is_busy(control)) || control->store_writer.is_failing) {
        control->is_accepting = true;
        broker_start_accepting(control->broker);
    }
}

static void advance(struct task *task)
{
    struct control *control = CONTAINER_OF(task, struct control, advance);

    health_set_store_problem(control->broker, control_store_problem(control));
    /* The end of the publication runs this task again. */
    if (control_is_publishing(control))
        return;
    if (control_is_quiescing(control)) {
        shutdown_advance(control);
        return;
    }
    if (catalog_has_changes(&control->catalog)) {
        image_publisher_start(control);
        return;
    }
    confirmation_advance(control);
    store_writer_advance(control);
    proposals_advance(control);
    check_still_registered(control);
    lease_publish(control);
    accept_when_ready(control);
    shutdown_advance(control);
    /*
     * The store is read again only here, so a stream of changes cannot keep this broker from
     * writing.
     */
    store_watcher_advance(control);
}

struct control *control_create(struct broker *broker)
{
    const struct config *config = broker->options.config;
    struct control *control = NEW(struct control);

    *control = (struct control){
        .broker = broker,
        .loop = broker->options.control,
        .store = broker->options.store,
        .catalog.config = config,
        .advance.run = advance,
        .weights_by_shard = NEW_ARRAY(int64_t, config->shard_count),
    };
    TAILQ_INIT(&control->removals);
    proposals_init(control);
    store_writer_init(control);
    lease_init(control);
    shutdown_init(control);
    confirmation_init(control);
    return control;
}

void control_start(struct control *control)
{
    const struct node *node = &control->broker->node;

    logger_info("node %d of cluster %s has %zu topics with %" PRId64 " partitions", node->id,
                node->cluster_id.text, control->image->topic_count, control->partition_count);
    store_watcher_init(control);
    controller_init(control);
    metadata_copy_start(control);
    lease_start(control);
    confirmation_start(control);
    health_start(control->broker);
    control_wake(control);
}

void control_destroy(struct control *control)
{
    replica_removals_free(control);
    metadata_copy_free(control);
    alter_partitions_free(control);
    shard_map_free(control->shard_map, NULL);
    image_free_whole(control->image);
    catalog_free(&control->catalog);
    store_batch_free(&control->store_writer.batch);
    VECTOR_FREE(&control->controller.topics_to_review);
    free(control->weights_by_shard);
    free(control);
}
