/* Something that a transaction needs of a partition's leader, on whichever broker and shard that
 * is. */
#pragma once

#include "millrace/broker/coordinator.h"
#include "millrace/broker/partition.h"

enum errand_kind {
    ERRAND_VOUCH, /* asks the coordinator whether a partition is in a transaction, and for its
                     serial */
    ERRAND_MARK,  /* appends a marker, and waits for the high watermark */
};

/* What it points to is borrowed until `done`. */
struct errand {
    enum errand_kind kind;
    struct log_id to;
    struct marker marker; /* vouching takes the producer from it, and fills the serial in */
    struct slice transactional_id; /* these two for vouching */
    struct txn_partition partition;
    /* On the shard that sent it, and never before that has returned to its loop. */
    void (*done)(struct errand *errand);
    void *owner;

    enum kafka_error error;

    /* Private. */
    struct shard *home;
    struct shard *away;
    struct message message;
    TAILQ_ENTRY(errand) link;
};

void errand_send(struct shard *shard, struct errand *errand);
/* The same, but it fails unless this broker is the leader. */
void errand_run_here(struct shard *shard, struct errand *errand);
