/* How a lookup moves among a segment's batches, by indexes that it checks and rebuilds. */
#pragma once

#include "lookup.h"
#include "storage/verifier.h"

struct lookup {
    struct segment_view *view;
    struct disk *disk;
    struct window window;
    struct index_reader indexes[INDEX_KINDS];
    bool has_checked_indexes; /* in this lookup, and not only in an earlier one */
    struct verifier verifier;
    /* The batch that a walk has reached. Only its offsets have been checked. */
    int64_t position;
    struct batch_header batch;
};

MUST_CHECK bool lookup_open(struct lookup *lookup, struct segment_view *view, struct disk *disk);
enum read_status lookup_close(struct lookup *lookup, bool found);

/* Each is false on damage, or if a read fails. */

/* To the batch that holds the offset, or the first after it. */
MUST_CHECK bool go_to_offset(struct lookup *lookup, int64_t offset);
/* To within an index interval of the first batch that reaches the timestamp. */
MUST_CHECK bool go_before_time(struct lookup *lookup, int64_t timestamp);
/* To the batch of the offset entry before the given number, or to the first batch. */
MUST_CHECK bool go_to_entry_before(struct lookup *lookup, size_t number);
MUST_CHECK bool go_to_next_batch(struct lookup *lookup);

/* Makes the checks that a walk leaves out. Nothing of a batch may be used before it passes. */
MUST_CHECK bool lookup_check_batch(struct lookup *lookup);

static inline int64_t batch_end(const struct lookup *lookup)
{
    return lookup->position + lookup->batch.size_bytes;
}
