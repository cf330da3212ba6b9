#include "ledger.h"

#include "millrace/base/memory.h"

#include <stdatomic.h>

enum {
    /* However many shards share a budget, each can hold a few full batches. */
    SHARD_MIN_BYTES = 4 * MIB,
    USUAL_CHARGE_BYTES = 2 * MIB,
    /* A shard keeps so much to itself, so that small requests write to no shared cache line. */
    UNREPORTED_MAX_BYTES = 64 * KIB,
    /* No one tells a shard that another has given memory back, so it looks while it has waiters. */
    POLL_MS = 1,
    CROWD_COUNT = 8,
};

struct pool {
    _Alignas(64) atomic_int_least64_t used_bytes;
    int64_t limit_bytes;
    atomic_int_least64_t waiter_count;
    atomic_int_least64_t refusal_count;
    /* A shard with waiters holds a ticket, and serves them when its number comes. */
    atomic_uint_least64_t next_ticket;
    atomic_uint_least64_t served_ticket;
};

struct budgets {
    struct pool pools[POOL_COUNT];
    int64_t shard_count;
};

static void divide(struct pool *small, int64_t size_bytes, int64_t largest_bytes)
{
    small[0].limit_bytes = size_bytes / 16;
    small[1].limit_bytes = size_bytes / 16 * 3;
    small[2].limit_bytes = MAX(size_bytes / 4 * 3, largest_bytes);
}

struct budgets *budgets_create(struct budget_limits limits)
{
    struct budgets *budgets = memory_aligned(_Alignof(struct budgets), sizeof(*budgets));
    int64_t least_bytes = limits.shard_count * SHARD_MIN_BYTES;

    *budgets = (struct budgets){.shard_count = limits.shard_count};
    divide(&budgets->pools[POOL_SMALL_REQUESTS], MAX(limits.request_bytes, least_bytes),
           limits.max_frame_bytes + EXCHANGE_OVERHEAD_BYTES + TLS_BUFFER_BYTES);
    divide(&budgets->pools[POOL_SMALL_REPLIES], MAX(limits.reply_bytes, least_bytes), 0);
    budgets->pools[POOL_WAITING].limit_bytes = limits.waiting_bytes;
    return budgets;
}

