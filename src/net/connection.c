/*
 * Starts a connection's requests in order, and sends their replies in the same order. It runs on
 * the connection's shard. Requests that arrived whole are served even if the client has gone, since
 * a producer with acks=0 may leave at once.
 */
#include "connection.h"

#include "millrace/net/tls_stream.h"

enum {
    KEPT_PIECES = 16,
    /* With this many produce requests in hand, batching saves more time than it adds. */
    BUSY_EXCHANGES = 512,
    /* About what the smallest produce costs a shard. */
    EXCHANGE_NS = 2500,
    LINGER_MAX_MS = 10,
};

void connection_wake(struct connection *connection)
{
    loop_defer(connection->server->loop, &connection->advance);
}

static void note_pace(struct connection *connection, const struct exchange *exchange)
{
    const struct server *server = connection->server;
    struct paced_request request = {.is_produce = exchange->pipelined,
                                    .size_bytes = (int64_t)exchange->frame_bytes,
                                    .arrived_ns = loop_now_ns(server->loop),
                                    .replied_ns = connection->replied_ns,
                                    .in_flight = (int64_t)connection->exchange_count};

    if (server->options.gather_ns > 0)
        pace_note(&connection->pace, request, server->options.gather_ns);
}

void connection_queue(struct connection *connection)
{
    const struct service *service = &connection->server->options.service;
    const struct intake *intake = &connection->intake;
    struct exchange *exchange =
        service->create(service->context, intake->frame, intake->frame_bytes);

    exchange->connection = connection;
    exchange->frame = intake->frame;
    exchange->frame_bytes = intake->frame_bytes;
    exchange->frame_charge = intake->charge;
    STAILQ_INSERT_TAIL(&connection->exchanges, exchange, link);
    connection->exchange_count++;
    connection->server->pipelined_count += exchange->pipelined;
    note_pace(connection, exchange);
    if (connection->unstarted == NULL)
        connection->unstarted = exchange;
}

void connection_refuse(struct connection *connection)
{
    connection->refused = true;
    intake_end(connection);
}

void connection_break(struct connection *connection)
{
    if (!connection->broken)
        connection->stream->shut_down(connection->stream);
    connection->broken = true;
    connection_refuse(connection);
}

struct server *exchange_server(const struct exchange *exchange)
{
    return exchange->connection->server;
}

size_t exchange_listener(const struct exchange *exchange)
{
    return exchange->connection->listener;
}

const union address *exchange_peer(const struct exchange *exchange)
{
    return &exchange->connection->stream->peer;
}

const SSL *exchange_tls_session(const struct exchange *exchange)
{
    const struct connection *connection = exchange->connection;

    return connection_security(connection)->tls != NULL ? tls_stream_session(connection->stream)
                                                        : NULL;
}

bool exchange_sends_only_buffers(const struct exchange *exchange)
{
    return exchange->connection->stream->sends_only_buffers;
}

void **exchange_attachment(const struct exchange *exchange)
{
    return &exchange->connection->attachment;
}

void exchange_trust(struct exchange *exchange)
{
    exchange->connection->trusted = true;
}

void exchange_admit(struct exchange *exchange)
{
    exchange->connection->awaits_login = false;
}

static void end_pause(struct timer *timer)
{
    connection_wake(CONTAINER_OF(timer, struct connection, pause));
}

int64_t exchange_pause_input(struct exchange *exchange, int64_t time_ns)
{
    struct timer *pause = &exchange->connection->pause;
    struct loop *loop = exchange->connection->server->loop;
    int64_t now_ns = loop_now_ns(loop),
            added_ns = now_ns + time_ns - MAX(pause->deadline_ns, now_ns);

    pause->fire = end_pause;
    if (added_ns > 0)
        timer_start_at(loop, pause, now_ns + time_ns);
    return MAX(added_ns, 0);
}

void exchange_make_last(struct exchange *exchange)
{
    exchange->last = true;
    connection_refuse(exchange->connection);
}

bool exchange_input_has_ended(const struct exchange *exchange)
{
    return exchange->connection->input_ended;
}

void exchange_start_next(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;

    if (connection->current != exchange)
        return;
    connection->current = NULL;
    if (connection->unstarted != NULL && !connection->starting)
        connection_wake(connection);
}

void exchange_finish(struct exchange *exchange, const struct piece *pieces, size_t piece_count,
                     int64_t held_bytes)
{
    CHECK(loop_is_current(exchange->connection->server->loop) && !exchange->finished);
    exchange->finished = true;
    exchange->pieces = pieces;
    exchange->piece_count = piece_count;
    free(exchange->frame);
    exchange->frame = NULL;
    reservation_keep_reply(exchange, held_bytes);
    exchange_start_next(exchange);
    connection_wake(exchange->connection);
}

void exchange_refuse(struct exchange *exchange)
{
    exchange_make_last(exchange);
    exchange_finish(exchange, NULL, 0, 0);
}

static bool may_start(const struct connection *connection, const struct exchange *exchange)
{
    /* A refused connection's exchanges start only so that they can be dropped. */
    return connection->refused || exchange->pipelined ||
           exchange == STAILQ_FIRST(&connection->exchanges);
}

