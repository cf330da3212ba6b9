/* The state of a transactional id, and what the files of its state machine share. */
#pragma once

#include "millrace/base/memory.h"
#include "millrace/base/progress.h"
#include "millrace/transaction/txn.h"

/* The names and the numbers are Kafka's, and the numbers are stored. */
enum txn_state {
    TXN_EMPTY,
    TXN_ONGOING,
    TXN_PREPARE_COMMIT,
    TXN_PREPARE_ABORT,
    TXN_COMPLETE_COMMIT,
    TXN_COMPLETE_ABORT,
    TXN_DEAD
};

struct txn {
    struct slice transactional_id;
    enum txn_state state;
    struct txn_id id; /* of the present transaction, or of the last if none is open */
    /*
     * The id and epoch with which the producer last asked for a new epoch, by which a retry of that
     * request is recognised (KIP-360). The id is -1 if the new epoch was not asked for in that way.
     */
    int64_t previous_producer_id;
    int16_t previous_epoch;
    int32_t timeout_ms;
    int64_t began_ms;     /* when the transaction began, by the wall clock */
    int64_t changed_ms;   /* when its record was last written, by the wall clock */
    int64_t connected_ns; /* of the newest connection that the epoch has used; it is not stored */

    VECTOR(struct txn_partition) partitions; /* sorted by topic and index, without repeats */
    struct arena topics;                     /* holds the names in `partitions` */
};

/* partitions.c */
bool partitions_have(const struct txn *txn, struct txn_partition partition);
/* The added ones may repeat each other, or those that it has. Returns whether any was new. */
bool partitions_add(struct txn *txn, const struct txn_partition *added, size_t count);
void partitions_clear(struct txn *txn);
/* How many partitions, from the one at that position on, are of the same topic as that one. */
size_t partitions_of_topic(const struct txn *txn, size_t first);
size_t partitions_count_topics(const struct txn *txn);

/* records.c: writes its whole state as one record, which is a tombstone if it is Dead. */
void txn_store(const struct txn *txn, struct txn_context *context);

/* admin.c */
enum kafka_error txn_describe(const struct txn *txn, struct txn_call *call);
void txn_list(const struct txn *txn, struct txn_call *call, int64_t wall_ms);
