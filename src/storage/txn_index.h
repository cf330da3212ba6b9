/*
 * A log's open and aborted transactions: what Kafka keeps in its producer state and its .txnindex
 * files. It gives the last stable offset, and the aborted transactions for a read_committed fetch.
 * It can be rebuilt from the log's batches, and is stored with the recovery point. It belongs to
 * the owning shard once recovery is over.
 */
#pragma once

#include "millrace/record/marker.h"
#include "millrace/storage/read.h"
#include "producers.h"

struct open_txn {
    int64_t producer_id;
    int64_t first_offset;
    int16_t epoch;
};

struct ended_txn {
    int64_t producer_id;
    int64_t first_offset; /* the marker's, if it had no record here */
    int64_t marker_offset;
    /* Neither this transaction nor any with a later marker has a record below it. */
    int64_t oldest_offset;
    int32_t serial;
    int16_t epoch;
};

typedef VECTOR(struct ended_txn) ended_vector;

/* All zeroes is none. */
struct txn_index {
    VECTOR(struct open_txn) open; /* by first offset */
    ended_vector aborted;         /* this and the next are in order of marker offset */
    /*
     * Transactions whose markers are not yet below the high watermark. They still hold the last
     * stable offset back, and a truncation may reopen them.
     */
    ended_vector unreplicated;
    int64_t replicated_offset; /* the offset after the last marker that has left that list */
};

/* For a transactional batch. `bytes` are needed only if it is a marker. */
void txn_index_add(struct txn_index *txn_index, struct producers *producers,
                   const struct batch_header *batch, const uint8_t *bytes, int64_t now_ms);
/* Takes the high watermark. The markers below it can no longer be truncated. */
void txn_index_mark_replicated(struct txn_index *txn_index, int64_t offset);
/* Undoes the batches from an offset on, which must be no lower than `replicated_offset`. */
void txn_index_truncate(struct txn_index *txn_index, struct producers *producers, int64_t offset);
/* Drops the aborted transactions that end below an offset, once none of their records is left. */
void txn_index_forget(struct txn_index *txn_index, int64_t offset);

const struct open_txn *txn_index_find_open(const struct txn_index *txn_index, int64_t producer_id);
/* The last stable offset of a reader who sees the batches below `end_offset`. */
int64_t txn_index_stable_offset(const struct txn_index *txn_index, int64_t end_offset);
/* Adds the aborted transactions that overlap a range of offsets. */
void txn_index_list_aborted(const struct txn_index *txn_index, int64_t offset, int64_t end_offset,
                            aborted_vector *out);

/* A copy of the aborted transactions, sorted by producer, for compaction's helper to search. */
ended_vector txn_index_copy_aborted(const struct txn_index *txn_index);
/* Whether the batch belongs to one of the transactions in such a copy. */
bool aborted_copy_has(const ended_vector *copy, const struct batch_header *batch);

void txn_index_pack(const struct txn_index *txn_index, byte_vector *out);
void txn_index_unpack(struct txn_index *txn_index, struct unpacker *in);
void txn_index_free(struct txn_index *txn_index);
