/* Accepts connections on one loop, and deals each to the server that has the fewest. */
#pragma once

#include "millrace/net/server.h"

struct acceptor_options {
    struct loop *loop;

    struct listener **listeners;
    size_t listener_count;
    struct server **servers;
    size_t server_count;
    int64_t max_connections;
};

struct acceptor;

/* Accepting begins with the loop's next turn. Once it has stopped, release it with free(). */
struct acceptor *acceptor_create(const struct acceptor_options *options);
void acceptor_stop(struct acceptor *acceptor, struct task *stopped);
