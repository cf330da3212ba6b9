/*
 * When a log's records were appended, by this broker's wall clock. A record that was copied from
 * another replica counts from its append on the leader that took it from the producer. Only the
 * owning shard may call these.
 */
#pragma once

#include "millrace/storage/log.h"

/* A run of offsets. None of them was appended after `last_ms`; `first_ms` may be an estimate. */
struct append_span {
    int64_t base_offset;
    int64_t end_offset;
    int64_t first_ms;
    int64_t last_ms;
};

/*
 * These two find the first record at or after an offset, and return false if there is none. This
 * one gives the span of that record's whole segment.
 */
MUST_CHECK bool log_segment_span(const struct log *log, int64_t offset, struct append_span *span);
/*
 * This one gives the narrowest span that is known to hold the record. It is within the segment's.
 */
MUST_CHECK bool log_records_span(const struct log *log, int64_t offset, struct append_span *span);

/* What the two calls above return for a batch, on the replica from which a follower copies it. */
struct original_spans {
    struct append_span segment;
    struct append_span records;
};

/*
 * Append times are stored in checkpoints. For the records past the last checkpoint, recovery has
 * only their file's modification time, which can be far too late, so those records are undated.
 * This returns the offset whose segment span another replica should be asked for next, or -1 once
 * no undated record is left.
 */
int64_t log_undated_offset(const struct log *log);
/* Takes that replica's answer. Its log must be known to agree with this one. */
void log_correct_append_times(struct log *log, struct append_span original_segment);
