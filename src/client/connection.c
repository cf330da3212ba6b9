/*
 * A connection has at most one send and one receive in flight. Requests go into `filling` while
 * `sending` is with the stream, and the two change places at each flush.
 *
 * The stream's completions point into the connection, so a closed one is freed only by the last of
 * them.
 */
#include "millrace/client/connection.h"

#include "millrace/base/bytes.h"
#include "millrace/net/address.h"
#include "request_buffer.h"

enum { MAX_REPLY_BYTES = 256 * MIB };

struct client_connection {
    struct client_context *context;        /* NULL once closed while connecting */
    struct client_connection_owner *owner; /* NULL once failed or closed */
    union address address;
    struct stream *stream;
    struct dial dial;
    struct stream_receive receive;
    struct stream_send send;
    bool is_connecting, is_receiving, is_sending, is_open, is_closed, has_timed_out;

    struct request_buffer filling, sending;
    struct task flush;
    byte_vector partial_frame;

    const struct kafka_api *api; /* of the requests in flight */
    int16_t versions[API_COUNT]; /* the newest that both sides speak, or -1 */
    /* These count only requests that expect a reply. `requests` is the next correlation id. */
    uint32_t requests, replies;
    struct timer watchdog;
    int64_t progress_ns; /* the timeout runs from here */
};

static int16_t oldest_usable_version(enum api_key key)
{
    switch (key) {
    case API_PRODUCE:
        return 3; /* the first with record batches of format 2 */
    case API_FETCH:
    case API_METADATA: /* From version 4, a client can ask about a topic without creating it. */
        return 4;
    case API_LIST_OFFSETS:
        return 1;
    default:
        return 0;
    }
}

bool broker_refused(struct error *error, int code, struct slice message)
{
    return error_set(error, "%s (error %d)%s%.*s", kafka_error_name(code), code,
                     message.size > 0 ? ": " : "", SLICE_PRINT(message));
}

/* Tells the owner, unless it has been told already or has closed the connection. */
static void fail(struct client_connection *connection, struct error *error)
{
    struct client_connection_owner *owner = connection->owner;

    connection->owner = NULL;
    error_prefix(error, "broker %s", address_format(connection->address).text);
    if (owner != NULL)
        owner->failed(owner, error);
}

static void fail_with(struct client_connection *connection, int code, const char *text)
{
    struct error error;

    error_describe(&error, code, "%s", text);
    fail(connection, &error);
}

/* Frees a closed connection once nothing is in flight. Returns whether it is closed. */
static bool free_if_closed(struct client_connection *connection)
{
    if (!connection->is_closed || connection->is_connecting || connection->is_receiving ||
        connection->is_sending)
        return connection->is_closed;
    if (connection->stream != NULL)
        connection->stream->close(connection->stream);
    if (connection->context != NULL)
        connection->context->open_count--;
    request_buffer_free(&connection->filling);
    request_buffer_free(&connection->sending);
    VECTOR_FREE(&connection->partial_frame);
    free(connection);
    return true;
}

bool client_connection_is_waiting(const struct client_connection *connection)
{
    return connection->is_connecting || connection->is_sending ||
           connection->replies != connection->requests;
}

bool client_connection_has_timed_out(const struct client_connection *connection)
{
    return connection->has_timed_out;
}

/*
 * Restarts the timeout. A running timer is left alone, and on_watchdog sets it again for the time
 * that remains. That saves moving the timer for every reply.
 */
static void note_progress(struct client_connection *connection)
{
    connection->progress_ns = loop_now_ns(connection->context->loop);
    if (connection->watchdog.slot == 0)
        timer_start(connection->context->loop, &connection->watchdog,
                    connection->context->timeout_ms);
}

static void on_watchdog(struct timer *timer)
{
    struct client_connection *connection = CONTAINER_OF(timer, struct client_connection, watchdog);
    struct client_context *context = connection->context;
    int64_t deadline_ns = connection->progress_ns + context->timeout_ms * NS_PER_MS;
    struct error error;

    if (!client_connection_is_waiting(connection))
        return;
    if (loop_now_ns(context->loop) < deadline_ns) {
        timer_start_at(context->loop, timer, deadline_ns);
        return;
    }
    connection->has_timed_out = true;
    error_describe(&error, 0, "no answer to %s in %g s",
                   connection->is_connecting ? "connecting" : connection->api->name,
                   (double)context->timeout_ms / 1000);
    fail(connection, &error);
}

static void flush(struct task *task)
{
    struct client_connection *connection = CONTAINER_OF(task, struct client_connection, flush);
    struct request_buffer full = connection->filling;

    if (connection->is_sending || full.pieces.count == 0)
        return;
    connection->filling = connection->sending;
    connection->sending = full;
    request_buffer_seal(&connection->sending);
    connection->send.pieces = full.pieces.items;
    connection->send.piece_count = full.pieces.count;
    connection->is_sending = true;
    connection->stream->send(connection->stream, &connection->send);
}

