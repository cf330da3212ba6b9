/*
 * A shard's connections as a whole. A timer on the shard checks each of them four times a second.
 * It closes those that have passed a deadline, and those that hold memory without making progress
 * while others wait for it.
 */
#include "connection.h"
#include "millrace/base/logger.h"
#include "millrace/net/tls_stream.h"

enum {
    TICK_MS = 250,
    /* How long a connection may hold memory without progress while others wait for it. */
    STALL_MS = 2000,
    /*
     * The limit for an unread reply is shorter when many wait, since each of those might stall in
     * its turn, and the last would then wait for all of them.
     */
    CROWDED_STALL_MS = 250,
    /* A request that arrives by less than this in a tick is slow. */
    SLOW_BYTES = 256 * KIB,
    REPLY_POOLS = 1U << POOL_SMALL_REPLIES | 1U << POOL_USUAL_REPLIES | 1U << POOL_LARGE_REPLIES,
};

static void evict(struct connection *connection, const char *reason)
{
    logger_warn_limited("closing the connection from %s: %s",
                        address_format(connection->stream->peer).text, reason);
    connection->server->counters.evicted++;
    connection_break(connection);
}

static void check_arrival(struct connection *connection, unsigned clogged_pools)
{
    struct intake *intake = &connection->intake;

    if (intake->prefix_bytes == 0 || !connection->receiving || connection->input_ended)
        return;
    /* Time for which the shard itself keeps a transfer waiting is not held against the client. */
    if (connection->transfers.receive_task.queued)
        return;
    intake->arriving_ms += TICK_MS;
    if (intake->arrived_bytes - intake->last_arrived_bytes < SLOW_BYTES)
        intake->slow_ms += TICK_MS;
    intake->last_arrived_bytes = intake->arrived_bytes;
    if (intake->arriving_ms > connection->server->options.transfer_timeout_ms)
        evict(connection, "a request took longer than socket.transfer.timeout.ms to arrive");
    else if (intake->slow_ms > STALL_MS && intake->charge.size_bytes > 0 &&
             (clogged_pools & 1U << intake->charge.pool))
        evict(connection,
              "its request is arriving slowly while others wait for queued.max.request.bytes");
}

static void check_sending(struct connection *connection, struct memory_pressure pressure)
{
    if (connection->sending_count == 0 || connection->broken ||
        connection->transfers.send_task.queued)
        return;

    int64_t sent_bytes = transfer_sent_bytes(connection);

    connection->stalled_ms =
        sent_bytes > connection->last_sent_bytes ? 0 : connection->stalled_ms + TICK_MS;
    connection->last_sent_bytes = sent_bytes;
    connection->sending_ms += TICK_MS;

    int64_t timeout_ms = connection->server->options.transfer_timeout_ms;
    unsigned held_pools = pressure.short_pools != 0 ? connection_held_pools(connection) : 0;
    int64_t stall_ms =
        held_pools & pressure.crowded_pools & REPLY_POOLS ? CROWDED_STALL_MS : STALL_MS;

    if (connection->stalled_ms > timeout_ms)
        evict(connection, "it has read nothing for socket.transfer.timeout.ms");
    else if ((held_pools & pressure.short_pools) && !connection->trusted &&
             (connection->stalled_ms > stall_ms || connection->sending_ms > timeout_ms))
        evict(connection, "it is not reading its reply while others wait for the memory");
}

/* Makes way for those who wait for memory that the connection's running requests hold. */
static void check_running(struct connection *connection, struct memory_pressure pressure)
{
    struct exchange *exchange;

    if (pressure.short_pools == 0 || !(connection_held_pools(connection) & pressure.short_pools))
        return;
    /*
     * The exchanges before the current one are produces that wait for the disk or for followers.
     * One that is still there at a second tick moves to the waiting pool.
     */
    STAILQ_FOREACH(exchange, &connection->exchanges, link) {
        if (exchange == connection->current || exchange == connection->unstarted)
            break;
        if (exchange->is_overdue && !exchange->finished)
            exchange_park(exchange, exchange_reserved_bytes(exchange), WAITING_IF_SPARE);
        exchange->is_overdue = true;
    }
    if (connection->current != NULL && connection->current_ms > STALL_MS)
        connection->server->options.service.hurry(connection->current);
}

static void check_login(struct connection *connection)
{
    bool shakes_hands = connection_security(connection)->tls != NULL &&
                        !tls_stream_is_established(connection->stream);

    connection->age_ms += TICK_MS;
    /*
     * The connection's first tick may have come just after it opened, so that one does not count.
     */
    if ((connection->awaits_login || shakes_hands) && !connection->input_ended &&
        connection->age_ms - TICK_MS >= connection->server->options.login_timeout_ms)
        evict(connection, shakes_hands
                              ? "it did not finish a TLS handshake within connections.max.login.ms"
                              : "it did not log in within connections.max.login.ms");
}

