/*
 * What an exchange holds of the budgets, on its connection's shard. Memory is always taken in one
 * order: the frame, then the work of answering it, then any records for the reply.
 */
#include "connection.h"

static struct shard_budget *budget_of(const struct exchange *exchange)
{
    return &exchange->connection->server->budget;
}

int64_t connection_tls_bytes(const struct connection *connection, int64_t size_bytes)
{
    return connection_security(connection)->tls != NULL ? MIN(size_bytes, TLS_BUFFER_BYTES) : 0;
}

/*
 * Any request behind a connection's first is charged to the large pool, so that one client cannot
 * fill the other pools by pipelining.
 */
static enum pool_id work_pool(const struct exchange *exchange, int64_t size_bytes)
{
    if (exchange != STAILQ_FIRST(&exchange->connection->exchanges))
        return POOL_LARGE_REPLIES;
    return shard_budget_pool_for(budget_of(exchange), POOL_SMALL_REPLIES, size_bytes);
}

/*
 * Charges memory that is already in use, whether or not the pool has room. A charge that has grown
 * may move to a pool for larger ones.
 */
static void overdraw(struct exchange *exchange, struct charge *charge, int64_t size_bytes)
{
    struct shard_budget *budget = budget_of(exchange);
    enum pool_id pool = shard_budget_pool_for(budget, POOL_SMALL_REPLIES, size_bytes);

    if (exchange->connection->trusted)
        pool = POOL_WAITING;
    else if (charge->size_bytes > 0 && charge->pool != POOL_WAITING)
        pool = MAX(pool, charge->pool);
    shard_budget_set(budget, charge, pool, size_bytes);
}

static void on_granted(struct budget_wait *wait)
{
    struct connection *connection = CONTAINER_OF(wait, struct connection, work_wait);

    connection->server->options.service.proceed(connection->current);
}

int64_t exchange_most_work_bytes(const struct exchange *exchange)
{
    return shard_budget_limit(budget_of(exchange), POOL_LARGE_REPLIES);
}

enum room exchange_reserve(struct exchange *exchange, int64_t size_bytes)
{
    struct connection *connection = exchange->connection;
    struct shard_budget *budget = budget_of(exchange);
    int64_t held_bytes = exchange->work.size_bytes;

    if (size_bytes <= MAX(held_bytes, COVERED_WORK_BYTES))
        return ROOM_GRANTED;
    /*
     * A follower's fetch must not wait, since the produces that hold the memory may be waiting for
     * it. Nor does a request that has been granted memory and needs at most an eighth more.
     */
    if (connection->trusted || (exchange->urgent && exchange->frame_bytes <= SMALL_FRAME_BYTES) ||
        size_bytes - held_bytes <= held_bytes / 8) {
        overdraw(exchange, &exchange->work, size_bytes);
        return ROOM_GRANTED;
    }
    shard_budget_release(budget, &exchange->work);
    if (size_bytes > exchange_most_work_bytes(exchange))
        return ROOM_NEVER;

    enum pool_id pool = work_pool(exchange, size_bytes);

    if (shard_budget_take(budget, &exchange->work, pool, size_bytes))
        return ROOM_GRANTED;
    CHECK(connection->current == exchange);
    connection->work_wait.granted = on_granted;
    shard_budget_await(budget, &connection->work_wait, &exchange->work, pool, size_bytes);
    return ROOM_LATER;
}

void reservation_review(struct connection *connection)
{
    struct shard_budget *budget = &connection->server->budget;
    struct budget_wait *wait = &connection->work_wait;
    struct exchange *exchange = connection->current;
    enum pool_id pool = work_pool(exchange, wait->size_bytes);

    /* No one is left to read the reply. A produce still runs, since it may not expect one. */
    if (connection->was_reset && !exchange->pipelined)
        connection_refuse(connection);
    if (!connection->refused && pool == wait->pool)
        return;
    shard_budget_cancel(budget, wait);
    if (connection->refused)
        exchange_finish(exchange, NULL, 0, 0);
    else
        shard_budget_await(budget, wait, &exchange->work, pool, wait->size_bytes);
}

bool exchange_extend(struct exchange *exchange, int64_t size_bytes)
{
    struct shard_budget *budget = budget_of(exchange);
    struct charge *work = &exchange->work, larger = {0};

    if (size_bytes <= MAX(work->size_bytes, COVERED_WORK_BYTES))
        return true;

    enum pool_id pool = shard_budget_pool_for(budget, POOL_SMALL_REPLIES, size_bytes);

    if (exchange->connection->trusted) {
        overdraw(exchange, work, size_bytes);
    } else if (work->size_bytes > 0 && work->pool >= pool &&
               size_bytes - work->size_bytes <= shard_budget_room(budget, work->pool)) {
        shard_budget_set(budget, work, work->pool, size_bytes);
    } else if (shard_budget_take(budget, &larger, pool, size_bytes)) {
        shard_budget_release(budget, work);
        *work = larger;
    }
    return work->size_bytes == size_bytes;
}

