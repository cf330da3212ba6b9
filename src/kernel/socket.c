/*
 * The network interface on kernel TCP. This file opens and closes sockets, and keeps track of their
 * operations. The backend makes the calls that could have to wait.
 */
#include "socket.h"

#include "millrace/net/address.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum {
    BIND_ATTEMPTS = 200,
    BIND_PAUSE_US = 5000,
    /* A zero-copy send pins its pages, which count against RLIMIT_MEMLOCK even if they wait. */
    MESSAGE_MAX_BYTES = 2 * MIB,
};

static struct backend *backend_of(struct network *network)
{
    return CONTAINER_OF(network, struct backend, network);
}

static struct socket *socket_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct socket, stream);
}

static void set_option(int descriptor, int level, int name, int value)
{
    setsockopt(descriptor, level, name, &value, sizeof(value));
}

void socket_start_receive(struct socket *socket)
{
    if (!gather_hold(socket))
        socket->backend->calls->receive(socket);
}

static void start_receive(struct stream *stream, struct stream_receive *receive)
{
    struct socket *socket = socket_of(stream);

    CHECK(socket->receive == NULL);
    socket->receive = receive;
    socket_start_receive(socket);
}

void socket_end_receive(struct socket *socket, const uint8_t *bytes, int64_t result)
{
    struct stream_receive *receive = socket->receive;

    socket->receive = NULL;
    receive->done(receive, bytes, result);
}

bool socket_advance(struct socket *socket, int64_t sent_bytes)
{
    struct stream_send *send = socket->send;

    send->sent_bytes += sent_bytes;
    socket->piece_sent_bytes += sent_bytes;
    while (socket->piece_index < send->piece_count &&
           socket->piece_sent_bytes >= send->pieces[socket->piece_index].size_bytes)
        socket->piece_sent_bytes -= send->pieces[socket->piece_index++].size_bytes;
    return socket->piece_index == send->piece_count;
}

int64_t socket_prepare_message(struct socket *socket)
{
    const struct stream_send *send = socket->send;
    int64_t skipped = socket->piece_sent_bytes, total = 0;

    socket->parts.count = 0;
    for (size_t i = socket->piece_index; i < send->piece_count; i++, skipped = 0) {
        const struct piece *piece = &send->pieces[i];

        if (piece->buffer == NULL || socket->parts.count == UIO_MAXIOV ||
            total >= MESSAGE_MAX_BYTES)
            break;
        VECTOR_PUSH(&socket->parts, (struct iovec){piece->buffer->data + piece->position + skipped,
                                                   piece->size_bytes - skipped});
        total += piece->size_bytes - skipped;
    }
    socket->message =
        (struct msghdr){.msg_iov = socket->parts.items, .msg_iovlen = socket->parts.count};
    return total;
}

int socket_message_flags(const struct socket *socket)
{
    bool has_more = socket->piece_index + socket->parts.count < socket->send->piece_count;

    return MSG_NOSIGNAL | (has_more ? MSG_MORE : 0);
}

static void start_send(struct stream *stream, struct stream_send *send)
{
    struct socket *socket = socket_of(stream);

    CHECK(socket->send == NULL);
    socket->send = send;
    socket->piece_index = 0;
    socket->piece_sent_bytes = 0;
    send->sent_bytes = 0;
    CHECK(!socket_advance(socket, 0));
    socket->backend->calls->send(socket);
}

void socket_end_send(struct socket *socket, int result)
{
    struct stream_send *send = socket->send;

    socket->send = NULL;
    send->done(send, result);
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
    if (socket->backend->calls->forget_socket != NULL)
        socket->backend->calls->forget_socket(socket);
    if (socket->descriptor >= 0)
        close(socket->descriptor);
    VECTOR_FREE(&socket->parts);
    free(socket);
}

static struct socket *socket_create(struct backend *backend, int descriptor, union address peer)
{
    struct socket *socket = memory_zeroed(1, backend->calls->socket_bytes);

    socket->stream = (struct stream){.peer = peer,
                                     .receive = start_receive,
                                     .send = start_send,
                                     .shut_down = shut_down,
                                     .close = close_stream};
    socket->backend = backend;
    socket->descriptor = descriptor;
    socket->is_loopback = address_is_loopback(peer);
    return socket;
}

static void adopt(struct network *network, struct stream *stream)
{
    socket_of(stream)->backend = backend_of(network);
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

static void start_connect(struct network *network, union address address, struct stream_open *open)
{
    struct socket *socket = socket_create(backend_of(network), open_socket(address), address);

    /*
     * Nothing can cancel a connect, so make it fail in seconds, not minutes, if the host is gone.
     */
    set_option(socket->descriptor, IPPROTO_TCP, TCP_SYNCNT, 1);
    socket->opening = open;
    /*
     * If the socket could not be opened, this fails too, so the callback still runs from the loop.
     */
    socket->backend->calls->connect(socket);
}

void socket_end_connect(struct socket *socket, int result)
{
    struct stream_open *open = socket->opening;

    if (socket->descriptor < 0)
        result = socket->descriptor;
    if (result < 0)
        close_stream(&socket->stream);
    open->done(open, result < 0 ? NULL : &socket->stream, result);
}

static struct kernel_listener *listener_of(struct listener *listener)
{
    return CONTAINER_OF(listener, struct kernel_listener, listener);
}

static void start_accept(struct listener *listener, struct stream_open *open)
{
    listener_of(listener)->backend->calls->accept(listener_of(listener), open);
}

void socket_end_accept(struct backend *backend, struct stream_open *open, union address peer,
                       int result)
{
    struct stream *stream = result >= 0 ? &socket_create(backend, result, peer)->stream : NULL;

    /*
     * BBR would pace this connection with a timer for every packet, which loopback does not need.
     */
    if (stream != NULL && socket_of(stream)->is_loopback)
        setsockopt(result, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof("reno"));
    open->done(open, stream, MIN(result, 0));
}

static void stop_listening(struct listener *listener)
{
    shutdown(listener_of(listener)->descriptor, SHUT_RDWR);
}

static void close_listener(struct listener *listener)
{
    struct kernel_listener *self = listener_of(listener);

    if (self->backend->calls->forget_listener != NULL)
        self->backend->calls->forget_listener(self);
    close(self->descriptor);
    free(self);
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

    struct kernel_listener *self = memory_zeroed(1, backend_of(network)->calls->listener_bytes);

    self->listener = (struct listener){.address = address,
                                       .accept = start_accept,
                                       .shut_down = stop_listening,
                                       .close = close_listener};
    self->backend = backend_of(network);
    self->descriptor = descriptor;
    return &self->listener;
}

const struct network kernel_network = {
    .listen = start_listening, .connect = start_connect, .adopt = adopt};
