/*
 * Transactions in the simulated cluster. Each writes one record to each partition of its topic, and
 * commits its own number as a group's offset. txn_producer.c has the producers. txn_workload.c has
 * the read_committed consumers, which check what they read against what the producers were told.
 */
#pragma once

#include "client.h"

#define TXN_DATA_TOPIC "x"

enum { TXN_PRODUCERS = 2, TXN_PARTITIONS = 2 };

struct test_txn {
    int producer;
    enum { OUTCOME_NOT_COMMITTED, OUTCOME_UNKNOWN, OUTCOME_COMMITTED } outcome;
    bool is_seen[TXN_PARTITIONS];
};

struct txn_workload {
    VECTOR(struct test_txn) all;
    int64_t end_offsets[TXN_PARTITIONS]; /* above every offset that was acknowledged */
    int busy_count;                      /* producers and late requests that have not finished */
    int64_t offsets[TXN_PRODUCERS];      /* what each producer's group has committed, at the end */
};

/*
 * In a compacted topic, every other transaction uses one shared key. Compaction then removes their
 * records, and leaves their markers with none.
 */
static inline bool txn_shares_key(const struct world *world, int32_t number)
{
    return world->plan.is_compacted && number % 2 == 1;
}

void txn_producers_start(struct world *world);

void txn_workload_start(struct world *world);
void txn_workload_audit(struct world *world);
void txn_workload_free(struct world *world);
/*
 * Whether the condition holds for every partition that transactions use, including the
 * coordinator's.
 */
bool txn_workload_all(const struct world *world, int node,
                      bool (*holds)(const struct world *, const struct partition_state *,
                                    int node));
