/*
 * What a log remembers of idempotent producers, to refuse gaps and answer retries.
 * It is a function of the log's batches. Forgetting a producer is safe: it may then resume at
 * any sequence.
 */
#pragma once

#include "millrace/record/batch.h"
#include "millrace/storage/transactions.h"

enum { PRODUCER_AGE_SAMPLES = 1024 };

/* A walk over a pool's producers that can stop and go on. */
struct producer_sweep {
    struct producers *table; /* NULL once it is over */
    size_t index;
    /* It forgets those last seen before this time, and up to `ties` of those seen at it. */
    int64_t time_ms;
    int64_t ties;
};

/*
 * The producers of all of a shard's logs, under one limit. At it, the oldest eighth is forgotten. A
 * large pool begins on that a little sooner, and each new producer does a small part of the work.
 */
struct producer_pool {
    LIST_HEAD(, producers) tables;
    int64_t count;
    int64_t limit;
    uint64_t hash_seed; /* so that a client cannot choose ids that collide */

    /* An eviction takes samples to find how old the oldest eighth is, and then forgets those. */
    struct producer_sweep sampling;
    size_t sample_stride;
    size_t sample_count;
    int64_t samples[PRODUCER_AGE_SAMPLES];
    struct producer_sweep eviction;
    struct producer_sweep expiry;
};

/* Flat, because every append looks one up and every checkpoint walks them all. */
struct producers {
    struct producer_pool *pool;
    VECTOR(struct producer) all;
    uint32_t *slots; /* open addressing: an index into `all` plus one, or 0 */
    int slot_bits;
    LIST_ENTRY(producers) link; /* while it has slots */
};

void producer_pool_init(struct producer_pool *pool, int64_t limit, uint64_t hash_seed);
/* Begins to forget those last seen before a time, unless an earlier expiry is unfinished. */
void producer_pool_begin_expiry(struct producer_pool *pool, int64_t before_ms);
/* Looks at up to so many producers. Returns whether the expiry has more to do. */
bool producer_pool_expire(struct producer_pool *pool, int64_t count);

/* Two steps of log_prefetch. */
void producers_warm_slot(const struct producers *producers, int64_t id);
void producers_warm(const struct producers *producers, int64_t id);

/* Judges a batch that already has its offsets. The append's offsets are the ones to answer with. */
struct append producers_check(const struct producers *producers, const struct batch_header *batch);
void producers_add(struct producers *producers, const struct batch_header *batch, int64_t now_ms);
/* Gathers each producer's first batch in a log's end, which may go back past those that are kept.
 */
void producers_add_if_first(struct producers *firsts, const struct batch_header *batch);
/* Takes back that end, so that each of those batches is its producer's next. */
void producers_truncate(struct producers *producers, const struct producers *firsts);
/* A marker, and its loss to a truncation. */
void producers_end_transaction(struct producers *producers, struct txn_id txn, int64_t now_ms);
void producers_reopen_transaction(struct producers *producers, int64_t id, int32_t serial);
int32_t producers_last_serial(const struct producers *producers, int64_t id);
/* Into an empty vector, and where in that one of them is, or -1. */
void producers_list(const struct producers *producers, active_producer_vector *out);
int64_t producers_place(const struct producers *producers, int64_t id);
void producers_clear(struct producers *producers);

/* A snapshot for another thread, which may only ask it producers_need, and then free it. */
struct producers producers_copy(const struct producers *producers);
void producers_free_copy(struct producers *copy);
/* Whether a scan needs this batch's header to arrive at the same state. */
bool producers_need(const struct producers *producers, const struct batch_header *batch);

void producers_pack(const struct producers *producers, byte_vector *out);
void producers_unpack(struct producers *producers, struct unpacker *in);
/* These are apart, since format 1 lacks them. */
void producers_pack_serials(const struct producers *producers, byte_vector *out);
void producers_unpack_serials(struct producers *producers, struct unpacker *in);
