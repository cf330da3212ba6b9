/*
 * Converts message formats 0 and 1, which clients from before Kafka 0.11 still send, to format 2.
 * It runs on the thread that owns the decompressor.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/validate.h"

static inline bool records_are_legacy(struct slice records)
{
    return records.size > BATCH_AT_MAGIC && records.data[BATCH_AT_MAGIC] < BATCH_MAGIC;
}

/*
 * Checks a message set, and appends one batch with the same records, which has yet to be validated.
 * Its codec is the one that the rules ask for, or else the set's. The set's bytes may change during
 * the call, and are as they were after it.
 */
MUST_CHECK struct batch_validation legacy_convert(struct decompressor *decompressor, uint8_t *bytes,
                                                  size_t size, const struct batch_rules *rules,
                                                  byte_vector *out);

/* As batch_validate, for a message set. A valid one is always rewritten. */
MUST_CHECK struct batch_validation legacy_validate(struct decompressor *decompressor,
                                                   uint8_t *bytes, size_t size,
                                                   const struct batch_rules *rules);
