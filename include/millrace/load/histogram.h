/*
 * A histogram of non-negative values, for latencies. Each power of two is split into 128 equal
 * buckets, so a bucket is less than 1% wide. All zeroes is an empty one. It has no lock.
 */
#pragma once

#include "millrace/base/common.h"

enum {
    HISTOGRAM_PART_BITS = 7,
    HISTOGRAM_BUCKETS = (64 - HISTOGRAM_PART_BITS) << HISTOGRAM_PART_BITS
};

struct histogram {
    int64_t count;
    int64_t maximum;
    int64_t buckets[HISTOGRAM_BUCKETS];
};

/* A negative value counts as 0. */
void histogram_add(struct histogram *histogram, int64_t value);
void histogram_merge(struct histogram *into, const struct histogram *from);

/* The largest value that the bucket may have counted. */
int64_t histogram_bucket_value(const struct histogram *histogram, int bucket);

/* The value that `per_mille` of the values do not exceed. It errs upwards. 0 if there are none. */
int64_t histogram_percentile(const struct histogram *histogram, int per_mille);
/* The same for the nth smallest value, counting from 1 up to the histogram's count. */
int64_t histogram_at_rank(const struct histogram *histogram, int64_t rank);
