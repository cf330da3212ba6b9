/*
 * The randomised test of storage. One seed puts a few logs under load through several runs of the
 * process, with disk faults along the way. Each run ends in a power loss, a kill or a clean stop.
 * In the last run only the disk fills, and the logs must make progress once it has room again.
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
    int64_t logs_with_deleted_records;
    int64_t logs_without_tombstones;
    int64_t crashes_while_cleaning;
    int64_t deleted_logs;
};

/*
 * Returns what went wrong, or NULL. `sabotage` may set the `ignore_` faults, which break the disk's
 * promises, to show that the checks notice.
 */
const char *scenario_run(uint64_t seed, struct faults sabotage, struct tally *tally);
