/*
 * Fills the tables of a census. It goes from shard to shard with them, and works in time slices
 * there, so the rows are not all of one moment.
 */
#pragma once

#include "millrace/broker/census.h"

/* Zero it, and set the first three. */
struct census_walk {
    struct census *census;
    unsigned parts;
    void (*done)(struct census_walk *walk, struct loop *loop); /* on the last shard */

    /* Private. */
    struct shard *shard;
    enum census_subject subject;
    int64_t work_ns; /* that the scheduler has not been told of */
    struct message message;
    struct sliced_task task;
    LIST_ENTRY(census_walk) link;

    /* Where it is within the subject, in terms that outlast a turn. */
    struct census_place {
        bool has_begun;
        const void *next; /* a reader or a hosted group, which census_note_removal keeps valid */
        int32_t partition;
        char topic[TOPIC_NAME_MAX_BYTES + 1];
    } place;
};

/* On the first shard. */
void census_walk_start(struct census_walk *walk);
