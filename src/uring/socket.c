/*
 * The network interface on kernel TCP: listeners, accepts, connects and receives. send.c has sends.
 */
#include "socket.h"

#include "millrace/net/address.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC, BIND_ATTEMPTS = 200, BIND_PAUSE_US = 5000 };

struct kernel_listener {
    struct listener listener;
    struct ring *ring;
    int descriptor;
};

struct pending_accept {
    struct completion completion;
    struct ring *ring;
    struct stream_open *open;
    union address peer;
    socklen_t peer_size;
};

static struct ring *ring_of(struct network *network)
{
    return CONTAINER_OF(network, struct ring, network);
}

static void set_option(int descriptor, int level, int name, int value)
{
    setsockopt(descriptor, level, name, &value, sizeof(value));
}

void socket_submit_receive(struct socket *socket)
{
    struct stream_receive *receive = socket->receive;
    struct io_uring_sqe *entry = ring_entry(socket->ring);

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
    io_uring_sqe_set_data(entry, &socket->received);
}

static void on_received(struct completion *completion, int result, unsigned flags)
{
    struct socket *socket = CONTAINER_OF(completion, struct socket, received);
    struct stream_receive *receive = socket->receive;
    struct ring *ring = socket->ring;
    unsigned id = flags >> IORING_CQE_BUFFER_SHIFT;
    bool lent = flags & IORING_CQE_F_BUFFER;

    /* The provided buffers ran out. All will have been returned before this retry is submitted. */
    if (result == -ENOBUFS) {
        socket_submit_receive(socket);
        return;
    }
    socket->has_unread |= socket->is_in_set && (flags & IORING_CQE_F_SOCK_NONEMPTY);
    socket->receive = NULL;
    receive->done(receive, lent ? ring->lent_bytes + (size_t)id * LENT_BUFFER_BYTES : receive->into,
                  result);
    if (lent)
        ring_return_buffer(ring, id);
}

static void start_receive(struct stream *stream, struct stream_receive *receive)
{
    struct socket *socket = socket_of(stream);

    CHECK(socket->receive == NULL);
    socket->receive = receive;
    if (!gather_hold(socket))
        socket_submit_receive(socket);
}

static void shut_down(struct stream *stream)
{
    shutdown(socket_of(stream)->descriptor, SHUT_RDWR);
}

static void close_stream(struct stream *stream)
{
    struct socket *socket = socket_of(stream);

    CHECK(socket->receive == NULL && socket->send == NULL);
    gather_forget(socket);
    if (socket->descriptor >= 0)
        close(socket->descriptor);
    VECTOR_FREE(&socket->parts);
    free(socket);
}

static struct socket *socket_create(struct ring *ring, int descriptor, union address peer)
{
    struct socket *socket = NEW(struct socket);

    socket->stream = (struct stream){.peer = peer,
                                     .receive = start_receive,
                                     .send = socket_send,
                                     .shut_down = shut_down,
                                     .close = close_stream};
    socket->ring = ring;
    socket->descriptor = descriptor;
    socket->is_loopback = address_is_loopback(peer);
    socket->received.run = on_received;
    return socket;
}

static void adopt(struct network *network, struct stream *stream)
{
    socket_of(stream)->ring = ring_of(network);
}

static int open_socket(union address address)
{
    int descriptor = socket(address.any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);

    if (descriptor < 0)
        return -errno;
    /* Accepted sockets inherit both. */
    set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
    return descriptor;
}

static void on_connected(struct completion *completion, int result, unsigned flags)
{
    struct socket *socket = CONTAINER_OF(completion, struct socket, connected);
    struct stream_open *open = socket->opening;

    (void)flags;
    if (socket->descriptor < 0)
        result = socket->descriptor;
    if (result < 0)
        close_stream(&socket->stream);
    open->done(open, result < 0 ? NULL : &socket->stream, result);
}

