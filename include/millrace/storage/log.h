/*
 * The records of one partition, in offset order. Only the owning shard may call it.
 *
 * Always: start_offset <= durable_offset <= end_offset. An append reserves offsets up to
 * end_offset. They are committed once they meet the topic's durability, and only then readable.
 */
#pragma once

#include "millrace/storage/storage.h"

struct log;

struct log_offsets {
    int64_t start;
    int64_t durable;
    int64_t end;
    int64_t first; /* of its oldest segment, where a copy of it can begin; at most `start` */
};

struct epoch_end {
    int32_t epoch;
    int64_t offset;
};

struct log_options {
    /* For a new log, `folder` is -1 and `state` is empty. Only `config` must outlive the log. */
    const struct recovered_log *found;
    /* Called when the committed offset moves, or anything else about it changes unasked. */
    void (*changed)(void *owner);
    void *owner;
    /* Its appends go on below the free-space floor, down to half of it. */
    bool essential;
};

/* Touches no file. The storage owns the log. */
struct log *log_open(struct storage *storage, const struct log_options *options);

struct log_removal {
    void (*done)(struct log_removal *removal, bool removed);
};

/* Frees the log and removes its files. Its config is not read again; reads in flight complete. */
void log_remove(struct log *log, struct log_removal *removal);

/* The owner has just changed the log's config, in place. Any setting may change at any time. */
void log_reconfigure(struct log *log);

struct log_delete_records {
    int64_t offset; /* at most the committed offset; it may fall inside a batch */
    /* Not stored: the folder failed, the log was removed, or the disk took too long. */
    void (*done)(struct log_delete_records *cut, bool stored);
    int64_t timeout_ms; /* how long the disk may take; 0 for the usual 30 s */

    /* Private. */
    struct log *log;
    int64_t lap;
    int64_t began_ms;
    TAILQ_ENTRY(log_delete_records) link;
};

/*
 * Raises the start offset at once, and calls `done` from the loop when that start is durable.
 * An offset at or below the start changes nothing, but waits likewise.
 */
void log_delete_below(struct log *log, struct log_delete_records *cut);
/* False while a crash could take the start offset back. */
bool log_start_is_durable(const struct log *log);

struct log_offsets log_offsets(const struct log *log);

/* The leader epoch of the last batch, and of the one at an offset. -1 if there is none. */
int32_t log_last_epoch(const struct log *log);
int32_t log_epoch_at(const struct log *log, int64_t offset);
/* The latest epoch in the log that is no later than the one given, and where it ends. */
struct epoch_end log_epoch_end(const struct log *log, int32_t epoch);

/* About when a record was appended, by this broker's clock, or -1 if there is none from there on.
 */
int64_t log_append_ms_at(const struct log *log, int64_t offset);

struct log_usage {
    size_t folder; /* an index into log.dirs */
    int64_t size_bytes;
};

struct log_usage log_usage(const struct log *log);

/* True when its folder has failed, or start-up found it damaged or could not write it. */
bool log_is_offline(const struct log *log);

enum log_room {
    LOG_ROOM_NOW,
    LOG_ROOM_LATER,
    LOG_ROOM_DISK_FULL,
    LOG_ROOM_DISK_HUNG,
    LOG_ROOM_OVER_BUDGET,
    LOG_ROOM_OFFLINE
};

/* Whether an append may be made. Ask before each. */
enum log_room log_room(struct log *log);
/* The same as if the log were essential. Retention waits for a marker, so that must find room. */
enum log_room log_essential_room(struct log *log);

enum append_status {
    APPEND_NEW,
    APPEND_DUPLICATE,     /* a retry; the offsets are those of the original */
    APPEND_OLD_DUPLICATE, /* one whose original is known only to lie below the end offset */
    APPEND_OUT_OF_SEQUENCE,
    APPEND_OLD_EPOCH,
};

struct append {
    enum append_status status;
    int64_t base_offset;
    int64_t end_offset; /* acknowledge once this is committed */
    int64_t max_timestamp;
};

/* Gives a validated batch its offsets, in place, and copies it. It is not committed yet. */
struct append log_append(struct log *log, uint8_t *batch, int32_t leader_epoch);
/* The same for a producer that the log does not know, whose sequence may then begin anywhere. */
struct append log_append_resumed(struct log *log, uint8_t *batch, int32_t leader_epoch);
bool log_knows_producer(const struct log *log, int64_t producer_id);

/*
 * Changes nothing, but hastens an append. Take each step for a group of batches before the next,
 * and their cache misses overlap.
 */
enum { LOG_PREFETCH_STEPS = 7 };
void log_prefetch(const struct log *log, const uint8_t *batch, int step);
