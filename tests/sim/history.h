/*
 * A model of one log: everything that was appended to it and acknowledged. The checks compare the
 * real log with it. A history outlives the runs of the harness.
 */
#pragma once

#include "harness.h"

struct past_batch {
    int64_t base_offset;
    int64_t end_offset;
    size_t position; /* in the history's bytes */
    size_t size;
};

enum { HISTORY_MAX_KEYS = 64, NO_KEY = HISTORY_MAX_KEYS };

struct past_record {
    int key;
    bool is_tombstone;
    int64_t timestamp;
    int64_t append_ms;
};

/* What compaction may have removed from a log with keys, and what it has been seen to remove. */
struct keyed_history {
    int key_count; /* 0: the log has no keys, and must never be compacted */
    bool was_compacted;
    int64_t shortest_delete_retention_ms;
    VECTOR(struct past_record) records; /* by offset */
    /* For each key: its records below this offset have been removed, and must never reappear. */
    int64_t gone_below[HISTORY_MAX_KEYS + 1];
    int64_t removed_tombstones;
};

struct history {
    struct log_id id;
    char topic[8];
    struct topic_config config;
    byte_vector bytes;
    VECTOR(struct past_batch) batches;
    int64_t acknowledged_offset;
    int64_t synced_offset;       /* acknowledged under durability=sync */
    int64_t sync_from_offset;    /* appends before it were made under durability=written */
    int64_t lowest_start_offset; /* how far retention and DeleteRecords may have moved the start */
    int64_t stored_start_offset; /* the highest DeleteRecords that storage has confirmed */
    bool essential;
    struct keyed_history keyed;

    struct harness *harness;
    struct log *log; /* in this run, or NULL */
};

/* A topic config that keeps every record, and rolls segments by size alone. */
struct topic_config history_config(int64_t segment_bytes, int64_t index_interval_bytes);

/* Each check returns what is wrong, or NULL. */

void history_open(struct history *history, struct harness *harness,
                  const struct recovered_log *found);
/* Starts the harness on its machine, and opens each history's log on the first shard. */
MUST_CHECK bool history_start(struct history *histories, size_t count, struct harness *harness,
                              struct harness_options options);
void history_free(struct history *history);

/* The number of the batch that holds an offset, and a batch's bytes by its number. */
size_t history_find_batch(const struct history *history, int64_t offset);
struct slice history_batch(const struct history *history, size_t number);

void history_reconfigure(struct history *history, struct topic_config config);
/* Deletes the records below an offset, and does not wait for the confirmation. */
void history_delete_below(struct history *history, int64_t offset);

/* Appends a random batch. The log must have room for it. */
const char *history_append(struct history *history, int64_t size_bytes);
/* Sends one of the last few batches again, as a producer that had no answer does. */
const char *history_check_retry(struct history *history);
const char *history_check_read(struct history *history);
const char *history_check_all(struct history *history);
const char *history_check_search(struct history *history);

/*
 * Checks a log after a restart: nothing that was acknowledged is missing, and all that is there was
 * appended, in that order. With `lost_unflushed`, what was acknowledged under durability=written
 * may be missing.
 */
const char *history_check_recovered(struct history *history, bool lost_unflushed);
