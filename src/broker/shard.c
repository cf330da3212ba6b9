#include "internal.h"
#include "millrace/record/compress.h"
#include "millrace/record/reader.h"

enum { QUIET_POLL_MS = 1 };

static void on_folder_failed(struct task *task)
{
    const struct broker_options *options =
        &CONTAINER_OF(task, struct shard, folder_failed)->broker->options;

    for (size_t i = 0; i < options->config->log_dir_count; i++)
        if (!atomic_load(&options->folders[i].offline))
            return;
    options->failed(options->argument);
}

static struct storage *create_storage(struct shard *shard, const struct recovery *recovery,
                                      struct error *error)
{
    const struct broker_options *broker = &shard->broker->options;
    const struct config *config = broker->config;
    int64_t files = broker->max_open_files / config->shard_count;
    struct storage_options options = {
        .loop = shard->loop,
        .shard = shard->index,
        .cache_bytes = config->cache_bytes / config->shard_count,
        .max_open_files = MAX(files / 2, 1),
        .max_sending_files = files / 6, /* with the two ends of a pipe each */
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
        .keeps_everything = &shard->broker->doubts_store,
        .room_changed = &shard->room_changed,
        .budget = &shard->broker->disk_budget,
        .budget_pressed = &shard->budget_pressed,
        .folder_failed = &shard->folder_failed,
    };

    memcpy(options.helpers, broker->loops[shard->index].helpers, sizeof(options.helpers));
    return storage_create(&options, recovery, error);
}

static struct server *create_server(struct shard *shard)
{
    const struct config *config = shard->node->config;
    struct server_options options = {
        .loop = shard->loop,
        .service = shard->broker->options.service,
        .max_frame_bytes = config->socket_request_max_bytes,
        .budgets = shard->broker->budgets,
        .transfer_timeout_ms = config->socket_transfer_timeout_ms,
        .idle_timeout_ms = config->connections_max_idle_ms,
        .hosts = shard->broker->hosts,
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
    struct shard *shard = memory_aligned(_Alignof(struct shard), sizeof(*shard));

    *shard = (struct shard){
        .loop = broker->options.loops[index].shard,
        .node = &broker->node,
        .index = index,
        .image = control_image(broker->control),
        .shard_map = control_shard_map(broker->control),
        .broker = broker,
        .folder_failed = {on_folder_failed},
        .budget_pressed = {disk_budget_on_pressed},
    };
    appends_init(shard);
    leading_init(shard);
    TAILQ_INIT(&shard->departing);
    TAILQ_INIT(&shard->fetchers);
    TAILQ_INIT(&shard->coordinators);
    TAILQ_INIT(&shard->idle_accounts);
    shard->storage = create_storage(shard, recovery, error);
    if (shard->storage == NULL) {
        free(shard);
        return NULL;
    }
    health_watch_shard(shard);
    shard->readers = readers_create();
    shard->server = create_server(shard);
    shard->lag_poller = index == 0 ? lag_poller_create(shard) : NULL;
    shard->decompressor = decompressor_create();
    shard->compressor = compressor_create();
    return shard;
}

static void poll_quiet(struct timer *timer)
{
    struct shard *shard = CONTAINER_OF(timer, struct shard, quiescing);

    txn_rpc_senders_stop(shard);
    if (lag_poller_stop(shard->lag_poller) && repair_stop(shard) &&
        TAILQ_EMPTY(&shard->coordinators) && TAILQ_EMPTY(&shard->fetchers) &&
        shard->peer_count == 0)
        loop_defer(shard->loop, shard->quiesced);
    else
        timer_start(shard->loop, timer, QUIET_POLL_MS);
}

void shard_quiesce(struct shard *shard, struct task *done)
{
    shard->quiesced = done;
    for (struct partition *each = shard->partitions; each != NULL; each = each->hh.next)
        partition_review(each);
    shard->quiescing.fire = poll_quiet;
    timer_start(shard->loop, &shard->quiescing, 0);
}

void shard_destroy(struct shard *shard)
{
    free(shard->acceptor);
    server_destroy(shard->server);
    storage_destroy(shard->storage);
    partitions_free(shard);
    lag_poller_free(shard->lag_poller);
    readers_free(shard);
    accounts_free(shard);
    decompressor_destroy(shard->decompressor);
    compressor_destroy(shard->compressor);
    wire_writer_free(&shard->writer);
    free(shard->resumptions);
    free(shard);
}
