/* A marker is the control batch that commits or aborts a transaction in one partition. */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/batch.h"

/*
 * Identifies one transaction. A producer keeps its epoch from one transaction to the next, so its
 * coordinator gives each a serial number. That lets a partition refuse a marker or a write that
 * comes late.
 */
struct txn_id {
    int64_t producer_id;
    int16_t epoch;
    int32_t serial; /* after INT32_MAX comes 0 */
};

/* On disk, the serial takes the field in which Kafka has the coordinator's epoch. */
struct marker {
    struct txn_id txn;
    bool commits;
};

void marker_build(const struct marker *marker, int64_t now_ms, byte_vector *out);
/* Takes one whole control batch. False if compaction has emptied it. */
MUST_CHECK bool marker_parse(struct slice batch, struct marker *marker);

/*
 * Whether a serial is no later than that of the last transaction to have ended, which is -1 if none
 * has. Serials wrap around, so only the 2^24 up to `last_ended` count as earlier.
 */
static inline bool serial_is_over(int32_t serial, int32_t last_ended)
{
    return last_ended >= 0 && (((uint32_t)last_ended - (uint32_t)serial) & INT32_MAX) < 1U << 24;
}
