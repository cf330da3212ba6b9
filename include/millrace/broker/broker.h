/*
 * A whole broker on loops that the caller provides and runs. It makes no thread and no system
 * call of its own.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/metadata/store.h"
#include "millrace/net/acceptor.h"
#include "millrace/storage/storage.h"

struct shard_loops {
    struct loop *shard;
    struct loop *helpers[HELPER_COUNT];
};

/* Everything here must outlive the broker. */
struct broker_options {
    const struct config *config;
    struct folder *folders; /* one for each of log.dirs, open */
    struct store *store;
    const struct entrance *entrances; /* for the config's listeners, on the first shard's network */
    size_t entrance_count;
    struct loop *control;
    const struct shard_loops *loops; /* one for each shard */
    struct service service;          /* each shard uses itself as the context */

    int64_t max_connections; /* that there are descriptors for */
    int64_t max_open_files;  /* for segments, of all shards together */

    /* Called on a shard when every log folder has failed. */
    void (*failed)(void *argument);
    void *argument;
};

struct broker;

/* Blocks while it recovers the logs. The loops must not run before it returns. NULL on failure. */
struct broker *broker_create(const struct broker_options *options, struct error *error);

/* Finishes what it has accepted, stores everything, and then stops every loop. */
void broker_stop(struct broker *broker, struct loop *from);

/* Once the loops have stopped, or if they never ran. */
void broker_destroy(struct broker *broker);
