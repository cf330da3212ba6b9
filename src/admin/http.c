/*
 * The HTTP server, for /metrics, /healthz and /readyz. It runs on a thread of its own, which
 * never waits for a shard or a client: a request that needs the shards is suspended until they
 * have answered.
 *
 * At most one stats snapshot is in progress for health and one for metrics, and all the
 * requests that arrive meanwhile share it. A new connection is always accepted, and at the
 * limit an old one is closed to make room. So nothing that scrapers do can keep a health check
 * from being answered.
 */
#include "millrace/admin/admin.h"
#include "millrace/base/logger.h"
#include "scrape.h"

#include <errno.h>
#include <microhttpd.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    CONNECTIONS_MAX = 64,
    SCRAPES_MAX = 32,
    IDLE_SECONDS = 10,
    HEALTH_TIMEOUT_MS = 5000,
    METRICS_TIMEOUT_MS = 10000,
    /* While two pages are being read, a new scrape shares the newer until it is this old. */
    SHARE_MS = 5000,
    /* A message from a shard does not end a poll(), so polls are this short while one is due. */
    ANSWER_POLL_MS = 1,
    PIECE_BYTES = 16 * KIB,
    /* The kernel would otherwise keep megabytes for each scraper that has stalled. */
    SEND_BUFFER_BYTES = 128 * KIB,
};

enum http_path { PATH_NONE, PATH_HEALTH, PATH_READINESS, PATH_METRICS };

struct served_connection {
    struct admin *admin;
    struct MHD_Connection *connection;
    enum http_path path; /* of the request that is being served, if there is one */
    bool is_suspended;
    bool is_evicted;
    int64_t deadline_ms; /* while it is suspended */
    struct scrape scrape;
    TAILQ_ENTRY(served_connection) link;
};

struct admin {
    struct admin_options options;
    struct MHD_Daemon *daemon;
    pthread_t thread;
    int wake_fd;

    /* It protects all that follows. The server's thread holds it except while it polls. */
    pthread_mutex_t lock;
    pthread_cond_t answered; /* signalled whenever a snapshot may have ended */
    const struct node *node; /* NULL until the broker is ready */
    bool is_stopping;
    bool is_closing;

    bool has_entered;     /* options.enter has been called */
    bool asks_for_health; /* these two say which snapshots are in progress */
    bool asks_for_metrics;
    bool has_resumed; /* a suspended request was answered in this turn, and has yet to be sent */
    TAILQ_HEAD(, served_connection) clients; /* the one that has been quiet longest is first */
    struct metrics_pages pages;
};

static int64_t now_ms(const struct admin *admin)
{
    struct io *io = loop_io(admin->options.loop);

    return io->monotonic_ns(io) / NS_PER_MS;
}

static int socket_of(const struct served_connection *client)
{
    return MHD_get_connection_info(client->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

static void note_activity(struct served_connection *client)
{
    TAILQ_REMOVE(&client->admin->clients, client, link);
    TAILQ_INSERT_TAIL(&client->admin->clients, client, link);
}

static void send_response(struct served_connection *client, unsigned status,
                          struct MHD_Response *response)
{
    CHECK(response != NULL);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_queue_response(client->connection, status, response);
    MHD_destroy_response(response);
    if (client->is_suspended) {
        MHD_resume_connection(client->connection);
        client->admin->has_resumed = true;
    }
    client->is_suspended = false;
}

static void send_text(struct served_connection *client, unsigned status, const char *text)
{
    send_response(
        client, status,
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY));
}

/* Only libmicrohttpd may close a connection. It does so when it finds the socket shut down. */
static void evict(struct served_connection *client)
{
    if (client->is_suspended)
        send_text(client, MHD_HTTP_SERVICE_UNAVAILABLE, "too many requests are waiting\n");
    client->is_evicted = true;
    scrape_end(&client->scrape, &client->admin->pages);
    shutdown(socket_of(client), SHUT_RDWR);
}

/*
 * Evicts a client if one more connection, or one more scrape, would be over the limit. A scrape
 * replaces the scrape that has been quiet longest. A connection replaces an idle one if
 * possible, and otherwise one that is waiting for a health check.
 */
static void make_room(struct admin *admin, bool for_scrape)
{
    struct served_connection *client, *scraper = NULL, *idle = NULL, *prober = NULL;
    int count = 0, scrape_count = 0;

    TAILQ_FOREACH(client, &admin->clients, link) {
        if (client->is_evicted)
            continue;
        count++;
        scrape_count += client->path == PATH_METRICS;
        if (client->path == PATH_METRICS)
            scraper = scraper ?: client;
        else if (client->path == PATH_NONE)
            idle = idle ?: client;
        else
            prober = prober ?: client;
    }

    struct served_connection *quietest = idle != NULL ? idle : prober;

    if (for_scrape && scrape_count >= SCRAPES_MAX)
        evict(scraper);
    else if (!for_scrape && count >= CONNECTIONS_MAX && quietest != NULL)
        evict(quietest);
}

static ssize_t read_metrics(void *argument, uint64_t position, char *buffer, size_t size_bytes)
{
    struct served_connection *client = argument;

    (void)position;
    if (client->scrape.page == NULL)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    note_activity(client);
    size_bytes = scrape_read(&client->scrape, buffer, size_bytes);
    return size_bytes > 0 ? (ssize_t)size_bytes : MHD_CONTENT_READER_END_OF_STREAM;
}

static void send_metrics(struct served_connection *client)
{
    scrape_begin(&client->scrape, &client->admin->pages);
    send_response(client, MHD_HTTP_OK,
                  MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, PIECE_BYTES, read_metrics,
                                                    client, NULL));
}

