/*
 * Batches that are built once and sent many times. Each sending gets a header of its own, whose
 * checksum is worked out without reading the records again. Once built, any thread may use them.
 */
#pragma once

#include "millrace/client/stamped_batch.h"
#include "millrace/load/load.h"
#include "millrace/record/builder.h"

struct prepared_batches {
    int32_t records_per_batch;
    size_t count;
    struct prepared_batch *prepared;
};

struct prepared_batches batches_build(const struct load_plan *plan);
void batches_free(struct prepared_batches *batches);

/* Makes a batch to send. The producer's id and sequence choose which records it holds. */
void batches_stamp(const struct prepared_batches *batches, struct batch_producer producer,
                   int64_t timestamp_ms, struct stamped_batch *stamped);

/* Whether a whole batch holds the records that its producer id and sequence choose. */
bool batches_recognise(const struct prepared_batches *batches, struct slice batch);
