/* The pool of pages, against a model that knows who holds each. */
#include "../sim/rng.h"
#include "millrace/base/pages.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { PAGES = 1000, HOLDERS = 24 };

static _Alignas(PAGE_BYTES) uint8_t region[PAGES * PAGE_BYTES];

struct run {
    uint8_t *pages;
    size_t size_bytes;
};

static void mark(bool *held, struct run run, bool taken)
{
    size_t first = (run.pages - region) / PAGE_BYTES;

    assert_ptr_equal(run.pages, region + first * PAGE_BYTES);
    for (size_t page = first; page < first + howmany(run.size_bytes, PAGE_BYTES); page++) {
        assert_true(page < PAGES && held[page] != taken);
        held[page] = taken;
    }
}

static bool has_room(const bool *held, size_t size_bytes)
{
    size_t length = 0;

    for (size_t page = 0; page < PAGES && length * PAGE_BYTES < size_bytes; page++)
        length = held[page] ? 0 : length + 1;
    return length * PAGE_BYTES >= size_bytes;
}

static void runs_never_overlap_and_room_is_found(void **state)
{
    struct page_pool *pool = page_pool_create(region, sizeof(region));
    struct run runs[HOLDERS] = {0};
    struct rng rng = {1};
    bool held[PAGES] = {0};
    size_t used_bytes = 0;

    (void)state;
    for (int step = 0; step < 20000; step++) {
        struct run *run = &runs[rng_between(&rng, 0, HOLDERS - 1)];

        if (run->pages != NULL) {
            mark(held, *run, false);
            page_pool_give(pool, run->pages, run->size_bytes);
            used_bytes -= roundup(run->size_bytes, PAGE_BYTES);
        }
        run->size_bytes = rng_between(&rng, 1, 150 * PAGE_BYTES);
        run->pages = page_pool_take(pool, run->size_bytes);
        assert_int_equal(run->pages != NULL, has_room(held, run->size_bytes));
        if (run->pages != NULL) {
            mark(held, *run, true);
            used_bytes += roundup(run->size_bytes, PAGE_BYTES);
        }
        assert_int_equal(page_pool_used_bytes(pool), used_bytes);
    }
    free(pool);
}

static void the_whole_region_can_be_taken_and_no_more(void **state)
{
    struct page_pool *pool = page_pool_create(region, sizeof(region));

    (void)state;
    assert_null(page_pool_take(pool, sizeof(region) + 1));
    assert_ptr_equal(page_pool_take(pool, sizeof(region)), region);
    assert_null(page_pool_take(pool, 1));
    free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_never_overlap_and_room_is_found),
        cmocka_unit_test(the_whole_region_can_be_taken_and_no_more),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
