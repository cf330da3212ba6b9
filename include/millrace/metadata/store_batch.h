/* Changes on their way to the store. All zeroes is none. */
#pragma once

#include "millrace/metadata/entries.h"

struct store_batch {
    VECTOR(struct store_change) changes;
    int64_t size_bytes;
    struct store_change fence; /* if it has a key, every commit checks it */
    struct arena arena;        /* for the values */
    size_t committed;          /* how many of the changes are known to be made */
};

/* A null value removes the key. The value must last as long as the transaction. */
struct store_change *store_batch_put(struct store_batch *batch, struct key key, struct slice value,
                                     int64_t revision);
void store_batch_put_partition(struct store_batch *batch, struct uuid topic_id, int32_t partition,
                               const struct partition_state *state);

/* Whether a few more changes would still be made in one commit with those so far. */
bool store_batch_has_room(const struct store_batch *batch, const struct store *store);

/*
 * Blocks. Makes the changes in order, in as many commits as the store needs, so each prefix must be
 * a valid state. Returns what the last commit did.
 */
int64_t store_batch_commit(struct store_batch *batch, struct store *store, struct error *error);

/* Commits and frees it. A conflict is an error with the code EAGAIN: the start is tried again. */
MUST_CHECK bool store_batch_commit_at_start(struct store_batch *batch, struct store *store,
                                            struct error *error);

/* Leaves it empty. */
void store_batch_free(struct store_batch *batch);
