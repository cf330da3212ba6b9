/* A shard's connections as a whole: their budgets, their deadlines, and who goes under pressure. */
#include "connection.h"
#include "millrace/base/logger.h"
#include "millrace/net/tls_stream.h"

enum {
    TICK_MS = 250,
    /* How long a connection may hold memory without progress while others wait for it. */
    PATIENCE_MS = 2000,
};

void server_charge(struct server *server, int64_t request_bytes, int64_t reply_bytes)
{
    server->request_bytes += request_bytes;
    server->reply_bytes += reply_bytes;
    if ((request_bytes < 0 || reply_bytes < 0) && !TAILQ_EMPTY(&server->starved))
        loop_defer(server->loop, &server->feed);
}

void server_starve(struct connection *connection)
{
    if (!connection->starved)
        TAILQ_INSERT_TAIL(&connection->server->starved, connection, starved_link);
    connection->starved = true;
}

static void unstarve(struct connection *connection)
{
    if (connection->starved)
        TAILQ_REMOVE(&connection->server->starved, connection, starved_link);
    connection->starved = false;
}

/* In the order that they began to wait. Whoever still finds no room queues again. */
static void feed(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, feed);

    while (!TAILQ_EMPTY(&server->starved)) {
        struct connection *connection = TAILQ_FIRST(&server->starved);

        unstarve(connection);
        connection_wake(connection);
    }
}

static void evict(struct connection *connection, const char *reason)
{
    logger_warn_limited("closing the connection from %s: %s",
                        address_format(connection->stream->peer).text, reason);
    connection->server->counters.evicted++;
    connection_break(connection);
}

struct pressure {
    bool from_arriving;
    bool from_running;
    bool from_replies;
};

static void check_arrival(struct connection *connection, struct pressure pressure)
{
    struct intake *intake = &connection->intake;

    if (intake->prefix_bytes == 0 || !connection->receiving || connection->input_ended)
        return;
    intake->arriving_ms += TICK_MS;
    if (intake->arriving_ms > connection->server->options.transfer_timeout_ms)
        evict(connection, "a request took longer than socket.transfer.timeout.ms to arrive");
    else if (intake->arriving_ms > PATIENCE_MS && pressure.from_arriving)
        evict(connection,
              "its request is arriving slowly while others wait for queued.max.request.bytes");
}

static void check_sending(struct connection *connection, struct pressure pressure)
{
    if (connection->sending_count == 0 || connection->broken)
        return;
    connection->stalled_ms = connection->send.sent_bytes > connection->last_sent_bytes
                                 ? 0
                                 : connection->stalled_ms + TICK_MS;
    connection->last_sent_bytes = connection->send.sent_bytes;
    connection->sending_ms += TICK_MS;
    if (connection->stalled_ms > connection->server->options.transfer_timeout_ms)
        evict(connection, "it has read nothing for socket.transfer.timeout.ms");
    else if (pressure.from_replies &&
             (connection->stalled_ms > PATIENCE_MS ||
              connection->sending_ms > connection->server->options.transfer_timeout_ms))
        evict(connection,
              "it is not reading its reply while others wait for queued.max.reply.bytes");
}

static void check_login(struct connection *connection)
{
    bool shakes_hands =
        connection_guard(connection)->tls != NULL && !tls_stream_is_established(connection->stream);

    connection->age_ms += TICK_MS;
    /* The first tick may have come at once. */
    if ((connection->awaits_login || shakes_hands) && !connection->input_ended &&
        connection->age_ms - TICK_MS >= connection->server->options.login_timeout_ms)
        evict(connection, shakes_hands
                              ? "it did not finish a TLS handshake within connections.max.login.ms"
                              : "it did not log in within connections.max.login.ms");
}

static void check_connection(struct connection *connection, struct pressure pressure)
{
    const struct server *server = connection->server;

    if (connection->age_ms <= server->options.login_timeout_ms + 2 * TICK_MS)
        check_login(connection);
    check_arrival(connection, pressure);
    check_sending(connection, pressure);
    connection->turn_ms += TICK_MS;
    connection->idle_ms += TICK_MS;
    if (connection->turn != NULL && connection->turn_ms > PATIENCE_MS && pressure.from_running)
        server->options.service.hurry(connection->turn);

    bool idle = connection->exchange_count == 0 && connection->receiving &&
                server->options.idle_timeout_ms >= 0 &&
                connection->idle_ms > server->options.idle_timeout_ms;

    if (idle || (server->stopped != NULL && server->stopping_ms > PATIENCE_MS))
        connection_break(connection);
}

