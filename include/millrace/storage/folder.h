/*
 * A log folder is one entry of log.dirs. It is opened at start-up and then shared by every shard,
 * and only its atomic fields change once they run. These calls block.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/uuid.h"
#include "millrace/io/disk.h"

#include <stdatomic.h>

struct folder {
    char *path;
    struct uuid id; /* this and the cluster id are zero until the folder is claimed */
    struct uuid cluster_id;
    int32_t node_id; /* -1 until it is claimed, and in format 1 */
    int format;      /* the version of its disk format, or 0 until it is claimed */
    bool has_served; /* it has a checkpoint file, so a broker has run on it before */
    int64_t total_bytes;
    int64_t floor_bytes;        /* appends stop when no more than this is free */
    atomic_bool offline;        /* a write to it has failed */
    atomic_int full_shards;     /* how many shards have found it full */
    atomic_llong loading_bytes; /* what the large reads of all shards have at the disk */
    int lock;                   /* the descriptor that holds the lock on it */
};

/*
 * Creates the folder if need be, and locks it. The error's code is EWOULDBLOCK if another process
 * holds the lock. A negative floor means the default for the filesystem's size.
 */
MUST_CHECK bool folder_open(struct folder *folder, struct disk *disk, const char *path,
                            int64_t floor_bytes, struct error *error);

/*
 * Durably marks the folder as one broker's, and as being in the present disk format. From then on,
 * a release that knows only an earlier format refuses it, so such a conversion is logged.
 */
MUST_CHECK bool folder_claim(struct folder *folder, struct disk *disk, struct uuid cluster_id,
                             int32_t node_id, struct uuid id, struct error *error);

/* A partition's folder, as its name and the id in it describe it. */
struct partition_folder {
    const char *topic;
    int32_t partition;
    struct uuid topic_id; /* zero if it has none */
};

/* Visits each partition folder, in order of name. What `visit` gets lasts only for that call. */
MUST_CHECK bool folder_visit_logs(const struct folder *folder, struct disk *disk,
                                  void (*visit)(void *argument, const struct partition_folder *log),
                                  void *argument, struct error *error);

void folder_close(struct folder *folder, struct disk *disk);

/* Creates a folder and any missing parents, durably. */
MUST_CHECK bool folder_make(struct disk *disk, const char *path, struct error *error);

/* Fails, and says how to cure it, if a file or folder exists and could not be read and written. */
MUST_CHECK bool path_check_writable(struct disk *disk, const char *path, struct error *error);
