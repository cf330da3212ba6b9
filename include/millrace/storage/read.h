/* Reading a log's committed records. Only the owning shard may call it, except where noted. */
#pragma once

#include "millrace/storage/log.h"

/* How far a reader sees. */
enum log_isolation {
    ISOLATION_HIGH_WATERMARK,
    ISOLATION_LAST_STABLE, /* read_committed */
    ISOLATION_FOLLOWER,    /* every committed batch, empty ones too */
};

struct aborted_txn {
    int64_t producer_id;
    int64_t first_offset;
};

typedef VECTOR(struct aborted_txn) aborted_vector;

/* Whole batches, by reference. Any that come from a disk have been checked. All zeroes is none. */
struct log_bytes {
    piece_vector pieces;
    int64_t size_bytes;
    struct shared_file *file; /* if the one piece is of a file */
    aborted_vector
        aborted; /* for ISOLATION_LAST_STABLE: the transactions that the reader must drop */
};

/* Any shard may call it, with its own disk. */
void log_bytes_release(struct log_bytes *bytes, struct disk *disk);

enum read_status {
    READ_OK,
    READ_EXPIRED, /* retention removed the records meanwhile */
    READ_DAMAGED,
    READ_REPAIRING, /* damaged, but another replica should have the records; try again later */
    READ_FAILED,
};

struct log_backlog {
    int64_t likely_bytes;   /* exact in the cache, estimated on disk */
    int64_t readable_bytes; /* the most that one read can return */
};

/* What follows an offset, which is at least the start offset. Counts no further than the limit. */
struct log_backlog log_backlog(const struct log *log, int64_t offset, int64_t limit_bytes,
                               enum log_isolation isolation);

struct log_read {
    int64_t offset; /* from the start offset to below the committed offset */
    int64_t max_bytes;
    bool at_least_one; /* return the first batch whatever its size */
    bool in_memory;    /* give buffers, never part of a file */
    void (*done)(struct log_read *read);

    enum read_status status;
    struct log_bytes bytes;

    enum log_isolation isolation; /* set by the caller */
    int64_t end_offset;           /* private: the bytes have no record from here on */
};

/* Serves the read from the tail cache, without calling `done`, or returns false. */
MUST_CHECK bool log_read_cached(struct log *log, struct log_read *read);
void log_read_stored(struct log *log, struct log_read *read);

/* Finds the first record, from the start offset on, whose timestamp is at least the given one. */
struct log_search {
    int64_t timestamp;
    void (*done)(struct log_search *search);
    /* Instead, the first record with the largest timestamp. The search overwrites `timestamp`. */
    bool largest;

    enum read_status status;
    int64_t found_offset; /* both are -1 if there is none */
    int64_t found_timestamp;
    int32_t leader_epoch;
};

void log_search(struct log *log, struct log_search *search);
