/*
 * `millrace serve`: the life of a broker process, on the main thread.
 *
 * It loads the settings, opens what the broker needs from the host, creates the broker, and starts
 * its threads. From then on it only waits for signals and reloads certificates, until it is time to
 * stop.
 */
#include "cli/commands.h"
#include "cli/common/settings_arguments.h"
#include "file_modes.h"
#include "host.h"
#include "millrace/api/api.h"
#include "millrace/base/log_writer.h"
#include "millrace/base/logger.h"
#include "millrace/storage/format.h"
#include "signals.h"

#include <errno.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static const char help[] =
    "Usage: millrace serve [server.properties] [--override KEY=VALUE]...\n"
    "\n"
    "Runs the broker until SIGTERM or Ctrl-C. With no settings, it listens on localhost:9092 and\n"
    "keeps its data in ~/.local/share/millrace. An override takes precedence over the file.\n"
    "\n"
    "Settings have Kafka's names wherever Kafka has one. These are the most common:\n"
    "  listeners=PLAINTEXT://HOST:PORT     where to accept connections\n"
    "  log.dirs=FOLDER,...                 where to keep records\n"
    "  num.partitions=N                    the partitions of a topic that is created "
    "automatically\n"
    "  log.retention.hours=N               how long to keep records (default: 168)\n"
    "  shard.count=N, shard.cpus=0-3,8     how many threads serve partitions, and on which CPUs\n"
    "  etcd.endpoints=URL,..., node.id=N   join the cluster whose metadata is in this etcd\n"
    "  metrics.listener=HOST:PORT          Prometheus and health checks (default: localhost:9404)\n"
    "  dpdk.device=PCI, dpdk.address=IP/N  serve clients on this NIC with DPDK\n"
    "\n"
    "docs/settings.md lists them all.\n";

enum { CERTIFICATE_CHECK_MS = 1000 };
enum {
    RETRY_MS = 200,
    WARNING_INTERVAL_MS = 10 * 1000,
    /* A node id that is in use is awaited for broker.session.timeout.ms, and this much more. */
    NODE_ID_EXTRA_WAIT_MS = 3000,
};

struct broker_run {
    /* This loop never takes a turn, so its clock stays at the time of the start. */
    struct loop *main_loop;
    atomic_bool failed;
    struct admin *admin;
    const struct node *node;
    int64_t ticket;
};

static int64_t elapsed_ms(const struct broker_run *run)
{
    struct io *io = loop_io(run->main_loop);

    return io->monotonic_ns(io) / NS_PER_MS - loop_now_ms(run->main_loop);
}

/* Runs on the control thread. */
static void on_ready(void *argument)
{
    struct broker_run *run = argument;

    admin_watch(run->admin, run->node);
    sd_notify(false, "READY=1");
    logger_info("ready in %" PRId64 " ms", elapsed_ms(run));
}

/* Runs on one of the broker's threads, and wakes the main thread to stop the broker. */
static void on_failed(void *run)
{
    atomic_store(&((struct broker_run *)run)->failed, true);
    kill(getpid(), SIGTERM);
}

static void log_choices(const struct config *config, const struct host *host)
{
    char *cpus = memory_format("%d", config->shard_cpus[0]);

    for (int i = 1; i < config->shard_count; i++) {
        char *longer = memory_format("%s,%d", cpus, config->shard_cpus[i]);

        free(cpus);
        cpus = longer;
    }
    logger_info("%" PRId64 " shard%s, pinned to CPUs %s; up to %" PRId64 " connections",
                config->shard_count, config->shard_count == 1 ? "" : "s", cpus,
                MIN(host->max_connections, config->max_connections));
    logger_info("memory.bytes is %" PRId64 " MiB: tail cache %" PRId64 ", requests %" PRId64
                ", replies %" PRId64 ", waiting %" PRId64 ", groups %" PRId64
                ", transactions %" PRId64 ", producers %" PRId64 ", compaction %" PRId64,
                config->memory_bytes / MIB, config->cache_bytes / MIB,
                config->queued_max_request_bytes / MIB, config->queued_max_reply_bytes / MIB,
                config->queued_max_waiting_bytes / MIB, config->group_max_memory_bytes / MIB,
                config->transaction_max_memory_bytes / MIB,
                config->max_producer_states * PRODUCER_STATE_BYTES / MIB,
                config->cleaner_dedupe_buffer_bytes / MIB);
    logger_info("I/O path: %s, with O_DIRECT writes where the filesystem has them, and %s",
                host->threads.uses_io_uring ? "io_uring" : "epoll",
                host->dpdk != NULL ? "DPDK" : "kernel TCP");
    logger_info("durability=%s",
                config->topic.durability == DURABILITY_SYNC
                    ? "sync: records are flushed to disk before they are acknowledged"
                    : "written: a power loss can lose acknowledged records");
    free(cpus);
}

