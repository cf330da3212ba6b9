/* All that clients have been told. Anything that contradicts it, then or later, fails the world. */
#pragma once

#include "world.h"

enum { PRODUCERS = 2 /* for each partition */, KEYS = 6 /* of each, in a compacted topic */ };

/* Which record it is. It is written in the record's one header, since a tombstone has no value. */
struct mark_of_record {
    int32_t producer;
    int32_t sequence;
};

struct page {
    bool is_known;
    bool is_acknowledged;
    struct mark_of_record mark;
};

struct book {
    VECTOR(struct page) pages; /* by offset */
    int64_t deletion_asked;
    int64_t deletion_done;
    int64_t latest_offset;
    int32_t latest_epoch;
    int64_t replicated_ns; /* when a batch with acks=all was last acknowledged */
};

struct ledger {
    struct book books[PARTITIONS_MAX];
    VECTOR(int64_t) producer_ids;
    int32_t groups; /* group number n has committed the offset n */
};

void ledger_start(struct world *world);
void ledger_free(struct world *world);

static inline int32_t mark_key(struct mark_of_record mark)
{
    return mark.producer * KEYS + (int32_t)((uint32_t)mark.sequence * 2654435761U >> 16) % KEYS;
}

static inline bool mark_is_tombstone(const struct world *world, struct mark_of_record mark)
{
    return world->plan.is_compacted && mark.sequence % 3 == 1;
}

void ledger_note(struct world *world, int32_t partition, int64_t offset, struct mark_of_record mark,
                 bool acknowledged);

/*
 * Notes each record from an offset on, and shows it to `visit`, which may be NULL. Returns the
 * offset after the last intact batch.
 */
int64_t ledger_read(struct world *world, int32_t partition, int64_t offset, struct slice batches,
                    void (*visit)(void *argument, int64_t offset), void *argument);
