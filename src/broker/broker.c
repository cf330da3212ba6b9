/*
 * Assembles a broker and takes it apart. Creation runs on the caller's thread before any loop does,
 * so it may block and may touch every thread's state. It registers with the store, recovers the
 * logs, and opens them on the shards. Clients are accepted only later, when the control thread says
 * so.
 */
#include "broadcast.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/record/compress.h"
#include "millrace/record/reader.h"

#include <errno.h>

static bool create_shards(struct broker *broker, const struct recovery *recovery,
                          struct error *error)
{
    for (int i = 0; i < recovery->shard_count; i++) {
        broker->node.shards[i] = shard_create(broker, i, recovery, error);
        if (broker->node.shards[i] == NULL)
            return false;
        broker->servers[i] = shard_private(broker->node.shards[i])->server;
    }
    for (size_t i = 0; i < recovery->log_count; i++) {
        const struct recovered_log *log = &recovery->logs[i];

        if (log->deleted)
            continue;

        const struct topic *topic = image_find_id(control_image(broker->control), log->id.topic_id);
        int32_t owner =
            shard_map_owner(control_shard_map(broker->control), topic, log->id.partition);

        if (owner != NO_SHARD)
            partition_open(broker->node.shards[owner], topic, log->id.partition, log);
    }
    return true;
}

static bool recover_logs(struct broker *broker, struct error *error)
{
    const struct config *config = broker->options.config;
    struct io *io = loop_io(broker->options.control);
    recovered_log_vector logs = {0};

    VECTOR_RESERVE(&logs, 1); /* So that the array is not NULL when there are no topics. */
    control_list_logs(broker->control, &logs);

    struct recovery recovery = {
        .disk = io->disk,
        .folders = broker->options.folders,
        .folder_count = config->log_dir_count,
        .logs = logs.items,
        .log_count = logs.count,
        .shard_count = (int)config->shard_count,
        .max_producer_states = config->max_producer_states,
        .replay_bytes = config->cache_bytes / 2,
        .report_loss = control_report_loss,
        .choose_shards = control_assign_shards,
        .argument = broker->control,
    };

    io->random(io, &recovery.run_id, sizeof(recovery.run_id));

    bool ok = recovery_run(&recovery, error) &&
              control_finish_recovery(broker->control, &recovery, error) &&
              create_shards(broker, &recovery, error);

    VECTOR_EACH(log, &logs)
        VECTOR_FREE(&log->state);
    VECTOR_FREE(&logs);
    return ok;
}

struct connection_limits broker_connection_limits(const struct broker *broker,
                                                  const struct image *image)
{
    return (struct connection_limits){
        .in_all = MIN(image->settings->max_connections, broker->options.max_connections),
        .per_host = image->settings->max_connections_per_host};
}

const struct node *broker_node(const struct broker *broker)
{
    return &broker->node;
}

/*
 * Works out what to advertise. A listener that names no port advertises the one that it is bound
 * to.
 */
static void name_endpoints(struct broker *broker)
{
    for (size_t i = 0; i < broker->options.listener_socket_count; i++) {
        struct listener_socket listener_socket = broker->options.listener_sockets[i];
        const struct listener_config *wanted =
            &broker->options.config->listeners[listener_socket.number];

        broker->node.endpoints[listener_socket.number] = (struct endpoint){
            .listener = slice_of_text(wanted->name),
            .host = slice_of_text(wanted->advertised_host),
            .port = wanted->advertised_port ?: address_port(listener_socket.listener->address)};
    }
}

static void start_accepting(struct broadcast_call *call)
{
    struct broker *broker = shard_broker(call->shard);

    shard_private(call->shard)->acceptor = acceptor_create(&(struct acceptor_options){
        .loop = call->shard->loop,
        .server = call->shard->index,
        .listener_sockets = broker->options.listener_sockets,
        .listener_socket_count = broker->options.listener_socket_count,
        .servers = broker->servers,
        .server_count = broker->options.config->shard_count,
        .hosts = broker->hosts,
        .limits = broker_connection_limits(broker, call->shard->image),
    });
    broadcast_call_finish(call);
}

void broker_start_accepting(struct broker *broker)
{
    for (size_t i = 0; i < broker->options.listener_socket_count; i++) {
        struct listener_socket listener_socket = broker->options.listener_sockets[i];
        const struct endpoint *endpoint = &broker->node.endpoints[listener_socket.number];
        bool is_further_address =
            i > 0 && broker->options.listener_sockets[i - 1].number == listener_socket.number;

        /* Where each shard has its own socket for an address, only the first shard's is logged. */
        if (listener_socket.server > 0)
            continue;
        logger_info("%slistening on %s://%s, advertised as %s port %d",
                    is_further_address ? "also " : "", endpoint->listener.data,
                    address_format(listener_socket.listener->address).text, endpoint->host.data,
                    endpoint->port);
    }
    broadcast(broker, start_accepting, broker->options.ready, broker->options.argument);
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
    broker->node = (struct node){.config = config,
                                 .folders = options->folders,
                                 .shards = NEW_ARRAY(struct shard *, config->shard_count),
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
    broker->health = health_create(broker);
    broker->evictor = disk_evictor_create(broker);
    broker->stop = stop_sequence_create(broker);
    broker->servers = NEW_ARRAY(struct server *, config->shard_count);
    broker->control = broker->node.control = control_create(broker);
    name_endpoints(broker);
    if (!control_register(broker->control, error) || !recover_logs(broker, error)) {
        /* A restore has begun since this start did, and the next attempt takes part in it. */
        if (error->code == ESTALE && config->etcd.restored)
            error->code = EAGAIN;
        broker_destroy(broker);
        return NULL;
    }
    control_start(broker->control);
    return broker;
}

void broker_destroy(struct broker *broker)
{
    for (int64_t i = 0; i < broker->options.config->shard_count && broker->node.shards[i] != NULL;
         i++)
        shard_destroy(broker->node.shards[i]);
    control_destroy(broker->control);
    stop_sequence_destroy(broker->stop);
    disk_evictor_destroy(broker->evictor);
    health_destroy(broker->health);
    hosts_destroy(broker->hosts);
    for (int64_t i = 0; i < broker->options.config->shard_count; i++)
        validator_free(&broker->node.validators[i]);
    validator_free(&broker->node.slow_validator);
    free(broker->node.validators);
    free(broker->budgets);
    free(broker->node.shards);
    free(broker->servers);
    free(broker);
}
