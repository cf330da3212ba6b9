/*
 * A shard's connection to another broker of the cluster. It finds the broker in the shard's image,
 * encodes requests, decodes replies, and can tell when the broker has restarted. Its owner decides
 * when to connect and when to give up. Only that shard may call it.
 */
#pragma once

#include "millrace/broker/shard.h"

/* Zero it, and set the fields above the private ones. */
struct peer_client {
    struct shard *shard;
    int32_t broker_id;
    /* Replies of this API are decoded into `reply`. Those of any other are discarded. */
    enum api_key api;
    void *reply;
    /* The reply stays valid, and no other arrives, until peer_client_next or peer_client_close. */
    void (*replied)(struct peer_client *client);
    /*
     * The connection has failed, a request has timed out, or a reply is malformed. The owner must
     * close the client, but may first finish with a reply that it holds.
     */
    void (*failed)(struct peer_client *client, const char *reason);

    /* Private. */
    struct peer *peer;
    int64_t run; /* of the broker's process when it was last connected to */
    struct arena reply_arena;
};

/*
 * Begins to connect, unless the client is open already. Requests may be sent at once. Returns false
 * if the image has no address for the broker.
 */
bool peer_client_open(struct peer_client *client);

static inline bool peer_client_is_open(const struct peer_client *client)
{
    return client->peer != NULL;
}

/*
 * Returns whether the image shows another process of the broker than the one that the client last
 * tried to connect to. A host that loses power closes no connection, so without this check the
 * owner would wait for a timeout.
 */
bool peer_client_broker_has_restarted(const struct peer_client *client);

/*
 * Encodes and sends a request on an open client. `wait_ms` is how long the broker may hold it on
 * purpose. The client fails if the reply is replica.socket.timeout.ms later than that.
 */
void peer_client_send(struct peer_client *client, enum api_key api, const void *request,
                      int64_t wait_ms);
/* Releases the reply, so that the next can arrive. */
void peer_client_next(struct peer_client *client);
/* No callback follows. The client need not be open, and may be opened again. */
void peer_client_close(struct peer_client *client);
