/*
 * The two copies that lz4 and zstd build their output from. For speed they move whole vectors, so
 * both may write up to COPY_SLACK_BYTES past the end. The caller checks the bounds beforehand.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COPY_INLINE static inline __attribute__((always_inline))

enum { COPY_STRIDE_BYTES = 16, COPY_SLACK_BYTES = 2 * COPY_STRIDE_BYTES };

/* May read as far past the end of `from` as it writes past the end of `to`. */
COPY_INLINE void copy_literals(uint8_t *to, const uint8_t *from, size_t size)
{
    memcpy(to, from, COPY_STRIDE_BYTES);
    if (__builtin_expect(size > COPY_STRIDE_BYTES, 0))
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
        memcpy(to + done, from + done, COPY_STRIDE_BYTES);
        memcpy(to + done + COPY_STRIDE_BYTES, from + done + COPY_STRIDE_BYTES, COPY_STRIDE_BYTES);
        done += 2 * (size_t)COPY_STRIDE_BYTES;
    } while (done < size);
}
