#include "cli/commands.h"
#include "file_modes.h"
#include "host.h"
#include "millrace/api/api.h"
#include "millrace/base/log_writer.h"
#include "millrace/base/logger.h"
#include "signals.h"

#include <errno.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static const char usage[] =
    "Usage: millrace serve [server.properties] [--override KEY=VALUE]...\n"
    "\n"
    "Runs the broker until SIGTERM or Ctrl-C. With no settings it listens on localhost:9092 and\n"
    "keeps its data in ~/.local/share/millrace. Settings have Kafka's names; the usual ones are\n"
    "\n"
    "  listeners=PLAINTEXT://HOST:PORT   where to listen\n"
    "  log.dirs=FOLDER,...               where to keep records\n"
    "  num.partitions=N                  for topics that clients create by using them\n"
    "  log.retention.hours=N             how long to keep records (168)\n"
    "  shard.count=N, shard.cpus=0-3,8   how many shards, and on which CPUs\n"
    "  etcd.endpoints=URL,..., node.id=N to be one broker of a cluster\n"
    "  metrics.listener=HOST:PORT        for Prometheus and health checks (localhost:9404)\n"
    "  dpdk.device=PCI, dpdk.address=A/N to take a NIC from the kernel\n"
    "\n"
    "docs/settings.md lists them all.\n";

enum { CERTIFICATE_CHECK_MS = 1000 };
enum { RETRY_MS = 200, COMPLAINT_MS = 10 * 1000, ID_PATIENCE_MS = 3000 /* past a session */ };

struct run {
    struct loop *main_loop; /* it takes no turns, so its time is that of the start */
    atomic_bool failed;
    struct admin *admin;
    const struct node *node;
    int64_t ticket;
};

static int64_t elapsed_ms(const struct run *run)
{
    struct io *io = loop_io(run->main_loop);

    return io->monotonic_ns(io) / NS_PER_MS - loop_now_ms(run->main_loop);
}

static void on_ready(void *argument)
{
    struct run *run = argument;

    admin_watch(run->admin, run->node);
    sd_notify(false, "READY=1");
    logger_info("ready in %" PRId64 " ms", elapsed_ms(run));
}

static void on_failed(void *run)
{
    atomic_store(&((struct run *)run)->failed, true);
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
    logger_info("I/O path: io_uring, with O_DIRECT writes where the filesystem has them, and %s",
                host->dpdk != NULL ? "DPDK" : "kernel TCP");
    logger_info("durability=%s",
                config->topic.durability == DURABILITY_SYNC
                    ? "sync: records are flushed to disk before they are acknowledged"
                    : "written: a power loss can lose acknowledged records");
    free(cpus);
}

static struct broker *create_broker(const struct config *config, struct host *host, struct run *run,
                                    struct error *error)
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

/* After a power loss etcd may be the last to come back, and an old run's lease takes time to end.
 */
static struct broker *create_when_possible(const struct config *config, struct host *host,
                                           struct run *run, const struct signals *signals,
                                           struct error *error)
{
    int64_t complained_ms = -COMPLAINT_MS, answered_ms = 0;
    struct error awaited = {0}; /* what a restore of the metadata last waited for */
    struct broker *broker;

    while ((broker = create_broker(config, host, run, error)) == NULL && host->store->is_shared) {
        if (error->code == EINPROGRESS && strcmp(error->text, awaited.text) != 0) {
            /* Otherwise `systemctl start` would wait for brokers that are to be started next. */
            sd_notify(false, "READY=1");
            awaited = *error;
            complained_ms = -COMPLAINT_MS;
        }
        if (error->code == EAGAIN || error->code == EINPROGRESS)
            answered_ms = elapsed_ms(run);
        else if (error->code != EBUSY ||
                 elapsed_ms(run) - answered_ms > config->session_timeout_ms + ID_PATIENCE_MS)
            break;
        if (elapsed_ms(run) - complained_ms >= COMPLAINT_MS) {
            logger_warn("%s; waiting", error->text);
            complained_ms = elapsed_ms(run);
        }
        if (signals_await_stop(signals, NULL, RETRY_MS)) {
            error_prefix(error, "stopped before it could start");
            break;
        }
    }
    return broker;
}

/* Meanwhile it looks for new certificates, every second. */
static void await_stop(const struct host *host, const struct signals *signals)
{
    while (!signals_await_stop(signals, host->dpdk, CERTIFICATE_CHECK_MS))
        broker_security_refresh(&host->security);
}

static bool run_broker(const struct config *config, struct host *host,
                       const struct signals *signals, struct error *error)
{
    struct run run = {uring_thread_loop(host->threads.main), .admin = host->admin};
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
    /* Some shards may be serving already, so nothing can be freed. All that they acknowledge is
     * safe. */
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

static int serve(const char *path, const char *const *overrides, size_t override_count)
{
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
    logger_info("Millrace " MILLRACE_VERSION " is starting");

    bool ok = config_load(path, overrides, override_count, &config, &error);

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
    return run_with_settings(argc, argv, usage, serve);
}
