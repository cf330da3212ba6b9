/*
 * A list of changes for the store, which is committed in as many commits as the store needs. All
 * zeroes is an empty batch. One thread uses it at a time.
 */
#pragma once

#include "millrace/metadata/entries.h"

struct store_batch {
    VECTOR(struct store_change) changes;
    int64_t size_bytes;
    /* If this has a key, every one of the commits checks that key's revision too. */
    struct store_change fence;
    struct arena arena; /* for the values */
    size_t committed;   /* how many of the changes are known to be made */
};

/*
 * Adds a change that requires the key to have the revision. A null value removes the key. The value
 * is not copied, and must last as long as the batch. The result is valid until the next change is
 * added.
 */
struct store_change *store_batch_put(struct store_batch *batch, struct key key, struct slice value,
                                     int64_t revision);
/* Adds a partition's new state, which requires the revision that the state was drafted from. */
void store_batch_put_partition(struct store_batch *batch, struct uuid topic_id, int32_t partition,
                               const struct partition_state *state);

/* Whether a few more changes would still be made in one commit with those so far. */
bool store_batch_has_room(const struct store_batch *batch, const struct store *store);

/*
 * Makes the changes in order, and blocks. It stops at the first commit that does not succeed, so
 * every prefix of the changes must leave a valid state. Returns what the last commit returned.
 */
int64_t store_batch_commit(struct store_batch *batch, struct store *store, struct error *error);

/* Commits and frees it. A conflict is an error with the code EAGAIN: the start is tried again. */
MUST_CHECK bool store_batch_commit_at_start(struct store_batch *batch, struct store *store,
                                            struct error *error);

/* Leaves it empty. */
void store_batch_free(struct store_batch *batch);