static struct broker *create_broker(const struct config *config, struct host *host,
                                    struct broker_run *run, struct error *error)
{
    struct broker_options options = {
        .config = config,
        .folders = host->folders.items,
        .store = host->store,
        .security = &host->security,
        .hasher = host->threads.hasher,
        .slow_validator = host->threads.slow_validator,
        .listener_sockets = host->listener_sockets.items,
        .listener_socket_count = host->listener_sockets.count,
        .control = host->threads.control,
        .loops = host->threads.loops,
        .service = api_service,
        .max_connections = host->max_connections,
        .max_open_files = host->max_open_files,
        .ticket = run->ticket,
        .ready = on_ready,
        .failed = on_failed,
        .argument = run,
    };

    memcpy(options.store_loops, host->threads.store_loops, sizeof(options.store_loops));
    return host_import_store(host, config, error) ? broker_create(&options, error) : NULL;
}

/*
 * Creates the broker, and in a cluster retries three kinds of failure:
 * - EAGAIN: etcd does not answer. After a power loss it may be the last to come back.
 * - EINPROGRESS: a restore of the metadata is waiting for other brokers.
 * - EBUSY: the node id is in use. If that is by this broker's previous run, its lease will soon
 *   expire, so this is retried only for a little longer than a session.
 */
static struct broker *create_when_possible(const struct config *config, struct host *host,
                                           struct broker_run *run, const struct signals *signals,
                                           struct error *error)
{
    int64_t warned_ms = -WARNING_INTERVAL_MS, answered_ms = 0;
    struct error awaited = {0}; /* what a restore of the metadata last waited for */
    struct broker *broker;

    while ((broker = create_broker(config, host, run, error)) == NULL && host->store->is_shared) {
        if (error->code == EINPROGRESS && strcmp(error->text, awaited.text) != 0) {
            /* Otherwise `systemctl start` would wait for brokers that are to be started next. */
            sd_notify(false, "READY=1");
            awaited = *error;
            warned_ms = -WARNING_INTERVAL_MS;
        }
        if (error->code == EAGAIN || error->code == EINPROGRESS)
            answered_ms = elapsed_ms(run);
        else if (error->code != EBUSY ||
                 elapsed_ms(run) - answered_ms > config->session_timeout_ms + NODE_ID_EXTRA_WAIT_MS)
            break;
        if (elapsed_ms(run) - warned_ms >= WARNING_INTERVAL_MS) {
            logger_warn("%s; waiting", error->text);
            warned_ms = elapsed_ms(run);
        }
        if (signals_await_stop(signals, NULL, RETRY_MS)) {
            error_prefix(error, "stopped before it could start");
            break;
        }
    }
    return broker;
}

/* Waits for a signal to stop, and meanwhile looks for changed certificates every second. */
static void await_stop(const struct host *host, const struct signals *signals)
{
    while (!signals_await_stop(signals, host->dpdk, CERTIFICATE_CHECK_MS))
        broker_security_refresh(&host->security);
}

static bool run_broker(const struct config *config, struct host *host,
                       const struct signals *signals, struct error *error)
{
    struct broker_run run = {.main_loop = kernel_thread_loop(host->threads.main),
                             .admin = host->admin};
    struct io *io = loop_io(run.main_loop);

    io->random(io, &run.ticket, sizeof(run.ticket));
    run.ticket |= 1;
    file_modes_repair(config);
    log_choices(config, host);
    memory_keep_within(config->memory_bytes);

    struct broker *broker = create_when_possible(config, host, &run, signals, error);

    if (broker == NULL)
        return false;
    run.node = broker_node(broker);
    /*
     * If a thread fails to start, other shards may be serving already, so nothing can be freed.
     * Exiting at once is no worse than a crash, which loses nothing that was acknowledged.
     */
    if (!threads_start(&host->threads, error)) {
        logger_error("%s", error->text);
        log_writer_finish();
        _exit(EXIT_FAILURE);
    }
    await_stop(host, signals);
    sd_notify(false, "STOPPING=1");
    admin_stop_watching(host->admin);
    logger_info("stopping");
    broker_stop(broker, run.main_loop);
    threads_join(&host->threads);
    broker_destroy(broker);
    VECTOR_EACH(folder, &host->folders)
        if (atomic_load(&folder->offline))
            return error_set(error, "stopped with log folder %s offline", folder->path);
    if (atomic_load(&run.failed))
        return error_set(error, "stopped, for the reason above");
    logger_info("stopped");
    return true;
}

static int serve(struct common_options *options)
{
    const struct settings_arguments *arguments = (struct settings_arguments *)options;
    struct config config;
    struct error error;
    struct host host;
    struct signals signals;

    signals_block(&signals);
    file_modes_narrow_umask();
    if (!log_writer_start(&error)) {
        logger_error("%s", error.text);
        return EXIT_FAILURE;
    }
    logger_info("Millrace " MILLRACE_VERSION " is starting, with disk format %d", FORMAT_VERSION);

    bool ok = config_load(arguments->path, arguments->overrides.items, arguments->overrides.count,
                          &config, &error);

    if (ok) {
        ok = host_open(&host, &config, &error) && run_broker(&config, &host, &signals, &error);
        host_close(&host);
        config_free(&config);
    }
    if (!ok)
        logger_error("%s", error.text);
    log_writer_finish();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_serve(int argc, char **argv)
{
    return settings_command_main(argc, argv, help, serve);
}
