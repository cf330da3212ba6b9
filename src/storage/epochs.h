/*
 * Where each leader epoch starts in a log: Kafka's leader epoch cache. It can be rebuilt from the
 * log's batches, and is stored with the recovery point. These are plain values, which any one
 * thread may use.
 */
#pragma once

#include "millrace/record/batch.h"
#include "millrace/storage/log.h"

struct epoch_start {
    int32_t epoch;
    int64_t offset;
};

/* Both the epoch and the offset rise from each entry to the next. */
typedef VECTOR(struct epoch_start) epoch_vector;

static inline int32_t epochs_last(const epoch_vector *epochs)
{
    return epochs->count > 0 ? VECTOR_LAST(epochs).epoch : -1;
}

/* Call it for each batch, in order. */
static inline void epochs_add(epoch_vector *epochs, const struct batch_header *batch)
{
    if (batch->leader_epoch > epochs_last(epochs))
        VECTOR_PUSH(epochs, (struct epoch_start){.epoch = batch->leader_epoch,
                                                 .offset = batch->base_offset});
}

/* Keeps what describes the offsets from `first` to below `end`, and the epoch just before them. */
void epochs_keep(epoch_vector *epochs, int64_t first, int64_t end);
/*
 * As log_epoch_end, for a log that ends at `end_offset`. If every epoch is later than the one
 * given, it returns that one, with the offset at which the first epoch starts.
 */
struct epoch_end epochs_find_end(const epoch_vector *epochs, int32_t epoch, int64_t end_offset);
/* The latest epoch that had started by an offset, or -1. */
int32_t epochs_at(const epoch_vector *epochs, int64_t offset);
/* A copy of what describes the offsets from `first` to below `end`. */
epoch_vector epochs_copy(const epoch_vector *epochs, int64_t first, int64_t end);

void epochs_pack(const epoch_vector *epochs, byte_vector *out);
/* Sets `in->failed` unless the entries rise. */
void epochs_unpack(epoch_vector *epochs, struct unpacker *in);
