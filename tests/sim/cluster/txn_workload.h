/*
 * Transactions in the simulated cluster. Each writes one record to each partition of its topic, and
 * commits its own number as an offset.
 *
 *   dealer.c   the producers, and their requests that come late
 *   deals.c    what they were told, and read_committed consumers that check it
 */
#pragma once

#include "client.h"

#define DEALS_TOPIC "x"

enum { DEALERS = 2, DEAL_PARTITIONS = 2 };

struct deal {
    int dealer;
    enum { DEAL_NOT_COMMITTED, DEAL_MAY_BE_COMMITTED, DEAL_COMMITTED } fate;
    bool is_seen[DEAL_PARTITIONS];
};

struct deals {
    VECTOR(struct deal) all;
    int64_t end_offsets[DEAL_PARTITIONS]; /* past all that was acknowledged */
    int busy_count;                       /* of dealers, and of their late requests */
    int64_t offsets[DEALERS];             /* their groups', at the end */
};

/* In a compacted topic these share a key, so that their markers are left with no record. */
static inline bool deal_is_replaced(const struct world *world, int32_t number)
{
    return world->plan.is_compacted && number % 2 == 1;
}

void dealers_start(struct world *world);

void deals_start(struct world *world);
void deals_audit(struct world *world);
void deals_free(struct world *world);
/* Whether the condition holds for each partition that transactions use. */
bool deals_all(const struct world *world, int place,
               bool (*holds)(const struct world *, const struct partition_state *, int place));
