/*
 * A TCP connection as a stream. A send completes only once its last byte has been transmitted, so
 * the stack holds nothing afterwards but what is in flight. If a peer stops reading, its replies
 * therefore stay charged to the caller's memory budget, and do not pile up here.
 */
#include "queue.h"

#include <errno.h>

struct dpdk_stream {
    struct stream stream;
    struct dpdk_queue *queue;
    struct tcp_connection *connection;
    struct task advance; /* for what can complete without an event from the stack */
    struct stream_open *opening;
    struct stream_receive *receive;
    struct stream_send *send;
    int64_t send_bytes;
    bool send_is_truncated; /* a shutdown discarded some of the send's bytes */
    bool is_shut_down;
    LIST_ENTRY(dpdk_stream) link;
};

static struct dpdk_stream *self_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct dpdk_stream, stream);
}

static bool can_complete_receive(const struct dpdk_stream *self)
{
    struct tcp_status status = tcp_status(self->connection);

    return tcp_filled_bytes(self->connection) > 0 || status.has_input || status.input_has_ended ||
           status.failure != 0 || self->is_shut_down;
}

static void start_receive(struct stream *stream, struct stream_receive *receive)
{
    struct dpdk_stream *self = self_of(stream);

    CHECK(loop_is_current(self->queue->loop));
    CHECK(self->receive == NULL);
    self->receive = receive;
    if (receive->into != NULL)
        tcp_fill(self->connection, receive->into, receive->capacity);
    if (can_complete_receive(self))
        loop_defer(self->queue->loop, &self->advance);
}

static void complete_receive(struct dpdk_stream *self)
{
    struct stream_receive *receive = self->receive;
    struct slice bytes = receive->into != NULL
                             ? slice_of(receive->into, tcp_end_fill(self->connection))
                             : tcp_read(self->connection);

    self->receive = NULL;
    receive->done(receive, bytes.data,
                  bytes.size > 0 ? (int64_t)bytes.size : tcp_status(self->connection).failure);
}

static void start_send(struct stream *stream, struct stream_send *send)
{
    struct dpdk_stream *self = self_of(stream);

    CHECK(loop_is_current(self->queue->loop));
    CHECK(self->send == NULL);
    self->send = send;
    self->send_bytes = send->sent_bytes = 0;
    self->send_is_truncated = self->is_shut_down;
    for (size_t i = 0; i < send->piece_count; i++) {
        CHECK(send->pieces[i].buffer != NULL);
        tcp_send(self->connection, send->pieces[i]);
        self->send_bytes += send->pieces[i].size_bytes;
    }
    if (self->is_shut_down || tcp_status(self->connection).failure != 0)
        loop_defer(self->queue->loop, &self->advance);
}

static void advance_send(struct dpdk_stream *self)
{
    struct stream_send *send = self->send;
    struct tcp_status status = tcp_status(self->connection);
    int failure = self->send_is_truncated ? -EPIPE : status.failure;

    if (failure == 0)
        send->sent_bytes = self->send_bytes - status.unsent_bytes;
    if (failure == 0 && status.unsent_bytes > 0)
        return;
    self->send = NULL;
    send->done(send, failure);
}

static void shut_down(struct stream *stream)
{
    struct dpdk_stream *self = self_of(stream);

    self->is_shut_down = true;
    self->send_is_truncated |= tcp_status(self->connection).unsent_bytes > 0;
    tcp_end_output(self->connection);
    loop_defer(self->queue->loop, &self->advance);
}

static void release(struct dpdk_stream *self)
{
    tcp_close(self->connection);
    LIST_REMOVE(self, link);
    free(self);
}

static void close_stream(struct stream *stream)
{
    struct dpdk_stream *self = self_of(stream);

    CHECK(loop_is_current(self->queue->loop));
    CHECK(self->receive == NULL && self->send == NULL);
    loop_cancel(self->queue->loop, &self->advance);
    release(self);
}

static void advance_opening(struct dpdk_stream *self)
{
    struct stream_open *open = self->opening;
    struct tcp_status status = tcp_status(self->connection);

    if (status.is_opening)
        return;
    self->opening = NULL;
    if (status.failure != 0)
        close_stream(&self->stream);
    open->done(open, status.failure != 0 ? NULL : &self->stream, status.failure);
}

void stream_advance(struct dpdk_stream *stream)
{
    /*
     * The receive's callback may free the stream, but only if no send is in flight. So this is read
     * first, and the stream is touched afterwards only if it was sending.
     */
    bool is_sending = stream->send != NULL;

    if (stream->opening != NULL) {
        advance_opening(stream);
        return;
    }
    if (stream->receive != NULL && can_complete_receive(stream))
        complete_receive(stream);
    if (is_sending)
        advance_send(stream);
}

static void run_advance(struct task *task)
{
    stream_advance(CONTAINER_OF(task, struct dpdk_stream, advance));
}

struct stream *stream_wrap(struct dpdk_queue *queue, struct tcp_connection *connection)
{
    struct dpdk_stream *self = NEW(struct dpdk_stream);
    struct tcp_flow flow = tcp_status(connection).flow;
    union address peer = {.v4 = {.sin_family = AF_INET,
                                 .sin_port = htons(flow.remote_port),
                                 .sin_addr = {htonl(flow.remote_address)}}};

    self->stream = (struct stream){.peer = peer,
                                   .receive = start_receive,
                                   .send = start_send,
                                   .shut_down = shut_down,
                                   .close = close_stream,
                                   .sends_only_buffers = true};
    self->queue = queue;
    self->connection = connection;
    self->advance.run = run_advance;
    LIST_INSERT_HEAD(&queue->streams, self, link);
    tcp_set_user(connection, self);
    return &self->stream;
}

struct dpdk_queue *stream_queue(struct stream *stream)
{
    return stream->close == close_stream ? self_of(stream)->queue : NULL;
}

void stream_connect(struct dpdk_queue *queue, struct tcp_connection *connection,
                    struct stream_open *open)
{
    self_of(stream_wrap(queue, connection))->opening = open;
}

void streams_abandon(struct dpdk_queue *queue)
{
    for (struct dpdk_stream *each = LIST_FIRST(&queue->streams), *next; each != NULL; each = next) {
        next = LIST_NEXT(each, link);
        release(each);
    }
}
