/* Message formats 0 and 1, which shippers from before Kafka 0.11 still send. */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/validate.h"

static inline bool records_are_legacy(struct slice records)
{
    return records.size > BATCH_AT_MAGIC && records.data[BATCH_AT_MAGIC] < BATCH_MAGIC;
}

/*
 * Checks a message set, and appends one batch with the same records and codec, which has yet to be
 * validated. It may change the set's bytes.
 */
MUST_CHECK struct batch_validation legacy_convert(struct decompressor *decompressor, uint8_t *bytes,
                                                  size_t size, const struct batch_rules *rules,
                                                  byte_vector *out);
