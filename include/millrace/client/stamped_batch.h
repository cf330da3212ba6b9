/* A record batch as a client is given it to produce: a header of its own, and shared records. */
#pragma once

#include "millrace/base/buffer.h"
#include "millrace/record/batch.h"

/*
 * The batch on the wire is `header`, and then the bytes of `whole` from BATCH_HEADER_BYTES on. Many
 * sends can therefore share one buffer of records, each with its own sequence and checksum.
 */
struct stamped_batch {
    uint8_t header[BATCH_HEADER_BYTES];
    struct buffer *whole;
};
