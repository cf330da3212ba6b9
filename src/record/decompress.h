/* Turns a batch's compressed bytes into a stream, seen through a window that slides forward. */
#pragma once

#include "millrace/record/reader.h"

enum decompress_status {
    DECOMPRESS_MORE,
    DECOMPRESS_END,
    DECOMPRESS_DAMAGED,
    DECOMPRESS_TOO_LARGE
};

enum decompress_mode {
    /*
     * Takes whatever the codec's library does. It is for stored batches, which an earlier release
     * may have accepted, and for old message formats, which the broker compresses afresh.
     */
    DECOMPRESS_LENIENT,
    /* Takes only what the Java client and librdkafka both decode, and to the same bytes. */
    DECOMPRESS_STRICT,
};

void decompress_begin(struct decompressor *decompressor, enum batch_codec codec,
                      enum decompress_mode mode, struct slice input, int64_t limit_bytes);

/*
 * Extends `unread`, which is empty or the tail of what the last call gave, to at least `wanted`
 * bytes, unless the stream ends or fails first. The bytes may move.
 */
enum decompress_status decompress_fill(struct decompressor *decompressor, struct slice *unread,
                                       size_t wanted);

/* Announces `size` more bytes. If they would pass the limit, the stream fails at once. */
void decompress_expect(struct decompressor *decompressor, size_t size);

/* Why the stream is DECOMPRESS_DAMAGED or DECOMPRESS_TOO_LARGE, as static text. */
const char *decompress_problem(const struct decompressor *decompressor);

/* Gives back unusually large buffers. Returns the bytes produced since decompress_begin. */
int64_t decompress_end(struct decompressor *decompressor);