static void on_sent(struct stream_send *send, int result)
{
    struct client_connection *connection = CONTAINER_OF(send, struct client_connection, send);

    connection->is_sending = false;
    if (free_if_closed(connection) || connection->owner == NULL)
        return;
    request_buffer_clear(&connection->sending);
    /* While a reply is awaited only a reply is progress, but with acks=0 none will come. */
    if (connection->replies == connection->requests)
        note_progress(connection);
    if (result < 0)
        fail_with(connection, -result, "cannot send");
    else if (connection->filling.pieces.count > 0)
        loop_defer(connection->context->loop, &connection->flush);
    else if (connection->is_open && connection->owner->drained != NULL)
        connection->owner->drained(connection->owner);
}

void client_connection_send(struct client_connection *connection, enum api_key key,
                            const void *request, bool expects_reply)
{
    const struct kafka_api *api = kafka_api_find(key);
    struct wire_writer *writer = &connection->context->scratch;
    struct request_header header = {.api_key = key,
                                    .api_version = connection->versions[api - kafka_apis],
                                    .correlation_id = (int32_t)connection->requests,
                                    .client_id = slice_of_text(connection->context->client_id)};
    struct error error;

    CHECK(loop_is_current(connection->context->loop));
    if (connection->owner == NULL)
        return;
    if (header.api_version < 0) {
        error_describe(&error, 0, "it offers no version of %s from %d to %d", api->name,
                       oldest_usable_version(key), api->max_version);
        fail(connection, &error);
        return;
    }
    CHECK(connection->api == api || connection->replies == connection->requests);
    wire_writer_clear(writer);
    CHECK(request_encode(writer, &header, request));
    request_buffer_add(&connection->filling, writer);
    if (!client_connection_is_waiting(connection))
        note_progress(connection);
    connection->api = api;
    connection->requests += expects_reply;
    loop_defer(connection->context->loop, &connection->flush);
}

bool client_connection_decode(const struct client_connection *connection, struct slice frame,
                              struct arena *arena, void *response, struct error *error)
{
    struct wire_reader reader = wire_reader_of(frame, arena, MAX_REPLY_BYTES);
    int16_t version = connection->versions[connection->api - kafka_apis];
    int32_t correlation_id;

    return response_decode(&reader, connection->api, version, &correlation_id, response) ||
           error_set(error, "its answer to %s is malformed: %s %s", connection->api->name,
                     reader.field, reader.problem);
}

static void choose_versions(struct client_connection *connection,
                            const struct api_versions_response *response)
{
    memset(connection->versions, -1, sizeof(connection->versions));
    VECTOR_EACH(supported, &response->api_keys) {
        const struct kafka_api *api = kafka_api_find(supported->api_key);

        if (api == NULL)
            continue;

        int16_t newest = MIN(supported->max_version, api->max_version);

        if (newest >= supported->min_version && newest >= oldest_usable_version(api->key))
            connection->versions[api - kafka_apis] = newest;
    }
}

/* Handles the first reply, which is to ApiVersions. */
static bool finish_opening(struct client_connection *connection, struct slice frame,
                           struct error *error)
{
    struct api_versions_response response;
    struct arena arena = {0};

    connection->is_open =
        client_connection_decode(connection, frame, &arena, &response, error) &&
        (response.error_code == KAFKA_NONE ||
         broker_refused(error, response.error_code, slice_of_text("ApiVersions")));
    if (connection->is_open) {
        choose_versions(connection, &response);
        connection->owner->opened(connection->owner);
    }
    arena_free(&arena);
    return connection->is_open;
}

static bool take_frame(struct client_connection *connection, struct slice frame,
                       struct error *error)
{
    if (connection->replies == connection->requests ||
        (uint32_t)load_i32(frame.data) != connection->replies)
        return error_set(error, "it sent a reply that matches no request");
    connection->replies++;
    note_progress(connection);
    return connection->is_open ? connection->owner->replied(connection->owner, frame, error)
                               : finish_opening(connection, frame, error);
}

/* Handles the whole frames at the front of `bytes`, and leaves the rest there. */
static bool take_frames(struct client_connection *connection, struct slice *bytes,
                        struct error *error)
{
    while (connection->owner != NULL && bytes->size >= FRAME_PREFIX_BYTES) {
        int32_t size = load_i32(bytes->data);

        if (size < (int32_t)sizeof(int32_t) || size > MAX_REPLY_BYTES)
            return error_set(error,
                             "it announced a reply of %d bytes, so it may not be a "
                             "plaintext Kafka listener",
                             size);
        if (bytes->size - FRAME_PREFIX_BYTES < (size_t)size)
            break;
        if (!take_frame(connection, slice_of(bytes->data + FRAME_PREFIX_BYTES, size), error))
            return false;
        *bytes = slice_skip(*bytes, FRAME_PREFIX_BYTES + size);
    }
    return true;
}

