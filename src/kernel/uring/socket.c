/* Accepts, connects and receives through the ring. send.c has sends. */
#include "socket.h"

#include <errno.h>

struct pending_accept {
    struct completion completion;
    struct backend *backend;
    struct stream_open *open;
    union address peer;
    socklen_t peer_size;
};

static void on_accepted(struct completion *completion, int result, unsigned flags)
{
    struct pending_accept *pending = CONTAINER_OF(completion, struct pending_accept, completion);

    (void)flags;
    socket_end_accept(pending->backend, pending->open, pending->peer, result);
    free(pending);
}

void ring_accept(struct kernel_listener *listener, struct stream_open *open)
{
    struct pending_accept *pending = NEW(struct pending_accept);
    struct io_uring_sqe *entry = ring_entry(ring_of(listener->backend));

    *pending = (struct pending_accept){.completion = {.run = on_accepted},
                                       .backend = listener->backend,
                                       .open = open,
                                       .peer_size = sizeof(union address)};
    io_uring_prep_accept(entry, listener->descriptor, &pending->peer.any, &pending->peer_size,
                         SOCKET_FLAGS);
    io_uring_sqe_set_data(entry, &pending->completion);
}

static void on_connected(struct completion *completion, int result, unsigned flags)
{
    (void)flags;
    socket_end_connect(&CONTAINER_OF(completion, struct ring_socket, connected)->common, result);
}

void ring_connect(struct socket *socket)
{
    struct completion *connected = &ring_socket_of(socket)->connected;
    struct io_uring_sqe *entry = ring_entry(ring_of(socket->backend));

    connected->run = on_connected;
    io_uring_prep_connect(entry, socket->descriptor, &socket->stream.peer.any,
                          sizeof(socket->stream.peer));
    io_uring_sqe_set_data(entry, connected);
}

static void on_received(struct completion *completion, int result, unsigned flags)
{
    struct socket *socket = &CONTAINER_OF(completion, struct ring_socket, received)->common;
    struct ring *ring = ring_of(socket->backend);
    unsigned id = flags >> IORING_CQE_BUFFER_SHIFT;
    bool lent = flags & IORING_CQE_F_BUFFER;

    /* The provided buffers ran out. All will have been returned before this retry is submitted. */
    if (result == -ENOBUFS) {
        ring_receive(socket);
        return;
    }
    socket->has_unread |= socket->is_in_set && (flags & IORING_CQE_F_SOCK_NONEMPTY);
    socket_end_receive(
        socket, lent ? ring->lent_bytes + (size_t)id * LENT_BUFFER_BYTES : socket->receive->into,
        result);
    if (lent)
        ring_return_buffer(ring, id);
}

void ring_receive(struct socket *socket)
{
    struct stream_receive *receive = socket->receive;
    struct completion *received = &ring_socket_of(socket)->received;
    struct io_uring_sqe *entry = ring_entry(ring_of(socket->backend));

    if (receive->into != NULL) {
        io_uring_prep_recv(entry, socket->descriptor, receive->into,
                           MIN(receive->capacity, (size_t)INT_MAX), 0);
    } else {
        io_uring_prep_recv(entry, socket->descriptor, NULL, LENT_BUFFER_BYTES, 0);
        entry->flags |= IOSQE_BUFFER_SELECT;
        entry->buf_group = LENT_BUFFER_GROUP;
        /*
         * Between requests a socket is usually empty, so a first attempt would be wasted. One that
         * is in the epoll set comes here only when it has bytes.
         */
        if (!socket->is_in_set)
            entry->ioprio |= IORING_RECVSEND_POLL_FIRST;
    }
    received->run = on_received;
    io_uring_sqe_set_data(entry, received);
}
