/*
 * Decides which records compaction keeps. It first maps the keys of the dirty batches to their
 * latest offsets, and then says what is left of each batch. It does no I/O, and belongs to the
 * cleaner's helper while a pass runs.
 *
 * A tombstone gets its delete horizon (KIP-534) in the pass that removes its key's earlier records,
 * and only a later pass removes the tombstone. So it never goes while one of those records could
 * still be read. Likewise, a transaction's marker gets a horizon once none of the transaction's
 * records is left. Aborted records are simply removed.
 */
#pragma once

#include "millrace/record/builder.h"
#include "offset_map.h"
#include "storage/txn_index.h"

struct compaction_filter {
    int64_t clean_offset;  /* earlier passes dealt with the keys below it */
    int64_t mapped_offset; /* `keys` has those from there up to here; later records all stay */
    /* The log's last record always stays, so that a consumer's position can reach the end. */
    int64_t last_offset;
    int64_t now_ms;
    int64_t delete_retention_ms;
    /*
     * Tombstones and markers within this many offsets below `clean_offset` stay, because some
     * replica may still have the records that they cancel.
     */
    int64_t held_offsets;
    struct offset_map keys;
    bool full; /* the map has no room for more keys */
    ended_vector aborted;
    VECTOR(int64_t) unmarked; /* producers with a record that was kept since their last marker */

    struct decompressor *decompressor;
    int64_t decompressed_bytes; /* a running count of the work done */
    struct batch_builder builder;
    byte_vector rebuilt;
};

struct filtered_batch {
    struct slice batch; /* the original, or a rebuilt one that lasts until the next call */
    bool is_empty;
    int64_t delete_horizon_ms; /* when a later pass could remove tombstones, or INT64_MAX */
};

/*
 * Both take one whole batch, in order of offset, and return what is wrong with it as static text,
 * or NULL.
 */
const char *filter_map_keys(struct compaction_filter *filter, struct slice batch);
const char *filter_apply(struct compaction_filter *filter, struct slice batch,
                         struct filtered_batch *filtered);

/*
 * Call it after each batch. Compaction holds whole records, which may be very large once they are
 * decompressed, so the shards' cleaners take such batches one at a time. This lets the next go on.
 */
void filter_end_batch(struct compaction_filter *filter);

void filter_free(struct compaction_filter *filter);
