/*
 * What a log remembers of idempotent producers, to refuse gaps and answer retries.
 * It is a function of the log's batches. Forgetting a producer is safe: it may then resume at
 * any sequence.
 */
#pragma once

#include "millrace/record/batch.h"
#include "millrace/storage/log.h"

/* The producers of all of a shard's logs, least recently used first, under one limit. */
struct producer_pool {
    TAILQ_HEAD(, producer) by_use;
    int64_t count;
    int64_t limit;
};

struct producers {
    struct producer_pool *pool;
    struct producer *by_id;
};

void producer_pool_init(struct producer_pool *pool, int64_t limit);
void producer_pool_expire(struct producer_pool *pool, int64_t before_ms);

/* Judges a batch that already has its offsets. The append's offsets are the ones to answer with. */
struct append producers_check(const struct producers *producers, const struct batch_header *batch);
void producers_add(struct producers *producers, const struct batch_header *batch, int64_t now_ms);
void producers_clear(struct producers *producers);

void producers_pack(const struct producers *producers, byte_vector *out);
void producers_unpack(struct producers *producers, struct unpacker *in);
