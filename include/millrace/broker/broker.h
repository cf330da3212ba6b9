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
    struct loop *validator; /* of batches that would hold the shard too long */
};

/*
 * Where each kind of call to the store blocks, and where this broker's copy of it is written. With
 * an embedded store, all are the control loop.
 */
enum store_loop { STORE_COMMITS, STORE_READS, STORE_LEASES, STORE_COPY, STORE_LOOP_COUNT };

/* Everything here must outlive the broker. */
struct broker_options {
    const struct config *config;
    struct folder *folders; /* one for each of log.dirs, open */
    struct store *store;
    const struct broker_security *security;
    const struct listener_socket
        *listener_sockets; /* for the config's listeners, on the first shard's network */
    size_t listener_socket_count;
    struct loop *control;
    struct loop *store_loops[STORE_LOOP_COUNT];
    struct loop *hasher;             /* of passwords; without SASL, it may be the control loop */
    struct loop *slow_validator;     /* of those that would hold a shard's validator too long */
    const struct shard_loops *loops; /* one for each shard */
    struct service service;          /* each shard uses itself as the context */

    int64_t max_connections; /* that there are descriptors for */
    int64_t max_open_files;  /* for segments, of all shards together */

    /* For etcd.restored=true: random, not 0, and the same in each attempt of one process. */
    int64_t ticket;

    /* Called once, on the control loop, when it has joined its cluster and accepts connections. */
    void (*ready)(void *argument);
    /* Called on any loop when it cannot go on, having logged why. It is still to be stopped. */
    void (*failed)(void *argument);
    void *argument;
};

struct broker;

/*
 * Blocks while it recovers the logs. The loops must not run before it returns. NULL on failure, and
 * then the error's code is EAGAIN if the store may yet answer, EBUSY if the id may yet be free, or
 * EINPROGRESS if a restore of the metadata waits for other brokers.
 */
struct broker *broker_create(const struct broker_options *options, struct error *error);

const struct node *broker_node(const struct broker *broker);

/* Hands its partitions over, finishes what it has accepted, stores it, and stops every loop. */
void broker_stop(struct broker *broker, struct loop *from);

/* Once the loops have stopped, or if they never ran. */
void broker_destroy(struct broker *broker);