void exchange_charge(struct exchange *exchange, int64_t size_bytes)
{
    if (size_bytes > MAX(exchange->work.size_bytes, COVERED_WORK_BYTES))
        overdraw(exchange, &exchange->work, size_bytes);
}

void exchange_release(struct exchange *exchange)
{
    /*
     * A request that starts over goes to the front of the queue. At the back, one that starts over
     * several times might never be answered.
     */
    exchange->connection->work_wait.goes_first = exchange->work.pool != POOL_WAITING;
    shard_budget_release(budget_of(exchange), &exchange->work);
}

static int64_t waiting_room(const struct shard_budget *budget, enum waiting_share share)
{
    return shard_budget_room(budget, POOL_WAITING) -
           shard_budget_limit(budget, POOL_WAITING) / WAITING_ALL * (WAITING_ALL - share);
}

static int64_t waiting_bytes(struct charge charge)
{
    return charge.pool == POOL_WAITING ? charge.size_bytes : 0;
}

bool exchange_park(struct exchange *exchange, int64_t work_bytes, enum waiting_share share)
{
    struct shard_budget *budget = budget_of(exchange);
    struct charge *frame = &exchange->frame_charge;
    int64_t size_bytes = frame->size_bytes + work_bytes;
    int64_t added_bytes = size_bytes - waiting_bytes(*frame) - waiting_bytes(exchange->work);

    if (size_bytes <= SMALL_CHARGE_BYTES && share != WAITING_IF_SPARE)
        share = WAITING_ALL;
    if (added_bytes > 0 && added_bytes > waiting_room(budget, share) &&
        !exchange->connection->trusted) {
        if (share >= WAITING_MOST)
            shard_budget_note_refusal(budget, POOL_WAITING);
        return false;
    }
    shard_budget_set(budget, frame, POOL_WAITING, frame->size_bytes);
    shard_budget_set(budget, &exchange->work, POOL_WAITING, work_bytes);
    return true;
}

bool server_keep(struct server *server, struct charge *charge, int64_t added_bytes, bool is_needed)
{
    if (added_bytes > 0 && !is_needed && added_bytes > waiting_room(&server->budget, WAITING_MOST))
        return false;
    shard_budget_set(&server->budget, charge, POOL_WAITING, charge->size_bytes + added_bytes);
    return true;
}

int64_t exchange_reserve_records(struct exchange *exchange, int64_t wanted_bytes)
{
    struct shard_budget *budget = budget_of(exchange);

    if (exchange->connection->trusted || wanted_bytes == 0)
        return wanted_bytes;
    /* A large fetch gets at most half of what is left, so that other consumers get some too. */
    if (wanted_bytes > MIB) {
        int64_t room_bytes = shard_budget_room(budget, POOL_LARGE_REPLIES);
        int64_t size_bytes = MIN(wanted_bytes, room_bytes / 2);

        if (room_bytes < MIN(wanted_bytes, exchange_most_work_bytes(exchange) / 8))
            shard_budget_note_refusal(budget, POOL_LARGE_REPLIES);
        if (size_bytes > MIB &&
            shard_budget_take(budget, &exchange->records, POOL_LARGE_REPLIES, size_bytes))
            return size_bytes;
        wanted_bytes = MIB;
    }

    enum pool_id pool = shard_budget_pool_for(budget, POOL_SMALL_REPLIES, wanted_bytes);

    if (!shard_budget_take(budget, &exchange->records, pool, wanted_bytes))
        shard_budget_note_refusal(budget, pool);
    return exchange->records.size_bytes;
}

void reservation_keep_reply(struct exchange *exchange, int64_t held_bytes)
{
    struct shard_budget *budget = budget_of(exchange);
    struct charge *frame = &exchange->frame_charge, *work = &exchange->work;

    shard_budget_set(budget, frame, frame->pool, EXCHANGE_OVERHEAD_BYTES);
    held_bytes += connection_tls_bytes(exchange->connection, held_bytes);
    if (held_bytes <= COVERED_WORK_BYTES)
        held_bytes = 0;
    if (held_bytes < work->size_bytes)
        shard_budget_set(budget, work, work->pool, held_bytes);
    /* What a follower is sent is bounded by its own replica.fetch.response.max.bytes. */
    if (held_bytes > work->size_bytes && !exchange->connection->trusted)
        overdraw(exchange, &exchange->records, held_bytes - work->size_bytes);
    else
        shard_budget_release(budget, &exchange->records);
}

void reservation_end(struct exchange *exchange)
{
    struct shard_budget *budget = budget_of(exchange);

    shard_budget_release(budget, &exchange->frame_charge);
    shard_budget_release(budget, &exchange->work);
    shard_budget_release(budget, &exchange->records);
}

static unsigned pool_bit(struct charge charge)
{
    return charge.size_bytes > 0 ? 1U << charge.pool : 0;
}

unsigned connection_held_pools(const struct connection *connection)
{
    unsigned pools = pool_bit(connection->intake.charge);
    const struct exchange *exchange;

    STAILQ_FOREACH(exchange, &connection->exchanges, link)
        pools |= pool_bit(exchange->frame_charge) | pool_bit(exchange->work) |
                 pool_bit(exchange->records);
    return pools;
}
