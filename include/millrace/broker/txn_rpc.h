/*
 * A transaction RPC asks something of the leader of a partition, on whichever broker and shard that
 * is. On this broker it is a message to the partition's owner. For another broker it joins a
 * RunTxnRpcs request. It is tried once, and the caller retries. Any shard may send one.
 */
#pragma once

#include "millrace/broker/coordinator.h"
#include "millrace/broker/partition.h"

/* These numbers are sent between brokers. */
enum txn_rpc_kind {
    /* Asks a coordinator whether a partition is in a producer's open transaction (KIP-890). */
    TXN_RPC_VERIFY,
    /* Appends a marker, and waits until the high watermark has passed it. */
    TXN_RPC_WRITE_MARKER,
};

/* The struct, and what it points to, are borrowed until `done`. */
struct txn_rpc {
    enum txn_rpc_kind kind;
    struct log_id to;  /* for a verification, the coordinator's partition */
    struct txn_id txn; /* a verification that succeeds fills in the serial */

    /* For a marker. */
    bool commits;
    /* For a verification. */
    struct slice transactional_id;
    struct txn_partition partition;

    /* It runs on the shard that sent the RPC, and never inside the call that sent it. */
    void (*done)(struct txn_rpc *rpc);
    void *owner;

    enum kafka_error error;

    /* Private. */
    struct shard *sender_shard;
    struct shard *owner_shard;
    struct message message;
    TAILQ_ENTRY(txn_rpc) link;
};

/* Sends it to the partition's leader, as the shard's image has that. */
void txn_rpc_send(struct shard *shard, struct txn_rpc *rpc);
/* The same, but it fails unless this broker is the leader. */
void txn_rpc_run_here(struct shard *shard, struct txn_rpc *rpc);
