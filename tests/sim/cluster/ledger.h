/*
 * A record of everything that clients have been told, by acknowledgements and by fetches. Anything
 * that contradicts it, then or later, fails the seed.
 */
#pragma once

#include "world.h"

enum { PRODUCERS = 2 /* for each partition */, KEYS = 6 /* of each, in a compacted topic */ };

/* Identifies a record. It is stored in the record's only header, since a tombstone has no value. */
struct record_id {
    int32_t producer;
    int32_t sequence;
};

/* What is known of one offset. */
struct ledger_entry {
    bool is_known;
    bool is_acknowledged;
    struct record_id id;
};

struct partition_ledger {
    VECTOR(struct ledger_entry) entries; /* by offset */
    int64_t deletion_asked;              /* the highest offset sent in a DeleteRecords */
    int64_t deletion_done;               /* the highest that was confirmed */
    int64_t latest_offset;               /* the highest that ListOffsets has returned */
    int32_t latest_epoch;
    int64_t replicated_ns; /* when a batch with acks=all was last acknowledged */
};

struct ledger {
    struct partition_ledger partitions[PARTITIONS_MAX];
    VECTOR(int64_t) producer_ids;
    int32_t groups; /* how many groups have committed; group n commits the offset n */
};

void ledger_start(struct world *world);
void ledger_free(struct world *world);

static inline int32_t record_id_key(struct record_id id)
{
    return id.producer * KEYS + (int32_t)((uint32_t)id.sequence * 2654435761U >> 16) % KEYS;
}

static inline bool record_id_is_tombstone(const struct world *world, struct record_id id)
{
    return world->plan.is_compacted && id.sequence % 3 == 1;
}

void ledger_note(struct world *world, int32_t partition, int64_t offset, struct record_id id,
                 bool acknowledged);

/*
 * Notes each record from an offset on, and shows it to `visit`, which may be NULL. Returns the
 * offset after the last intact batch.
 */
int64_t ledger_read(struct world *world, int32_t partition, int64_t offset, struct slice batches,
                    void (*visit)(void *argument, int64_t offset), void *argument);
