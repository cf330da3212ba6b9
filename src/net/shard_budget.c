/*
 * The pools are atomic counters that all shards share. Each shard keeps its own queue of waiters,
 * and reports small charges in bulk.
 */
#include "shard_budget.h"

#include "millrace/base/memory.h"

#include <stdatomic.h>

enum {
    /* However many shards share a budget, each can hold a few full batches. */
    SHARD_MIN_BYTES = 4 * MIB,
    USUAL_CHARGE_BYTES = 2 * MIB,
    /*
     * A shard reports its charges only once they add up to this much, so that small requests write
     * to no shared cache line.
     */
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

int64_t shard_budget_limit(const struct shard_budget *budget, enum pool_id pool)
{
    return budget->budgets->pools[pool].limit_bytes;
}

int64_t shard_budget_even_share(const struct shard_budget *budget, enum pool_id pool)
{
    return shard_budget_limit(budget, pool) / budget->budgets->shard_count;
}

enum pool_id shard_budget_pool_for(const struct shard_budget *budget, enum pool_id small,
                                   int64_t size_bytes)
{
    if (size_bytes <= SMALL_CHARGE_BYTES)
        return small;
    return small +
           (size_bytes <= MIN(USUAL_CHARGE_BYTES, shard_budget_limit(budget, small + 1)) ? 1 : 2);
}

static int64_t free_bytes(const struct shard_budget *budget, enum pool_id id)
{
    const struct pool *pool = &budget->budgets->pools[id];

    return pool->limit_bytes - peek(&pool->used_bytes) - budget->pools[id].unreported_bytes;
}

static bool has_waiters(const struct shard_budget *budget, enum pool_id pool)
{
    return peek(&budget->budgets->pools[pool].waiter_count) > 0;
}

int64_t shard_budget_room(const struct shard_budget *budget, enum pool_id pool)
{
    return MIN(free_bytes(budget, pool), has_waiters(budget, pool) ? 0 : INT64_MAX);
}

static void add(struct shard_budget *budget, enum pool_id pool, int64_t size_bytes)
{
    struct pool_usage *own = &budget->pools[pool];

    own->held_bytes += size_bytes;
    own->unreported_bytes += size_bytes;
    if (size_bytes < 0 && budget->ticket_count > 0)
        loop_defer(budget->loop, &budget->grant);
    if (own->unreported_bytes >= 0 && own->unreported_bytes <= UNREPORTED_MAX_BYTES)
        return;

    int64_t kept_bytes = MIN(own->held_bytes, UNREPORTED_MAX_BYTES / 2);

    CHECK(kept_bytes >= 0);
    atomic_fetch_add(&budget->budgets->pools[pool].used_bytes, own->unreported_bytes - kept_bytes);
    own->unreported_bytes = kept_bytes;
}

void shard_budget_set(struct shard_budget *budget, struct charge *charge, enum pool_id pool,
                      int64_t size_bytes)
{
    if (charge->pool != pool && charge->size_bytes > 0) {
        add(budget, charge->pool, -charge->size_bytes);
        charge->size_bytes = 0;
    }
    add(budget, pool, size_bytes - charge->size_bytes);
    *charge = (struct charge){.size_bytes = size_bytes, .pool = pool};
}

static bool take_from(struct shard_budget *budget, struct charge *charge, enum pool_id pool,
                      int64_t size_bytes)
{
    CHECK(charge->size_bytes == 0);
    if (size_bytes > free_bytes(budget, pool))
        return false;
    shard_budget_set(budget, charge, pool, size_bytes);
    /* Another shard may have seen the same room at the same moment. */
    if (size_bytes > UNREPORTED_MAX_BYTES && free_bytes(budget, pool) < 0)
        shard_budget_release(budget, charge);
    return charge->size_bytes == size_bytes;
}

static bool is_last_of_budget(enum pool_id pool)
{
    return pool == POOL_LARGE_REQUESTS || pool >= POOL_LARGE_REPLIES;
}

bool shard_budget_take(struct shard_budget *budget, struct charge *charge, enum pool_id pool,
                       int64_t size_bytes)
{
    for (;; pool++) {
        if (!has_waiters(budget, pool) && take_from(budget, charge, pool, size_bytes))
            return true;
        if (is_last_of_budget(pool))
            return false;
    }
}

static void take_ticket(struct shard_budget *budget, enum pool_id pool)
{
    budget->pools[pool].ticket = atomic_fetch_add(&budget->budgets->pools[pool].next_ticket, 1);
    budget->pools[pool].has_ticket = true;
    budget->ticket_count++;
}

void shard_budget_await(struct shard_budget *budget, struct budget_wait *wait,
                        struct charge *charge, enum pool_id pool, int64_t size_bytes)
{
    CHECK(!wait->is_queued && size_bytes <= shard_budget_limit(budget, pool));
    wait->is_queued = true;
    wait->pool = pool;
    wait->size_bytes = size_bytes;
    wait->charge = charge;
    if (wait->goes_first)
        TAILQ_INSERT_HEAD(&budget->pools[pool].waits, wait, link);
    else
        TAILQ_INSERT_TAIL(&budget->pools[pool].waits, wait, link);
    atomic_fetch_add(&budget->budgets->pools[pool].waiter_count, 1);
    if (!budget->pools[pool].has_ticket)
        take_ticket(budget, pool);
    loop_defer(budget->loop, &budget->grant);
}

void shard_budget_cancel(struct shard_budget *budget, struct budget_wait *wait)
{
    if (!wait->is_queued)
        return;
    wait->is_queued = false;
    TAILQ_REMOVE(&budget->pools[wait->pool].waits, wait, link);
    atomic_fetch_sub(&budget->budgets->pools[wait->pool].waiter_count, 1);
}

/*
 * Grants memory to this shard's waiters, if its ticket is the one being served. The shard keeps
 * that ticket until it has served someone, so that smaller requests on other shards cannot starve a
 * large one.
 */
static void serve_waits(struct shard_budget *budget, enum pool_id pool)
{
    struct pool_usage *own = &budget->pools[pool];
    atomic_uint_least64_t *served_ticket = &budget->budgets->pools[pool].served_ticket;
    struct budget_wait *wait;
    bool has_served = false;

    if (!own->has_ticket || atomic_load(served_ticket) != own->ticket)
        return;
    while ((wait = TAILQ_FIRST(&own->waits)) != NULL &&
           (take_from(budget, wait->charge, pool, wait->size_bytes) ||
            (!is_last_of_budget(pool) &&
             shard_budget_take(budget, wait->charge, pool + 1, wait->size_bytes)))) {
        has_served = true;
        shard_budget_cancel(budget, wait);
        wait->granted(wait);
    }
    if (wait != NULL && !has_served)
        return;
    own->has_ticket = false;
    budget->ticket_count--;
    atomic_fetch_add(served_ticket, 1);
    if (wait != NULL)
        take_ticket(budget, pool);
}

static void grant(struct task *task)
{
    struct shard_budget *budget = CONTAINER_OF(task, struct shard_budget, grant);

    for (enum pool_id pool = 0; pool < POOL_COUNT; pool++)
        serve_waits(budget, pool);
    if (budget->ticket_count > 0 && !timer_is_running(&budget->poll))
        timer_start(budget->loop, &budget->poll, POLL_MS);
}

static void poll_pools(struct timer *timer)
{
    grant(&CONTAINER_OF(timer, struct shard_budget, poll)->grant);
}

void shard_budget_init(struct shard_budget *budget, struct budgets *budgets, struct loop *loop)
{
    *budget = (struct shard_budget){
        .budgets = budgets, .loop = loop, .grant.run = grant, .poll.fire = poll_pools};
    for (enum pool_id pool = 0; pool < POOL_COUNT; pool++)
        TAILQ_INIT(&budget->pools[pool].waits);
}

void shard_budget_stop(struct shard_budget *budget)
{
    loop_cancel(budget->loop, &budget->grant);
    timer_stop(budget->loop, &budget->poll);
}

void shard_budget_note_refusal(struct shard_budget *budget, enum pool_id pool)
{
    atomic_fetch_add(&budget->budgets->pools[pool].refusal_count, 1);
}

struct memory_pressure shard_budget_take_pressure(struct shard_budget *budget)
{
    struct memory_pressure pressure = {0};

    for (enum pool_id id = 0; id < POOL_COUNT; id++) {
        const struct pool *pool = &budget->budgets->pools[id];
        int64_t refusals = peek(&pool->refusal_count), waiters = peek(&pool->waiter_count);

        if (waiters > 0 || refusals != budget->pools[id].seen_refusals)
            pressure.short_pools |= 1U << id;
        if (waiters >= CROWD_COUNT)
            pressure.crowded_pools |= 1U << id;
        budget->pools[id].seen_refusals = refusals;
    }
    return pressure;
}
