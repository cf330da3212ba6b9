/*
 * What the broker acknowledged, to hold its log against afterwards.
 *
 * A lane is one producer's batches to one partition. Its batches all hold the same number of
 * records, so a batch's place in its lane gives its sequence, and only its offset is noted.
 * While producing, a lane belongs to its producer's thread; the audit is for one thread.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/vector.h"

struct lane {
    int64_t sent_batches;
    int64_t forgotten_batches; /* acknowledged before those in `offsets` */
    VECTOR(int64_t) offsets;
    size_t audited; /* how many of `offsets` have been found or have expired */
};

struct ledger {
    int32_t producers, partitions, records_per_batch;
    size_t lane_limit; /* a lane with this many offsets forgets the older half */
    struct lane *lanes;
};

/* It keeps about `limit` offsets at most. */
struct ledger ledger_create(int32_t producers, int32_t partitions, int32_t records_per_batch,
                            size_t limit);
void ledger_free(struct ledger *ledger);

static inline size_t ledger_lane_index(const struct ledger *ledger, int32_t producer,
                                       int32_t partition)
{
    return (size_t)producer * ledger->partitions + partition;
}

static inline struct lane *ledger_lane(const struct ledger *ledger, int32_t producer,
                                       int32_t partition)
{
    return &ledger->lanes[ledger_lane_index(ledger, producer, partition)];
}

/* The base sequence of a lane's batch, counting from 0. */
static inline int32_t ledger_sequence(const struct ledger *ledger, int64_t batch_number)
{
    return (int32_t)(batch_number * ledger->records_per_batch & INT32_MAX);
}

/* Notes the offset that the lane's next batch was given. */
void ledger_acknowledge(const struct ledger *ledger, struct lane *lane, int64_t offset);

int64_t ledger_sent_records(const struct ledger *ledger, int32_t partition);

/* The offset from which nothing has been forgotten. An audit starts there or later. */
int64_t ledger_remembered_from(const struct ledger *ledger, int32_t partition);

/* An audit passes a partition's batches in log order, with any gaps that retention made. */
void ledger_audit_skip_to(struct ledger *ledger, int32_t partition, int64_t offset);
MUST_CHECK bool ledger_audit_batch(struct ledger *ledger, int32_t producer, int32_t partition,
                                   int32_t sequence, int64_t offset, struct error *error);
MUST_CHECK bool ledger_audit_end(const struct ledger *ledger, int32_t partition,
                                 struct error *error);
