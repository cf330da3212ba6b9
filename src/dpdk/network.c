/*
 * A queue as its loop's `struct network`. It serves the port's address itself, and passes every
 * other address on to the kernel's network.
 */
#include "queue.h"

#include "millrace/net/address.h"

#include <errno.h>

struct dpdk_listener {
    struct listener listener;
    struct dpdk_queue *queue;
    struct tcp_listener *tcp; /* NULL once it is shut down */
    VECTOR(struct stream_open *) accepts;
    LIST_ENTRY(dpdk_listener) link;
};

static struct dpdk_queue *queue_of(struct network *network)
{
    return CONTAINER_OF(network, struct dpdk_queue, network);
}

static struct dpdk_listener *self_of(struct listener *listener)
{
    return CONTAINER_OF(listener, struct dpdk_listener, listener);
}

/* 0 if it is not IPv4. */
static uint32_t host_of(union address address)
{
    return address.any.sa_family == AF_INET ? ntohl(address.v4.sin_addr.s_addr) : 0;
}

static void start_accept(struct listener *listener, struct stream_open *open)
{
    VECTOR_PUSH(&self_of(listener)->accepts, open);
}

static void serve_accepts(struct dpdk_listener *self)
{
    while (self->accepts.count > 0) {
        struct tcp_connection *connection = self->tcp != NULL ? tcp_accept(self->tcp) : NULL;

        if (connection == NULL && self->tcp != NULL)
            return;

        struct stream_open *open = self->accepts.items[--self->accepts.count];

        if (connection != NULL)
            open->done(open, stream_wrap(self->queue, connection), 0);
        else
            open->done(open, NULL, -ECANCELED);
    }
}

void network_accept_waiting(struct dpdk_queue *queue)
{
    struct dpdk_listener *listener;

    LIST_FOREACH(listener, &queue->listeners, link)
        serve_accepts(listener);
}

static void stop_listening(struct listener *listener)
{
    struct dpdk_listener *self = self_of(listener);

    if (self->tcp != NULL)
        tcp_stop_listening(self->tcp);
    self->tcp = NULL;
}

static void close_listener(struct listener *listener)
{
    struct dpdk_listener *self = self_of(listener);

    stop_listening(listener);
    LIST_REMOVE(self, link);
    VECTOR_FREE(&self->accepts);
    free(self);
}

static struct listener *start_listening(struct network *network, union address address,
                                        int send_buffer_bytes, int receive_buffer_bytes,
                                        struct error *error)
{
    struct dpdk_queue *queue = queue_of(network);

    if (host_of(address) != queue->dpdk->config->address)
        return queue->kernel->listen(queue->kernel, address, send_buffer_bytes,
                                     receive_buffer_bytes, error);

    struct tcp_listener *tcp =
        tcp_listen(queue->stack, address_port(address),
                   (struct tcp_limits){.send_bytes = send_buffer_bytes,
                                       .receive_bytes = receive_buffer_bytes});

    if (tcp == NULL) {
        error_describe(error, EADDRINUSE, "cannot listen on %s", address_format(address).text);
        return NULL;
    }

    struct dpdk_listener *self = NEW(struct dpdk_listener);

    address_set_port(&address, tcp_listener_port(tcp));
    self->listener = (struct listener){.address = address,
                                       .accept = start_accept,
                                       .shut_down = stop_listening,
                                       .close = close_listener,
                                       .is_per_thread = true};
    self->queue = queue;
    self->tcp = tcp;
    LIST_INSERT_HEAD(&queue->listeners, self, link);
    return &self->listener;
}

static void start_connect(struct network *network, union address address, struct stream_open *open)
{
    struct dpdk_queue *queue = queue_of(network);

    if (queue->dpdk->carries_connects && tcp_can_reach(queue->stack, host_of(address)))
        stream_connect(queue, tcp_connect(queue->stack, host_of(address), address_port(address)),
                       open);
    else
        queue->kernel->connect(queue->kernel, address, open);
}

static void adopt(struct network *network, struct stream *stream)
{
    struct dpdk_queue *queue = queue_of(network), *owner = stream_queue(stream);

    /* RSS ties a connection to its queue, so only a kernel socket can move between threads. */
    CHECK(owner == NULL || owner == queue);
    if (owner == NULL)
        queue->kernel->adopt(queue->kernel, stream);
}

void network_install(struct dpdk_queue *queue)
{
    struct io *io = loop_io(queue->loop);

    queue->kernel = io->network;
    queue->network = (struct network){.listen = start_listening,
                                      .connect = start_connect,
                                      .adopt = adopt,
                                      .count = report_collect_counters};
    io->network = &queue->network;
}
