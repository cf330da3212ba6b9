/* A lane as its loop's network: the port's address is served here, and any other by the kernel. */
#include "lane.h"

#include "millrace/net/address.h"

#include <errno.h>

struct lane_listener {
    struct listener listener;
    struct lane *lane;
    struct tcp_listener *tcp; /* NULL once it is shut down */
    VECTOR(struct stream_open *) accepts;
    LIST_ENTRY(lane_listener) link;
};

static struct lane *lane_of(struct network *network)
{
    return CONTAINER_OF(network, struct lane, network);
}

static struct lane_listener *self_of(struct listener *listener)
{
    return CONTAINER_OF(listener, struct lane_listener, listener);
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

static void serve_accepts(struct lane_listener *self)
{
    while (self->accepts.count > 0) {
        struct tcp_connection *connection = self->tcp != NULL ? tcp_accept(self->tcp) : NULL;

        if (connection == NULL && self->tcp != NULL)
            return;

        struct stream_open *open = self->accepts.items[--self->accepts.count];

        if (connection != NULL)
            open->done(open, stream_wrap(self->lane, connection), 0);
        else
            open->done(open, NULL, -ECANCELED);
    }
}

void network_accept_waiting(struct lane *lane)
{
    struct lane_listener *listener;

    LIST_FOREACH(listener, &lane->listeners, link)
        serve_accepts(listener);
}

static void stop_listening(struct listener *listener)
{
    struct lane_listener *self = self_of(listener);

    if (self->tcp != NULL)
        tcp_stop_listening(self->tcp);
    self->tcp = NULL;
}

static void close_listener(struct listener *listener)
{
    struct lane_listener *self = self_of(listener);

    stop_listening(listener);
    LIST_REMOVE(self, link);
    VECTOR_FREE(&self->accepts);
    free(self);
}

static struct listener *start_listening(struct network *network, union address address,
                                        int send_buffer_bytes, int receive_buffer_bytes,
                                        struct error *error)
{
    struct lane *lane = lane_of(network);

    if (host_of(address) != lane->dpdk->config->address)
        return lane->kernel->listen(lane->kernel, address, send_buffer_bytes, receive_buffer_bytes,
                                    error);

    struct tcp_listener *tcp =
        tcp_listen(lane->stack, address_port(address),
                   (struct tcp_limits){send_buffer_bytes, receive_buffer_bytes});

    if (tcp == NULL) {
        error_describe(error, EADDRINUSE, "cannot listen on %s", address_format(address).text);
        return NULL;
    }

    struct lane_listener *self = NEW(struct lane_listener);

    address_set_port(&address, tcp_listener_port(tcp));
    self->listener = (struct listener){address, start_accept, stop_listening, close_listener, true};
    self->lane = lane;
    self->tcp = tcp;
    LIST_INSERT_HEAD(&lane->listeners, self, link);
    return &self->listener;
}

static void start_connect(struct network *network, union address address, struct stream_open *open)
{
    struct lane *lane = lane_of(network);

    if (lane->dpdk->carries_connects && tcp_can_reach(lane->stack, host_of(address)))
        stream_connect(lane, tcp_connect(lane->stack, host_of(address), address_port(address)),
                       open);
    else
        lane->kernel->connect(lane->kernel, address, open);
}

static void adopt(struct network *network, struct stream *stream)
{
    struct lane *lane = lane_of(network), *owner = stream_lane(stream);

    CHECK(owner == NULL || owner == lane);
    if (owner == NULL)
        lane->kernel->adopt(lane->kernel, stream);
}

void network_install(struct lane *lane)
{
    struct io *io = loop_io(lane->loop);

    lane->kernel = io->network;
    lane->network = (struct network){start_listening, start_connect, adopt, lane_count};
    io->network = &lane->network;
}
