/*
 * Cuts a connection's bytes into frames. Small ones are copied out of the stream's lent buffer;
 * the rest of a large one is received in place. A frame's buffer grows as its bytes arrive, so a
 * size that is only claimed costs little.
 */
#include "connection.h"
#include "millrace/base/bytes.h"
#include "millrace/base/logger.h"

enum {
    MAX_EXCHANGES = 256,
    FRAME_MIN_BYTES = 8,
    /* Up to this size, a frame that starts briskly gets its whole buffer at once and is never
       moved. */
    USUAL_FRAME_BYTES = 2 * MIB,
    GROWTH_PER_BYTE = 256,
};

void intake_clear(struct connection *connection)
{
    struct server *server = connection->server;
    struct intake *intake = &connection->intake;

    if (intake->frame_bytes > 0)
        TAILQ_REMOVE(&server->arriving, connection, arriving_link);
    server->arriving_bytes -= intake->capacity_bytes;
    server_charge(server, -intake->capacity_bytes, 0);
    free(intake->frame);
    *intake = (struct intake){.unread = intake->unread};
}

void intake_end(struct connection *connection)
{
    connection->input_ended = true;
    connection_wake(connection);
}

static bool has_room(const struct connection *connection, int64_t extra_bytes)
{
    const struct server *server = connection->server;
    int64_t budget = server->options.request_budget_bytes,
            frame_bytes = connection->intake.frame_bytes;
    int64_t total = server->request_bytes + extra_bytes;

    if (connection->trusted && connection->exchange_count <= 1)
        return true;
    /* Huge frames cannot crowd out usual ones, nor those a quiet client's small one. */
    if (frame_bytes <= SMALL_FRAME_BYTES && connection->exchange_count == 0)
        return total <= 2 * budget;
    if (total <= (frame_bytes <= USUAL_FRAME_BYTES ? budget : budget / 2))
        return true;
    /* Unfinished frames could hold the whole budget and wait for each other, so the oldest goes on.
     */
    return connection == TAILQ_FIRST(&server->arriving) &&
           server->request_bytes - server->arriving_bytes <= budget / 2;
}

static bool grow(struct connection *connection, int64_t bytes_at_hand)
{
    struct intake *intake = &connection->intake;
    int64_t needed = intake->arrived_bytes + bytes_at_hand;
    int64_t capacity =
        MIN(intake->frame_bytes, MAX(2 * needed, MIN(needed * GROWTH_PER_BYTE, USUAL_FRAME_BYTES)));
    int64_t extra = capacity - intake->capacity_bytes;

    if (!has_room(connection, extra)) {
        server_starve(connection);
        return false;
    }
    connection->server->arriving_bytes += extra;
    server_charge(connection->server, extra, 0);
    intake->frame = memory_resize(intake->frame, capacity);
    intake->capacity_bytes = capacity;
    return true;
}

static void note_arrival(struct connection *connection, int64_t size)
{
    struct intake *intake = &connection->intake;

    intake->arrived_bytes += size;
    if (intake->arrived_bytes < intake->frame_bytes)
        return;
    TAILQ_REMOVE(&connection->server->arriving, connection, arriving_link);
    connection->server->arriving_bytes -= intake->frame_bytes;
    connection_queue(connection, intake->frame, intake->frame_bytes);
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

/* An old client sends its login as bare tokens, which may be tiny. */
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
    TAILQ_INSERT_TAIL(&connection->server->arriving, connection, arriving_link);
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

/* Returns what it had no room for. */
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
    connection->idle_ms = 0;
    connection_wake(connection);
    if (result <= 0 && connection->stream->problem != NULL && !connection->input_ended) {
        logger_warn_limited("closing the connection from %s: %s",
                            address_format(connection->stream->peer).text,
                            connection->stream->problem);
        connection->server->counters.tls_failures++;
    }
    if (result <= 0 || connection->input_ended)
        intake_end(connection);
    else if (receive->into != NULL)
        note_arrival(connection, result);
    else
        pack_bytes(&connection->intake.unread, take(connection, slice_of(bytes, result)));
}

static void start_receive(struct connection *connection)
{
    const struct intake *intake = &connection->intake;
    int64_t room = intake->capacity_bytes - intake->arrived_bytes;

    /* A lent buffer may bring the next frames too, so it also serves for the last of this one. */
    connection->receive = (struct stream_receive){.done = on_received};
    if (room >= SMALL_FRAME_BYTES) {
        connection->receive.into = intake->frame + intake->arrived_bytes;
        connection->receive.capacity = room;
    }
    connection->receiving = true;
    connection->stream->receive(connection->stream, &connection->receive);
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
