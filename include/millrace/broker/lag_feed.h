/*
 * How a broker learns the offsets that groups have committed at any broker's coordinators, its
 * own included. It sends a cursor for each coordinator, and gets a page of what has changed
 * since. The coordinators remember nothing about who asks, so a lost page is simply asked for
 * again.
 *
 * The format is as follows, with each field's size in bytes:
 *
 *   cursor:  coordinator (4), series (8), version (8)
 *   page:    for each coordinator that can answer, until the page is full: the next cursor,
 *            1 if no change is left (2), the size of its changes (4), and those changes
 *   change:  the group id's size (2; -1 repeats the last id), the group id, topic id (16),
 *            partition (4), 1 for a removal (2), offset (8)
 *
 * A coordinator is a partition of the offsets topic. Versions can be compared only within one
 * series, and a coordinator begins a new series whenever it loads its groups or forgets
 * removals. It answers a cursor of any other series by listing all its offsets.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/broker/shard.h"

enum {
    LAG_CURSOR_BYTES = 20,
    /* A page is full once it has this much. The change that fills it may run over. */
    LAG_PAGE_BYTES = 64 * KIB,
    LAG_SAME_GROUP = -1,
};

struct lag_cursor {
    int32_t coordinator;
    uint64_t series; /* no coordinator has series 0, so that asks for all offsets */
    int64_t version;
};

void lag_cursor_pack(byte_vector *out, struct lag_cursor cursor);
struct lag_cursor lag_cursor_unpack(struct unpacker *in);

/* The collection of one page. Zero it, and set the first three fields. */
struct lag_feed {
    struct shard *home;
    struct slice cursors;                /* borrowed until `done` */
    void (*done)(struct lag_feed *feed); /* called on the home shard */
    byte_vector page;                    /* the outcome, which the caller must free */

    /* Private. */
    int64_t shard_index;
    struct message message;
};

/*
 * Call it on the home shard. The cursors may come from the network, and need not be well
 * formed.
 */
void lag_feed_collect(struct lag_feed *feed);