/*
 * The snapshot becomes a page when the first waiting scrape is found. With none, it is freed.
 */
static void on_metrics_snapshot(struct stats_snapshot *snapshot, void *argument)
{
    struct admin *admin = argument;
    struct health_report health;
    struct served_connection *client;

    admin->asks_for_metrics = false;
    TAILQ_FOREACH(client, &admin->clients, link) {
        if (!client->is_suspended || client->path != PATH_METRICS)
            continue;
        if (snapshot != NULL) {
            health_report(admin->node, now_ms(admin), &health);
            metrics_pages_add(&admin->pages, snapshot, &health, now_ms(admin));
            snapshot = NULL;
        }
        send_metrics(client);
    }
    stats_snapshot_free(snapshot);
}

/*
 * The snapshot only shows that every shard answers. /healthz and /readyz both list every
 * problem, but only /readyz fails for one, since a restart would not cure it.
 */
static void on_health_snapshot(struct stats_snapshot *snapshot, void *argument)
{
    struct admin *admin = argument;
    struct health_report health;
    struct served_connection *client;

    admin->asks_for_health = false;
    stats_snapshot_free(snapshot);
    TAILQ_FOREACH(client, &admin->clients, link) {
        if (!client->is_suspended || client->path == PATH_METRICS)
            continue;
        health_report(admin->node, now_ms(admin), &health);
        send_text(client,
                  client->path == PATH_HEALTH || health.is_ready ? MHD_HTTP_OK
                                                                 : MHD_HTTP_SERVICE_UNAVAILABLE,
                  health.problems[0] != '\0' ? health.problems : "ok\n");
    }
}

static void send_not_running(struct served_connection *client)
{
    send_text(client, client->path == PATH_HEALTH ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE,
              client->admin->is_stopping ? "stopping\n" : "starting\n");
}

static void suspend(struct served_connection *client, int64_t timeout_ms)
{
    client->is_suspended = true;
    client->deadline_ms = now_ms(client->admin) + timeout_ms;
    MHD_suspend_connection(client->connection);
}

static void serve_health(struct served_connection *client)
{
    struct admin *admin = client->admin;

    suspend(client, HEALTH_TIMEOUT_MS);
    if (!admin->asks_for_health)
        stats_snapshot_take(admin->node, admin->options.loop, 0, on_health_snapshot, admin);
    admin->asks_for_health = true;
}

static void serve_metrics(struct served_connection *client)
{
    struct admin *admin = client->admin;
    const struct metrics_pages *pages = &admin->pages;
    struct served_connection *other;

    if (pages->older != NULL && now_ms(admin) - metrics_page_taken_ms(pages->newer) < SHARE_MS) {
        send_metrics(client);
        return;
    }
    /*
     * The new snapshot will become a page, and only two pages may exist (see scrape.h). So the
     * scrapes that are still reading the older page are ended.
     */
    TAILQ_FOREACH(other, &admin->clients, link)
        if (pages->older != NULL && other->scrape.page == pages->older)
            evict(other);
    suspend(client, METRICS_TIMEOUT_MS);
    if (!admin->asks_for_metrics)
        stats_snapshot_take(admin->node, admin->options.loop, STATS_PARTITIONS | STATS_CLUSTER,
                            on_metrics_snapshot, admin);
    admin->asks_for_metrics = true;
}

