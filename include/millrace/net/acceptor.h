/*
 * Accepts connections on one loop, enforces the limits on their number, and gives each to the shard
 * that has the fewest. A connection that DPDK has tied to this shard stays here. Only that loop may
 * call it.
 */
#pragma once

#include "millrace/net/server.h"

/* One address of a configured listener, which has two if its host has both IPv4 and IPv6. */
struct listener_socket {
    struct listener *listener;
    size_t number; /* the index of the configured listener */
    size_t server; /* the index of the server on whose loop it listens */
};

struct connection_limits {
    int64_t in_all;
    int64_t per_host;
};

struct acceptor_options {
    struct loop *loop;
    size_t server; /* the index of this loop's server; sockets of other servers are ignored */

    const struct listener_socket *listener_sockets;
    size_t listener_socket_count;
    struct server **servers;
    size_t server_count;
    struct hosts *hosts;
    struct connection_limits limits;
};

struct acceptor;

/* Accepting begins with the loop's next turn. Once it has stopped, release it with free(). */
struct acceptor *acceptor_create(const struct acceptor_options *options);
/* The new limits apply to new connections. Those that are open stay open. */
void acceptor_set_limits(struct acceptor *acceptor, struct connection_limits limits);
int64_t acceptor_refusals(const struct acceptor *acceptor);
void acceptor_stop(struct acceptor *acceptor, struct task *stopped);