static void check_connection(struct connection *connection, struct memory_pressure pressure,
                             unsigned clogged_pools)
{
    const struct server *server = connection->server;

    if (connection->age_ms <= server->options.login_timeout_ms + 2 * TICK_MS)
        check_login(connection);
    check_arrival(connection, clogged_pools);
    check_sending(connection, pressure);
    connection->current_ms += TICK_MS;
    connection->idle_ms += TICK_MS;
    check_running(connection, pressure);

    bool idle = connection->exchange_count == 0 && connection->receiving &&
                server->options.idle_timeout_ms >= 0 &&
                connection->idle_ms > server->options.idle_timeout_ms;

    if (idle || (server->stopped != NULL && server->stopping_ms > STALL_MS))
        connection_break(connection);
}

/* The pools that are short because of unfinished frames, and not of a slow disk or follower. */
static unsigned find_clogged_pools(const struct server *server, unsigned short_pools)
{
    int64_t arriving_bytes[POOL_COUNT] = {0};
    const struct connection *connection;
    unsigned pools = 0;

    if (short_pools == 0)
        return 0;
    TAILQ_FOREACH(connection, &server->connections, link)
        arriving_bytes[connection->intake.charge.pool] += connection->intake.charge.size_bytes;
    for (enum pool_id pool = 0; pool < POOL_COUNT; pool++) {
        int64_t held_bytes = server->budget.pools[pool].held_bytes;

        if (arriving_bytes[pool] >
            MIN(held_bytes / 2, shard_budget_even_share(&server->budget, pool) / 4))
            pools |= 1U << pool;
    }
    return pools & short_pools;
}

static void tick(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, tick);
    struct memory_pressure pressure = shard_budget_take_pressure(&server->budget);
    unsigned clogged_pools = find_clogged_pools(server, pressure.short_pools);
    struct connection *connection;

    server->stopping_ms += TICK_MS;
    TAILQ_FOREACH(connection, &server->connections, link)
        check_connection(connection, pressure, clogged_pools);
    timer_start(server->loop, timer, TICK_MS);
}

struct server *server_create(const struct server_options *options)
{
    struct server *server = memory_aligned(_Alignof(struct server), sizeof(*server));

    *server = (struct server){.options = *options, .loop = options->loop, .tick = {tick}};
    TAILQ_INIT(&server->connections);
    shard_budget_init(&server->budget, options->budgets, options->loop);
    return server;
}

void server_destroy(struct server *server)
{
    CHECK(TAILQ_EMPTY(&server->connections));
    for (enum pool_id pool = 0; pool < POOL_COUNT; pool++)
        CHECK(server->budget.pools[pool].held_bytes == 0);
    free(server);
}

static void report_stopped(struct server *server)
{
    shard_budget_stop(&server->budget);
    loop_defer(server->loop, server->stopped);
}

void server_stop(struct server *server, struct task *stopped)
{
    struct connection *connection;

    server->stopped = stopped;
    server->stopping_ms = 0;
    TAILQ_FOREACH(connection, &server->connections, link)
        connection_refuse(connection);
    if (TAILQ_EMPTY(&server->connections))
        report_stopped(server);
}

struct server_counters server_counters(const struct server *server)
{
    struct server_counters counters = server->counters;

    for (int size = 0; size < POOL_SMALL_REPLIES; size++) {
        counters.request_bytes += server->budget.pools[POOL_SMALL_REQUESTS + size].held_bytes;
        counters.reply_bytes += server->budget.pools[POOL_SMALL_REPLIES + size].held_bytes;
    }
    counters.waiting_bytes = server->budget.pools[POOL_WAITING].held_bytes;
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
    const struct listener_security *security = connection_security(connection);

    CHECK(server->stopped == NULL); /* The acceptor stops before the servers do. */
    network->adopt(network, connection->stream);
    if (security->tls != NULL)
        connection->stream =
            tls_stream_wrap(loop, connection->stream, tls_begin(security->tls, NULL));
    connection->awaits_login = security->mechanisms != 0;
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
    transfers_init(&connection->transfers);
    atomic_fetch_add(&server->connection_count, 1);
    loop_send(from, server->loop, &connection->handed_over);
}

void server_remove(struct connection *connection)
{
    struct server *server = connection->server;

    TAILQ_REMOVE(&server->connections, connection, link);
    hosts_leave(server->options.hosts, connection->stream->peer);
    atomic_fetch_sub(&server->connection_count, 1);
    if (!TAILQ_EMPTY(&server->connections))
        return;
    timer_stop(server->loop, &server->tick);
    if (server->stopped != NULL)
        report_stopped(server);
}
