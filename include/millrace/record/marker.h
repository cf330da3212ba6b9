/* The control batch that ends a transaction in one partition. */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/batch.h"

/*
 * One transaction. A producer keeps its epoch from one to the next, so its coordinator numbers
 * them. That lets a partition refuse a marker or a write that comes late.
 */
struct txn_id {
    int64_t producer_id;
    int16_t epoch;
    int32_t serial; /* after INT32_MAX comes 0 */
};

/* It has the serial where Kafka's has the coordinator's epoch. */
struct marker {
    struct txn_id txn;
    bool commits;
};

void marker_build(const struct marker *marker, int64_t now_ms, byte_vector *out);
/* Takes one whole control batch. False if compaction has emptied it. */
MUST_CHECK bool marker_parse(struct slice batch, struct marker *marker);

/* Whether a transaction is no later than the last that has ended, which is -1 if none has. */
static inline bool serial_is_over(int32_t serial, int32_t last_ended)
{
    return last_ended >= 0 && (((uint32_t)last_ended - (uint32_t)serial) & INT32_MAX) < 1U << 24;
}