static void tick(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, tick);
    bool starved = !TAILQ_EMPTY(&server->starved);
    struct pressure pressure = {
        .from_arriving =
            starved && server->arriving_bytes > server->options.request_budget_bytes / 4,
        .from_running = starved,
        .from_replies = server->replies_rationed ||
                        (starved && server->reply_bytes > server->options.reply_budget_bytes / 2),
    };
    struct connection *connection;

    server->replies_rationed = false;
    server->stopping_ms += TICK_MS;
    TAILQ_FOREACH(connection, &server->connections, link)
        check_connection(connection, pressure);
    /* A waiting frame may have become the oldest, which frees no bytes and so wakes no one. */
    if (starved)
        loop_defer(server->loop, &server->feed);
    timer_start(server->loop, timer, TICK_MS);
}

struct server *server_create(const struct server_options *options)
{
    struct server *server = memory_aligned(_Alignof(struct server), sizeof(*server));

    *server =
        (struct server){.options = *options, .loop = options->loop, .feed = {feed}, .tick = {tick}};
    TAILQ_INIT(&server->connections);
    TAILQ_INIT(&server->arriving);
    TAILQ_INIT(&server->starved);
    return server;
}

void server_destroy(struct server *server)
{
    CHECK(TAILQ_EMPTY(&server->connections) && server->request_bytes == 0 &&
          server->reply_bytes == 0);
    free(server);
}

void server_stop(struct server *server, struct task *stopped)
{
    struct connection *connection;

    server->stopped = stopped;
    server->stopping_ms = 0;
    TAILQ_FOREACH(connection, &server->connections, link)
        connection_refuse(connection);
    if (TAILQ_EMPTY(&server->connections))
        loop_defer(server->loop, stopped);
}

struct server_counters server_counters(const struct server *server)
{
    struct server_counters counters = server->counters;

    counters.request_bytes = server->request_bytes;
    counters.reply_bytes = server->reply_bytes;
    return counters;
}

int64_t server_connection_count(const struct server *server)
{
    return atomic_load_explicit(&server->connection_count, memory_order_relaxed);
}

static void take_over(struct message *message, struct loop *loop)
{
    struct connection *connection = CONTAINER_OF(message, struct connection, handed_over);
    struct server *server = connection->server;
    struct network *network = loop_io(loop)->network;
    const struct guard *guard = connection_guard(connection);

    CHECK(server->stopped == NULL); /* the acceptor stops first */
    network->adopt(network, connection->stream);
    if (guard->tls != NULL)
        connection->stream = tls_stream_wrap(loop, connection->stream, tls_begin(guard->tls, NULL));
    connection->awaits_login = guard->mechanisms != 0;
    server->counters.accepted++;
    if (TAILQ_EMPTY(&server->connections))
        timer_start(loop, &server->tick, TICK_MS);
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    connection_wake(connection);
}

void server_hand_over(struct server *server, struct loop *from, struct stream *stream,
                      size_t listener)
{
    struct connection *connection = NEW(struct connection);

    connection->server = server;
    connection->stream = stream;
    connection->listener = listener;
    connection->handed_over.run = take_over;
    connection->advance.run = connection_advance;
    STAILQ_INIT(&connection->exchanges);
    atomic_fetch_add(&server->connection_count, 1);
    loop_send(from, server->loop, &connection->handed_over);
}

void server_remove(struct connection *connection)
{
    struct server *server = connection->server;

    unstarve(connection);
    TAILQ_REMOVE(&server->connections, connection, link);
    hosts_leave(server->options.hosts, connection->stream->peer);
    atomic_fetch_sub(&server->connection_count, 1);
    if (!TAILQ_EMPTY(&server->connections))
        return;
    timer_stop(server->loop, &server->tick);
    if (server->stopped != NULL)
        loop_defer(server->loop, server->stopped);
}
