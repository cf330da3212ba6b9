/*
 * Runs the lookups of one shard in one log folder, on the helper for reads. A lookup that needs the
 * disk is set aside while its bytes are read asynchronously (attempt.h). So many reads are at the
 * disk at once, and a slow one holds up only its own lookup. Lookups may end in any order.
 */
#pragma once

#include "attempt.h"
#include "lookup.h"

struct read_job {
    struct log *log;
    struct segment_view view;
    /* A job has a read or a search. */
    struct log_read *read;
    int64_t offset; /* the read's, or a later one with no record between */
    struct log_search *search;
    int64_t later_max_timestamp;
    void (*done)(struct read_job *job);

    /* Private. */
    struct message message;
    TAILQ_ENTRY(read_job) link;
    struct attempt attempt;
    struct miss last_miss;
    int load_count;
    bool is_finished;
};

/* The shard calls this, and later `done`. The job counts in `in_flight` until then. */
void read_queue_add(struct read_job *job);
