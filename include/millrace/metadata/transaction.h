/* Changes on their way to the store. All zeroes is none. */
#pragma once

#include "millrace/metadata/entries.h"

struct transaction {
    VECTOR(struct store_change) changes;
    int64_t size_bytes;
    struct store_change fence; /* if it has a key, every commit checks it */
    struct arena arena;        /* for the values */
    size_t committed;          /* how many of the changes are known to be made */
};

/* A null value removes the key. The value must last as long as the transaction. */
struct store_change *transaction_put(struct transaction *transaction, struct key key,
                                     struct slice value, int64_t revision);
void transaction_put_partition(struct transaction *transaction, struct uuid topic_id,
                               int32_t partition, const struct partition_state *state);

/* Whether a few more changes would still be made in one commit with those so far. */
bool transaction_has_room(const struct transaction *transaction, const struct store *store);

/*
 * Blocks. Makes the changes in order, in as many commits as the store needs, so each prefix must be
 * a valid state. Returns what the last commit did.
 */
int64_t transaction_commit(struct transaction *transaction, struct store *store,
                           struct error *error);

/* Commits and frees it. A conflict is an error with the code EAGAIN: the start is tried again. */
MUST_CHECK bool transaction_commit_at_start(struct transaction *transaction, struct store *store,
                                            struct error *error);

/* Leaves it empty. */
void transaction_free(struct transaction *transaction);
