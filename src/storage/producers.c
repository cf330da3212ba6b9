#include "producers.h"

#include <uthash.h>

/* A client has at most this many requests in flight, so it retries nothing older. */
enum { BATCHES_KEPT = 5 };

struct kept_batch {
    int64_t base_offset;
    int64_t max_timestamp;
    int32_t base_sequence;
    int32_t last_offset_delta;
};

struct producer {
    int64_t id;
    int64_t last_append_ms;
    int32_t epoch;
    int32_t batch_count;
    struct kept_batch batches[BATCHES_KEPT]; /* newest first */
    struct producers *owner;
    TAILQ_ENTRY(producer) link;
    UT_hash_handle hh;
};

void producer_pool_init(struct producer_pool *pool, int64_t limit)
{
    *pool = (struct producer_pool){.limit = MAX(limit, 1)};
    TAILQ_INIT(&pool->by_use);
}

static struct producer *find(const struct producers *producers, int64_t id)
{
    struct producer *producer;

    HASH_FIND(hh, producers->by_id, &id, sizeof(id), producer);
    return producer;
}

static void forget(struct producer *producer)
{
    struct producers *producers = producer->owner;

    HASH_DEL(producers->by_id, producer);
    TAILQ_REMOVE(&producers->pool->by_use, producer, link);
    producers->pool->count--;
    free(producer);
}

static struct producer *find_or_add(struct producers *producers, int64_t id)
{
    struct producer_pool *pool = producers->pool;
    struct producer *producer = find(producers, id);

    if (producer != NULL) {
        TAILQ_REMOVE(&pool->by_use, producer, link);
    } else {
        if (pool->count == pool->limit)
            forget(TAILQ_FIRST(&pool->by_use));
        producer = NEW(struct producer);
        producer->id = id;
        producer->owner = producers;
        HASH_ADD(hh, producers->by_id, id, sizeof(id), producer);
        pool->count++;
    }
    TAILQ_INSERT_TAIL(&pool->by_use, producer, link);
    return producer;
}

void producer_pool_expire(struct producer_pool *pool, int64_t before_ms)
{
    /* Those restored at start-up are not in order of age, so look at all. */
    for (struct producer *producer = TAILQ_FIRST(&pool->by_use), *next; producer != NULL;
         producer = next) {
        next = TAILQ_NEXT(producer, link);
        if (producer->last_append_ms < before_ms)
            forget(producer);
    }
}

static struct kept_batch keep(const struct batch_header *batch)
{
    return (struct kept_batch){batch->base_offset, batch->max_timestamp, batch->base_sequence,
                               batch->last_offset_delta};
}

static struct append outcome(enum append_status status, struct kept_batch batch)
{
    return (struct append){status, batch.base_offset,
                           wrapping_add(batch.base_offset, (int64_t)batch.last_offset_delta + 1),
                           batch.max_timestamp};
}

static int32_t next_sequence(const struct producer *producer)
{
    const struct kept_batch *last = &producer->batches[0];

    return sequence_after(sequence_after(last->base_sequence, last->last_offset_delta), 1);
}

static enum append_status judge(const struct producer *producer, const struct batch_header *batch)
{
    int32_t expected = 0;

    /* A log that never held a record cannot have forgotten anyone (KAFKA-15591). */
    if (producer == NULL && batch->base_offset > 0)
        return APPEND_NEW;
    if (producer != NULL && batch->producer_epoch < producer->epoch)
        return APPEND_OLD_EPOCH;
    if (producer != NULL && batch->producer_epoch == producer->epoch)
        expected = next_sequence(producer);
    return batch->base_sequence == expected ? APPEND_NEW : APPEND_OUT_OF_SEQUENCE;
}

struct append producers_check(const struct producers *producers, const struct batch_header *batch)
{
    if (!batch_has_producer(batch))
        return outcome(APPEND_NEW, keep(batch));

    const struct producer *producer = find(producers, batch->producer_id);

    if (producer != NULL && producer->epoch == batch->producer_epoch)
        for (const struct kept_batch *kept = producer->batches;
             kept < producer->batches + producer->batch_count; kept++)
            if (kept->base_sequence == batch->base_sequence &&
                kept->last_offset_delta == batch->last_offset_delta)
                return outcome(APPEND_DUPLICATE, *kept);
    return outcome(judge(producer, batch), keep(batch));
}

void producers_add(struct producers *producers, const struct batch_header *batch, int64_t now_ms)
{
    if (!batch_has_producer(batch))
        return;

    struct producer *producer = find_or_add(producers, batch->producer_id);

    if (producer->epoch != batch->producer_epoch)
        producer->batch_count = 0;
    producer->epoch = batch->producer_epoch;
    producer->last_append_ms = now_ms;
    producer->batch_count = MIN(producer->batch_count + 1, BATCHES_KEPT);
    memmove(producer->batches + 1, producer->batches,
            (BATCHES_KEPT - 1) * sizeof(struct kept_batch));
    producer->batches[0] = keep(batch);
}

void producers_clear(struct producers *producers)
{
    for (struct producer *producer = producers->by_id, *next; producer != NULL; producer = next) {
        next = producer->hh.next;
        forget(producer);
    }
}

void producers_pack(const struct producers *producers, byte_vector *out)
{
    pack_i32(out, (int32_t)HASH_COUNT(producers->by_id));
    for (const struct producer *producer = producers->by_id; producer != NULL;
         producer = producer->hh.next) {
        pack_i64(out, producer->id);
        pack_i64(out, producer->last_append_ms);
        pack_i32(out, producer->epoch);
        pack_i32(out, producer->batch_count);
        for (const struct kept_batch *kept = producer->batches;
             kept < producer->batches + producer->batch_count; kept++) {
            pack_i64(out, kept->base_offset);
            pack_i64(out, kept->max_timestamp);
            pack_i32(out, kept->base_sequence);
            pack_i32(out, kept->last_offset_delta);
        }
    }
}

void producers_unpack(struct producers *producers, struct unpacker *in)
{
    for (int32_t left = unpack_i32(in); left > 0 && !in->failed; left--) {
        struct producer *producer = find_or_add(producers, unpack_i64(in));

        producer->last_append_ms = unpack_i64(in);
        producer->epoch = unpack_i32(in);
        producer->batch_count = (int32_t)clamp(unpack_i32(in), 1, BATCHES_KEPT);
        for (struct kept_batch *kept = producer->batches;
             kept < producer->batches + producer->batch_count; kept++) {
            kept->base_offset = unpack_i64(in);
            kept->max_timestamp = unpack_i64(in);
            kept->base_sequence = unpack_i32(in);
            kept->last_offset_delta = unpack_i32(in);
        }
    }
}
