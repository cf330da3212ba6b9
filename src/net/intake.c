/*
 * Cuts a connection's bytes into frames, on its shard. Small frames are copied out of the buffer
 * that the stream lends, and the rest of a large frame is received in place.
 *
 * A frame is charged to the request budget whole, so that two half-received frames cannot wait for
 * each other's memory. It is charged only once its first 4 KiB have come, so that a client cannot
 * hold memory just by sending a size.
 */
#include "connection.h"
#include "millrace/base/bytes.h"
#include "millrace/base/logger.h"

enum {
    MAX_EXCHANGES = 256,
    FRAME_MIN_BYTES = 8,
    UNCHARGED_BYTES = 4 * KIB,
    /* Kafka's producers keep five requests in flight by default. */
    LIGHT_EXCHANGES = 8,
    LIGHT_FRAME_BYTES = SMALL_CHARGE_BYTES / LIGHT_EXCHANGES,
};

void intake_clear(struct connection *connection)
{
    struct server *server = connection->server;
    struct intake *intake = &connection->intake;

    shard_budget_cancel(&server->budget, &connection->frame_wait);
    shard_budget_release(&server->budget, &intake->charge);
    free(intake->frame);
    *intake = (struct intake){.unread = intake->unread};
}

void intake_end(struct connection *connection)
{
    connection->input_ended = true;
    connection_wake(connection);
}

static void on_granted(struct budget_wait *wait)
{
    connection_wake(CONTAINER_OF(wait, struct connection, frame_wait));
}

/* False if the frame must wait. The connection is woken when that may have changed. */
static bool charge_frame(struct connection *connection)
{
    struct shard_budget *budget = &connection->server->budget;
    struct intake *intake = &connection->intake;
    struct budget_wait *wait = &connection->frame_wait;
    const struct exchange *first = STAILQ_FIRST(&connection->exchanges);
    int64_t size_bytes = intake->frame_bytes + EXCHANGE_OVERHEAD_BYTES +
                         connection_tls_bytes(connection, intake->frame_bytes);
    enum pool_id pool = shard_budget_pool_for(budget, POOL_SMALL_REQUESTS, size_bytes);

    if (intake->charge.size_bytes > 0)
        return true;
    if (connection->trusted && connection->exchange_count <= 1) {
        shard_budget_cancel(budget, wait);
        shard_budget_set(budget, &intake->charge, POOL_WAITING, size_bytes);
        return true;
    }
    /*
     * A large frame behind a request that runs alone could not start yet, so charging it would only
     * keep the memory from frames that can.
     */
    if (first != NULL && !first->pipelined && pool == POOL_LARGE_REQUESTS)
        return false;
    /*
     * The small and usual pools hold only the first frame of each connection, so that one client
     * cannot fill them by pipelining. A few light frames are an exception. Without it, a producer
     * of small batches could have just one in flight whenever others had filled the large pool.
     */
    if (first != NULL &&
        (size_bytes > LIGHT_FRAME_BYTES || connection->exchange_count >= LIGHT_EXCHANGES))
        pool = POOL_LARGE_REQUESTS;
    if (wait->is_queued && wait->pool == pool)
        return false;
    shard_budget_cancel(budget, wait);
    if (shard_budget_take(budget, &intake->charge, pool, size_bytes))
        return true;
    wait->granted = on_granted;
    shard_budget_await(budget, wait, &intake->charge, pool, size_bytes);
    return false;
}

static bool grow(struct connection *connection, int64_t bytes_at_hand)
{
    struct intake *intake = &connection->intake;
    bool is_only_begun =
        intake->arrived_bytes + bytes_at_hand < MIN(intake->frame_bytes, UNCHARGED_BYTES);

    if (!is_only_begun && !charge_frame(connection))
        return false;
    /*
     * An uncharged buffer is one byte too small, so that every frame comes back here to be charged
     * before it is complete.
     */
    intake->capacity_bytes =
        is_only_begun ? MIN(intake->frame_bytes, UNCHARGED_BYTES) - 1 : intake->frame_bytes;
    intake->frame = memory_resize(intake->frame, intake->capacity_bytes);
    return true;
}

static void note_arrival(struct connection *connection, int64_t size)
{
    struct intake *intake = &connection->intake;

    intake->arrived_bytes += size;
    if (intake->arrived_bytes < intake->frame_bytes)
        return;
    connection_queue(connection);
    *intake = (struct intake){.unread = intake->unread};
}

