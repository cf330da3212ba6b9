/* The real storage module on a simulated machine, from start-up to a stop: one run of a process. */
#pragma once

#include "machine.h"
#include "millrace/storage/read.h"

enum { RIG_MAX_SHARDS = 3, RIG_MAX_FOLDERS = 2 };

struct rig_options {
    int shard_count;
    size_t folder_count;
    int64_t cache_bytes;
    int64_t max_open_files;
    int64_t floor_bytes;
    struct cleaner_options cleaner;
};

struct rig_shard {
    struct loop *loop;
    struct storage *storage;
    struct task ignored;
    struct task stopped;
    bool running;
};

struct rig {
    struct machine machine;
    struct disk *disk;
    struct folder folders[RIG_MAX_FOLDERS];
    size_t folder_count;
    struct rig_shard shards[RIG_MAX_SHARDS];
    struct error error;
};

/* The machine must be ready. It recovers the logs, and leaves opening them to the caller. */
MUST_CHECK bool rig_start(struct rig *rig, struct rig_options options, struct recovered_log *logs,
                          size_t log_count);

void rig_wait(struct rig *rig, int64_t duration_ns);

/* Both run the machine until they are done. The bytes are appended to `out`. */
enum read_status rig_read(struct rig *rig, struct log *log, struct log_read read, byte_vector *out);
struct log_search rig_search(struct rig *rig, struct log *log, struct log_search search);

/* Stops cleanly, whether or not it started, and returns what machine_finish does. */
struct media rig_stop(struct rig *rig);
