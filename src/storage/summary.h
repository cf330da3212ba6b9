/*
 * A summary is what is known of a segment without reading it. This file also has the rule by which
 * a segment's indexes grow. It does no I/O, so the same batches give the same index bytes at an
 * append, in recovery and in a rebuild.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/batch.h"

/*
 * The indexes are in Kafka's formats. An offset entry has a batch's last offset, relative to the
 * segment's base, and the batch's position. A time entry has the largest timestamp so far, and the
 * relative last offset of the batch that has it.
 */
enum index_kind { INDEX_OFFSET, INDEX_TIME, INDEX_KINDS };
enum { OFFSET_ENTRY_BYTES = 8, TIME_ENTRY_BYTES = 12 };

extern const char *const index_extensions[INDEX_KINDS];

struct summary {
    int64_t base_offset;
    int64_t end_offset;
    int64_t size_bytes;
    int64_t max_timestamp;
    int64_t offset_of_max_timestamp;
    int64_t first_append_ms; /* by the broker's clock */
    int64_t last_append_ms;

    /* The keys below this offset have been compacted. It is the base offset until any have. */
    int64_t cleaned_offset;
    int64_t delete_horizon_ms; /* when the first of its tombstones may go, or INT64_MAX */

    int64_t index_interval_bytes;
    bool indexes_gaps; /* every batch that follows a gap in the offsets has an offset entry */
    int64_t indexed_position;  /* of the last offset entry */
    int64_t indexed_timestamp; /* of the last time entry */
    int64_t index_bytes[INDEX_KINDS];
    uint32_t index_checksums[INDEX_KINDS];
};

/* What one call adds to each index: an entry, or nothing. */
struct index_entries {
    uint8_t bytes[INDEX_KINDS][TIME_ENTRY_BYTES];
    size_t sizes[INDEX_KINDS];
};

struct summary summary_empty(int64_t base_offset, int64_t index_interval_bytes);

static inline bool summary_is_cleaned(const struct summary *summary)
{
    return summary->cleaned_offset > summary->base_offset;
}

/* Whether this batch may be the one that follows an offset. Only a cleaned segment has gaps. */
bool summary_expects(const struct summary *summary, int64_t next_offset,
                     const struct batch_header *batch);

/* Whether the indexes' 32-bit fields could describe the segment with this batch added. */
bool summary_can_take(const struct summary *summary, const struct batch_header *batch);

/* Whether another batch could take an index past a size, by the time the segment has rolled. */
bool summary_fills_index(const struct summary *summary, int64_t limit_bytes);

/* Takes the segment's next batch, and returns the entries that its indexes gain. */
struct index_entries summary_add(struct summary *summary, const struct batch_header *batch,
                                 int64_t append_ms);

/* Ends the time index with the largest timestamp, as Kafka does when a segment rolls. */
struct index_entries summary_finish(struct summary *summary);

/* Whether a summary from a file is safe to compute with. */
bool summary_is_plausible(const struct summary *summary);

void summary_pack(const struct summary *summary, byte_vector *out);
struct summary summary_unpack(struct unpacker *in);
