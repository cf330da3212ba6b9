/* The Internet checksum (RFC 1071), over bytes that come in runs of any length. */
#pragma once

#include "millrace/base/slice.h"

/* All zeroes is the sum of nothing. */
struct sum {
    uint64_t total;
    bool is_odd; /* the bytes so far */
};

void sum_add(struct sum *sum, struct slice bytes);

/* The checksum, to be stored big-endian. It is 0 over bytes that include a right one. */
uint16_t sum_finish(struct sum sum);

static inline uint16_t sum_of(struct slice bytes)
{
    struct sum sum = {0};

    sum_add(&sum, bytes);
    return sum_finish(sum);
}
