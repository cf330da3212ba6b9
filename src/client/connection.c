#include "millrace/client/connection.h"

#include "millrace/base/bytes.h"
#include "millrace/net/address.h"
#include "outbox.h"

enum { MAX_REPLY_BYTES = 256 * MIB };

struct link {
    struct link_group *group; /* NULL once closed while connecting */
    struct link_owner *owner; /* NULL once failed or closed */
    union address address;
    struct stream *stream;
    struct dial dial;
    struct stream_receive receive;
    struct stream_send send;
    bool is_connecting, is_receiving, is_sending, is_open, is_closed;

    struct outbox filling, sending;
    struct task flush;
    byte_vector partial_frame;

    const struct kafka_api *api; /* of the requests in flight */
    int16_t versions[API_COUNT]; /* the newest that both sides speak, or -1 */
    uint32_t requests, replies;  /* of those that expect a reply; they are its correlation id */
    struct timer watchdog;
    int64_t progress_ns;
};

static int16_t oldest_usable_version(enum api_key key)
{
    switch (key) {
    case API_PRODUCE:
        return 3; /* batches of format 2 */
    case API_FETCH:
    case API_METADATA: /* asking about a topic no longer creates it */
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

static void fail(struct link *link, struct error *error)
{
    struct link_owner *owner = link->owner;

    link->owner = NULL;
    error_prefix(error, "broker %s", address_format(link->address).text);
    if (owner != NULL)
        owner->failed(owner, error);
}

static void fail_with(struct link *link, int code, const char *text)
{
    struct error error;

    error_describe(&error, code, "%s", text);
    fail(link, &error);
}

/* Frees a closed link once nothing is in flight. Returns whether it is closed. */
static bool reap(struct link *link)
{
    if (!link->is_closed || link->is_connecting || link->is_receiving || link->is_sending)
        return link->is_closed;
    if (link->stream != NULL)
        link->stream->close(link->stream);
    if (link->group != NULL)
        link->group->open_count--;
    outbox_free(&link->filling);
    outbox_free(&link->sending);
    VECTOR_FREE(&link->partial_frame);
    free(link);
    return true;
}

static bool is_waiting(const struct link *link)
{
    return link->is_connecting || link->is_sending || link->replies != link->requests;
}

static void note_progress(struct link *link)
{
    link->progress_ns = loop_now_ns(link->group->loop);
    if (link->watchdog.slot == 0)
        timer_start(link->group->loop, &link->watchdog, link->group->timeout_ms);
}

static void on_watchdog(struct timer *timer)
{
    struct link *link = CONTAINER_OF(timer, struct link, watchdog);
    struct link_group *group = link->group;
    int64_t deadline_ns = link->progress_ns + group->timeout_ms * NS_PER_MS;
    struct error error;

    if (!is_waiting(link))
        return;
    if (loop_now_ns(group->loop) < deadline_ns) {
        timer_start_at(group->loop, timer, deadline_ns);
        return;
    }
    error_describe(&error, 0, "no answer to %s in %g s",
                   link->is_connecting ? "connecting" : link->api->name,
                   (double)group->timeout_ms / 1000);
    fail(link, &error);
}

static void flush(struct task *task)
{
    struct link *link = CONTAINER_OF(task, struct link, flush);
    struct outbox full = link->filling;

    if (link->is_sending || full.pieces.count == 0)
        return;
    link->filling = link->sending;
    link->sending = full;
    outbox_seal(&link->sending);
    link->send.pieces = full.pieces.items;
    link->send.piece_count = full.pieces.count;
    link->is_sending = true;
    link->stream->send(link->stream, &link->send);
}

static void on_sent(struct stream_send *send, int result)
{
    struct link *link = CONTAINER_OF(send, struct link, send);

    link->is_sending = false;
    if (reap(link) || link->owner == NULL)
        return;
    outbox_clear(&link->sending);
    if (link->replies == link->requests)
        note_progress(link);
    if (result < 0)
        fail_with(link, -result, "cannot send");
    else if (link->filling.pieces.count > 0)
        loop_defer(link->group->loop, &link->flush);
    else if (link->is_open && link->owner->drained != NULL)
        link->owner->drained(link->owner);
}

void link_request(struct link *link, enum api_key key, const void *request, bool expects_reply)
{
    const struct kafka_api *api = kafka_api_find(key);
    struct wire_writer *writer = &link->group->scratch;
    struct request_header header = {key, link->versions[api - kafka_apis], (int32_t)link->requests,
                                    slice_of_text(link->group->client_id)};
    struct error error;

    if (link->owner == NULL)
        return;
    if (header.api_version < 0) {
        error_describe(&error, 0, "it offers no version of %s from %d to %d", api->name,
                       oldest_usable_version(key), api->max_version);
        fail(link, &error);
        return;
    }
    CHECK(link->api == api || link->replies == link->requests);
    wire_writer_clear(writer);
    CHECK(request_encode(writer, &header, request));
    outbox_add(&link->filling, writer);
    if (!is_waiting(link))
        note_progress(link);
    link->api = api;
    link->requests += expects_reply;
    loop_defer(link->group->loop, &link->flush);
}

bool link_decode(const struct link *link, struct slice frame, struct arena *arena, void *response,
                 struct error *error)
{
    struct wire_reader reader = wire_reader_of(frame, arena, MAX_REPLY_BYTES);
    int16_t version = link->versions[link->api - kafka_apis];
    int32_t correlation_id;

    return response_decode(&reader, link->api, version, &correlation_id, response) ||
           error_set(error, "its answer to %s is malformed: %s %s", link->api->name, reader.field,
                     reader.problem);
}

static void choose_versions(struct link *link, const struct api_versions_response *response)
{
    memset(link->versions, -1, sizeof(link->versions));
    VECTOR_EACH(offer, &response->api_keys) {
        const struct kafka_api *api = kafka_api_find(offer->api_key);

        if (api == NULL)
            continue;

        int16_t newest = MIN(offer->max_version, api->max_version);

        if (newest >= offer->min_version && newest >= oldest_usable_version(api->key))
            link->versions[api - kafka_apis] = newest;
    }
}

static bool finish_opening(struct link *link, struct slice frame, struct error *error)
{
    struct api_versions_response response;
    struct arena arena = {0};

    link->is_open = link_decode(link, frame, &arena, &response, error) &&
                    (response.error_code == KAFKA_NONE ||
                     broker_refused(error, response.error_code, slice_of_text("ApiVersions")));
    if (link->is_open) {
        choose_versions(link, &response);
        link->owner->opened(link->owner);
    }
    arena_free(&arena);
    return link->is_open;
}

static bool take_frame(struct link *link, struct slice frame, struct error *error)
{
    if (link->replies == link->requests || (uint32_t)load_i32(frame.data) != link->replies)
        return error_set(error, "it sent a reply that matches no request");
    link->replies++;
    note_progress(link);
    return link->is_open ? link->owner->replied(link->owner, frame, error)
                         : finish_opening(link, frame, error);
}

/* Handles the whole frames at the front of `bytes`, and leaves the rest there. */
static bool take_frames(struct link *link, struct slice *bytes, struct error *error)
{
    while (link->owner != NULL && bytes->size >= FRAME_PREFIX_BYTES) {
        int32_t size = load_i32(bytes->data);

        if (size < (int32_t)sizeof(int32_t) || size > MAX_REPLY_BYTES)
            return error_set(error,
                             "it announced a reply of %d bytes, so it may not be a "
                             "plaintext Kafka listener",
                             size);
        if (bytes->size - FRAME_PREFIX_BYTES < (size_t)size)
            break;
        if (!take_frame(link, slice_of(bytes->data + FRAME_PREFIX_BYTES, size), error))
            return false;
        *bytes = slice_skip(*bytes, FRAME_PREFIX_BYTES + size);
    }
    return true;
}

/* Small replies are read where the stream lends them. The rest of a large one comes in place. */
static void receive(struct link *link)
{
    byte_vector *partial = &link->partial_frame;

    link->receive.into = NULL;
    if (partial->count >= FRAME_PREFIX_BYTES) {
        link->receive.capacity = FRAME_PREFIX_BYTES + load_i32(partial->items) - partial->count;
        VECTOR_RESERVE(partial, link->receive.capacity);
        link->receive.into = partial->items + partial->count;
    }
    link->is_receiving = true;
    link->stream->receive(link->stream, &link->receive);
}

static bool take_bytes(struct link *link, struct slice bytes, struct error *error)
{
    byte_vector *partial = &link->partial_frame;

    if (partial->count == 0) {
        if (!take_frames(link, &bytes, error))
            return false;
        pack_bytes(partial, bytes);
        return true;
    }
    if (link->receive.into == NULL)
        pack_bytes(partial, bytes);
    else
        partial->count += bytes.size;
    bytes = packed(partial);
    if (!take_frames(link, &bytes, error))
        return false;
    if (bytes.size < partial->count)
        VECTOR_DROP_FIRST(partial, partial->count - bytes.size);
    return true;
}

static void on_received(struct stream_receive *operation, const uint8_t *bytes, int64_t result)
{
    struct link *link = CONTAINER_OF(operation, struct link, receive);
    struct error error;

    link->is_receiving = false;
    if (reap(link) || link->owner == NULL)
        return;
    if (result <= 0 && link->stream->problem != NULL)
        fail_with(link, 0, link->stream->problem);
    else if (result < 0)
        fail_with(link, (int)-result, "cannot receive");
    else if (result == 0)
        fail_with(link, 0,
                  link->replies > 1 ? "it closed the connection"
                                    : "it closed the connection; check security.protocol");
    else if (!take_bytes(link, slice_of(bytes, result), &error))
        fail(link, &error);
    else if (link->owner != NULL)
        receive(link);
}

static void on_connected(struct dial *dial, struct stream *stream, const struct error *cause)
{
    struct link *link = CONTAINER_OF(dial, struct link, dial);
    struct api_versions_request request = api_versions_request_defaults();

    link->is_connecting = false;
    link->stream = stream;
    if (reap(link))
        return;
    if (stream == NULL) {
        struct error error = *cause;

        fail(link, &error);
        return;
    }
    link_request(link, API_API_VERSIONS, &request, true);
    receive(link);
}

struct link *link_open(struct link_group *group, const struct remote *remote,
                       struct link_owner *owner)
{
    struct link *link = NEW(struct link);

    *link = (struct link){
        .group = group,
        .owner = owner,
        .address = remote->address,
        .dial = {group->loop, group->loop, group->credentials, on_connected},
        .receive.done = on_received,
        .send.done = on_sent,
        .is_connecting = true,
        .flush.run = flush,
        .watchdog.fire = on_watchdog,
    };
    group->open_count++;
    note_progress(link);
    dial_start(&link->dial, remote);
    return link;
}

void link_close(struct link *link)
{
    if (link == NULL)
        return;
    timer_stop(link->group->loop, &link->watchdog);
    loop_cancel(link->group->loop, &link->flush);
    link->owner = NULL;
    link->is_closed = true;
    if (link->stream != NULL)
        link->stream->shut_down(link->stream);
    /* A connect cannot be cut short and may take minutes, so nobody should wait for it. */
    if (link->is_connecting && !dial_cancel(&link->dial)) {
        link->group->open_count--;
        link->group = NULL;
    }
    reap(link);
}
