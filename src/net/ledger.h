/*
 * One shard's dealings with the broker's budgets. Only that shard may call it.
 *
 * Those who find no room in a pool wait in order, and the shards that have any take turns. No one
 * waits for a pool while holding a part of it, so waiting cannot deadlock.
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
struct ledger_wait {
    /* Called from the loop, once the charge has been made. */
    void (*granted)(struct ledger_wait *wait);
    bool goes_first; /* it has had a turn, and has found that it needs more */
    bool is_queued;
    enum pool_id pool;
    int64_t size_bytes;
    struct charge *charge;
    TAILQ_ENTRY(ledger_wait) link;
};

struct ledger_pool {
    int64_t held_bytes;
    int64_t unreported_bytes; /* of those, what the other shards do not know of */
    TAILQ_HEAD(, ledger_wait) waits;
    bool has_ticket;
    uint64_t ticket;
    int64_t seen_refusals;
};

struct ledger {
    struct budgets *budgets;
    struct loop *loop;
    struct ledger_pool pools[POOL_COUNT];
    int ticket_count;
    struct task feed;
    struct timer poll;
};

/* Sets of pools, with a bit for each. */
struct pressure {
    unsigned short_pools;   /* someone has found no room */
    unsigned crowded_pools; /* and many are waiting */
};

void ledger_init(struct ledger *ledger, struct budgets *budgets, struct loop *loop);
/* Stops its timers. No one may be waiting. */
void ledger_rest(struct ledger *ledger);

/* The pool for that size, of the budget whose small pool is given. */
enum pool_id ledger_pool_for(const struct ledger *ledger, enum pool_id small, int64_t size_bytes);
int64_t ledger_limit(const struct ledger *ledger, enum pool_id pool);
/* One shard's even share of that. */
int64_t ledger_share(const struct ledger *ledger, enum pool_id pool);
/* What could be taken now: nothing while anyone waits, and less if the pool is overdrawn. */
int64_t ledger_room(const struct ledger *ledger, enum pool_id pool);

/* Fills an empty charge from the pool or a later one of its budget, unless others are waiting. */
MUST_CHECK bool ledger_take(struct ledger *ledger, struct charge *charge, enum pool_id pool,
                            int64_t size_bytes);
/* Has the charge filled when its turn comes. The size must be within the pool's limit. */
void ledger_await(struct ledger *ledger, struct ledger_wait *wait, struct charge *charge,
                  enum pool_id pool, int64_t size_bytes);
/* Changes nothing if it is not waiting. */
void ledger_cancel(struct ledger *ledger, struct ledger_wait *wait);

/* Sets a charge whether or not there is room. Others then wait until the pool has recovered. */
void ledger_set(struct ledger *ledger, struct charge *charge, enum pool_id pool,
                int64_t size_bytes);

static inline void ledger_release(struct ledger *ledger, struct charge *charge)
{
    if (charge->size_bytes > 0)
        ledger_set(ledger, charge, charge->pool, 0);
}

/* For someone who has gone without, and does not wait. */
void ledger_note_refusal(struct ledger *ledger, enum pool_id pool);
/* What any shard has been short of since the last call. */
struct pressure ledger_take_pressure(struct ledger *ledger);
