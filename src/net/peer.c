/*
 * Resolves a broker's name, connects, and then moves frames, on the owner's loop. Events defer
 * `advance`, which starts whatever I/O is due. A closed peer frees itself once nothing is in
 * flight.
 */
#include "millrace/net/peer.h"

#include "millrace/base/bytes.h"
#include "millrace/base/packing.h"

/* The frame's buffer is reused, but is freed after a few small frames in a row. */
enum { QUIET_FRAME_BYTES = KIB, QUIET_FRAMES = 4 };

struct peer {
    struct peer_options options;
    struct task advance;
    struct timer deadline;
    int64_t timeout_ms;
    int64_t in_flight;
    bool failed;
    bool closed;
    bool is_shut_down;

    struct job resolving;
    bool resolved;
    struct remote remote;
    struct error error;
    struct dial dial;
    struct stream *stream;

    byte_vector unsent;
    struct piece piece; /* has a buffer while it is being sent */
    struct stream_send send;

    int64_t replies_due;
    struct stream_receive receive;
    bool receiving;
    bool is_lent; /* the owner has the frame */
    uint8_t prefix[sizeof(int32_t)];
    size_t prefix_bytes;
    byte_vector frame;
    size_t frame_bytes;
    int quiet_frames;
    char host[];
};

static void wake(struct peer *peer)
{
    loop_defer(peer->options.loop, &peer->advance);
}

static void fail(struct peer *peer, const char *reason)
{
    bool is_news = !peer->failed && !peer->closed;

    peer->failed = true;
    wake(peer);
    if (is_news)
        peer->options.failed(peer->options.owner, reason);
}

static void on_deadline(struct timer *timer)
{
    fail(CONTAINER_OF(timer, struct peer, deadline), "it did not answer in time");
}

static void on_connected(struct dial *dial, struct stream *stream, const struct error *error)
{
    struct peer *peer = CONTAINER_OF(dial, struct peer, dial);

    peer->in_flight--;
    peer->stream = stream;
    wake(peer);
    if (stream == NULL)
        fail(peer, error->text);
}

static void resolve(struct job *job, struct loop *loop)
{
    struct peer *peer = CONTAINER_OF(job, struct peer, resolving);

    (void)loop;
    peer->resolved = remote_resolve(peer->host, peer->options.port, &peer->remote, &peer->error);
}

static void on_resolved(struct job *job)
{
    struct peer *peer = CONTAINER_OF(job, struct peer, resolving);

    if (peer->resolved && !peer->closed && !peer->failed) {
        dial_start(&peer->dial, &peer->remote);
        return;
    }
    peer->in_flight--;
    fail(peer, peer->error.text);
}

static void on_sent(struct stream_send *send, int result)
{
    struct peer *peer = CONTAINER_OF(send, struct peer, send);

    peer->in_flight--;
    buffer_release(peer->piece.buffer);
    peer->piece.buffer = NULL;
    wake(peer);
    if (result < 0)
        fail(peer, strerror(-result));
}

static void start_send(struct peer *peer)
{
    peer->piece =
        (struct piece){buffer_create(peer->unsent.count), -1, 0, (int64_t)peer->unsent.count};
    memcpy(peer->piece.buffer->data, peer->unsent.items, peer->unsent.count);
    VECTOR_FREE(&peer->unsent);
    peer->send = (struct stream_send){&peer->piece, 1, .done = on_sent};
    peer->in_flight++;
    peer->stream->send(peer->stream, &peer->send);
}

static void begin_frame(struct peer *peer)
{
    int32_t size = load_i32(peer->prefix);

    if (size < (int32_t)sizeof(int32_t) || size > peer->options.max_frame_bytes) {
        fail(peer, "its reply has an impossible size");
        return;
    }
    peer->frame_bytes = size;
    peer->quiet_frames =
        size <= QUIET_FRAME_BYTES ? MIN(peer->quiet_frames + 1, QUIET_FRAMES + 1) : 0;
    if (peer->quiet_frames == QUIET_FRAMES || peer->frame.capacity < peer->frame_bytes)
        VECTOR_FREE(&peer->frame);
    VECTOR_RESERVE(&peer->frame, peer->frame_bytes);
}

