/*
 * Recovery brings every log to a state that is consistent and durable. It runs once, on the thread
 * that starts the broker and before any shard runs. It blocks, and a crash at any point in it loses
 * nothing.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/config/topic_config.h"
#include "millrace/storage/folder.h"

struct log_id {
    struct uuid topic_id;
    int32_t partition;
};

/* How much was appended to a log in the hour before its last append, counted in whole segments. */
struct recent_appends {
    int64_t size_bytes;
    int64_t first_ms;
    int64_t last_ms;
};

/* A log that the metadata names. */
struct recovered_log {
    struct log_id id;
    const char *topic;
    const struct topic_config *config;
    int shard;    /* the one that will own it */
    bool deleted; /* its topic is gone, so its files are to be removed */

    /* Filled in by recovery, for log_open. */
    int folder;           /* an index into log.dirs, or -1 if nothing is stored yet */
    byte_vector state;    /* packed as in a checkpoint file; the caller frees it */
    int32_t last_epoch;   /* of its records, or -1 */
    bool is_inaccessible; /* the broker may not use its files, so it stays offline and as it is */
    bool is_left_over;    /* it is deleted, but its folder could not be removed */
    struct recent_appends recent;
    bool has_undated; /* no checkpoint had the append times of the records from this offset on */
    int64_t undated_offset;
};

struct recovery {
    struct disk *disk;
    struct folder *folders;
    size_t folder_count;
    struct recovered_log *logs;
    size_t log_count;
    int shard_count;
    int64_t max_producer_states;
    /* Random, and new at every start: it tells this run's journal frames from any other bytes. */
    int64_t run_id;
    int64_t replay_bytes; /* a journal is replayed in parts of about this size */

    /*
     * Optional. It is told that a log may lack records that it once held or, with NULL, that any
     * log may. Recovery calls it before destroying the evidence of the loss, and fails if it
     * returns false.
     */
    bool (*report_loss)(void *argument, const struct recovered_log *log, struct error *error);
    void *argument;
    /* Optional. It may change each log's shard, once the rest has been filled in. */
    void (*choose_shards)(void *argument, const struct recovery *recovery);

    int64_t run_number; /* filled in by recovery: one more than in any checkpoint file found */
};

MUST_CHECK bool recovery_run(struct recovery *recovery, struct error *error);
