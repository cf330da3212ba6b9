/* What a log needs once it is one of several copies. Only the owning shard may call these. */
#pragma once

#include "millrace/storage/append_times.h"

/* What the other replicas and the readers allow. A log opens with no bounds. */
struct log_bounds {
    int64_t high_watermark;   /* consumers, retention and compaction stay below it */
    int64_t tombstone_offset; /* tombstones from here on are kept */
    int64_t kept_offset;      /* retention keeps the records from here on, for their readers */
    bool has_peers;
};

void log_set_bounds(struct log *log, struct log_bounds bounds);

/* As of its checkpoint, so the true one is no lower. */
int64_t log_stored_high_watermark(const struct log *log);

/* Below this offset, compaction has left no record that a later one there has replaced. */
int64_t log_clean_offset(const struct log *log);

/*
 * Appends a leader's batch as it is. It must be intact, end past the log's end, and start there or
 * later unless it is empty. A gap before it, left by compaction, is filled with an empty batch.
 * It keeps the age of its original or, if that is NULL, is dated now.
 */
void log_append_copy(struct log *log, struct slice batch, const struct original_spans *original);

/* Raises the start offset, to no more than the committed offset, and waits for no checkpoint. */
void log_raise_start(struct log *log, int64_t offset);

/*
 * Removes the batches that reach an offset or, to discard, all of them, so that the log starts anew
 * at that offset. Until `changed` is called with it over, the log may be neither read nor changed.
 * A log that cannot be cut there stays as it is, and becomes incomplete.
 */
void log_truncate(struct log *log, int64_t offset);
void log_discard(struct log *log, int64_t offset);
bool log_is_truncating(const struct log *log);

/* It has lost records, and only a new copy will do. Discarding it keeps its files aside. */
bool log_is_incomplete(const struct log *log);
/* There is no better copy, so it is to be served as it is. */
void log_accept_loss(struct log *log);

/* The offset at which a sealed segment needs batches from another replica, or -1. */
int64_t log_damaged_offset(const struct log *log);

/* No other replica has a sound copy of that offset, so its readers are to get an error. */
void log_note_no_good_copy(struct log *log);

struct segment_repair {
    struct slice batches; /* another replica's, from that offset on; borrowed until `done` */
    void (*done)(struct segment_repair *mend);
};

/* Writes them in place. If they do not fit there, the log becomes incomplete. */
void segment_repair(struct log *log, struct segment_repair *mend);
