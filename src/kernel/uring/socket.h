/* A socket whose operations go through its thread's ring. */
#pragma once

#include "kernel/socket.h"
#include "ring.h"

struct ring_socket {
    struct socket common;
    struct completion connected;
    struct completion received;
    struct completion sent;
    bool must_copy; /* the kernel refused to pin pages for this send */

    /* A file piece goes through a pipe, which is held only until the send ends. */
    struct pipe pipe;
    int64_t piped_bytes;
    struct completion filled; /* of the splice from the file, or of the read into `copy` */
    struct completion writable;
    int splices_in_flight;
    int fill_result;
    int drain_result;

    /* If a file cannot be spliced, it is read into this buffer, which is NULL until then. */
    struct buffer *copy;
    struct piece copied; /* the part of the buffer that is yet to be sent */
};

static inline struct ring_socket *ring_socket_of(struct socket *socket)
{
    return CONTAINER_OF(socket, struct ring_socket, common);
}

void ring_accept(struct kernel_listener *listener, struct stream_open *open);
void ring_connect(struct socket *socket);
void ring_receive(struct socket *socket);
void ring_send(struct socket *socket);