static void start_exchanges(struct connection *connection)
{
    const struct service *service = &connection->server->options.service;
    struct exchange *exchange;

    connection->starting = true;
    if (connection->work_wait.is_queued)
        reservation_review(connection);
    while ((exchange = connection->unstarted) != NULL && connection->current == NULL &&
           may_start(connection, exchange)) {
        connection->unstarted = STAILQ_NEXT(exchange, link);
        connection->current = exchange;
        connection->current_ms = 0;
        connection->work_wait.goes_first = false;
        if (connection->refused)
            exchange_finish(exchange, NULL, 0, 0);
        else
            service->start(exchange);
    }
    connection->starting = false;
    if (connection->current != NULL &&
        (connection->input_ended || (connection->trusted && connection->unstarted != NULL)))
        service->hurry(connection->current);
}

static void retire_sent(struct connection *connection)
{
    for (; connection->sending_count > 0; connection->sending_count--) {
        struct exchange *exchange = STAILQ_FIRST(&connection->exchanges);

        STAILQ_REMOVE_HEAD(&connection->exchanges, link);
        connection->exchange_count--;
        connection->server->pipelined_count -= exchange->pipelined;
        /*
         * A client would take any later reply for the one that is missing, so the connection must
         * close.
         */
        if (exchange->last)
            connection_break(connection);
        reservation_end(exchange);
        connection->server->options.service.destroy(exchange);
    }
    connection->pieces.count = 0;
    if (connection->pieces.capacity > KEPT_PIECES)
        VECTOR_FREE(&connection->pieces);
    connection->idle_ms = 0;
    connection->replied_ns = loop_now_ns(connection->server->loop);
}

void connection_take_send_result(struct connection *connection, int result)
{
    if (result < 0)
        connection_break(connection);
    retire_sent(connection);
    if (connection->exchange_count > 0 || !connection->receiving || connection->input_ended)
        connection_wake(connection);
}

/* Whether the replies that are ready stop short of a small request that will soon have its own. */
static bool more_will_follow(const struct connection *connection)
{
    const struct exchange *first = STAILQ_FIRST(&connection->exchanges), *next = first;

    while (next != NULL && next->finished)
        next = STAILQ_NEXT(next, link);
    return next != NULL && next != first && first->pipelined && next->pipelined &&
           next->frame_bytes <= SMALL_FRAME_BYTES;
}

static void end_linger(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, linger);

    connection->has_lingered = true;
    connection_wake(connection);
}

int64_t server_backlog_ns(const struct server *server)
{
    return server->pipelined_count < BUSY_EXCHANGES ? 0 : server->pipelined_count * EXCHANGE_NS;
}

/*
 * Shards commit out of step, and a send costs more than a small produce does. So on a busy shard a
 * reply waits a little for those behind it.
 */
static bool lingers(struct connection *connection)
{
    struct loop *loop = connection->server->loop;
    int64_t wait_ns = MIN(2 * server_backlog_ns(connection->server), LINGER_MAX_MS * NS_PER_MS);

    if (connection->has_lingered || wait_ns == 0 || !more_will_follow(connection)) {
        connection->has_lingered = false;
        timer_stop(loop, &connection->linger);
        return false;
    }
    connection->linger.fire = end_linger;
    if (!timer_is_running(&connection->linger))
        timer_start_at(loop, &connection->linger, loop_now_ns(loop) + wait_ns);
    return true;
}

/* Every reply that is ready goes in one send. */
static void send_replies(struct connection *connection)
{
    const struct exchange *exchange;

    if (connection->sending_count > 0 || lingers(connection))
        return;
    STAILQ_FOREACH(exchange, &connection->exchanges, link) {
        if (!exchange->finished)
            break;
        for (size_t i = 0; i < exchange->piece_count && !connection->broken; i++)
            VECTOR_PUSH(&connection->pieces, exchange->pieces[i]);
        connection->sending_count++;
        if (exchange->last)
            break;
    }
    if (connection->pieces.count > 0) {
        connection->last_sent_bytes = connection->sending_ms = connection->stalled_ms = 0;
        transfer_send(connection);
    } else if (connection->sending_count > 0) {
        retire_sent(connection);
        connection_wake(connection);
    }
}

static void close_connection(struct connection *connection)
{
    if (connection->attachment != NULL)
        connection->server->options.service.detach(connection->attachment);
    intake_clear(connection);
    server_remove(connection);
    loop_cancel(connection->server->loop, &connection->advance);
    timer_stop(connection->server->loop, &connection->pause);
    timer_stop(connection->server->loop, &connection->linger);
    connection->stream->close(connection->stream);
    VECTOR_FREE(&connection->intake.unread);
    VECTOR_FREE(&connection->pieces);
    free(connection);
}

void connection_advance(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, advance);

    intake_advance(connection);
    start_exchanges(connection);
    send_replies(connection);
    /* The connection closes only once all the requests that arrived whole have been served. */
    if (!connection->input_ended || connection->exchange_count > 0)
        return;
    if (!connection->receiving)
        close_connection(connection);
    else if (!connection->broken)
        connection_break(connection);
}
