/*
 * The offsets at which the broker acknowledged a load's batches, kept so that its log can be
 * verified afterwards.
 *
 * All batches hold the same number of records. A batch's position among those that one producer
 * sent to one partition therefore gives its sequence, and only its offset is stored.
 *
 * During the load, only a producer's own thread uses its entries. Afterwards one thread verifies
 * them all.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/vector.h"

/* What one producer sent to one partition. */
struct partition_acks {
    int64_t sent_batches;
    int64_t forgotten_batches; /* acknowledged before those in `offsets` */
    VECTOR(int64_t) offsets;
    size_t verified_count; /* how many of `offsets` have been found or have expired */
};

struct ack_history {
    int32_t producers, partitions, records_per_batch;
    size_t offsets_per_pair;      /* a pair with this many offsets forgets the older half */
    struct partition_acks *pairs; /* one for each producer and partition */
};

/* The history keeps about `limit` offsets at most. */
struct ack_history ack_history_create(int32_t producers, int32_t partitions,
                                      int32_t records_per_batch, size_t limit);
void ack_history_free(struct ack_history *history);

static inline size_t ack_history_index(const struct ack_history *history, int32_t producer,
                                       int32_t partition)
{
    return (size_t)producer * history->partitions + partition;
}

static inline struct partition_acks *ack_history_of(const struct ack_history *history,
                                                    int32_t producer, int32_t partition)
{
    return &history->pairs[ack_history_index(history, producer, partition)];
}

/* The base sequence of a producer's nth batch to a partition, counting from 0. */
static inline int32_t ack_history_sequence(const struct ack_history *history, int64_t batch_number)
{
    return (int32_t)(batch_number * history->records_per_batch & INT32_MAX);
}

/* Records the base offset that the broker gave to the pair's next batch. */
void ack_history_acknowledge(const struct ack_history *history, struct partition_acks *acks,
                             int64_t offset);

int64_t ack_history_sent_records(const struct ack_history *history, int32_t partition);

/* The offset from which nothing has been forgotten. Verification must start there or later. */
int64_t ack_history_remembered_from(const struct ack_history *history, int32_t partition);

/*
 * To verify a partition, pass each of its batches in log order, skip over any offsets that
 * retention has deleted, and then call ack_history_verify_end. A failure says whether a batch was
 * lost, duplicated, reordered or moved.
 */
void ack_history_verify_skip_to(struct ack_history *history, int32_t partition, int64_t offset);
MUST_CHECK bool ack_history_verify_batch(struct ack_history *history, int32_t producer,
                                         int32_t partition, int32_t sequence, int64_t offset,
                                         struct error *error);
MUST_CHECK bool ack_history_verify_end(const struct ack_history *history, int32_t partition,
                                       struct error *error);
