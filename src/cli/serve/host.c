/*
 * This is the one place that picks the broker's backends: the kernel or DPDK for the network, and
 * SQLite or etcd for the metadata.
 */
#include "host.h"

#include "millrace/base/logger.h"
#include "millrace/metadata/migration.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define STORE_FILE "metadata.db"

enum {
    /* A killed broker keeps its lock until the kernel has freed its memory. */
    LOCK_ATTEMPTS = 200,
    LOCK_PAUSE_US = 5000,
    SEGMENT_FILES_MAX = 32768,
    /*
     * These are for a shard's backends, its spare pipes and its helpers' files. Its two journal
     * files in each log folder are counted apart.
     */
    FILES_PER_SHARD = 96,
    FILES_FOR_THE_REST = 64,
    FILES_FOR_HTTP = 64,
};

static struct disk *disk_of(const struct host *host)
{
    return loop_io(kernel_thread_loop(host->threads.main))->disk;
}

/*
 * Raises the limit on open files as far as it goes. After the fixed needs, a quarter is for
 * segments, and the rest for connections.
 */
static bool share_descriptors(struct host *host, const struct config *config, struct error *error)
{
    int64_t fixed = FILES_FOR_THE_REST + FILES_FOR_HTTP +
                    config->shard_count * (FILES_PER_SHARD + 2 * (int64_t)config->log_dir_count);
    struct rlimit limit;

    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) < 0)
        return error_system(error, errno, "cannot raise the limit on open files");

    int64_t spare = (int64_t)MIN(limit.rlim_cur, (rlim_t)INT32_MAX) - fixed;

    if (spare < FILES_FOR_THE_REST)
        return error_set(error,
                         "`ulimit -n` is %" PRId64 ", too few for %" PRId64
                         " shards; raise it to %" PRId64 " or more",
                         spare + fixed, config->shard_count, fixed + 1024);
    host->max_open_files = MIN(spare / 4, SEGMENT_FILES_MAX);
    host->max_connections = spare - host->max_open_files;
    return true;
}

static bool open_folder(struct host *host, const struct config *config, const char *path,
                        struct error *error)
{
    struct folder folder;

    for (int attempt = 1;
         !folder_open(&folder, disk_of(host), path, config->log_dir_min_free_bytes, error);
         attempt++) {
        if (error->code != EWOULDBLOCK || attempt == LOCK_ATTEMPTS)
            return false;
        usleep(LOCK_PAUSE_US);
    }
    VECTOR_PUSH(&host->folders, folder);
    logger_info("log folder %s; produce stops at %" PRId64 " MiB free", path,
                folder.floor_bytes / MIB);
    return true;
}

/*
 * Returns the path of an existing metadata.db, or NULL. Every log folder is searched, because the
 * file stays where it was created even if log.dirs is reordered.
 */
static char *find_store(const struct config *config)
{
    for (size_t i = 0; i <= config->log_dir_count; i++) {
        char *path = memory_format("%s/" STORE_FILE,
                                   i == 0 ? config->metadata_log_dir : config->log_dirs[i - 1]);

        if (access(path, F_OK) == 0 || errno == EACCES)
            return path;
        free(path);
    }
    return NULL;
}

/*
 * A new, empty store is refused beside log folders that have been used, since it would know none of
 * their topics.
 */
static bool may_make_store(const struct host *host, const struct config *config,
                           struct error *error)
{
    VECTOR_EACH(folder, &host->folders)
        if (!uuid_is_zero(folder->cluster_id))
            return error_set(
                error,
                "%s has been in use, but its " STORE_FILE
                " is missing. Nothing was changed: restore "
                "that file, or add the folder that holds it to log.dirs. If it was "
                "part of a cluster, set etcd.endpoints. To start afresh, use an empty folder",
                folder->path);
    return folder_make(disk_of(host), config->metadata_log_dir, error);
}

/* SQLite would open a file that it cannot write, and fail only later, without naming the cause. */
static struct store *open_embedded_store(const struct host *host, const char *path,
                                         struct error *error)
{
    char *folder = memory_format("%.*s", (int)(strrchr(path, '/') - path), path);
    char *journal = memory_format("%s-journal", path);
    bool usable = path_check_writable(disk_of(host), folder, error) &&
                  path_check_writable(disk_of(host), path, error) &&
                  path_check_writable(disk_of(host), journal, error);

    free(folder);
    free(journal);
    return usable ? sqlite_store_open(path, error) : NULL;
}

static bool rename_imported_store(struct host *host, char *path, struct error *error)
{
    struct disk *disk = disk_of(host);
    char *kept = memory_format("%s.imported", path);
    int result = disk->rename(disk, path, kept);

    if (result == 0)
        logger_info("the metadata is now in etcd; %s is no longer used", kept);
    *strrchr(kept, '/') = '\0';
    result = result ?: disk->sync_folder(disk, kept);
    free(kept);
    return result == 0 || error_system(error, -result, "cannot rename %s", path);
}

