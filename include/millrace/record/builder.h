/*
 * Builds batches as a producer does, and rebuilds them as compaction does. A builder or a queue
 * belongs to one thread.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/compress.h"
#include "millrace/record/marker.h"
#include "millrace/record/reader.h"

struct new_record {
    int64_t timestamp;
    struct slice key;   /* may be null */
    struct slice value; /* may be null */
    const struct record_header *headers;
    size_t header_count;
};

struct batch_producer {
    int64_t id;
    int16_t epoch;
    int32_t base_sequence;
    int16_t attributes; /* BATCH_TRANSACTIONAL and BATCH_CONTROL, or 0 */
};

#define BATCH_NO_PRODUCER ((struct batch_producer){.id = -1, .epoch = -1, .base_sequence = -1})

/* All zeroes is an empty builder. The caller keeps a batch under 1 GiB. */
struct batch_builder {
    byte_vector records; /* encoded, not yet compressed */
    int32_t record_count;
    int64_t base_timestamp;
    int64_t max_timestamp;

    /* Once batch_builder_compress has been called, these hold the records before those above. */
    struct compressor *compressor;
    byte_vector compressed;
};

/*
 * Compresses the records so far, so that a large batch is never held whole. Every call for a batch
 * must give the same compression, and the batch must be finished in that codec.
 */
void batch_builder_compress(struct batch_builder *builder, struct compression compression);

void batch_builder_add(struct batch_builder *builder, const struct new_record *record);

/* Appends a batch of at least one record to `out`, and empties the builder for reuse. */
void batch_builder_finish(struct batch_builder *builder, enum batch_codec codec,
                          struct batch_producer producer, byte_vector *out);

/*
 * These two rebuild a batch. Set the builder's base timestamp, keep some of the original's records
 * or none, and then finish. The result has the original's offsets, producer and sequences and,
 * unless it is empty, its codec.
 */
void batch_builder_keep(struct batch_builder *builder, const struct batch_header *original,
                        const struct record *record);
void batch_builder_finish_as(struct batch_builder *builder, const struct batch_header *original,
                             bool has_delete_horizon, byte_vector *out);

void batch_builder_free(struct batch_builder *builder);

/*
 * Readies a built batch to be sent again: sets its producer, moves every timestamp by the same
 * amount so that the first is `base_timestamp`, and redoes the checksum.
 */
void batch_restamp(uint8_t *batch, struct batch_producer producer, int64_t base_timestamp);

/*
 * Gathers records that the broker itself writes, such as offset commits, into uncompressed batches
 * of about 512 KiB at most. All zeroes is an empty queue.
 */
struct batch_queue {
    byte_vector sealed; /* whole batches, one after another */
    struct batch_builder open;
    struct batch_producer producer;
};

void batch_queue_add(struct batch_queue *queue, const struct new_record *record);
/* The records that follow are part of a transaction or, with NULL, of none. */
void batch_queue_switch(struct batch_queue *queue, const struct txn_id *txn);
/* Moves the open batch, if it has a record, after the sealed ones. */
void batch_queue_seal(struct batch_queue *queue);
void batch_queue_free(struct batch_queue *queue);

static inline size_t batch_queue_size(const struct batch_queue *queue)
{
    return queue->sealed.count + queue->open.records.count;
}
