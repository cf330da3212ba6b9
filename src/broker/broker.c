#include "broker/control/internal.h"
#include "millrace/base/logger.h"
#include "millrace/record/compress.h"
#include "millrace/record/reader.h"

#include <errno.h>

typedef VECTOR(struct recovered_log) log_vector;

/* Every partition is listed, since this broker may have files of one that has been moved away. */
static void list_logs(struct control *control, log_vector *logs)
{
    for (size_t t = 0; t < control->image->topic_count; t++) {
        const struct topic *topic = control->image->by_name[t];

        for (int32_t i = 0; i < topic->partition_count; i++)
            VECTOR_PUSH(logs, (struct recovered_log){
                                  {topic->id, i}, (const char *)topic->name.data, &topic->config});
        control->partition_count += topic->partition_count;
    }
    for (const struct known_tombstone *each = control->catalog.tombstones; each != NULL;
         each = each->hh.next)
        for (int32_t i = 0; i < each->tombstone.partition_count; i++)
            VECTOR_PUSH(logs, (struct recovered_log){{each->tombstone.id, i},
                                                     (const char *)each->tombstone.name.data,
                                                     .deleted = true});
}

static void open_partition(struct broker *broker, const struct recovered_log *log)
{
    struct control *control = broker->control;
    const struct topic *topic = image_find_id(control->image, log->id.topic_id);
    const struct topic_partition *partition = &topic->partitions[log->id.partition];

    /* The next image decides what becomes of it. */
    if (log->folder >= 0 && partition_entry(partition->state, broker->node.id) == NULL)
        catalog_touch_topic(&control->catalog, topic->id);
    if (partition->shard != NO_SHARD)
        partition_open(broker->node.shards[log->shard], topic, log->id.partition, log);
}

static bool start_shards(struct broker *broker, const struct recovery *recovery,
                         struct error *error)
{
    for (int i = 0; i < recovery->shard_count; i++) {
        broker->node.shards[i] = shard_create(broker, i, recovery, error);
        if (broker->node.shards[i] == NULL)
            return false;
        broker->servers[i] = shard_private(broker->node.shards[i])->server;
    }
    for (const struct recovered_log *log = recovery->logs;
         log < recovery->logs + recovery->log_count; log++)
        if (!log->deleted)
            open_partition(broker, log);
        else if (log->is_left_over)
            removal_note_failure(broker->control, slice_of_text(log->topic), log->id.topic_id);
    return true;
}

/* So that the next image has all that this start has written. */
static bool catch_up(struct control *control, struct error *error)
{
    struct store *store = control->store;
    struct store_entries changes = {0};

    if (store->is_shared)
        return catalog_load(&control->catalog, store, error);

    bool ok = store->watch(store, control->catalog.revision, &changes, error) &&
              catalog_take_changes(&control->catalog, &changes, error);

    store_entries_free(&changes);
    return ok;
}

static bool recover_logs(struct broker *broker, struct error *error)
{
    const struct config *config = broker->options.config;
    struct control *control = broker->control;
    struct io *io = loop_io(control->loop);
    log_vector logs = {0};

    VECTOR_RESERVE(&logs, 1);
    list_logs(control, &logs);

    struct recovery recovery = {io->disk,
                                broker->options.folders,
                                config->log_dir_count,
                                logs.items,
                                logs.count,
                                (int)config->shard_count,
                                config->max_producer_states,
                                .replay_bytes = config->cache_bytes / 2,
                                .report_loss = registration_report_loss,
                                .argument = broker,
                                .choose_shards = placement_deal_recovered};

    io->random(io, &recovery.run_id, sizeof(recovery.run_id));

    bool ok = recovery_run(&recovery, error) &&
              registration_check_epochs(broker, &recovery, error) && catch_up(control, error) &&
              start_shards(broker, &recovery, error);

    VECTOR_EACH(log, &logs)
        VECTOR_FREE(&log->state);
    VECTOR_FREE(&logs);
    return ok;
}

struct connection_limits broker_connection_limits(const struct broker *broker,
                                                  const struct image *image)
{
    return (struct connection_limits){
        MIN(image->settings->max_connections, broker->options.max_connections),
        image->settings->max_connections_per_host};
}

const struct node *broker_node(const struct broker *broker)
{
    return &broker->node;
}

static void name_endpoints(struct broker *broker)
{
    for (size_t i = 0; i < broker->options.listener_socket_count; i++) {
        struct listener_socket listener_socket = broker->options.listener_sockets[i];
        const struct listener_config *wanted =
            &broker->options.config->listeners[listener_socket.number];

        broker->node.endpoints[listener_socket.number] = (struct endpoint){
            slice_of_text(wanted->name), slice_of_text(wanted->advertised_host),
            wanted->advertised_port ?: address_port(listener_socket.listener->address)};
    }
}

