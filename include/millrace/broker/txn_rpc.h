/* Something that a transaction needs of a partition's leader, on whichever broker and shard that
 * is. */
#pragma once

#include "millrace/broker/coordinator.h"
#include "millrace/broker/partition.h"

enum txn_rpc_kind {
    TXN_RPC_VERIFY, /* asks the coordinator whether a partition is in a transaction, and for its
                     serial */
    TXN_RPC_WRITE_MARKER, /* appends a marker, and waits for the high watermark */
};

/* What it points to is borrowed until `done`. */
struct txn_rpc {
    enum txn_rpc_kind kind;
    struct log_id to;
    struct marker marker; /* vouching takes the producer from it, and fills the serial in */
    struct slice transactional_id; /* these two for vouching */
    struct txn_partition partition;
    /* On the shard that sent it, and never before that has returned to its loop. */
    void (*done)(struct txn_rpc *txn_rpc);
    void *owner;

    enum kafka_error error;

    /* Private. */
    struct shard *home;
    struct shard *away;
    struct message message;
    TAILQ_ENTRY(txn_rpc) link;
};

void txn_rpc_send(struct shard *shard, struct txn_rpc *txn_rpc);
/* The same, but it fails unless this broker is the leader. */
void txn_rpc_run_here(struct shard *shard, struct txn_rpc *txn_rpc);
