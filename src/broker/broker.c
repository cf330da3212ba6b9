#include "internal.h"
#include "millrace/base/logger.h"

typedef VECTOR(struct recovered_log) log_vector;

static void list_logs(const topic_vector *topics, bool deleted, log_vector *logs)
{
    VECTOR_EACH(each, topics) {
        const struct topic *topic = *each;

        for (int32_t i = 0; i < topic->partition_count; i++)
            VECTOR_PUSH(logs, (struct recovered_log){{topic->id, i},
                                                     (const char *)topic->name.data,
                                                     &topic->config,
                                                     topic->partitions[i].shard,
                                                     deleted});
    }
}

static void adopt_topics(struct control *control, log_vector *logs)
{
    topic_vector *topics = &control->catalog.topics;

    VECTOR_EACH(topic, topics)
        control_place(control, *topic, 0);
    list_logs(topics, false, logs);
    list_logs(&control->catalog.deleted_topics, true, logs);
    image_free(control->image);
    control->image = image_with(NULL, topics->items, topics->count);
    control->image->settings = control->catalog.settings;
    control->catalog.settings = NULL;
    VECTOR_FREE(topics);
}

static bool start_shards(struct broker *broker, const struct recovery *recovery,
                         struct error *error)
{
    for (int i = 0; i < recovery->shard_count; i++) {
        broker->node.shards[i] = shard_create(broker, i, recovery, error);
        if (broker->node.shards[i] == NULL)
            return false;
        broker->servers[i] = broker->node.shards[i]->server;
    }
    for (const struct recovered_log *log = recovery->logs;
         log < recovery->logs + recovery->log_count; log++)
        if (!log->deleted)
            partition_open(broker->node.shards[log->shard],
                           image_find_id(broker->control.image, log->id.topic_id),
                           log->id.partition, log);
    return true;
}

static bool recover_logs(struct broker *broker, struct error *error)
{
    const struct config *config = broker->options.config;
    struct control *control = &broker->control;
    struct io *io = loop_io(control->loop);
    log_vector logs = {0};

    VECTOR_RESERVE(&logs, 1);
    adopt_topics(control, &logs);

    struct recovery recovery = {
        io->disk,   broker->options.folders,  config->log_dir_count,      logs.items,
        logs.count, (int)config->shard_count, config->max_producer_states};

    io->random(io, &recovery.run_id, sizeof(recovery.run_id));

    bool ok = recovery_run(&recovery, error) && start_shards(broker, &recovery, error);

    VECTOR_EACH(log, &logs)
        VECTOR_FREE(&log->state);
    VECTOR_FREE(&logs);
    return ok && catalog_forget_topics(&control->catalog, &control->catalog.deleted_topics, error);
}

int64_t broker_connection_limit(const struct broker *broker)
{
    return MIN(broker->control.image->settings->max_connections, broker->options.max_connections);
}

static void open_doors(struct broker *broker)
{
    const struct config *config = broker->options.config;

    for (size_t i = 0; i < broker->options.entrance_count; i++) {
        struct entrance entrance = broker->options.entrances[i];
        const struct listener_config *wanted = &config->listeners[entrance.number];
        struct endpoint *endpoint = &broker->node.endpoints[entrance.number];

        endpoint->host = slice_of_text(wanted->advertised_host);
        endpoint->port = wanted->advertised_port ? wanted->advertised_port
                                                 : address_port(entrance.listener->address);
        logger_info("%slistening on %s://%s, advertised as %s port %d",
                    i > 0 && broker->options.entrances[i - 1].number == entrance.number ? "also "
                                                                                        : "",
                    wanted->name, address_format(entrance.listener->address).text,
                    wanted->advertised_host, endpoint->port);
    }
    broker->acceptor = acceptor_create(&(struct acceptor_options){
        .loop = broker->options.loops[0].shard,
        .entrances = broker->options.entrances,
        .entrance_count = broker->options.entrance_count,
        .servers = broker->servers,
        .server_count = config->shard_count,
        .max_connections = broker_connection_limit(broker),
    });
}

struct broker *broker_create(const struct broker_options *options, struct error *error)
{
    const struct config *config = options->config;
    struct broker *broker = NEW(struct broker);

    broker->options = *options;
    broker->node = (struct node){.config = config,
                                 .folders = options->folders,
                                 .shards = NEW_ARRAY(struct shard *, config->shard_count),
                                 .control = &broker->control};
    broker->servers = NEW_ARRAY(struct server *, config->shard_count);
    control_init(&broker->control, broker);
    if (!catalog_load(&broker->control.catalog, options->store, config, error) ||
        !identity_settle(broker, error) || !recover_logs(broker, error)) {
        broker_destroy(broker);
        return NULL;
    }
    logger_info("node %d of cluster %s has %zu topics with %" PRId64 " partitions", broker->node.id,
                broker->node.cluster_id.text, broker->control.image->topic_count,
                broker->control.partition_count);
    open_doors(broker);
    return broker;
}

void broker_destroy(struct broker *broker)
{
    free(broker->acceptor);
    for (int64_t i = 0; i < broker->options.config->shard_count && broker->node.shards[i] != NULL;
         i++)
        shard_destroy(broker->node.shards[i]);
    control_free(&broker->control);
    free(broker->node.shards);
    free(broker->servers);
    free(broker->loop_stops);
    free(broker);
}
