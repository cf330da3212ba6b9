/*
 * One shard's share of the disks: its logs, its tail cache, and its journal in each log folder.
 * Apart from creation and destruction, only that shard may call it.
 */
#pragma once

#include "millrace/base/durations.h"
#include "millrace/loop/loop.h"
#include "millrace/storage/recovery.h"

/* The helper threads that do a shard's blocking work, apart so that none delays another kind. */
enum helper { HELPER_READS, HELPER_OPENS, HELPER_CHECKPOINTS, HELPER_CLEANING, HELPER_COUNT };

/* Compaction. The limits are for one shard. */
struct cleaner_options {
    bool enabled;
    int64_t backoff_ms; /* between looks at the logs, while none is due */
    int64_t map_bytes;
    int64_t max_bytes_per_second; /* read and written */
};

struct storage_options {
    struct loop *loop;
    struct loop *helpers[HELPER_COUNT];
    int shard;

    /* Limits for this shard alone. */
    int64_t cache_bytes;
    int64_t max_open_files;    /* segments being written */
    int64_t max_sending_files; /* segments being spliced, each of which may need a pipe too */
    int64_t max_producer_states;

    int64_t producer_expiration_ms;
    int64_t retention_check_ms;
    int64_t io_timeout_ms; /* a call to a disk that takes longer makes it count as hung */
    struct cleaner_options cleaner;
    int64_t scrub_bytes_per_second; /* 0: sealed segments are checked only as they are read */
    int64_t scrub_interval_ms;
    /* Optional. While it is set, retention, compaction and the disk budget delete nothing. */
    const atomic_bool *keeps_everything;

    /* Deferred whenever a log that answered LOG_ROOM_LATER is worth asking again. */
    struct task *room_changed;
    struct disk_budget *budget;
    /* Deferred while that is pressed. */
    struct task *budget_pressed;
    /* Deferred when a folder goes offline. */
    struct task *folder_failed;
};

struct storage;

/* Blocks, so it is for start-up. The recovery's folders must outlive it. NULL on failure. */
struct storage *storage_create(const struct storage_options *options,
                               const struct recovery *recovery, struct error *error);

/* As last measured, about a second ago. `folder` is an index into log.dirs. */
struct disk_space storage_folder_space(const struct storage *storage, size_t folder);

enum { STORAGE_CHECK_MS = 1000 };

/*
 * Call it every STORAGE_CHECK_MS. It gives the folder that is at fault, or NULL if that is not
 * known or it is the disk budget that is full.
 */
enum disk_condition storage_check_condition(struct storage *storage, const struct folder **folder);

/* The logs that are damaged, may not be used, or are in a folder that has failed. */
int64_t storage_count_offline_logs(const struct storage *storage);

struct storage_counters {
    struct durations commit_times; /* of the journal's frames, written and flushed */
    int64_t cache_bytes;
};

struct storage_counters storage_counters(const struct storage *storage);

/* Once appends have ceased: moves everything into the segments, and then defers `stopped`. */
void storage_stop(struct storage *storage, struct task *stopped);

/* Whether all that it ever committed is in flushed segments, as after a stop that met no failure.
 */
bool storage_is_flushed(const struct storage *storage);

/* Frees it and its logs, once it has stopped or if its loop never ran. */
void storage_destroy(struct storage *storage);
