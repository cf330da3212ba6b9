/*
 * What trials measured, and the conclusions that follow from it. Nothing here does I/O.
 *
 * A trial is one measurement of one shard count. Each count gets several.
 */
#pragma once

#include "millrace/base/vector.h"

/* How the CPUs of the broker, or of the generator, spent a trial. Each is a fraction of them. */
struct cpu_use {
    double own;        /* in that process */
    double others;     /* in processes that are no part of the trial */
    double stolen;     /* taken away by the hypervisor */
    double least_idle; /* the idle time of the busiest one */
};

struct trial_evidence {
    struct cpu_use shards, generator;
    bool has_same_cpus; /* the generator ran on the shards' CPUs */
    double throttled;   /* the fraction of the time for which a cgroup's CPU quota was spent */
    bool knows_disk;    /* the kernel has statistics of every log folder's device */
    double disk_busy;   /* the fraction of the time in which the busiest device had a request */
    double other_disk_mb_per_s, own_disk_mb_per_s; /* reads and writes together */
};

struct trial {
    double mb_per_s, records_per_s, p99_ms;
    struct trial_evidence evidence;
};

/* What kept a trial from going faster. */
enum limit {
    LIMIT_UNCLEAR,
    LIMIT_SHARDS,
    LIMIT_GENERATOR,
    LIMIT_DISK,
    LIMIT_OTHERS,
    LIMIT_STEAL,
    LIMIT_THROTTLING,
    LIMIT_COUNT
};

/* Each is a bit, and a reason not to trust a trial. */
enum { DISTURBED_BY_CPU_USE = 1, DISTURBED_BY_STEAL = 2, DISTURBED_BY_DISK_USE = 4 };

unsigned evidence_disturbances(const struct trial_evidence *evidence);
enum limit evidence_limit(const struct trial_evidence *evidence);

enum { TRIALS_MAX = 100 };

struct spread {
    double median, least, most;
};

/* All the trials of one shard count. */
struct shard_result {
    int shard_count;
    struct spread mb_per_s, records_per_s, p99_ms;
    double shards_busy, generator_busy, disk_busy; /* the means */
    double others, stolen, throttled;              /* the worst, of either side's CPUs */
    bool knows_disk;
    unsigned disturbances; /* of any trial */
    enum limit limit;      /* that of most trials, or else unclear */
};

typedef VECTOR(struct shard_result) result_vector;

/* `count` is from 1 to TRIALS_MAX. */
struct shard_result trials_summarise(int shard_count, const struct trial *trials, size_t count);

struct shard_choice {
    /* The fewest shards that no other count beat both by 5% and by more than the spread. */
    const struct shard_result *chosen;
    const struct shard_result *fastest; /* by its median */
    bool is_within_spread;              /* the fastest led by over 5%, but its lead may be chance */
};

/* The results are in rising order of shards, and there is at least one. */
struct shard_choice results_choose(const result_vector *results);
