/*
 * Fills the tables of a census. It goes from shard to shard with them, and works in time slices
 * there, so the rows are not all of one moment.
 */
#pragma once

#include "millrace/broker/stats_snapshot.h"

/* Zero it, and set the first three. */
struct stats_walk {
    struct stats_snapshot *snapshot;
    unsigned parts;
    void (*done)(struct stats_walk *walk, struct loop *loop); /* on the last shard */

    /* Private. */
    struct shard *shard;
    enum stats_subject subject;
    int64_t work_ns; /* that the scheduler has not been told of */
    struct message message;
    struct sliced_task task;
    LIST_ENTRY(stats_walk) link;

    /* Where it is within the subject, in terms that outlast a turn. */
    struct stats_place {
        bool has_begun;
        const void *next; /* a reader or a hosted group, which stats_note_removal keeps valid */
        int32_t partition;
        char topic[TOPIC_NAME_MAX_BYTES + 1];
    } place;
};

/* On the first shard. */
void stats_walk_start(struct stats_walk *walk);