/*
 * Usually the stream lends its own buffer, and replies are handled there. Once a frame is
 * incomplete and its size is known, the rest is received straight into `partial_frame`, which saves
 * a copy of a large fetch.
 */
static void receive(struct client_connection *connection)
{
    byte_vector *partial = &connection->partial_frame;

    connection->receive.into = NULL;
    if (partial->count >= FRAME_PREFIX_BYTES) {
        connection->receive.capacity =
            FRAME_PREFIX_BYTES + load_i32(partial->items) - partial->count;
        VECTOR_RESERVE(partial, connection->receive.capacity);
        connection->receive.into = partial->items + partial->count;
    }
    connection->is_receiving = true;
    connection->stream->receive(connection->stream, &connection->receive);
}

static bool take_bytes(struct client_connection *connection, struct slice bytes,
                       struct error *error)
{
    byte_vector *partial = &connection->partial_frame;

    if (partial->count == 0) {
        if (!take_frames(connection, &bytes, error))
            return false;
        pack_bytes(partial, bytes);
        return true;
    }
    if (connection->receive.into == NULL)
        pack_bytes(partial, bytes);
    else
        partial->count += bytes.size;
    bytes = packed(partial);
    if (!take_frames(connection, &bytes, error))
        return false;
    if (bytes.size < partial->count)
        VECTOR_DROP_FIRST(partial, partial->count - bytes.size);
    return true;
}

static void on_received(struct stream_receive *operation, const uint8_t *bytes, int64_t result)
{
    struct client_connection *connection =
        CONTAINER_OF(operation, struct client_connection, receive);
    struct error error;

    connection->is_receiving = false;
    if (free_if_closed(connection) || connection->owner == NULL)
        return;
    if (result <= 0 && connection->stream->problem != NULL)
        fail_with(connection, 0, connection->stream->problem);
    else if (result < 0)
        fail_with(connection, (int)-result, "cannot receive");
    else if (result == 0)
        /*
         * A TLS or SASL listener hangs up on the first or second request of a client that does not
         * use its protocol.
         */
        fail_with(connection, 0,
                  connection->replies > 1 ? "it closed the connection"
                                          : "it closed the connection; check security.protocol");
    else if (!take_bytes(connection, slice_of(bytes, result), &error))
        fail(connection, &error);
    else if (connection->owner != NULL)
        receive(connection);
}

static void on_connected(struct dial *dial, struct stream *stream, const struct error *cause)
{
    struct client_connection *connection = CONTAINER_OF(dial, struct client_connection, dial);
    struct api_versions_request request = api_versions_request_defaults();

    connection->is_connecting = false;
    connection->stream = stream;
    if (free_if_closed(connection))
        return;
    if (stream == NULL) {
        struct error error = *cause;

        fail(connection, &error);
        return;
    }
    client_connection_send(connection, API_API_VERSIONS, &request, true);
    receive(connection);
}

struct client_connection *client_connection_open(struct client_context *context,
                                                 const struct remote *remote,
                                                 struct client_connection_owner *owner)
{
    struct client_connection *connection = NEW(struct client_connection);

    CHECK(loop_is_current(context->loop));
    *connection = (struct client_connection){
        .context = context,
        .owner = owner,
        .address = remote->address,
        .dial = {.loop = context->loop,
                 .hasher = context->loop,
                 .credentials = context->credentials,
                 .done = on_connected},
        .receive.done = on_received,
        .send.done = on_sent,
        .is_connecting = true,
        .flush.run = flush,
        .watchdog.fire = on_watchdog,
    };
    context->open_count++;
    note_progress(connection);
    dial_start(&connection->dial, remote);
    return connection;
}

void client_connection_close(struct client_connection *connection)
{
    if (connection == NULL)
        return;
    CHECK(loop_is_current(connection->context->loop));
    timer_stop(connection->context->loop, &connection->watchdog);
    loop_cancel(connection->context->loop, &connection->flush);
    connection->owner = NULL;
    connection->is_closed = true;
    if (connection->stream != NULL)
        connection->stream->shut_down(connection->stream);
    /*
     * A connect in progress cannot be cancelled and may take minutes. The connection leaves its
     * context, so that the context's owner need not wait for it.
     */
    if (connection->is_connecting && !dial_cancel(&connection->dial)) {
        connection->context->open_count--;
        connection->context = NULL;
    }
    free_if_closed(connection);
}
