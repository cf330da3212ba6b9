/*
 * A log's open and aborted transactions. Like producer state, this is a function of the batches,
 * and is stored with the recovery point.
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
    ended_vector aborted;         /* these two by marker */
    ended_vector unsettled;       /* a truncation may yet take their markers back */
    int64_t settled_offset;       /* past the last marker that cannot be */
};

/* For a transactional batch. `bytes` are needed only if it is a marker. */
void txn_index_add(struct txn_index *txn_index, struct producers *producers,
                   const struct batch_header *batch, const uint8_t *bytes, int64_t now_ms);
/* Markers below the offset are there for good. */
void txn_index_settle(struct txn_index *txn_index, int64_t offset);
/* Takes back the batches from an offset on, which is no lower than `settled_offset`. */
void txn_index_truncate(struct txn_index *txn_index, struct producers *producers, int64_t offset);
/* For when no aborted record is left below an offset. */
void txn_index_forget(struct txn_index *txn_index, int64_t offset);

const struct open_txn *txn_index_find_open(const struct txn_index *txn_index, int64_t producer_id);
/* The last stable offset of a reader who sees the batches below `end_offset`. */
int64_t txn_index_stable_offset(const struct txn_index *txn_index, int64_t end_offset);
/* Adds the aborted transactions that overlap a range of offsets. */
void txn_index_list_aborted(const struct txn_index *txn_index, int64_t offset, int64_t end_offset,
                            aborted_vector *out);

/* A copy of the aborted ones, for another thread to search. */
ended_vector txn_index_copy_aborted(const struct txn_index *txn_index);
bool aborted_copy_has(const ended_vector *copy, const struct batch_header *batch);

void txn_index_pack(const struct txn_index *txn_index, byte_vector *out);
void txn_index_unpack(struct txn_index *txn_index, struct unpacker *in);
void txn_index_free(struct txn_index *txn_index);
