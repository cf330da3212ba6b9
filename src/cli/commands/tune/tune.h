/* The parts of `millrace tune`. */
#pragma once

#include "topology.h"

/* What `millrace bench` is to send. It is the same in every trial, so that they compare. */
struct workload {
    const char *name;
    const char *record_size, *batch_size;
    int batches_per_request;
    int partitions, producers; /* raised if the last trial has many shards */
};

struct trial_plan {
    const char *folder; /* the log folder, which the trial creates and removes */
    struct workload workload;
    int64_t seconds;
};

/* What kept a trial from going faster. */
enum limit { LIMIT_SHARDS, LIMIT_GENERATOR, LIMIT_DISK };

struct trial {
    int shard_count;
    double mb_per_s;
    double p99_ms;
    double shards_busy; /* the fraction of its CPUs that each side used */
    double generator_busy;
    bool is_shared; /* the generator had no CPU to itself */
};

typedef VECTOR(struct trial) trial_vector;

/* trial.c. It runs a broker and `millrace bench` as child processes. */
MUST_CHECK bool trial_run(const struct trial_plan *plan, const struct cpu_assignment *assignment,
                          struct trial *trial, struct error *error);
void folder_remove(const char *path);

/* analysis.c */
enum limit trial_limit(const struct trial *trial);
/* The trial with the fewest shards that came within 5% of the best rate. */
const struct trial *trials_choose(const trial_vector *trials);
