/*
 * The base of every simulated client: one connection, and callbacks that send a request and take
 * its response. After any failure the client waits, perhaps picks another broker, and acts again.
 */
#pragma once

#include "millrace/net/peer.h"
#include "millrace/protocol/api.h"
#include "world.h"

enum { TIMEOUT_MS = 2000 };

/* The first member of a client's own struct. */
struct client {
    struct world *world;
    const char *topic; /* it usually connects to this partition's leader */
    int32_t partition;
    int fixed_node;                     /* or always to this node, unless this is negative */
    void (*act)(struct client *client); /* sends the next request */
    /* Handles a response. Returning false makes the client start again on a new connection. */
    bool (*take)(struct client *client, void *response);
    void (*reset)(struct client *client); /* optional; called when the connection is dropped */
    bool is_done;

    struct peer *peer;
    int node; /* the node that it is connected to */
    struct timer timer;
    struct arena arena; /* for one request or response */
};

struct client *client_create(struct world *world, size_t size, struct client client);
void client_ask(struct client *client, enum api_key key, const void *request);
/* Makes the client act again after a random delay of up to `most_ms`. */
void client_pause(struct client *client, int64_t most_ms);
void client_ask_fetch(struct client *client, int64_t offset, struct fetch_request *request);

void clients_start(struct world *world);
void clients_stop(struct world *world);
void clients_free(struct world *world);
bool clients_are_done(const struct world *world);

void producer_start(struct world *world, int32_t partition, int32_t number);
void readers_start(struct world *world, int32_t partition);
void operator_start(struct world *world);
void committer_start(struct world *world);
