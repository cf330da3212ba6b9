/* The tail cache reuses its chunks, within its limit, and never one that a reader still holds. */
#include "../sim/rng.h"
#include "storage/cache.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { LIMIT_BYTES = 4 * MIB, BATCH_MAX_BYTES = 300 * KIB };

struct world {
    struct cache cache;
    struct tail tail;
    int32_t batch_count;
    int32_t size_bytes;
};

/* Appends a batch of one repeated byte, and marks all whole chunks as stored at time 0. */
static void append(struct world *world, int32_t size_bytes, uint8_t filler)
{
    static uint8_t bytes[BATCH_MAX_BYTES];
    struct batch_mark mark = {.relative_offset = world->batch_count++,
                              .position = world->size_bytes};

    tail_append(&world->tail, &world->cache, mark,
                slice_of(memset(bytes, filler, size_bytes), size_bytes), 0);
    world->size_bytes += size_bytes;
    tail_mark_stored(&world->tail, &world->cache, world->size_bytes, 0);
}

static int64_t held_bytes(const struct cache *cache)
{
    return cache->pinned_bytes + cache->stored_bytes + cache->spare_bytes;
}

static void finish(struct world *world)
{
    tail_drop(&world->tail, &world->cache);
    cache_free_spares(&world->cache);
    assert_int_equal(held_bytes(&world->cache), 0);
}

static void an_evicted_chunk_is_used_again(void **state)
{
    struct world world = {0};

    (void)state;
    cache_init(&world.cache, LIMIT_BYTES);
    append(&world, 96 * KIB, 'a');
    cache_trim(&world.cache, 1);
    assert_int_equal(world.cache.spare_bytes, 96 * KIB);
    append(&world, 32 * KIB, 'b');
    assert_int_equal(world.cache.spare_bytes, 64 * KIB);
    finish(&world);
}

static void a_lent_chunk_keeps_its_bytes(void **state)
{
    struct world world = {0};
    piece_vector pieces = {0};

    (void)state;
    cache_init(&world.cache, LIMIT_BYTES);
    append(&world, 64 * KIB, 'a');
    tail_lend(&world.tail, 0, 64 * KIB, &pieces);
    cache_trim(&world.cache, 1);
    append(&world, 64 * KIB, 'b');
    assert_int_equal(pieces.items[0].buffer->data[0], 'a');
    pieces_release(&pieces);
    finish(&world);
}

static void spares_stay_within_the_limit(void **state)
{
    struct world world = {0};
    struct rng rng = {1};

    (void)state;
    cache_init(&world.cache, LIMIT_BYTES);
    for (int i = 0; i < 2000; i++) {
        append(&world, (int32_t)rng_scaled(&rng, 100, BATCH_MAX_BYTES), 'a');
        assert_true(held_bytes(&world.cache) <= LIMIT_BYTES);
        if (rng_one_in(&rng, 300))
            cache_trim(&world.cache, 1);
    }
    finish(&world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_evicted_chunk_is_used_again),
        cmocka_unit_test(a_lent_chunk_keeps_its_bytes),
        cmocka_unit_test(spares_stay_within_the_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