static void end_frame(struct peer *peer)
{
    peer->is_lent = true;
    peer->replies_due--;
    timer_stop(peer->options.loop, &peer->deadline);
    peer->options.received(peer->options.owner, packed(&peer->frame));
}

static void on_received(struct stream_receive *receive, const uint8_t *bytes, int64_t result)
{
    struct peer *peer = CONTAINER_OF(receive, struct peer, receive);

    (void)bytes;
    peer->in_flight--;
    peer->receiving = false;
    wake(peer);
    if (result <= 0 || peer->closed || peer->failed) {
        const char *cause = result < 0 ? strerror((int)-result) : "it closed the connection";

        fail(peer, peer->stream->problem ?: cause);
        return;
    }
    /* The deadline starts again with each receive, so that a large reply may cross a slow link. */
    timer_start(peer->options.loop, &peer->deadline, peer->timeout_ms);
    if (peer->frame_bytes == 0 && (peer->prefix_bytes += result) == sizeof(peer->prefix))
        begin_frame(peer);
    else if (peer->frame_bytes > 0 && (peer->frame.count += result) == peer->frame_bytes)
        end_frame(peer);
}

static void start_receive(struct peer *peer)
{
    if (peer->frame_bytes == 0)
        peer->receive =
            (struct stream_receive){.into = peer->prefix + peer->prefix_bytes,
                                    .capacity = sizeof(peer->prefix) - peer->prefix_bytes,
                                    .done = on_received};
    else
        peer->receive = (struct stream_receive){.into = peer->frame.items + peer->frame.count,
                                                .capacity = peer->frame_bytes - peer->frame.count,
                                                .done = on_received};
    peer->receiving = true;
    peer->in_flight++;
    peer->stream->receive(peer->stream, &peer->receive);
}

static void shut_down_or_free(struct peer *peer)
{
    timer_stop(peer->options.loop, &peer->deadline);
    if (peer->dial.state != NULL)
        dial_cancel(&peer->dial);
    if (peer->stream != NULL && !peer->is_shut_down) {
        peer->stream->shut_down(peer->stream);
        peer->is_shut_down = true;
    }
    if (!peer->closed || peer->in_flight > 0)
        return;
    if (peer->stream != NULL)
        peer->stream->close(peer->stream);
    --*peer->options.open_count;
    VECTOR_FREE(&peer->unsent);
    VECTOR_FREE(&peer->frame);
    free(peer);
}

static void advance(struct task *task)
{
    struct peer *peer = CONTAINER_OF(task, struct peer, advance);
    bool awaits_reply = peer->replies_due > 0 && !peer->is_lent;

    if (peer->closed || peer->failed) {
        shut_down_or_free(peer);
        return;
    }
    if (awaits_reply && !timer_is_running(&peer->deadline))
        timer_start(peer->options.loop, &peer->deadline, peer->timeout_ms);
    if (peer->stream != NULL && peer->piece.buffer == NULL && peer->unsent.count > 0)
        start_send(peer);
    if (peer->stream != NULL && awaits_reply && !peer->receiving)
        start_receive(peer);
}

struct peer *peer_open(const struct peer_options *options)
{
    struct peer *peer = memory_zeroed(1, sizeof(*peer) + strlen(options->host) + 1);

    peer->options = *options;
    peer->advance.run = advance;
    peer->deadline.fire = on_deadline;
    peer->resolving = (struct job){.work = resolve, .done = on_resolved};
    peer->dial = (struct dial){
        .loop = options->loop,
        .hasher = options->resolver,
        .credentials = options->credentials,
        .done = on_connected,
    };
    peer->in_flight = 1;
    memcpy(peer->host, options->host, strlen(options->host) + 1);
    ++*options->open_count;
    loop_start_job(options->loop, options->resolver, &peer->resolving);
    return peer;
}

void peer_send(struct peer *peer, struct slice frame, int64_t timeout_ms)
{
    pack_bytes(&peer->unsent, frame);
    peer->replies_due++;
    peer->timeout_ms = timeout_ms;
    wake(peer);
}

void peer_next(struct peer *peer)
{
    peer->is_lent = false;
    peer->prefix_bytes = peer->frame_bytes = peer->frame.count = 0;
    wake(peer);
}

void peer_close(struct peer *peer)
{
    if (peer == NULL)
        return;
    peer->closed = true;
    wake(peer);
}
