/*
 * One shard's share of the disks: its logs, its tail cache, and its journal in each log folder.
 * Apart from creation and destruction, only that shard may call it.
 */
#pragma once

#include "millrace/base/durations.h"
#include "millrace/loop/loop.h"
#include "millrace/storage/recovery.h"

/*
 * A shard has four helper threads for its blocking work. Each runs its jobs one at a time and in
 * order, so slow work is kept off the two that clients wait for.
 */
enum helper {
    HELPER_READS,       /* reads and lookups, and the renames and repairs that they must not race */
    HELPER_OPENS,       /* creates, opens and trims active segments, and measures free space */
    HELPER_CHECKPOINTS, /* writes checkpoints, and removes or truncates files */
    HELPER_CLEANING,    /* compacts and scrubs, at a low priority */
    HELPER_COUNT
};

/* The settings of compaction. The limits are for one shard. */
struct cleaner_options {
    bool enabled;
    int64_t backoff_ms;           /* between looks at the logs, while none is due */
    int64_t map_bytes;            /* for the map from keys to their latest offsets */
    int64_t max_bytes_per_second; /* read and written */
};

struct storage_options {
    struct loop *loop;
    struct loop *helpers[HELPER_COUNT];
    int shard;

    /* Limits for this shard alone. */
    int64_t cache_bytes;
    int64_t max_open_files;          /* segments being written */
    int64_t max_reading_descriptors; /* for segments that are being read, and for splices' pipes */
    int64_t max_producer_states;

    int64_t producer_expiration_ms;
    int64_t retention_check_ms;
    int64_t io_timeout_ms; /* a call to a disk that takes longer makes it count as hung */
    struct cleaner_options cleaner;
    int64_t scrub_bytes_per_second; /* 0: sealed segments are checked only as they are read */
    int64_t scrub_interval_ms;
    /* Optional. While it is set, retention, compaction and the disk budget delete nothing. */
    const atomic_bool *keeps_everything;

    /*
     * The owner's task, deferred whenever a log that answered LOG_ROOM_LATER is worth asking again.
     */
    struct task *room_changed;
    struct disk_budget *budget;
    /* The owner's task, deferred repeatedly while the disk budget is nearly full. */
    struct task *budget_pressed;
    /* The owner's task, deferred when a log folder goes offline. */
    struct task *folder_failed;
};

struct storage;

/* It blocks, so it is for start-up. The recovery's folders must outlive it. NULL on failure. */
struct storage *storage_create(const struct storage_options *options,
                               const struct recovery *recovery, struct error *error);

/* As last measured, about a second ago. `folder` is an index into log.dirs. */
struct disk_space storage_folder_space(const struct storage *storage, size_t folder);

enum { STORAGE_CHECK_MS = 1000 };

/*
 * Says whether the shard's disks take writes. Call it every STORAGE_CHECK_MS. It sets `*folder` to
 * the log folder at fault, or to NULL if that is not known or if it is the disk budget that is
 * full.
 */
enum disk_condition storage_check_condition(struct storage *storage, const struct folder **folder);

/* Counts the logs for which log_is_offline is true. */
int64_t storage_count_offline_logs(const struct storage *storage);

struct storage_counters {
    struct durations commit_times; /* of the journal's frames, written and flushed */
    int64_t cache_bytes;
};

struct storage_counters storage_counters(const struct storage *storage);

/*
 * Call it once appends have ceased. It moves everything into the segments, then defers `stopped`.
 */
void storage_stop(struct storage *storage, struct task *stopped);

/* Whether all that was ever appended is in flushed segments, as after a stop with no failure. */
bool storage_is_flushed(const struct storage *storage);

/* Frees it and its logs, once it has stopped or if its loop never ran. */
void storage_destroy(struct storage *storage);