bool host_import_store(struct host *host, const struct config *config, struct error *error)
{
    char *path = host->store->is_shared ? find_store(config) : NULL;

    if (path == NULL)
        return true;

    struct store *embedded = open_embedded_store(host, path, error);
    bool ok = embedded != NULL && store_import(host->store, embedded, error);

    if (embedded != NULL)
        embedded->close(embedded);
    ok = ok && rename_imported_store(host, path, error);
    free(path);
    return ok;
}

static bool open_store(struct host *host, const struct config *config, struct error *error)
{
    if (config->etcd.endpoint_count > 0) {
        host->store = etcd_store_open(&config->etcd);
        logger_info("metadata in etcd at %s%s, under %s", config->etcd.endpoints[0],
                    config->etcd.endpoint_count > 1 ? " and others" : "", config->etcd.prefix);
        return true;
    }

    char *path = find_store(config);

    if (path == NULL && !may_make_store(host, config, error))
        return false;
    if (path == NULL)
        path = memory_format("%s/" STORE_FILE, config->metadata_log_dir);
    host->store = open_embedded_store(host, path, error);
    if (host->store != NULL)
        logger_info("metadata in %s", path);
    free(path);
    return host->store != NULL || error_wrap(error, "cannot open the metadata");
}

/*
 * A kernel socket is shared by all shards, so it is opened once. With DPDK each shard has a TCP
 * stack of its own, and listens on the port that the first one got.
 */
static bool add_listener_socket(struct host *host, const struct config *config, size_t number,
                                union address address, struct error *error)
{
    for (size_t shard = 0; shard < (size_t)config->shard_count; shard++) {
        struct network *network = loop_io(host->threads.loops[shard].shard)->network;
        struct listener *listener =
            network->listen(network, address, (int)config->socket_send_buffer_bytes,
                            (int)config->socket_receive_buffer_bytes, error);

        if (listener == NULL)
            return false;
        VECTOR_PUSH(
            &host->listener_sockets,
            (struct listener_socket){.listener = listener, .number = number, .server = shard});
        if (!listener->is_per_thread)
            break;
        address = listener->address;
    }
    return true;
}

/* Clients pick either address of "localhost", and kcat gives up if the one it picks refuses. */
static bool listen_on(struct host *host, const struct config *config, size_t number,
                      struct error *error)
{
    const struct listener_config *wanted = &config->listeners[number];
    struct addresses addresses;
    bool ok = address_resolve_both(wanted->host, wanted->port, &addresses, error) &&
              add_listener_socket(host, config, number, addresses.items[0], error);

    if (ok && addresses.count > 1) {
        address_set_port(&addresses.items[1],
                         address_port(VECTOR_LAST(&host->listener_sockets).listener->address));
        /* The machine may have IPv6 switched off. */
        ok = add_listener_socket(host, config, number, addresses.items[1], error) ||
             error->code == EAFNOSUPPORT || error->code == EADDRNOTAVAIL;
    }
    return ok || error_wrap(error, "listener %s of the listeners setting", wanted->name);
}

static void enter_thread(void *thread)
{
    kernel_thread_enter(thread);
}

/*
 * If the default port is taken, as by a second broker on this host, the broker starts without
 * metrics. A port that the operator chose must work.
 */
static bool serve_metrics(struct host *host, const struct config *config, struct error *error)
{
    if (config->metrics.host == NULL)
        return true;
    host->admin =
        admin_open(&(struct admin_options){.config = &config->metrics,
                                           .loop = kernel_thread_loop(host->threads.admin),
                                           .enter = enter_thread,
                                           .argument = host->threads.admin},
                   error);
    if (host->admin == NULL && config->metrics.is_default)
        logger_warn("%s; going on without. Set metrics.listener to a free port", error->text);
    return host->admin != NULL || config->metrics.is_default ||
           error_wrap(error, "metrics.listener");
}

bool host_open(struct host *host, const struct config *config, struct error *error)
{
    *host = (struct host){0};

    bool ok = share_descriptors(host, config, error) &&
              broker_security_open(&host->security, config, error) &&
              threads_create(&host->threads, config, error);

    for (size_t i = 0; i < config->log_dir_count; i++)
        ok = ok && open_folder(host, config, config->log_dirs[i], error);
    ok = ok && open_store(host, config, error);
    if (ok && config->dpdk.device != NULL)
        ok = (host->dpdk = dpdk_start_for_broker(config, &host->threads, error)) != NULL;
    for (size_t i = 0; i < config->listener_count; i++)
        ok = ok && listen_on(host, config, i, error);
    return ok && serve_metrics(host, config, error);
}

void host_close(struct host *host)
{
    admin_close(host->admin);
    broker_security_close(&host->security);
    VECTOR_EACH(listener_socket, &host->listener_sockets)
        listener_socket->listener->close(listener_socket->listener);
    if (host->store != NULL)
        host->store->close(host->store);
    VECTOR_EACH(folder, &host->folders)
        folder_close(folder, disk_of(host));
    VECTOR_FREE(&host->listener_sockets);
    VECTOR_FREE(&host->folders);
    threads_destroy(&host->threads);
    if (host->dpdk != NULL)
        dpdk_close(host->dpdk);
}
