/* A load's rate and latency over time. One thread uses it. */
#pragma once

#include "millrace/load/histogram.h"

enum { SERIES_MAX_SAMPLES = 256 };

/* What happened between the end of the previous sample and the end of this one. */
struct series_sample {
    int64_t end_ns; /* counted from the end of the warm-up */
    int64_t records, batch_bytes;
    /*
     * Each is 0 if nothing was timed. Percentiles cannot be added, so a sample that was merged from
     * several has the highest of theirs.
     */
    int64_t p50_ns, p99_ns, max_ns;
};

/* All zeroes is an empty series. */
struct series {
    struct series_sample samples[SERIES_MAX_SAMPLES];
    size_t count;
    int halvings; /* each sample is merged from 2^halvings that were added, except the last */
    int64_t added_count;
};

/* When the series is full, its samples are merged in pairs, so it covers a run of any length. */
void series_add(struct series *series, struct series_sample sample);

/* Merges a last sample that is less than half as long as the one before, as its rate is noise. */
void series_finish(struct series *series);

static inline int64_t series_start_ns(const struct series *series, size_t index)
{
    return index > 0 ? series->samples[index - 1].end_ns : 0;
}