static enum http_path find_path(const char *url)
{
    if (strcmp(url, "/metrics") == 0)
        return PATH_METRICS;
    if (strcmp(url, "/healthz") == 0)
        return PATH_HEALTH;
    return strcmp(url, "/readyz") == 0 ? PATH_READINESS : PATH_NONE;
}

static struct served_connection *client_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

// NOLINTBEGIN(readability-non-const-parameter): the library decides
static enum MHD_Result serve(void *argument, struct MHD_Connection *connection, const char *url,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_bytes, void **state)
// NOLINTEND(readability-non-const-parameter)
{
    struct admin *admin = argument;
    struct served_connection *client = client_of(connection);
    enum http_path path = find_path(url);

    (void)version, (void)upload, (void)upload_bytes, (void)state;
    /* The library calls again for the same request only if it has refused the response. */
    if (client->is_evicted || client->path != PATH_NONE)
        return MHD_NO;
    note_activity(client);
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        send_text(client, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n");
        return MHD_YES;
    }
    if (path == PATH_NONE) {
        send_text(client, MHD_HTTP_NOT_FOUND, "there are /metrics, /healthz and /readyz\n");
        return MHD_YES;
    }
    if (path == PATH_METRICS)
        make_room(admin, true);
    client->path = path;
    if (admin->node == NULL || admin->is_stopping) {
        send_not_running(client);
        return MHD_YES;
    }
    if (!admin->has_entered)
        admin->options.enter(admin->options.argument);
    admin->has_entered = true;
    if (path == PATH_METRICS)
        serve_metrics(client);
    else
        serve_health(client);
    return MHD_YES;
}

static void on_request_ended(void *argument, struct MHD_Connection *connection, void **state,
                             enum MHD_RequestTerminationCode code)
{
    struct admin *admin = argument;
    struct served_connection *client = client_of(connection);

    (void)state, (void)code;
    scrape_end(&client->scrape, &admin->pages);
    client->path = PATH_NONE;
}

static void on_connection(void *argument, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    struct admin *admin = argument;
    struct served_connection *client = *context;

    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        TAILQ_REMOVE(&admin->clients, client, link);
        scrape_end(&client->scrape, &admin->pages);
        free(client);
        return;
    }
    make_room(admin, false);
    *context = client = NEW(struct served_connection);
    *client = (struct served_connection){.admin = admin, .connection = connection};
    TAILQ_INSERT_TAIL(&admin->clients, client, link);
    setsockopt(socket_of(client), SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
}

/* Answers the requests that may wait no longer, and returns whether any other is waiting. */
static bool end_waits(struct admin *admin)
{
    struct served_connection *client;
    bool is_any_waiting = false;

    TAILQ_FOREACH(client, &admin->clients, link) {
        if (client->is_suspended && admin->is_stopping)
            send_not_running(client);
        else if (client->is_suspended && now_ms(admin) >= client->deadline_ms)
            send_text(client, MHD_HTTP_SERVICE_UNAVAILABLE, "a shard does not answer\n");
        is_any_waiting = is_any_waiting || client->is_suspended;
    }
    return is_any_waiting;
}

static bool is_asking(const struct admin *admin)
{
    return admin->asks_for_health || admin->asks_for_metrics;
}

/* Does all that is due. Returns how many milliseconds it may then sleep, or -1 for no limit. */
static int take_turn(struct admin *admin)
{
    MHD_UNSIGNED_LONG_LONG timeout_ms;

    admin->has_resumed = false;
    MHD_run(admin->daemon);

    bool is_any_waiting = end_waits(admin);

    if (is_asking(admin)) {
        loop_turn(admin->options.loop, false);
        /* A turn may leave its messages' wake-ups queued. The next one submits them. */
        loop_turn(admin->options.loop, false);
        pthread_cond_signal(&admin->answered);
    }
    if (admin->has_resumed)
        return 0;

    int wait_ms =
        MHD_get_timeout(admin->daemon, &timeout_ms) == MHD_YES ? (int)MIN(timeout_ms, 1000U) : -1;

    if (wait_ms != 0 && (is_any_waiting || is_asking(admin)))
        return ANSWER_POLL_MS;
    return wait_ms;
}

