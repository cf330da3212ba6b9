/*
 * The two copies that lz4 and zstd build their output from. For speed they move whole vectors, so
 * both may write up to COPY_SLACK_BYTES past the end. The caller checks the bounds beforehand.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COPY_INLINE static inline __attribute__((always_inline))

enum {
    COPY_STRIDE_BYTES = 16,
    /*
     * Each copy moves this much whatever its size. In text that covers nearly all of them, and a
     * branch that the processor cannot predict costs more than the spare bytes do.
     */
    COPY_LITERALS_BYTES = 2 * COPY_STRIDE_BYTES,
    COPY_MATCH_BYTES = 3 * COPY_STRIDE_BYTES,
    COPY_SLACK_BYTES = COPY_MATCH_BYTES,
};

/* May read COPY_LITERALS_BYTES, even if `size` is less. */
COPY_INLINE void copy_literals(uint8_t *to, const uint8_t *from, size_t size)
{
    memcpy(to, from, COPY_LITERALS_BYTES);
    if (__builtin_expect(size > COPY_LITERALS_BYTES, 0))
        memcpy(to, from, size);
}

/* Repeats the output from `offset` bytes back, which is at least 1 and may be less than `size`. */
COPY_INLINE void copy_match(uint8_t *to, size_t offset, size_t size)
{
    const uint8_t *from = to - offset, *end = to + size;

    /* A short pattern is doubled until a vector no longer overlaps its own source. */
    if (__builtin_expect(offset < COPY_STRIDE_BYTES, 0)) {
        do {
            memmove(to, from, COPY_STRIDE_BYTES);
            to += to - from;
            if (to >= end)
                return;
        } while (to - from < COPY_STRIDE_BYTES);
        size = (size_t)(end - to);
    }

    size_t done = 0;

    do {
#pragma GCC unroll 3
        for (size_t at = 0; at < COPY_MATCH_BYTES; at += COPY_STRIDE_BYTES)
            memcpy(to + done + at, from + done + at, COPY_STRIDE_BYTES);
        done += COPY_MATCH_BYTES;
    } while (done < size);
}
