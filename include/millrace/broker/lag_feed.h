/*
 * How a broker learns what the groups of another's coordinators, or of its own, have committed.
 * It sends a cursor for each coordinator, and gets a page of what has changed since. The
 * coordinators remember nothing about who asks, so a lost page is simply asked for again.
 *
 *   cursor:  coordinator 4, series 8, version 8
 *   page:    for each coordinator that can answer, until the page is full:
 *              the next cursor, 1 if no change is left 2, the size of the changes 4, and
 *   change:  the group id's size 2 (-1 repeats the last id), the id,
 *            topic id 16, partition 4, 1 for a removal 2, offset 8
 *
 * A coordinator is a partition of the offsets topic. Versions compare only within one series, and
 * a coordinator begins a new series whenever it loads its groups or forgets removals. It answers
 * a cursor of any other series with all its offsets, from the first.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/broker/shard.h"

enum {
    COMMIT_CURSOR_BYTES = 20,
    /* A page is full once it has this much. The change that fills it may run over. */
    COMMIT_PAGE_BYTES = 64 * KIB,
    COMMIT_SAME_GROUP = -1,
};

struct commit_cursor {
    int32_t coordinator;
    uint64_t series; /* 0 is no coordinator's */
    int64_t version;
};

void commit_cursor_pack(byte_vector *out, struct commit_cursor cursor);
struct commit_cursor commit_cursor_unpack(struct unpacker *in);

/* Zero it, and set the first three. */
struct lag_feed {
    struct shard *home;
    struct slice cursors;                   /* borrowed until `done` */
    void (*done)(struct lag_feed *commits); /* from the home shard's loop */
    byte_vector page;                       /* the caller's to free */

    /* Private. */
    int64_t shard_index;
    struct message message;
};

void lag_feed_collect(struct lag_feed *commits);