static void start_connect(struct network *network, union address address, struct stream_open *open)
{
    struct socket *socket = socket_create(ring_of(network), open_socket(address), address);
    struct io_uring_sqe *entry = ring_entry(socket->ring);

    /*
     * Nothing can cancel a connect, so make it fail in seconds, not minutes, if the host is gone.
     */
    set_option(socket->descriptor, IPPROTO_TCP, TCP_SYNCNT, 1);
    socket->opening = open;
    socket->connected.run = on_connected;
    /*
     * If the socket could not be opened, this fails too, so the callback still runs from the loop.
     */
    io_uring_prep_connect(entry, socket->descriptor, &socket->stream.peer.any, sizeof(address));
    io_uring_sqe_set_data(entry, &socket->connected);
}

static struct kernel_listener *listener_of(struct listener *listener)
{
    return CONTAINER_OF(listener, struct kernel_listener, listener);
}

static void on_accepted(struct completion *completion, int result, unsigned flags)
{
    struct pending_accept *pending = CONTAINER_OF(completion, struct pending_accept, completion);
    struct stream *stream =
        result >= 0 ? &socket_create(pending->ring, result, pending->peer)->stream : NULL;

    (void)flags;
    /*
     * BBR would pace this connection with a timer for every packet, which loopback does not need.
     */
    if (stream != NULL && socket_of(stream)->is_loopback)
        setsockopt(result, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof("reno"));
    pending->open->done(pending->open, stream, MIN(result, 0));
    free(pending);
}

static void start_accept(struct listener *listener, struct stream_open *open)
{
    struct kernel_listener *self = listener_of(listener);
    struct pending_accept *pending = NEW(struct pending_accept);
    struct io_uring_sqe *entry = ring_entry(self->ring);

    *pending = (struct pending_accept){.completion = {.run = on_accepted},
                                       .ring = self->ring,
                                       .open = open,
                                       .peer_size = sizeof(union address)};
    io_uring_prep_accept(entry, self->descriptor, &pending->peer.any, &pending->peer_size,
                         SOCKET_FLAGS);
    io_uring_sqe_set_data(entry, &pending->completion);
}

static void stop_listening(struct listener *listener)
{
    shutdown(listener_of(listener)->descriptor, SHUT_RDWR);
}

static void close_listener(struct listener *listener)
{
    close(listener_of(listener)->descriptor);
    free(listener_of(listener));
}

/*
 * Retries for about a second. The kernel tears down a killed process's ring in the background, and
 * the port stays bound until it has finished.
 */
static int bind_when_free(int descriptor, union address *address)
{
    socklen_t size = sizeof(*address);

    for (int attempt = 1; bind(descriptor, &address->any, size) < 0; attempt++) {
        if (errno != EADDRINUSE || attempt == BIND_ATTEMPTS)
            return -errno;
        usleep(BIND_PAUSE_US);
    }
    /* The kernel caps the backlog at net.core.somaxconn. */
    if (listen(descriptor, INT_MAX) < 0 || getsockname(descriptor, &address->any, &size) < 0)
        return -errno;
    return 0;
}

static struct listener *start_listening(struct network *network, union address address,
                                        int send_buffer_bytes, int receive_buffer_bytes,
                                        struct error *error)
{
    int descriptor = open_socket(address);

    if (descriptor < 0) {
        error_describe(error, -descriptor, "cannot open a socket");
        return NULL;
    }
    set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address.any.sa_family == AF_INET6)
        set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    if (send_buffer_bytes > 0)
        set_option(descriptor, SOL_SOCKET, SO_SNDBUF, send_buffer_bytes);
    if (receive_buffer_bytes > 0)
        set_option(descriptor, SOL_SOCKET, SO_RCVBUF, receive_buffer_bytes);

    int result = bind_when_free(descriptor, &address);

    if (result < 0) {
        error_describe(error, -result, "cannot listen on %s", address_format(address).text);
        close(descriptor);
        return NULL;
    }

    struct kernel_listener *self = NEW(struct kernel_listener);

    self->listener = (struct listener){.address = address,
                                       .accept = start_accept,
                                       .shut_down = stop_listening,
                                       .close = close_listener};
    self->ring = ring_of(network);
    self->descriptor = descriptor;
    return &self->listener;
}

const struct network uring_network = {
    .listen = start_listening, .connect = start_connect, .adopt = adopt};