static void *run(void *argument)
{
    struct admin *admin = argument;
    struct pollfd events[] = {
        {.fd = MHD_get_daemon_info(admin->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
         .events = POLLIN},
        {.fd = admin->wake_fd, .events = POLLIN},
    };

    pthread_setname_np(pthread_self(), "http");
    for (bool is_closing = false; !is_closing;) {
        pthread_mutex_lock(&admin->lock);

        int wait_ms = take_turn(admin);

        is_closing = admin->is_closing;
        pthread_mutex_unlock(&admin->lock);
        poll(events, COUNT_OF(events), is_closing ? 0 : wait_ms);
    }
    return NULL;
}

static void admin_free(struct admin *admin)
{
    if (admin->daemon != NULL)
        MHD_stop_daemon(admin->daemon);
    if (admin->wake_fd >= 0)
        close(admin->wake_fd);
    free(admin);
}

struct admin *admin_open(const struct admin_options *options, struct error *error)
{
    struct addresses addresses;

    if (!address_resolve_both(options->config->host, options->config->port, &addresses, error))
        return NULL;

    union address address = addresses.items[0];
    struct admin *admin = NEW(struct admin);

    *admin = (struct admin){.options = *options,
                            .wake_fd = eventfd(0, EFD_CLOEXEC),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .answered = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&admin->clients);
    /* The library's own limit leaves room for evicted connections that it has yet to close. */
    if (admin->wake_fd >= 0)
        admin->daemon = MHD_start_daemon(
            MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME |
                (address.any.sa_family == AF_INET6 ? MHD_USE_IPv6 : 0),
            0, NULL, NULL, serve, admin, MHD_OPTION_SOCK_ADDR, &address.any,
            MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX + 32, MHD_OPTION_CONNECTION_TIMEOUT,
            IDLE_SECONDS, MHD_OPTION_NOTIFY_CONNECTION, on_connection, admin,
            MHD_OPTION_NOTIFY_COMPLETED, on_request_ended, admin, MHD_OPTION_END);
    if (admin->daemon != NULL)
        address_set_port(&address,
                         MHD_get_daemon_info(admin->daemon, MHD_DAEMON_INFO_BIND_PORT)->port);

    int code = admin->daemon != NULL ? pthread_create(&admin->thread, NULL, run, admin) : errno;

    if (admin->daemon == NULL || code != 0) {
        error_describe(error, code, "cannot serve metrics on %s", address_format(address).text);
        admin_free(admin);
        return NULL;
    }
    logger_info("metrics at http://%s/metrics", address_format(address).text);
    return admin;
}

void admin_watch(struct admin *admin, const struct node *node)
{
    if (admin == NULL)
        return;
    pthread_mutex_lock(&admin->lock);
    admin->node = node;
    pthread_mutex_unlock(&admin->lock);
}

/*
 * A snapshot in progress needs the shards' loops, so it is given time to end before they stop.
 */
void admin_stop_watching(struct admin *admin)
{
    struct timespec deadline;
    int code = 0;

    if (admin == NULL)
        return;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += HEALTH_TIMEOUT_MS / 1000;
    pthread_mutex_lock(&admin->lock);
    admin->is_stopping = true;
    while (is_asking(admin) && code == 0)
        code = pthread_cond_clockwait(&admin->answered, &admin->lock, CLOCK_MONOTONIC, &deadline);
    /*
     * If a snapshot has not ended by now, its loop is never turned again. Otherwise it could go on
     * to send messages to shards that no longer exist.
     */
    admin->asks_for_health = admin->asks_for_metrics = false;
    pthread_mutex_unlock(&admin->lock);
}

void admin_close(struct admin *admin)
{
    if (admin == NULL)
        return;
    pthread_mutex_lock(&admin->lock);
    admin->is_stopping = admin->is_closing = true;
    pthread_mutex_unlock(&admin->lock);
    eventfd_write(admin->wake_fd, 1);
    pthread_join(admin->thread, NULL);
    admin_free(admin);
}
