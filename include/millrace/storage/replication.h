/* What a log needs as one of a partition's replicas. Only the owning shard may call these. */
#pragma once

#include "millrace/storage/append_times.h"

/*
 * Limits that replication and consumer groups put on a log. It opens with all of them at INT64_MAX.
 */
struct log_bounds {
    int64_t high_watermark;   /* consumers, retention and compaction stay below it */
    int64_t tombstone_offset; /* compaction keeps tombstones and markers from here on */
    int64_t kept_offset;      /* retention keeps the records from here on, for their readers */
    bool has_peers;           /* other replicas exist, from which damage can be repaired */
};

void log_set_bounds(struct log *log, struct log_bounds bounds);

/* The high watermark in the checkpoint that the log opened from. The true one is no lower. */
int64_t log_stored_high_watermark(const struct log *log);

/* Below this offset, compaction has left no record that a later one there has replaced. */
int64_t log_clean_offset(const struct log *log);

/*
 * Appends a batch from the leader as it is. The batch must be intact and must end past the log's
 * end. Unless it has no records, it must also start at or after the log's end. A gap before it,
 * left by compaction on the leader, is filled with an empty batch. It keeps the append time of its
 * original or, if that is NULL, gets the present time.
 */
void log_append_copy(struct log *log, struct slice batch, const struct original_spans *original);

/* Raises the start offset, to no more than the durable offset, and waits for no checkpoint. */
void log_raise_start(struct log *log, int64_t offset);

/*
 * log_truncate removes every batch that has an offset at or past the one given. log_discard removes
 * all batches, so that the log starts anew at that offset. Both take several turns of the loop, and
 * call `changed` when they end. While log_is_truncating, the log may be neither read nor changed. A
 * log that cannot be truncated at the offset stays as it is, and becomes incomplete.
 */
void log_truncate(struct log *log, int64_t offset);
void log_discard(struct log *log, int64_t offset);
bool log_is_truncating(const struct log *log);

/*
 * An incomplete log has lost records, and can be made whole only by copying it anew from another
 * replica. Discarding such a log keeps its segments, as .log.damaged files.
 */
bool log_is_incomplete(const struct log *log);
/* Says that no replica has a better copy, so that the log is served as it is. */
void log_accept_loss(struct log *log);

/*
 * The first offset at which a sealed segment is damaged and needs another replica's bytes, or -1.
 */
int64_t log_damaged_offset(const struct log *log);

/* Says that no other replica has a sound copy of that offset, so that its readers get an error. */
void log_note_no_good_copy(struct log *log);

struct segment_repair {
    struct slice batches; /* another replica's, from that offset on; borrowed until `done` */
    void (*done)(struct segment_repair *repair);
};

/* Writes the batches over the damage. If they do not fit there, the log becomes incomplete. */
void segment_repair(struct log *log, struct segment_repair *repair);
