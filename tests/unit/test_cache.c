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

/* Searches start from the end, in growing steps, so batches of every age are tried. */
static void every_cached_batch_is_found_and_no_evicted_one(void **state)
{
    enum { BATCHES = 600, SMALL_BATCH_MAX_BYTES = 40 * KIB };
    static uint8_t copied[SMALL_BATCH_MAX_BYTES];
    int32_t starts[BATCHES + 1] = {0};
    struct world world = {0};
    struct rng rng = {2};

    (void)state;
    cache_init(&world.cache, LIMIT_BYTES / 8);
    for (int count = 1; count <= BATCHES; count++) {
        append(&world, (int32_t)rng_scaled(&rng, 100, SMALL_BATCH_MAX_BYTES), (uint8_t)(count - 1));
        starts[count] = world.size_bytes;

        /* The stored chunks end where the last one, which is pinned and not yet full, begins. */
        piece_vector last = {0};

        tail_lend(&world.tail, world.size_bytes - 1, world.size_bytes, &last);

        int64_t stored_end = world.size_bytes;

        if (world.cache.pinned_bytes > 0)
            stored_end -= last.items[0].position + 1;
        pieces_release(&last);

        int64_t oldest = stored_end - world.cache.stored_bytes;

        for (int i = 0; i < count; i++) {
            assert_int_equal(tail_find(&world.tail, i), starts[i] >= oldest ? starts[i] : -1);
            if (starts[i] < oldest)
                continue;
            assert_int_equal(tail_batch_at(&world.tail, starts[i + 1] - 1), starts[i]);
            assert_int_equal(tail_batch_after(&world.tail, starts[i]),
                             i + 1 < count ? starts[i + 1] : -1);
            tail_copy(&world.tail, starts[i], starts[i + 1], copied);
            assert_int_equal(copied[0], (uint8_t)i);
            assert_int_equal(copied[starts[i + 1] - starts[i] - 1], (uint8_t)i);
        }
    }
    assert_int_equal(tail_find(&world.tail, 0), -1);
    finish(&world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_evicted_chunk_is_used_again),
        cmocka_unit_test(a_lent_chunk_keeps_its_bytes),
        cmocka_unit_test(spares_stay_within_the_limit),
        cmocka_unit_test(every_cached_batch_is_found_and_no_evicted_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
