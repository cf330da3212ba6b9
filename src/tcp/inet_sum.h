/* The Internet checksum (RFC 1071), over bytes that come in runs of any length. */
#pragma once

#include "millrace/base/slice.h"

/* All zeroes is the sum of nothing. */
struct inet_sum {
    uint64_t total;
    bool is_odd; /* an odd number of bytes has been added */
};

void inet_sum_add(struct inet_sum *sum, struct slice bytes);

/* The checksum, to be stored big-endian. It is 0 for bytes that include their correct checksum. */
uint16_t inet_sum_finish(struct inet_sum sum);

static inline uint16_t inet_sum_of(struct slice bytes)
{
    struct inet_sum sum = {0};

    inet_sum_add(&sum, bytes);
    return inet_sum_finish(sum);
}
