/*
 * Searches partitions by time, so that a batch that is expensive to decompress delays no read from
 * a disk. Only the partitions' owner may call it.
 *
 * Storage gets the budget that a shard has for a produced batch (validation.h), and hands back a
 * batch that exceeds it. That goes to the shard's validator and, if it exceeds the budget there
 * too, to the slow validator. A shard has one such batch on each of the two at a time, and a
 * request has one in all, so requests take turns. A lookup that waits for its turn holds neither
 * the batch nor the log, and starts again when the turn comes.
 */
#pragma once

#include "millrace/storage/read.h"
#include "request.h"

struct time_lookup;

/* One request's lookups on one shard. The caller sets the first four fields, and zeroes the rest.
 */
struct time_lookups {
    struct shard *owner;
    /* Once it is set, a lookup that meets an expensive batch ends as READ_UNFINISHED. */
    const atomic_bool *is_cancelled;
    /* Must call time_lookup_start again, or time_lookup_abandon if the log has gone. */
    void (*restart)(struct time_lookup *lookup);
    void (*done)(struct time_lookup *lookup);

    struct time_lookup *expensive;   /* the one that has a validator, or is queued for one */
    STAILQ_HEAD(, time_lookup) held; /* the other expensive ones, while there is such a one */
    enum validation_thread thread;   /* which validator that is */
    struct job job;
};

struct time_lookup {
    struct log_search search; /* the caller sets `timestamp` and `largest` */
    struct time_lookups *lookups;
    STAILQ_ENTRY(time_lookup) link;
};

/* Calls `done`, at once if no file is needed, with the result in `search`. */
void time_lookup_start(struct time_lookup *lookup, struct log *log);
/* Ends a lookup that was to be restarted, without calling `done`. */
void time_lookup_abandon(struct time_lookup *lookup);