static void start_accepting(struct order *order)
{
    struct broker *broker = shard_broker(order->shard);

    shard_private(order->shard)->acceptor = acceptor_create(&(struct acceptor_options){
        .loop = order->shard->loop,
        .server = order->shard->index,
        .listener_sockets = broker->options.listener_sockets,
        .listener_socket_count = broker->options.listener_socket_count,
        .servers = broker->servers,
        .server_count = broker->options.config->shard_count,
        .hosts = broker->hosts,
        .limits = broker_connection_limits(broker, order->shard->image),
    });
    order_finish(order);
}

void broker_start_accepting(struct broker *broker)
{
    for (size_t i = 0; i < broker->options.listener_socket_count; i++) {
        struct listener_socket listener_socket = broker->options.listener_sockets[i];
        const struct endpoint *endpoint = &broker->node.endpoints[listener_socket.number];

        if (listener_socket.server > 0)
            continue;
        logger_info("%slistening on %s://%s, advertised as %s port %d",
                    i > 0 &&
                            broker->options.listener_sockets[i - 1].number == listener_socket.number
                        ? "also "
                        : "",
                    endpoint->listener.data, address_format(listener_socket.listener->address).text,
                    endpoint->host.data, endpoint->port);
    }
    broadcast(broker->control, start_accepting, broker->options.ready, broker->options.argument);
}

static bool make_first_image(struct control *control, struct error *error)
{
    struct image_change change;
    bool ok = catalog_make_image(&control->catalog, NULL, &change, error);
    struct error cause = *error;

    control->image = change.image;
    eviction_take_settings(&control->broker->eviction, control->image->settings);
    image_change_finish(&change);
    return ok || error_set(error, "%s, %s", control->store->name, cause.text);
}

static struct validator validator_create(struct loop *loop)
{
    return (struct validator){
        .loop = loop, .decompressor = decompressor_create(), .compressor = compressor_create()};
}

static void validator_free(const struct validator *validator)
{
    decompressor_destroy(validator->decompressor);
    compressor_destroy(validator->compressor);
}

struct broker *broker_create(const struct broker_options *options, struct error *error)
{
    const struct config *config = options->config;
    struct broker *broker = NEW(struct broker);

    broker->options = *options;
    broker->control = NEW(struct control);
    broker->node = (struct node){.config = config,
                                 .folders = options->folders,
                                 .shards = NEW_ARRAY(struct shard *, config->shard_count),
                                 .control = broker->control,
                                 .security = options->security,
                                 .hasher = options->hasher,
                                 .validators = NEW_ARRAY(struct validator, config->shard_count),
                                 .slow_validator = validator_create(options->slow_validator)};
    for (int64_t i = 0; i < config->shard_count; i++)
        broker->node.validators[i] = validator_create(options->loops[i].validator);
    broker->hosts = hosts_create(config);
    broker->budgets = budgets_create((struct budget_limits){
        .request_bytes = config->queued_max_request_bytes,
        .reply_bytes = config->queued_max_reply_bytes,
        .waiting_bytes = config->queued_max_waiting_bytes,
        .max_frame_bytes = MAX(config->socket_request_max_bytes, config->login_frame_bytes),
        .shard_count = config->shard_count,
    });
    pthread_mutex_init(&broker->quota_buckets.lock, NULL);
    health_init(&broker->health, config->shard_count);
    eviction_init(&broker->eviction, config->shard_count);
    broker->servers = NEW_ARRAY(struct server *, config->shard_count);
    control_init(broker->control, broker);
    name_endpoints(broker);
    if (!identity_settle(broker, error) || !make_first_image(broker->control, error) ||
        !registration_open(broker, error) || !recover_logs(broker, error)) {
        /* A restore has begun since this start did, and the next attempt takes part in it. */
        if (error->code == ESTALE && config->etcd.restored)
            error->code = EAGAIN;
        broker_destroy(broker);
        return NULL;
    }
    logger_info("node %d of cluster %s has %zu topics with %" PRId64 " partitions", broker->node.id,
                broker->node.cluster_id.text, broker->control->image->topic_count,
                broker->control->partition_count);
    control_start(broker->control);
    return broker;
}

void broker_destroy(struct broker *broker)
{
    for (int64_t i = 0; i < broker->options.config->shard_count && broker->node.shards[i] != NULL;
         i++)
        shard_destroy(broker->node.shards[i]);
    control_free(broker->control);
    free(broker->control);
    eviction_free(&broker->eviction, broker->options.config->shard_count);
    health_free(&broker->health);
    hosts_destroy(broker->hosts);
    for (int64_t i = 0; i < broker->options.config->shard_count; i++)
        validator_free(&broker->node.validators[i]);
    validator_free(&broker->node.slow_validator);
    free(broker->node.validators);
    free(broker->budgets);
    free(broker->node.shards);
    free(broker->servers);
    free(broker->loop_stops);
    free(broker);
}
