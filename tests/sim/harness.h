/*
 * Runs the real storage module on a simulated machine. One harness_start and harness_stop stand for
 * one run of a broker's process.
 */
#pragma once

#include "machine.h"
#include "millrace/storage/read.h"

enum { HARNESS_MAX_SHARDS = 3, HARNESS_MAX_FOLDERS = 2 };

struct harness_options {
    int shard_count;
    size_t folder_count;
    int64_t cache_bytes;
    int64_t max_open_files;
    bool keeps_no_files; /* every lookup opens its files, and bisects the indexes in them */
    int64_t floor_bytes;
    struct cleaner_options cleaner;
};

struct harness_shard {
    struct loop *loop;
    struct storage *storage;
    struct task ignored;
    struct task stopped;
    bool running;
};

struct harness {
    struct machine machine;
    struct disk *disk;
    struct folder folders[HARNESS_MAX_FOLDERS];
    size_t folder_count;
    struct harness_shard shards[HARNESS_MAX_SHARDS];
    struct error error;
};

/*
 * Runs recovery and starts the shards' storage. Call machine_init first. The caller opens the logs.
 */
MUST_CHECK bool harness_start(struct harness *harness, struct harness_options options,
                              struct recovered_log *logs, size_t log_count);

void harness_wait(struct harness *harness, int64_t duration_ns);

/* Both run the machine until the operation has completed. A read appends its bytes to `out`. */
enum read_status harness_read(struct harness *harness, struct log *log, struct log_read read,
                              byte_vector *out);
struct log_search harness_search(struct harness *harness, struct log *log,
                                 struct log_search search);

/* Stops cleanly, even after a failed start, and returns the media as machine_finish does. */
struct media harness_stop(struct harness *harness);
