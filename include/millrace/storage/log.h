/*
 * The records of one partition, in offset order. Only the owning shard may call it.
 *
 * Always: first <= start <= durable <= end (see struct log_offsets). An append takes offsets at the
 * end. They become durable once this broker has stored them as the topic's `durability` asks, and
 * until then only a follower can read them. Durable is not what Kafka calls committed: that also
 * takes the other replicas, and is tracked by the high watermark (replication.h).
 */
#pragma once

#include "millrace/storage/storage.h"

struct log;

struct log_offsets {
    int64_t start;   /* Kafka's log start offset */
    int64_t durable; /* the records below it are stored */
    int64_t end;     /* the offset of the next append */
    int64_t first;   /* the base offset of the oldest segment, where a follower's copy can begin */
};

/* A leader epoch, and the offset after its last record, as in OffsetForLeaderEpoch. */
struct epoch_end {
    int32_t epoch;
    int64_t offset;
};

struct log_options {
    /*
     * What recovery found of the log. For a new one, its `folder` is -1 and its `state` is empty.
     * Only its `config` must outlive the log.
     */
    const struct recovered_log *found;
    /*
     * It is called when the durable offset moves, when the log goes offline, when damage is
     * located, and when a truncation or a pass of compaction ends.
     */
    void (*changed)(void *owner);
    void *owner;
    /*
     * Appends to an essential log ignore the disk budget, and continue until free space falls to
     * half of log.dir.min.free.bytes.
     */
    bool essential;
};

/* It touches no file. The storage owns the log. */
struct log *log_open(struct storage *storage, const struct log_options *options);

struct log_removal {
    void (*done)(struct log_removal *removal, bool removed);
};

/* Frees the log and removes its files. Its config is not read again; reads in flight complete. */
void log_remove(struct log *log, struct log_removal *removal);

/* The owner has just changed the log's config, in place. Any setting may change at any time. */
void log_reconfigure(struct log *log);

struct log_delete_records {
    int64_t offset; /* at most the durable offset; it may fall inside a batch */
    /* `stored` is false if the log went offline or was removed, or if the disk took too long. */
    void (*done)(struct log_delete_records *request, bool stored);
    int64_t timeout_ms; /* how long the disk may take; 0 for the usual 30 s */

    /* Private. */
    struct log *log;
    int64_t lap;
    int64_t began_ms;
    TAILQ_ENTRY(log_delete_records) link;
};

/*
 * Serves DeleteRecords. It raises the start offset at once, and calls `done` from the loop when
 * that start is durable. An offset at or below the start changes nothing, but waits likewise.
 */
void log_delete_below(struct log *log, struct log_delete_records *request);
/* False while a crash could take the start offset back. */
bool log_start_is_durable(const struct log *log);

struct log_offsets log_offsets(const struct log *log);

/* The leader epoch of the last batch, and of the one at an offset. -1 if there is none. */
int32_t log_last_epoch(const struct log *log);
int32_t log_epoch_at(const struct log *log, int64_t offset);
/* The latest epoch in the log that is no later than the one given, and where it ends. */
struct epoch_end log_epoch_end(const struct log *log, int32_t epoch);

/* Estimates when a record was appended. It is -1 if there is no record from that offset on. */
int64_t log_append_ms_at(const struct log *log, int64_t offset);

struct log_usage {
    size_t folder; /* an index into log.dirs */
    int64_t size_bytes;
};

struct log_usage log_usage(const struct log *log);

/* True if its log folder has failed, or if start-up found it damaged or could not write it. */
bool log_is_offline(const struct log *log);

enum log_room {
    LOG_ROOM_NOW,
    LOG_ROOM_LATER, /* ask again when the storage's `room_changed` runs */
    LOG_ROOM_DISK_FULL,
    LOG_ROOM_DISK_HUNG,   /* the append would have to wait, and a disk is not answering */
    LOG_ROOM_OVER_BUDGET, /* the disk budget is full, and eviction cannot make room */
    LOG_ROOM_OFFLINE
};

/* Whether an append may be made. Ask before each. */
enum log_room log_room(struct log *log);
/*
 * Answers as if the log were essential. It is for the broker's own batches. Retention cannot pass
 * an open transaction, so a full disk could stay full if that transaction's marker were refused.
 */
enum log_room log_essential_room(struct log *log);

enum append_status {
    APPEND_NEW,
    APPEND_DUPLICATE,     /* a retry of a recent batch; the offsets are those of the original */
    APPEND_OLD_DUPLICATE, /* a retry whose original is known only to lie below `end_offset` */
    APPEND_OUT_OF_SEQUENCE,
    APPEND_OLD_EPOCH,
};

struct append {
    enum append_status status;
    int64_t base_offset;
    int64_t end_offset; /* the batch may be acknowledged once all below this offset is stored */
    int64_t max_timestamp;
};

/*
 * Checks a validated batch against its producer's state. If it is new, it gets its offsets, in
 * place, and is copied into the log. It is not durable yet.
 */
struct append log_append(struct log *log, uint8_t *batch, int32_t leader_epoch);
/* The same for a producer that the log does not know, whose sequence may then begin anywhere. */
struct append log_append_resumed(struct log *log, uint8_t *batch, int32_t leader_epoch);
bool log_knows_producer(const struct log *log, int64_t producer_id);

/*
 * Prefetches what appending a batch will touch into the processor's cache, and changes nothing.
 * Each step follows one more level of pointers. Take a step for a whole group of batches before the
 * next step, so that their cache misses overlap.
 */
enum { LOG_PREFETCH_STEPS = 7 };
void log_prefetch(const struct log *log, const uint8_t *batch, int step);