static void refuse_size(struct connection *connection, int64_t size)
{
    const uint8_t *prefix = connection->intake.prefix;
    const char *hint = "it must be from 8 bytes to socket.request.max.bytes";

    if (connection->awaits_login)
        hint = "before a login it may be no more than sasl.server.max.receive.size";
    if (prefix[0] == 0x16 && prefix[1] == 0x03)
        hint = "that looks like TLS, and this listener speaks plain text";
    else if (memcmp(prefix, "GET ", SIZE_PREFIX_BYTES) == 0 ||
             memcmp(prefix, "POST", SIZE_PREFIX_BYTES) == 0)
        hint = "that looks like HTTP, and this listener speaks Kafka's protocol";
    logger_warn_limited("closing the connection from %s: a request's size is %" PRId64 "; %s",
                        address_format(connection->stream->peer).text, size, hint);
    intake_end(connection);
}

/*
 * Before a login, a frame may be tiny, because clients that use SaslHandshake version 0 send bare
 * tokens.
 */
static bool may_have_size(const struct connection *connection, int64_t size)
{
    const struct server_options *options = &connection->server->options;

    return connection->awaits_login ? size > 0 && size <= options->login_frame_bytes
                                    : size >= FRAME_MIN_BYTES && size <= options->max_frame_bytes;
}

static size_t take_prefix(struct connection *connection, struct slice bytes)
{
    struct intake *intake = &connection->intake;
    size_t taken = MIN(SIZE_PREFIX_BYTES - intake->prefix_bytes, bytes.size);

    if (connection->exchange_count >= (connection->awaits_login ? 1 : MAX_EXCHANGES))
        return 0;
    memcpy(intake->prefix + intake->prefix_bytes, bytes.data, taken);
    intake->prefix_bytes += taken;
    if (intake->prefix_bytes < SIZE_PREFIX_BYTES)
        return taken;

    int64_t size = load_i32(intake->prefix);

    if (!may_have_size(connection, size)) {
        refuse_size(connection, size);
        return 0;
    }
    intake->frame_bytes = size;
    return taken;
}

static size_t take_body(struct connection *connection, struct slice bytes)
{
    struct intake *intake = &connection->intake;
    int64_t taken = MIN(intake->frame_bytes - intake->arrived_bytes, (int64_t)bytes.size);

    if (intake->arrived_bytes + taken > intake->capacity_bytes && !grow(connection, taken))
        return 0;
    memcpy(intake->frame + intake->arrived_bytes, bytes.data, taken);
    note_arrival(connection, taken);
    return taken;
}

/* Takes as many of the bytes as there is memory for, and returns the rest. */
static struct slice take(struct connection *connection, struct slice bytes)
{
    for (size_t taken = 1; taken > 0 && bytes.size > 0 && !connection->input_ended;
         bytes = slice_skip(bytes, taken))
        taken = connection->intake.frame_bytes == 0 ? take_prefix(connection, bytes)
                                                    : take_body(connection, bytes);
    return bytes;
}

static void on_received(struct stream_receive *receive, const uint8_t *bytes, int64_t result)
{
    struct connection *connection = CONTAINER_OF(receive, struct connection, receive);

    connection->receiving = false;
    connection->was_reset = result < 0;
    connection->idle_ms = 0;
    connection_wake(connection);
    if (result <= 0 && connection->stream->problem != NULL && !connection->input_ended) {
        logger_warn_limited("closing the connection from %s: %s",
                            address_format(connection->stream->peer).text,
                            connection->stream->problem);
        connection->server->counters.tls_failures++;
    }
    if (result <= 0 || connection->input_ended) {
        intake_end(connection);
    } else if (receive->into != NULL) {
        transfer_note_received(connection, result);
        note_arrival(connection, result);
    } else {
        pack_bytes(&connection->intake.unread, take(connection, slice_of(bytes, result)));
    }
}

static void start_receive(struct connection *connection)
{
    const struct intake *intake = &connection->intake;
    int64_t room = intake->capacity_bytes - intake->arrived_bytes;
    int64_t gather_ns = connection->server->options.gather_ns;

    /*
     * When little of the frame is left, a lent buffer is better, because the same receive can then
     * bring the next frames too.
     */
    connection->receive = (struct stream_receive){.done = on_received};
    if (room >= SMALL_FRAME_BYTES) {
        connection->receive.into = intake->frame + intake->arrived_bytes;
        connection->receive.capacity = room;
    }
    if (intake->prefix_bytes == 0 && pace_allows_gathering(&connection->pace, gather_ns))
        connection->receive.may_wait_ns = gather_ns;
    connection->receiving = true;
    transfer_receive(connection);
}

void intake_advance(struct connection *connection)
{
    byte_vector *unread = &connection->intake.unread;

    if (connection->receiving)
        return;
    if (unread->count > 0) {
        size_t left = take(connection, packed(unread)).size;

        VECTOR_DROP_FIRST(unread, unread->count - left);
        if (left == 0)
            VECTOR_FREE(unread);
    }
    if (connection->input_ended)
        intake_clear(connection);
    else if (unread->count == 0 && !timer_is_running(&connection->pause))
        start_receive(connection);
}
