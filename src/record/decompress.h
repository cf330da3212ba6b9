/*
 * Decompresses a batch's bytes as a stream, which the caller sees through a window that slides
 * forward. It runs on the thread that owns the decompressor.
 */
#pragma once

#include "millrace/record/reader.h"

enum decompress_status {
    DECOMPRESS_MORE,
    DECOMPRESS_END,
    DECOMPRESS_DAMAGED,
    DECOMPRESS_TOO_LARGE,
    DECOMPRESS_STOPPED, /* by the observer */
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

/* Follows a stream's progress. Either function ends the stream by returning false. */
struct decompress_observer {
    /* The decoder must hold this many bytes at once, because the stream asks it to. */
    bool (*may_hold)(struct decompress_observer *observer, size_t size);
    /* Gets what each step of the decoder yields, which may be nothing. A step is brief. */
    bool (*take_step)(struct decompress_observer *observer, struct slice produced);
};

/* Lasts until the next decompress_begin. */
void decompress_observe(struct decompressor *decompressor, struct decompress_observer *observer);

/*
 * Extends `unread`, which is empty or the tail of what the last call gave, to at least `wanted`
 * bytes, unless the stream ends or fails first. The bytes may move.
 */
enum decompress_status decompress_fill(struct decompressor *decompressor, struct slice *unread,
                                       size_t wanted);

/* Announces `size` more bytes. If they would pass the limit, the stream fails at once. */
void decompress_expect(struct decompressor *decompressor, size_t size);

/* Why the stream has ended early, as static text. */
const char *decompress_problem(const struct decompressor *decompressor);

/* Gives back unusually large buffers. Returns the bytes produced since decompress_begin. */
int64_t decompress_end(struct decompressor *decompressor);
