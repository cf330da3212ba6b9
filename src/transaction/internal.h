/* What the parts of the state machine share. */
#pragma once

#include "millrace/base/memory.h"
#include "millrace/transaction/txn.h"

/* The numbers are Kafka's. */
enum txn_state {
    TXN_EMPTY,
    TXN_ONGOING,
    TXN_COMMITTING,
    TXN_ABORTING,
    TXN_COMMITTED,
    TXN_ABORTED,
    TXN_DEAD
};

struct txn {
    struct slice name;
    enum txn_state state;
    struct txn_id id; /* of the present transaction, or the last */
    /* What the producer was before it asked for a new epoch, so that it may ask twice. Or -1. */
    int64_t former_id;
    int16_t former_epoch;
    int32_t timeout_ms;
    int64_t began_ms;
    int64_t changed_ms;
    int64_t connected_ns; /* of the newest connection that the epoch has used; it is not stored */

    VECTOR(struct txn_partition) partitions; /* in order */
    struct arena topics;                     /* their names */
};

/* partitions.c */
bool partitions_have(const struct txn *txn, struct txn_partition partition);
/* It may repeat those that are there. Returns whether any was new. */
bool partitions_add(struct txn *txn, const struct txn_partition *added, size_t count);
void partitions_clear(struct txn *txn);
/* How many from this one on are of its topic. */
size_t partitions_run(const struct txn *txn, size_t first);
size_t partitions_count_topics(const struct txn *txn);

/* records.c */
void txn_store(const struct txn *txn, struct txn_turn *turn);