static int64_t peek(const atomic_int_least64_t *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

int64_t ledger_limit(const struct ledger *ledger, enum pool_id pool)
{
    return ledger->budgets->pools[pool].limit_bytes;
}

int64_t ledger_share(const struct ledger *ledger, enum pool_id pool)
{
    return ledger_limit(ledger, pool) / ledger->budgets->shard_count;
}

enum pool_id ledger_pool_for(const struct ledger *ledger, enum pool_id small, int64_t size_bytes)
{
    if (size_bytes <= SMALL_CHARGE_BYTES)
        return small;
    return small + (size_bytes <= MIN(USUAL_CHARGE_BYTES, ledger_limit(ledger, small + 1)) ? 1 : 2);
}

static int64_t free_bytes(const struct ledger *ledger, enum pool_id id)
{
    const struct pool *pool = &ledger->budgets->pools[id];

    return pool->limit_bytes - peek(&pool->used_bytes) - ledger->pools[id].unreported_bytes;
}

static bool has_waiters(const struct ledger *ledger, enum pool_id pool)
{
    return peek(&ledger->budgets->pools[pool].waiter_count) > 0;
}

int64_t ledger_room(const struct ledger *ledger, enum pool_id pool)
{
    return MIN(free_bytes(ledger, pool), has_waiters(ledger, pool) ? 0 : INT64_MAX);
}

static void add(struct ledger *ledger, enum pool_id pool, int64_t size_bytes)
{
    struct ledger_pool *own = &ledger->pools[pool];

    own->held_bytes += size_bytes;
    own->unreported_bytes += size_bytes;
    if (size_bytes < 0 && ledger->ticket_count > 0)
        loop_defer(ledger->loop, &ledger->feed);
    if (own->unreported_bytes >= 0 && own->unreported_bytes <= UNREPORTED_MAX_BYTES)
        return;

    int64_t kept_bytes = MIN(own->held_bytes, UNREPORTED_MAX_BYTES / 2);

    CHECK(kept_bytes >= 0);
    atomic_fetch_add(&ledger->budgets->pools[pool].used_bytes, own->unreported_bytes - kept_bytes);
    own->unreported_bytes = kept_bytes;
}

void ledger_set(struct ledger *ledger, struct charge *charge, enum pool_id pool, int64_t size_bytes)
{
    if (charge->pool != pool && charge->size_bytes > 0) {
        add(ledger, charge->pool, -charge->size_bytes);
        charge->size_bytes = 0;
    }
    add(ledger, pool, size_bytes - charge->size_bytes);
    *charge = (struct charge){.size_bytes = size_bytes, .pool = pool};
}

static bool take_from(struct ledger *ledger, struct charge *charge, enum pool_id pool,
                      int64_t size_bytes)
{
    CHECK(charge->size_bytes == 0);
    if (size_bytes > free_bytes(ledger, pool))
        return false;
    ledger_set(ledger, charge, pool, size_bytes);
    /* Another shard may have seen the same room at the same moment. */
    if (size_bytes > UNREPORTED_MAX_BYTES && free_bytes(ledger, pool) < 0)
        ledger_release(ledger, charge);
    return charge->size_bytes == size_bytes;
}

static bool is_last_of_budget(enum pool_id pool)
{
    return pool == POOL_LARGE_REQUESTS || pool >= POOL_LARGE_REPLIES;
}

bool ledger_take(struct ledger *ledger, struct charge *charge, enum pool_id pool,
                 int64_t size_bytes)
{
    for (;; pool++) {
        if (!has_waiters(ledger, pool) && take_from(ledger, charge, pool, size_bytes))
            return true;
        if (is_last_of_budget(pool))
            return false;
    }
}

static void take_ticket(struct ledger *ledger, enum pool_id pool)
{
    ledger->pools[pool].ticket = atomic_fetch_add(&ledger->budgets->pools[pool].next_ticket, 1);
    ledger->pools[pool].has_ticket = true;
    ledger->ticket_count++;
}

void ledger_await(struct ledger *ledger, struct ledger_wait *wait, struct charge *charge,
                  enum pool_id pool, int64_t size_bytes)
{
    CHECK(!wait->is_queued && size_bytes <= ledger_limit(ledger, pool));
    wait->is_queued = true;
    wait->pool = pool;
    wait->size_bytes = size_bytes;
    wait->charge = charge;
    if (wait->goes_first)
        TAILQ_INSERT_HEAD(&ledger->pools[pool].waits, wait, link);
    else
        TAILQ_INSERT_TAIL(&ledger->pools[pool].waits, wait, link);
    atomic_fetch_add(&ledger->budgets->pools[pool].waiter_count, 1);
    if (!ledger->pools[pool].has_ticket)
        take_ticket(ledger, pool);
    loop_defer(ledger->loop, &ledger->feed);
}

void ledger_cancel(struct ledger *ledger, struct ledger_wait *wait)
{
    if (!wait->is_queued)
        return;
    wait->is_queued = false;
    TAILQ_REMOVE(&ledger->pools[wait->pool].waits, wait, link);
    atomic_fetch_sub(&ledger->budgets->pools[wait->pool].waiter_count, 1);
}

/* A shard keeps its turn until it has served someone, so that a large request is not passed over.
 */
static void serve_waits(struct ledger *ledger, enum pool_id pool)
{
    struct ledger_pool *own = &ledger->pools[pool];
    atomic_uint_least64_t *served_ticket = &ledger->budgets->pools[pool].served_ticket;
    struct ledger_wait *wait;
    bool has_served = false;

    if (!own->has_ticket || atomic_load(served_ticket) != own->ticket)
        return;
    while ((wait = TAILQ_FIRST(&own->waits)) != NULL &&
           (take_from(ledger, wait->charge, pool, wait->size_bytes) ||
            (!is_last_of_budget(pool) &&
             ledger_take(ledger, wait->charge, pool + 1, wait->size_bytes)))) {
        has_served = true;
        ledger_cancel(ledger, wait);
        wait->granted(wait);
    }
    if (wait != NULL && !has_served)
        return;
    own->has_ticket = false;
    ledger->ticket_count--;
    atomic_fetch_add(served_ticket, 1);
    if (wait != NULL)
        take_ticket(ledger, pool);
}

static void feed(struct task *task)
{
    struct ledger *ledger = CONTAINER_OF(task, struct ledger, feed);

    for (enum pool_id pool = 0; pool < POOL_COUNT; pool++)
        serve_waits(ledger, pool);
    if (ledger->ticket_count > 0 && !timer_is_running(&ledger->poll))
        timer_start(ledger->loop, &ledger->poll, POLL_MS);
}

static void poll_pools(struct timer *timer)
{
    feed(&CONTAINER_OF(timer, struct ledger, poll)->feed);
}

void ledger_init(struct ledger *ledger, struct budgets *budgets, struct loop *loop)
{
    *ledger = (struct ledger){
        .budgets = budgets, .loop = loop, .feed.run = feed, .poll.fire = poll_pools};
    for (enum pool_id pool = 0; pool < POOL_COUNT; pool++)
        TAILQ_INIT(&ledger->pools[pool].waits);
}

void ledger_rest(struct ledger *ledger)
{
    loop_cancel(ledger->loop, &ledger->feed);
    timer_stop(ledger->loop, &ledger->poll);
}

void ledger_note_refusal(struct ledger *ledger, enum pool_id pool)
{
    atomic_fetch_add(&ledger->budgets->pools[pool].refusal_count, 1);
}

struct pressure ledger_take_pressure(struct ledger *ledger)
{
    struct pressure pressure = {0};

    for (enum pool_id id = 0; id < POOL_COUNT; id++) {
        const struct pool *pool = &ledger->budgets->pools[id];
        int64_t refusals = peek(&pool->refusal_count), waiters = peek(&pool->waiter_count);

        if (waiters > 0 || refusals != ledger->pools[id].seen_refusals)
            pressure.short_pools |= 1U << id;
        if (waiters >= CROWD_COUNT)
            pressure.crowded_pools |= 1U << id;
        ledger->pools[id].seen_refusals = refusals;
    }
    return pressure;
}
