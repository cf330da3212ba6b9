/* A histogram of times, in the buckets that Prometheus is given. All zeroes is an empty one. */
#pragma once

#include "millrace/base/common.h"

enum { DURATION_BOUNDS = 17 };

/* The inclusive upper bound of each bucket, in ascending order. */
extern const int64_t duration_bounds_us[DURATION_BOUNDS];

struct durations {
    int64_t sum_ns;
    /* One count for each bucket, not cumulative. The last is for times above every bound. */
    int64_t counts[DURATION_BOUNDS + 1];
};

void durations_add(struct durations *durations, int64_t time_ns);
void durations_merge(struct durations *into, const struct durations *other);
int64_t durations_count(const struct durations *durations);
