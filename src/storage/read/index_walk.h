/*
 * Moves a lookup among a segment's batches, by way of its indexes. An index is checked at its first
 * use and whenever it leads somewhere wrong, and is rebuilt if its checksum fails. These calls
 * block, and run on the helper for reads.
 */
#pragma once

#include "lookup.h"
#include "storage/verifier.h"

struct lookup {
    struct segment_view *view;
    struct disk *disk;
    struct window window;
    struct index_reader indexes[INDEX_KINDS];
    bool has_opened_indexes;
    bool has_checked_indexes; /* in this lookup, or as they were loaded into memory */
    struct verifier verifier;
    struct log_search *search; /* only in a lookup by time */
    /* The batch that a walk has reached. Only its offsets have been checked. */
    int64_t position;
    struct batch_header batch;
};

/* If it fails, it sets the view's `failure`, and there is nothing to close. */
MUST_CHECK bool lookup_open(struct lookup *lookup, struct segment_view *view, struct disk *disk);
/* Unless `found`, the status says whether the lookup met damage or merely failed to read. */
enum read_status lookup_close(struct lookup *lookup, bool found);

/* Each of these moves the lookup to a batch. It returns false on damage, or if a read fails. */

/* Goes to the batch that holds the offset, or to the first after it. */
MUST_CHECK bool go_to_offset(struct lookup *lookup, int64_t offset);
/* Goes to a batch at most an index interval before the first that reaches the timestamp. */
MUST_CHECK bool go_before_time(struct lookup *lookup, int64_t timestamp);
/* Goes to the batch of the offset index's entry `number - 1` or, for 0, to the first batch. */
MUST_CHECK bool go_to_entry_before(struct lookup *lookup, size_t number);
MUST_CHECK bool go_to_next_batch(struct lookup *lookup);

/* Makes the checks that a walk leaves out. Nothing of a batch may be used before it passes. */
MUST_CHECK bool lookup_check_batch(struct lookup *lookup);

static inline int64_t batch_end(const struct lookup *lookup)
{
    return lookup->position + lookup->batch.size_bytes;
}
