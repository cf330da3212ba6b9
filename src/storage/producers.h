/*
 * Kafka's producer state: what a log remembers of idempotent producers, so that it can refuse gaps
 * in their sequences and recognise retries. It can be rebuilt from the log's batches, and is stored
 * with the recovery point. Forgetting a producer is safe: it may then resume at any sequence.
 *
 * A pool and all of its tables belong to one thread, which is the shard's once recovery is over.
 */
#pragma once

#include "millrace/record/batch.h"
#include "millrace/storage/transactions.h"

enum { PRODUCER_AGE_SAMPLES = 1024 };

/* A walk over a pool's producers that can pause, and resume in a later call. */
struct producer_sweep {
    struct producers *table; /* NULL once it is over */
    size_t index;
    /* It forgets those last seen before this time, and up to `ties` of those seen at it. */
    int64_t time_ms;
    int64_t ties;
};

/*
 * The producers of all of a shard's logs, under one limit. When the limit is reached, the eighth
 * that has been idle longest is evicted. A large pool starts on that a little before the limit, and
 * each new producer does a small part of the work, so that no append is held up for long.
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

/* One log's producers. They are in one array, because every checkpoint walks them all. */
struct producers {
    struct producer_pool *pool;
    VECTOR(struct producer_state) all;
    uint32_t *slots; /* open addressing: an index into `all` plus one, or 0 */
    int slot_bits;
    LIST_ENTRY(producers) link; /* while it has slots */
};

void producer_pool_init(struct producer_pool *pool, int64_t limit, uint64_t hash_seed);
/* Begins to forget those last seen before a time, unless an earlier expiry is unfinished. */
void producer_pool_begin_expiry(struct producer_pool *pool, int64_t before_ms);
/* Looks at up to so many producers. Returns whether the expiry has more to do. */
bool producer_pool_expire(struct producer_pool *pool, int64_t count);

/* Two steps of log_prefetch: a producer's slot, and then the state that the slot points to. */
void producers_prefetch_slot(const struct producers *producers, int64_t id);
void producers_prefetch(const struct producers *producers, int64_t id);

/*
 * Decides whether a batch, which already has its offsets, is new, a retry or out of sequence. It
 * changes nothing. The result has the offsets to answer the producer with.
 */
struct append producers_check(const struct producers *producers, const struct batch_header *batch);
/* Records a batch that has been appended. */
void producers_add(struct producers *producers, const struct batch_header *batch, int64_t now_ms);
/*
 * A truncation calls this for each batch that it removes, in order, so that `firsts` gathers each
 * producer's first removed batch. The producer's own state may no longer go back that far.
 */
void producers_add_if_first(struct producers *firsts, const struct batch_header *batch);
/* Rewinds each producer, so that its batch in `firsts` is the one that it must send next. */
void producers_truncate(struct producers *producers, const struct producers *firsts);
/*
 * The first records a transaction's marker. The second undoes that, when the marker is truncated.
 */
void producers_end_transaction(struct producers *producers, struct txn_id txn, int64_t now_ms);
void producers_reopen_transaction(struct producers *producers, int64_t id, int32_t serial);
int32_t producers_last_serial(const struct producers *producers, int64_t id);
/* The first fills an empty vector. The second gives a producer's index in that vector, or -1. */
void producers_list(const struct producers *producers, active_producer_vector *out);
int64_t producers_index_of(const struct producers *producers, int64_t id);
void producers_clear(struct producers *producers);

/* A snapshot for another thread, which may only ask it producers_need, and then free it. */
struct producers producers_copy(const struct producers *producers);
void producers_free_copy(struct producers *copy);
/* Whether compaction must keep this batch's header, so that a scan arrives at the same state. */
bool producers_need(const struct producers *producers, const struct batch_header *batch);

void producers_pack(const struct producers *producers, byte_vector *out);
void producers_unpack(struct producers *producers, struct unpacker *in);
/* The serials of the last markers are packed separately, because format 1 lacks them. */
void producers_pack_serials(const struct producers *producers, byte_vector *out);
void producers_unpack_serials(struct producers *producers, struct unpacker *in);
