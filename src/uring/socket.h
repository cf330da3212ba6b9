/* A kernel TCP socket as a stream. It is non-blocking, so a splice never waits on a slow peer. */
#pragma once

#include "ring.h"

struct socket {
    struct stream stream;
    struct ring *ring;
    int descriptor;
    bool is_loopback;

    struct stream_open *opening;
    struct completion connected;
    struct stream_receive *receive;
    struct completion received;

    /* For receives that may wait. See gather.c. */
    bool is_in_set;
    bool is_held;    /* `receive` has not been submitted yet */
    bool has_unread; /* there may be bytes that the set will not report again */
    bool has_ended;  /* the set has reported the end of the stream, or an error */

    /* The send in flight, and how far it has got. */
    struct stream_send *send;
    size_t piece_index;
    int64_t piece_sent_bytes;
    struct completion sent;
    struct msghdr message;
    VECTOR(struct iovec) parts;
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

static inline struct socket *socket_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct socket, stream);
}

void socket_submit_receive(struct socket *socket);
void socket_send(struct stream *stream, struct stream_send *send);

/* Returns true if it takes charge of submitting the socket's receive, once there are bytes. */
bool gather_hold(struct socket *socket);
/* Call it before closing the socket. */
void gather_forget(struct socket *socket);
