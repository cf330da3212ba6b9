/*
 * Compaction's rule for records. Pure: it first learns the keys of the dirty batches, and then says
 * what is left of each batch.
 *
 * A tombstone gets its delete horizon in the pass that removes its key's earlier records, and only
 * a later pass removes it. So it never goes while one of them could still be read. A transaction's
 * marker likewise gets one once none of the transaction's records is left. Aborted records just go.
 */
#pragma once

#include "millrace/record/builder.h"
#include "offset_map.h"
#include "storage/txn_index.h"

struct compaction_filter {
    int64_t clean_offset;  /* earlier passes dealt with the keys below it */
    int64_t mapped_offset; /* `keys` has those from there up to here; later records all stay */
    /* The log's last record stays, so that a consumer has one to carry it to the end. */
    int64_t last_offset;
    int64_t now_ms;
    int64_t delete_retention_ms;
    /* Tombstones this close below `clean_offset` stay: some replica has their keys' old records. */
    int64_t held_offsets;
    struct keymap keys;
    bool full; /* the map took no more */
    ended_vector aborted;
    VECTOR(int64_t) unmarked; /* producers with a record that was kept since their last marker */

    struct decompressor *decompressor;
    int64_t decompressed_bytes; /* a running count of the work done */
    struct batch_builder builder;
    byte_vector rebuilt;
};

struct sifted {
    struct slice batch; /* the original, or a rebuilt one that lasts until the next call */
    bool is_empty;
    int64_t delete_horizon_ms; /* when sifting it again would remove tombstones, or INT64_MAX */
};

/* Both take one whole batch, and return what is wrong with it as static text, or NULL. */
const char *filter_learn(struct compaction_filter *filter, struct slice batch);
const char *filter_apply(struct compaction_filter *filter, struct slice batch,
                         struct sifted *sifted);

void filter_free(struct compaction_filter *filter);
