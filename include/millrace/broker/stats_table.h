/*
 * Numbers about partitions or groups, in a table whose size has a limit. One thread at a time may
 * use it. It is given all its items in a pass, and asks for another pass if they did not fit:
 *
 *   1. It tries a row for each item.
 *   2. Failing that, a row for each group and topic, which sums their partitions.
 *   3. Failing that too, it keeps the rows of the highest rank, and sums all the others in one.
 */
#pragma once

#include "millrace/base/packing.h"

#include <uthash.h>

enum {
    STATS_VALUES = 8,
    STATS_ALL_PARTITIONS = -1,
    /* A row counts as one more against the limit for each this many bytes in its names. */
    STATS_NAME_BYTES = 256,
};

struct stats_item {
    struct slice group;
    struct slice topic;
    int32_t partition;
    int64_t rank; /* not negative; a row has the highest of its items' */
    int64_t values[STATS_VALUES];
};

struct stats_row {
    struct stats_item sum;
    UT_hash_handle hh;
    uint8_t key[];
};

/* Zero it, and set the first three fields. */
struct stats_table {
    int64_t max_rows;
    unsigned maximum_values; /* a bit for each value of which a row keeps the maximum */
    bool is_summed;          /* rows are for whole topics; the table sets it if it has to */

    bool is_truncated; /* only the rows of the highest rank are left */
    struct stats_row *rows;
    struct stats_item others; /* the sum of the items that have no row */

    /* Private. */
    enum { STATS_FILLING, STATS_OVERFLOWED, STATS_RECOUNTING, STATS_COMPLETE } state;
    int64_t weight;         /* what its rows count for against `max_rows` */
    int64_t dropped_rank;   /* the highest of any row that was dropped */
    struct stats_row *last; /* the one found last */
    byte_vector key;
};

/* Returns false if the rest of this pass is of no use to the table. */
bool stats_table_wants_items(const struct stats_table *table);
/* The item's names are copied. */
void stats_table_add(struct stats_table *table, struct stats_item item);
/* Returns whether it is complete. If not, it needs all the items again. */
bool stats_table_end_pass(struct stats_table *table);
void stats_table_free(struct stats_table *table);
