/*
 * One seed's story: a few logs under load through several runs, each ended by a power loss, a kill
 * or a clean stop, with faults along the way. The last run has none, and must make progress.
 */
#pragma once

#include "machine.h"

/* How often each thing happened, so that a test can tell that its seeds reach them all. */
struct tally {
    int64_t acknowledged_batches;
    int64_t power_losses;
    int64_t kills;
    int64_t crashes_in_recovery;
    int64_t failed_flushes;
    int64_t refused_writes;
    int64_t refused_appends;
    int64_t expired_logs;
    int64_t cut_logs;
    int64_t logs_without_tombstones;
    int64_t crashes_while_cleaning;
    int64_t deleted_logs;
};

/* Returns what went wrong, or NULL. Of `sabotage`, only the broken promises count. */
const char *scenario_run(uint64_t seed, struct faults sabotage, struct tally *tally);
