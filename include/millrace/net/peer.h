/* A connection that this process makes to a broker: frames out, and one frame back for each. */
#pragma once

#include "millrace/net/dial.h"

struct peer;

struct peer_options {
    struct loop *loop;
    struct loop *resolver; /* one that may block */
    const struct client_credentials *credentials;
    const char *host;
    int port;
    int64_t max_frame_bytes;
    int64_t *open_count; /* counts it until nothing of it is left in flight */

    void *owner;
    /* The frame has no size prefix. It stays, and no other comes, until peer_next. */
    void (*received)(void *owner, struct slice frame);
    /* At most once. The owner has yet to close it. */
    void (*failed)(void *owner, const char *reason);
};

struct peer *peer_open(const struct peer_options *options);

/* Copies a whole frame. The peer fails unless its reply has arrived within the time. */
void peer_send(struct peer *peer, struct slice frame, int64_t timeout_ms);
void peer_next(struct peer *peer);

/* Neither callback is called after this. Takes NULL too. */
void peer_close(struct peer *peer);
