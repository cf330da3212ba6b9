/* Reads a log's records. Only the owning shard may call it, except where noted. */
#pragma once

#include "millrace/record/reader.h"
#include "millrace/storage/log.h"

/* How far a reader sees, like Kafka's FetchIsolation. */
enum log_isolation {
    ISOLATION_HIGH_WATERMARK, /* a read_uncommitted consumer */
    ISOLATION_LAST_STABLE,    /* a read_committed consumer: up to the last stable offset */
    ISOLATION_FOLLOWER,       /* every batch, even one that is empty or not durable yet */
};

/* An entry of a Fetch response's `aborted_transactions`. */
struct aborted_txn {
    int64_t producer_id;
    int64_t first_offset;
};

typedef VECTOR(struct aborted_txn) aborted_vector;

/* Whole batches, by reference. Any that come from a disk have been checked. All zeroes is none. */
struct log_bytes {
    piece_vector pieces;
    int64_t size_bytes;
    struct shared_file *file; /* set if the bytes are one range of a file, to be spliced */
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
    READ_UNFINISHED, /* only for a search, which has met a batch that exceeds its budget */
};

/* How many bytes wait for a reader. */
struct log_backlog {
    /*
     * For comparing with a fetch's min_bytes. It is exact for cached records, an estimate for
     * others, and INT32_MAX for a reader that has a later segment still to read.
     */
    int64_t likely_bytes;
    int64_t readable_bytes; /* the most that one read can return */
};

/* Measures what follows an offset, which is at least the start offset, up to a limit. */
struct log_backlog log_backlog(const struct log *log, int64_t offset, int64_t limit_bytes,
                               enum log_isolation isolation);

struct log_read {
    int64_t offset; /* one for which log_backlog has just found readable bytes */
    int64_t max_bytes;
    bool at_least_one; /* return the first batch whatever its size */
    bool in_memory;    /* give buffers, never part of a file */
    void (*done)(struct log_read *read);

    /* The result. The caller releases the bytes. */
    enum read_status status;
    struct log_bytes bytes;

    enum log_isolation isolation; /* set by the caller */
    int64_t end_offset;           /* private: the bytes have no record from here on */
};

/* Serves the read from the tail cache, without calling `done`, or returns false. */
MUST_CHECK bool log_read_cached(struct log *log, struct log_read *read);
/* Has a helper read from one segment, and then calls `done` from the loop. */
void log_read_stored(struct log *log, struct log_read *read);

/* Finds the first record, from the start offset on, whose timestamp is at least the given one. */
struct log_search {
    int64_t timestamp;
    void (*done)(struct log_search *search);
    /* Finds the first record with the largest timestamp instead, and overwrites `timestamp`. */
    bool largest;

    enum read_status status;
    int64_t found_offset; /* both are -1 if there is none */
    int64_t found_timestamp;
    int32_t leader_epoch;

    const struct batch_budget *budget; /* set by the caller, for each batch; NULL for no limit */
    struct expensive_batch *expensive; /* private */
};

/*
 * Answers from the summaries and the tail cache, without calling `done`, or returns false. It
 * decompresses little, so a shard may call it for each partition of a request.
 */
MUST_CHECK bool log_search_cached(struct log *log, struct log_search *search,
                                  struct decompressor *decompressor);
/* Has a helper search the durable records, and then calls `done` from the loop. */
void log_search(struct log *log, struct log_search *search);

/*
 * A search that ends as READ_UNFINISHED has a copy of the batch that exceeded its budget. Any
 * thread may go on with that batch, which leaves the search in one of three states:
 *
 *   READ_OK                        It has its answer.
 *   READ_UNFINISHED, with a batch  This budget was too small as well.
 *   READ_UNFINISHED, without       Give it to log_search again, which will get past the batch.
 */
void log_search_continue(struct log_search *search, struct decompressor *decompressor,
                         const struct batch_budget *budget);
bool log_search_has_batch(const struct log_search *search);
/* Frees the batch, if there is one. The search can then be given to log_search again. */
void log_search_drop_batch(struct log_search *search);
/* Ends every search that had a budget. The result stays readable. */
void log_search_free(struct log_search *search);
