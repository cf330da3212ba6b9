/*
 * Fills the tables of a stats snapshot. A walk carries them from shard to shard, and works in
 * time slices on each, so the rows do not all describe the same moment. It goes round again for
 * as long as any table asks for another pass.
 */
#pragma once

#include "millrace/broker/stats_snapshot.h"

/* Zero it, and set the first three fields. */
struct stats_walk {
    struct stats_snapshot *snapshot;
    unsigned parts;
    void (*done)(struct stats_walk *walk, struct loop *loop); /* called on the last shard */

    /* Private. */
    struct shard *shard;
    enum stats_subject subject;
    int64_t work_ns; /* estimated work that the scheduler has not been told of */
    struct message message;
    struct sliced_task task;
    LIST_ENTRY(stats_walk) link;

    /* Where to resume within the subject. The image may change between slices, hence the name. */
    struct stats_place {
        bool has_begun;
        const void *next; /* a lag entry or a hosted group; stats_note_removal keeps it valid */
        int32_t partition;
        char topic[TOPIC_NAME_MAX_BYTES + 1];
    } place;
};

/* Call it on the first shard. */
void stats_walk_start(struct stats_walk *walk);
