/*
 * A broker's connection to another broker. It sends request frames, and receives one reply frame
 * for each, in order. Only the loop that opened it may call it. It does not reconnect.
 */
#pragma once

#include "millrace/net/dial.h"

struct peer;

struct peer_options {
    struct loop *loop;
    struct loop *resolver; /* a loop that may block, for resolving the host's name */
    const struct client_credentials *credentials;
    const char *host;
    int port;
    int64_t max_frame_bytes;
    /* is one higher until the peer has been closed and all its I/O has ended */
    int64_t *open_count;

    void *owner;
    /* The frame has no size prefix. It stays valid, and no other is received, until peer_next. */
    void (*received)(void *owner, struct slice frame);
    /* Called at most once. The owner must still close the peer. */
    void (*failed)(void *owner, const char *reason);
};

struct peer *peer_open(const struct peer_options *options);

/*
 * Copies a whole frame and sends it. The peer fails if, while the reply is due, no byte of it
 * arrives for the given time.
 */
void peer_send(struct peer *peer, struct slice frame, int64_t timeout_ms);
void peer_next(struct peer *peer);

/* Neither callback is called after this. Takes NULL too. */
void peer_close(struct peer *peer);
