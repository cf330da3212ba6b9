/*
 * Accepts, connects, receives and sends by plain system calls. A call that would block is made
 * again once epoll reports the socket. A piece of a file is sent by a worker, because sendfile
 * waits for the disk if a page has been evicted.
 */
#include "reactor.h"

#include <errno.h>
#include <sys/sendfile.h>

/* A worker sends at most this much in one job, so that consumers take turns. */
enum { FILE_STEP_BYTES = 2 * MIB };

static struct reactor_socket *own(struct socket *socket)
{
    return CONTAINER_OF(socket, struct reactor_socket, common);
}

static void await_connection(struct reactor_listener *self)
{
    reactor_call_when_ready(reactor_of(self->common.backend), self->common.descriptor,
                            &self->readiness, &self->readiness.in, &self->input);
}

static void try_accept(struct ready_call *call, int failure)
{
    struct reactor_listener *self = CONTAINER_OF(call, struct reactor_listener, input);
    union address peer = {0};
    socklen_t size = sizeof(peer);
    int result = failure;

    if (result == 0 &&
        (result = accept4(self->common.descriptor, &peer.any, &size, SOCKET_FLAGS)) < 0)
        result = -errno;
    if (result == -EAGAIN) {
        self->readiness.in.would_block = true;
        await_connection(self);
        return;
    }

    struct stream_open *open = self->accepts.items[--self->accepts.count];

    /* This comes first, because the last completion may close the listener. */
    if (self->accepts.count > 0)
        await_connection(self);
    socket_end_accept(self->common.backend, open, peer, result);
}

void reactor_accept(struct kernel_listener *listener, struct stream_open *open)
{
    struct reactor_listener *self = CONTAINER_OF(listener, struct reactor_listener, common);

    self->input.run = try_accept;
    VECTOR_PUSH(&self->accepts, open);
    if (self->accepts.count == 1)
        await_connection(self);
}

void reactor_forget_listener(struct kernel_listener *listener)
{
    struct reactor_listener *self = CONTAINER_OF(listener, struct reactor_listener, common);

    reactor_forget(reactor_of(listener->backend), listener->descriptor, &self->readiness);
    VECTOR_FREE(&self->accepts);
}

static void await_output(struct reactor_socket *self)
{
    reactor_call_when_ready(reactor_of(self->common.backend), self->common.descriptor,
                            &self->readiness, &self->readiness.out, &self->output);
}

static void on_connected(struct ready_call *call, int failure)
{
    struct socket *socket = &CONTAINER_OF(call, struct reactor_socket, output)->common;
    int code = -failure;
    socklen_t size = sizeof(code);

    if (code == 0)
        CHECK(getsockopt(socket->descriptor, SOL_SOCKET, SO_ERROR, &code, &size) == 0);
    socket_end_connect(socket, -code);
}

void reactor_connect(struct socket *socket)
{
    struct reactor_socket *self = own(socket);
    const union address *peer = &socket->stream.peer;

    self->output.run = on_connected;
    self->readiness.out.would_block = true;
    if (connect(socket->descriptor, &peer->any, sizeof(*peer)) == 0 || errno == EINPROGRESS)
        await_output(self);
    else
        reactor_call_soon(reactor_of(socket->backend), &self->output, -errno);
}

static void try_receive(struct ready_call *call, int failure)
{
    struct reactor_socket *self = CONTAINER_OF(call, struct reactor_socket, input);
    struct socket *socket = &self->common;
    uint8_t lent[LENT_BUFFER_BYTES];
    uint8_t *into = socket->receive->into ?: lent;
    size_t capacity = into == lent ? sizeof(lent) : socket->receive->capacity;
    int64_t result = failure;

    if (result == 0 && (result = recv(socket->descriptor, into, capacity, 0)) < 0)
        result = -errno;

    /* A short read has emptied the socket, so there is no need for a call that would only fail. */
    bool is_empty = result == -EAGAIN || (result > 0 && (size_t)result < capacity);

    /* The end of the stream may have been reported with those bytes, and will not be again. */
    self->readiness.in.would_block = is_empty && !self->readiness.has_ended;
    socket->has_unread |= socket->is_in_set && !is_empty;
    if (result == -EAGAIN)
        socket_start_receive(socket);
    else
        socket_end_receive(socket, into, result);
}

void reactor_receive(struct socket *socket)
{
    struct reactor_socket *self = own(socket);
    struct reactor *reactor = reactor_of(socket->backend);

    self->input.run = try_receive;
    /* Such a socket comes here only when it has bytes, and its input must not wake the shard. */
    if (socket->is_in_set) {
        reactor_ignore_input(reactor, socket->descriptor, &self->readiness);
        self->readiness.in.would_block = false;
    }
    reactor_call_when_ready(reactor, socket->descriptor, &self->readiness, &self->readiness.in,
                            &self->input);
}

static void continue_send(struct reactor_socket *self, int64_t sent_bytes, int failure)
{
    bool is_complete = socket_advance(&self->common, sent_bytes);

    if (is_complete || (failure < 0 && failure != -EAGAIN))
        socket_end_send(&self->common, is_complete ? 0 : failure);
    else
        await_output(self);
}

/* Runs on a worker. Nothing changes the send's progress while it does. */
static void send_file(struct worker_job *job)
{
    struct reactor_socket *self = CONTAINER_OF(job, struct reactor_socket, file_job);
    const struct socket *socket = &self->common;
    const struct piece *piece = &socket->send->pieces[socket->piece_index];
    off_t position = piece->position + socket->piece_sent_bytes;
    int64_t size = MIN(piece->size_bytes - socket->piece_sent_bytes, FILE_STEP_BYTES);

    self->file_sent_bytes = 0;
    self->file_failure = 0;
    while (self->file_sent_bytes < size && self->file_failure == 0) {
        ssize_t count = TEMP_FAILURE_RETRY(
            sendfile(socket->descriptor, piece->file, &position, size - self->file_sent_bytes));

        if (count > 0)
            self->file_sent_bytes += count;
        else
            self->file_failure = count < 0 ? -errno : -ENODATA; /* the file has shrunk */
    }
}

static void on_file_sent(struct worker_job *job)
{
    struct reactor_socket *self = CONTAINER_OF(job, struct reactor_socket, file_job);

    self->readiness.out.would_block &= self->file_failure == -EAGAIN;
    continue_send(self, self->file_sent_bytes, self->file_failure);
}

static void try_send(struct ready_call *call, int failure)
{
    struct reactor_socket *self = CONTAINER_OF(call, struct reactor_socket, output);
    struct socket *socket = &self->common;

    if (failure < 0) {
        socket_end_send(socket, failure);
    } else if (socket->send->pieces[socket->piece_index].buffer == NULL) {
        /* This is set now, so that room which is reported while the worker runs is not forgotten.
         */
        self->readiness.out.would_block = true;
        self->file_job = (struct worker_job){.work = send_file, .done = on_file_sent};
        worker_pool_submit(&reactor_of(socket->backend)->send_workers, &self->file_job);
    } else {
        socket_prepare_message(socket);

        ssize_t count = sendmsg(socket->descriptor, &socket->message, socket_message_flags(socket));

        failure = count < 0 ? -errno : 0;
        self->readiness.out.would_block = failure == -EAGAIN;
        continue_send(self, MAX(count, 0), failure);
    }
}

void reactor_send(struct socket *socket)
{
    own(socket)->output.run = try_send;
    await_output(own(socket));
}

void reactor_forget_socket(struct socket *socket)
{
    reactor_forget(reactor_of(socket->backend), socket->descriptor, &own(socket)->readiness);
}
