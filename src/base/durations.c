/* The histogram's buckets run from 100 microseconds to 30 seconds. */
#include "millrace/base/durations.h"

const int64_t duration_bounds_us[DURATION_BOUNDS] = {
    100,    250,    500,    1000,    2500,    5000,    10000,    25000,   50000,
    100000, 250000, 500000, 1000000, 2500000, 5000000, 10000000, 30000000};

void durations_add(struct durations *durations, int64_t time_ns)
{
    size_t bucket = 0;

    while (bucket < DURATION_BOUNDS && time_ns > duration_bounds_us[bucket] * NS_PER_US)
        bucket++;
    durations->counts[bucket]++;
    durations->sum_ns += time_ns;
}

void durations_merge(struct durations *into, const struct durations *other)
{
    for (size_t i = 0; i <= DURATION_BOUNDS; i++)
        into->counts[i] += other->counts[i];
    into->sum_ns += other->sum_ns;
}

int64_t durations_count(const struct durations *durations)
{
    int64_t count = 0;

    for (size_t i = 0; i <= DURATION_BOUNDS; i++)
        count += durations->counts[i];
    return count;
}
