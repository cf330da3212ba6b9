/* A kernel TCP socket as a stream. It is non-blocking, so no thread ever waits on a slow peer. */
#pragma once

#include "backend.h"

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

struct socket {
    struct stream stream;
    struct backend *backend;
    int descriptor; /* a negative errno value if a connect could not open one */
    bool is_loopback;

    struct stream_open *opening;
    struct stream_receive *receive;

    /* For receives that may wait. See gather.c. */
    bool is_in_set;
    bool is_held;    /* `receive` has not been given to the backend yet */
    bool has_unread; /* there may be bytes that the set will not report again */
    bool has_ended;  /* the set has reported the end of the stream, or an error */

    /* The send in flight, and how far it has got. */
    struct stream_send *send;
    size_t piece_index;
    int64_t piece_sent_bytes;
    struct msghdr message;
    VECTOR(struct iovec) parts;
};

struct kernel_listener {
    struct listener listener;
    struct backend *backend;
    int descriptor;
};

extern const struct network kernel_network;

/* The backend calls these when it has finished. `result` is a descriptor, 0 or a failure. */
void socket_end_accept(struct backend *backend, struct stream_open *open, union address peer,
                       int result);
void socket_end_connect(struct socket *socket, int result);
void socket_end_receive(struct socket *socket, const uint8_t *bytes, int64_t result);
void socket_end_send(struct socket *socket, int result);

/* Gives the socket's receive to the backend, either now or once there are bytes. */
void socket_start_receive(struct socket *socket);

/* Puts the run of buffer pieces that comes next in `message`, and returns its size. */
int64_t socket_prepare_message(struct socket *socket);
/* The flags with which to send that message. */
int socket_message_flags(const struct socket *socket);
/* Counts bytes as sent. Returns true if the send has no more. */
bool socket_advance(struct socket *socket, int64_t sent_bytes);

/* Returns true if it takes charge of giving the receive to the backend, once there are bytes. */
bool gather_hold(struct socket *socket);
/* Call it before closing the socket. */
void gather_forget(struct socket *socket);
