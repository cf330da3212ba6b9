/*
 * The reader and the writer that the codec works on. The codec has no state of its own, so any
 * thread may use it with a reader or a writer that it owns. Decoded strings, bytes and records
 * point into the frame, and arrays are allocated in the reader's arena.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/packing.h"
#include "millrace/base/progress.h"

/* Kafka's limit on a string. A longer one is refused when read, and truncated when written. */
enum { WIRE_MAX_STRING_BYTES = INT16_MAX };

/* A `records` field. The codec never copies its bytes, and never writes it as null. */
union wire_records {
    struct slice bytes; /* after decoding: part of the frame, or null */
    struct {            /* for encoding: becomes a gap, unless the size is 0 */
        void *source;
        size_t size;
    };
};

struct wire_reader {
    const uint8_t *next;
    const uint8_t *end;
    struct arena *arena;
    size_t budget_bytes; /* how much more it may take from the arena */
    size_t item_count;   /* in all the arrays read so far */
    size_t string_bytes; /* in all the strings read so far */
    /* After a failure, static text to be shown as "<field> <problem>". */
    const char *field;
    const char *problem;
};

/* The frame comes without its size prefix, and must outlive whatever is decoded from it. */
static inline struct wire_reader wire_reader_of(struct slice frame, struct arena *arena,
                                                size_t budget_bytes)
{
    const uint8_t *start = frame.data ? frame.data : (const uint8_t *)"";

    return (struct wire_reader){start, start + frame.size, arena, budget_bytes};
}

/*
 * A place where the writer has left record bytes out, so that they are never copied. The caller
 * sends them from `source`, just before bytes.items[position].
 */
struct wire_gap {
    size_t position;
    size_t size;
    void *source;
};

/* Encoding appends to it, so it can hold several frames. A zeroed struct is empty. */
struct wire_writer {
    byte_vector bytes;
    VECTOR(struct wire_gap) gaps; /* in order of position */
};

/* Empties the writer and keeps its memory. */
static inline void wire_writer_clear(struct wire_writer *writer)
{
    writer->bytes.count = 0;
    writer->gaps.count = 0;
}

void wire_writer_free(struct wire_writer *writer);

/*
 * Appends everything written to `out`, with the gaps filled. Every gap's `source` must point
 * directly at its bytes.
 */
void wire_writer_flatten(const struct wire_writer *writer, byte_vector *out);
