/* A value's bucket is its highest set bit and the seven bits after that. Small values are exact. */
#include "millrace/load/histogram.h"

static int bucket_of(int64_t value)
{
    int shift = MAX(0, 63 - __builtin_clzll(value | 1) - HISTOGRAM_PART_BITS);

    return (shift << HISTOGRAM_PART_BITS) + (int)(value >> shift);
}

static int64_t top_of(int bucket)
{
    int shift = MAX(0, (bucket >> HISTOGRAM_PART_BITS) - 1);
    uint64_t leading_bits = bucket - (shift << HISTOGRAM_PART_BITS);

    return (int64_t)(((leading_bits + 1) << shift) - 1);
}

void histogram_add(struct histogram *histogram, int64_t value)
{
    histogram->buckets[bucket_of(MAX(value, 0))]++;
    histogram->maximum = MAX(histogram->maximum, value);
    histogram->count++;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    for (int i = 0, last = bucket_of(from->maximum); i <= last; i++)
        into->buckets[i] += from->buckets[i];
    into->maximum = MAX(into->maximum, from->maximum);
    into->count += from->count;
}

int64_t histogram_bucket_value(const struct histogram *histogram, int bucket)
{
    return MIN(top_of(bucket), histogram->maximum);
}

int64_t histogram_percentile(const struct histogram *histogram, int per_mille)
{
    return histogram_at_rank(histogram, (histogram->count * per_mille + 999) / 1000);
}

int64_t histogram_at_rank(const struct histogram *histogram, int64_t rank)
{
    int bucket = 0;

    CHECK(rank <= histogram->count);
    for (int64_t seen = histogram->buckets[0]; seen < rank;)
        seen += histogram->buckets[++bucket];
    return histogram_bucket_value(histogram, bucket);
}
