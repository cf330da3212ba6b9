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

/* Both describe the first record at or after an offset, and return false if there is none. */
MUST_CHECK bool log_segment_span(const struct log *log, int64_t offset, struct append_span *span);
/* This gives the narrowest span that is known, which lies within the segment's. */
MUST_CHECK bool log_records_span(const struct log *log, int64_t offset, struct append_span *span);

/* The two spans that hold a batch on the replica from which it is copied. */
struct original_spans {
    struct append_span segment;
    struct append_span records;
};

/*
 * Recovery dates the records that no checkpoint had described by their file's modification time,
 * which can be far too late. This returns the offset whose segment span another replica should be
 * asked for next, or -1 once no such record is left.
 */
int64_t log_undated_offset(const struct log *log);
/* Takes the answer, from a replica whose log is known to agree with this one. */
void log_correct_append_times(struct log *log, struct append_span original_segment);
