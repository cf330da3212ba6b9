/* Accepts connections on one loop, and deals each that may move to the server that has the fewest.
 */
#pragma once

#include "millrace/net/server.h"

/* One address of a configured listener, which has two if its host has both IPv4 and IPv6. */
struct listener_socket {
    struct listener *listener;
    size_t number; /* of the configured listener */
    size_t server; /* on whose loop it listens */
};

struct connection_limits {
    int64_t in_all;
    int64_t per_host;
};

struct acceptor_options {
    struct loop *loop;
    size_t server; /* the loop's own, whose entrances it takes */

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
/* Connections that are open already stay. */
void acceptor_set_limits(struct acceptor *acceptor, struct connection_limits limits);
int64_t acceptor_refusals(const struct acceptor *acceptor);
void acceptor_stop(struct acceptor *acceptor, struct task *stopped);
