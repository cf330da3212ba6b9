/*
 * One shard's use of the broker's memory budgets. Only that shard may call it.
 *
 * Those who find no room in a pool wait in order, and the shards that have waiters take turns. No
 * one waits for a pool while holding a part of it, so waiting cannot deadlock.
 */
#pragma once

#include "millrace/loop/loop.h"
#include "millrace/net/budgets.h"

enum {
    SMALL_FRAME_BYTES = 16 * KIB,
    /* A frame is charged this much more, which covers its request and a little work. */
    EXCHANGE_OVERHEAD_BYTES = 3 * KIB,
    COVERED_WORK_BYTES = 1536,
    /* The most that TLS buffers of one frame or reply. */
    TLS_BUFFER_BYTES = 256 * KIB,
    SMALL_CHARGE_BYTES = 64 * KIB,
};

/* Zero it, and set `granted`, before first use. */
struct budget_wait {
    /* Called from the loop, once the charge has been made. */
    void (*granted)(struct budget_wait *wait);
    bool goes_first; /* set if it has waited once already, and then found that it needs more */
    bool is_queued;
    enum pool_id pool;
    int64_t size_bytes;
    struct charge *charge;
    TAILQ_ENTRY(budget_wait) link;
};

struct pool_usage {
    int64_t held_bytes;
    int64_t unreported_bytes; /* of those, what the other shards do not know of */
    TAILQ_HEAD(, budget_wait) waits;
    bool has_ticket;
    uint64_t ticket;
    int64_t seen_refusals;
};

struct shard_budget {
    struct budgets *budgets;
    struct loop *loop;
    struct pool_usage pools[POOL_COUNT];
    int ticket_count;
    struct task grant;
    struct timer poll;
};

/* Sets of pools, with a bit for each. */
struct memory_pressure {
    unsigned short_pools;   /* someone has found no room */
    unsigned crowded_pools; /* and many are waiting */
};

void shard_budget_init(struct shard_budget *budget, struct budgets *budgets, struct loop *loop);
/* Stops its timers. No one may be waiting. */
void shard_budget_stop(struct shard_budget *budget);

/* The pool for that size, of the budget whose small pool is given. */
enum pool_id shard_budget_pool_for(const struct shard_budget *budget, enum pool_id small,
                                   int64_t size_bytes);
int64_t shard_budget_limit(const struct shard_budget *budget, enum pool_id pool);
/* The limit divided by the number of shards. */
int64_t shard_budget_even_share(const struct shard_budget *budget, enum pool_id pool);
/* What could be taken now: nothing while anyone waits, and less if the pool is overdrawn. */
int64_t shard_budget_room(const struct shard_budget *budget, enum pool_id pool);

/* Fills an empty charge from the pool or a later one of its budget, unless others are waiting. */
MUST_CHECK bool shard_budget_take(struct shard_budget *budget, struct charge *charge,
                                  enum pool_id pool, int64_t size_bytes);
/* Has the charge filled when its turn comes. The size must be within the pool's limit. */
void shard_budget_await(struct shard_budget *budget, struct budget_wait *wait,
                        struct charge *charge, enum pool_id pool, int64_t size_bytes);
/* Changes nothing if it is not waiting. */
void shard_budget_cancel(struct shard_budget *budget, struct budget_wait *wait);

/* Sets a charge whether or not there is room. Others then wait until the pool has recovered. */
void shard_budget_set(struct shard_budget *budget, struct charge *charge, enum pool_id pool,
                      int64_t size_bytes);

static inline void shard_budget_release(struct shard_budget *budget, struct charge *charge)
{
    if (charge->size_bytes > 0)
        shard_budget_set(budget, charge, charge->pool, 0);
}

/* Notes that someone found no room and chose not to wait, so that the pool counts as short. */
void shard_budget_note_refusal(struct shard_budget *budget, enum pool_id pool);
/* What any shard has been short of since the last call. */
struct memory_pressure shard_budget_take_pressure(struct shard_budget *budget);
