/*
 * A whole broker, on event loops that the caller provides and runs. It makes no thread and no
 * system call of its own, so the server and the cluster simulator run the same code.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/metadata/store.h"
#include "millrace/net/acceptor.h"
#include "millrace/storage/storage.h"

struct shard_loops {
    struct loop *shard;
    struct loop *helpers[HELPER_COUNT];
    /* Validates the batches that would hold up the shard for too long. */
    struct loop *validator;
};

/*
 * The loops on which each kind of call to the store blocks, and the one that writes this broker's
 * copy of the metadata. With an embedded store, all of them are the control loop.
 */
enum store_loop { STORE_COMMITS, STORE_READS, STORE_LEASES, STORE_COPY, STORE_LOOP_COUNT };

/* Everything here must outlive the broker. */
struct broker_options {
    const struct config *config;
    /* One for each of log.dirs, already open. */
    struct folder *folders;
    struct store *store;
    const struct broker_security *security;
    /* The open sockets of the configured listeners. */
    const struct listener_socket *listener_sockets;
    size_t listener_socket_count;
    struct loop *control;
    struct loop *store_loops[STORE_LOOP_COUNT];
    /* Hashes passwords. Without SASL it may be the control loop. */
    struct loop *hasher;
    /* Validates the batches that would hold up even a shard's validator for too long. */
    struct loop *slow_validator;
    /* One for each shard. */
    const struct shard_loops *loops;
    /* Handles requests. Each shard passes itself as the context. */
    struct service service;

    /* How many connections the process has descriptors for. */
    int64_t max_connections;
    /* How many descriptors all shards together may use for segments. */
    int64_t max_open_files;

    /*
     * Tells this process's part in a restore (etcd.restored=true) from an earlier process's. It is
     * random, is not 0, and is the same in each attempt that the process makes to start.
     */
    int64_t ticket;

    /* Called once, on the control loop, when the broker accepts connections. */
    void (*ready)(void *argument);
    /*
     * Called on any loop when the broker cannot go on and has logged why. The caller must stop it.
     */
    void (*failed)(void *argument);
    void *argument;
};

struct broker;

/*
 * Registers the broker and recovers its logs. It blocks, and the loops must not run before it
 * returns. On failure it returns NULL, and three error codes mean that a later attempt may succeed:
 * EAGAIN if the store did not answer, EBUSY if another broker has the node id, and EINPROGRESS if a
 * restore of the metadata is waiting for other brokers.
 */
struct broker *broker_create(const struct broker_options *options, struct error *error);

const struct node *broker_node(const struct broker *broker);

/*
 * Begins a clean stop: the broker hands its partitions over, finishes the requests that it has
 * accepted, flushes its logs, and stops every loop. Call it once, on the loop `from`.
 */
void broker_stop(struct broker *broker, struct loop *from);

/* Call it once the loops have stopped, or if they never ran. */
void broker_destroy(struct broker *broker);
