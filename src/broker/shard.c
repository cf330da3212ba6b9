/* Assembles a shard from its parts, and takes it apart again when the broker stops. */
#include "coordinators.h"
#include "internal.h"
#include "millrace/record/compress.h"
#include "millrace/record/reader.h"
#include "stats.h"

enum { QUIESCE_POLL_MS = 1 };

/* The broker carries on as long as any of its log folders works. */
static void on_folder_failed(struct task *task)
{
    const struct broker_options *options =
        &CONTAINER_OF(task, struct shard_private, folder_failed)->broker->options;

    for (size_t i = 0; i < options->config->log_dir_count; i++)
        if (!atomic_load(&options->folders[i].offline))
            return;
    options->failed(options->argument);
}

static void on_room_changed(struct task *task)
{
    partitions_take_room(&CONTAINER_OF(task, struct shard_private, room_changed)->shard);
}

/* Each shard's storage gets an equal part of the broker's limits. */
static struct storage *create_storage(struct shard *shard, const struct recovery *recovery,
                                      struct error *error)
{
    const struct broker_options *broker = &shard_broker(shard)->options;
    const struct config *config = broker->config;
    int64_t files = broker->max_open_files / config->shard_count;
    struct storage_options options = {
        .loop = shard->loop,
        .shard = shard->index,
        .cache_bytes = config->cache_bytes / config->shard_count,
        .max_open_files = MAX(files / 2, 1),
        .max_reading_descriptors = files / 2,
        .max_producer_states = config->max_producer_states / config->shard_count,
        .producer_expiration_ms = config->producer_id_expiration_ms,
        .retention_check_ms = config->retention_check_interval_ms,
        .io_timeout_ms = config->log_dir_io_timeout_ms,
        .cleaner = {config->cleaner_enable, config->cleaner_backoff_ms,
                    config->cleaner_dedupe_buffer_bytes / config->shard_count,
                    MAX(config->cleaner_max_bytes_per_second / config->shard_count, 1)},
        .scrub_bytes_per_second =
            howmany(MIN(config->scrub_bytes_per_second, INT64_MAX / 2), config->shard_count),
        .scrub_interval_ms = config->scrub_interval_ms,
        .keeps_everything = &shard_broker(shard)->doubts_store,
        .room_changed = &shard_private(shard)->room_changed,
        .budget = &shard_broker(shard)->disk_budget,
        .budget_pressed = &shard_private(shard)->budget_pressed,
        .folder_failed = &shard_private(shard)->folder_failed,
    };

    memcpy(options.helpers, broker->loops[shard->index].helpers, sizeof(options.helpers));
    return storage_create(&options, recovery, error);
}

static struct server *create_server(struct shard *shard)
{
    const struct config *config = shard->node->config;
    struct server_options options = {
        .loop = shard->loop,
        .service = shard_broker(shard)->options.service,
        .max_frame_bytes = config->socket_request_max_bytes,
        .budgets = shard_broker(shard)->budgets,
        .gather_ns = config->produce_gather_us * 1000,
        .transfer_timeout_ms = config->socket_transfer_timeout_ms,
        .idle_timeout_ms = config->connections_max_idle_ms,
        .hosts = shard_broker(shard)->hosts,
        .security = shard->node->security->listeners,
        .login_frame_bytes = config->login_frame_bytes,
        .login_timeout_ms = config->login_timeout_ms,
    };

    options.service.context = shard;
    return server_create(&options);
}

struct shard *shard_create(struct broker *broker, int index, const struct recovery *recovery,
                           struct error *error)
{
    struct shard_private *private =
        memory_aligned(_Alignof(struct shard_private), sizeof(*private));
    struct shard *shard = &private->shard;

    *private = (struct shard_private){
        .shard = {.loop = broker->options.loops[index].shard,
                  .node = &broker->node,
                  .index = index,
                  .image = control_image(broker->control),
                  .shard_map = control_shard_map(broker->control),
                  .give_up_ms = INT64_MAX},
        .broker = broker,
        .room_changed.run = on_room_changed,
        .budget_pressed.run = disk_budget_on_pressed,
        .folder_failed.run = on_folder_failed,
    };
    shard->storage = create_storage(shard, recovery, error);
    if (shard->storage == NULL) {
        free(private);
        return NULL;
    }
    health_watch_shard(shard);
    private->partitions = partitions_create(shard);
    private->coordinators = coordinators_create();
    private->quota_clients = quota_clients_create();
    private->server = create_server(shard);
    private->stats = stats_create(shard);
    shard->decompressor = decompressor_create();
    shard->compressor = compressor_create();
    return shard;
}

static void on_quiesce_poll(struct timer *timer)
{
    struct shard_private *private = CONTAINER_OF(timer, struct shard_private, quiesce_poll);
    struct shard *shard = &private->shard;
    bool have_coordinators_stopped = coordinators_stop(shard);

    if (stats_stop(shard) && partitions_stop(shard) && have_coordinators_stopped &&
        private->peer_count == 0)
        loop_defer(shard->loop, private->quiesced);
    else
        timer_start(shard->loop, timer, QUIESCE_POLL_MS);
}

void shard_quiesce(struct shard *shard, struct task *done)
{
    struct shard_private *private = shard_private(shard);

    CHECK(loop_is_current(shard->loop) && !shard_is_quiescing(shard));
    private->quiesced = done;
    partitions_end_roles(shard);
    private->quiesce_poll.fire = on_quiesce_poll;
    timer_start(shard->loop, &private->quiesce_poll, 0);
}

void shard_destroy(struct shard *shard)
{
    struct shard_private *private = shard_private(shard);

    free(private->acceptor);
    server_destroy(private->server);
    storage_destroy(shard->storage);
    partitions_destroy(shard);
    coordinators_destroy(shard);
    stats_destroy(shard);
    quota_clients_destroy(shard);
    decompressor_destroy(shard->decompressor);
    compressor_destroy(shard->compressor);
    wire_writer_free(&shard->writer);
    free(private);
}
