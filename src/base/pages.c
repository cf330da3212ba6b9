/*
 * The pool is a bitmap of atomic words. Only the taking thread sets bits, so a run that it has seen
 * to be free stays free until it marks the run as used.
 */
#include "millrace/base/pages.h"

#include "millrace/base/memory.h"

#include <sanitizer/asan_interface.h>
#include <stdatomic.h>

enum { WORD_BITS = 64, SEARCH_STEPS = 256 };

struct page_pool {
    uint8_t *region;
    size_t page_count;
    /* The page at which the next search starts. */
    size_t cursor;
    _Atomic uint64_t used[]; /* one bit for each page */
};

struct page_pool *page_pool_create(void *region, size_t size_bytes)
{
    size_t count = size_bytes / PAGE_BYTES;
    struct page_pool *pool =
        memory_zeroed(1, sizeof(*pool) + howmany(count, WORD_BITS) * sizeof(uint64_t));

    pool->region = region;
    pool->page_count = count;
    return pool;
}

/* The bits of one word that stand for pages from `first` up to `end`. */
static uint64_t mask_of(size_t word, size_t first, size_t end)
{
    size_t low = MAX(first, word * WORD_BITS) - word * WORD_BITS;
    size_t high = MIN(end - word * WORD_BITS, (size_t)WORD_BITS);

    return (UINT64_MAX << low) & (UINT64_MAX >> (WORD_BITS - high));
}

/* `first` if all these pages are free, or else the next page at which such a run might start. */
static size_t skip_used(const struct page_pool *pool, size_t first, size_t end)
{
    for (size_t word = (end - 1) / WORD_BITS + 1; word-- > first / WORD_BITS;) {
        uint64_t used = atomic_load_explicit(&pool->used[word], memory_order_acquire);
        uint64_t blocking = used & mask_of(word, first, end);

        if (blocking == 0)
            continue;

        uint64_t free_after = ~used & UINT64_MAX << (WORD_BITS - 1 - __builtin_clzll(blocking));

        return word * WORD_BITS + (free_after != 0 ? __builtin_ctzll(free_after) : WORD_BITS);
    }
    return first;
}

void *page_pool_take(struct page_pool *pool, size_t size_bytes)
{
    size_t count = howmany(size_bytes, PAGE_BYTES);

    for (int step = 0; step < SEARCH_STEPS && count > 0 && count <= pool->page_count; step++) {
        size_t first = pool->cursor + count <= pool->page_count ? pool->cursor : 0;

        pool->cursor = skip_used(pool, first, first + count);
        if (pool->cursor != first)
            continue;
        pool->cursor += count;
        for (size_t word = first / WORD_BITS; word * WORD_BITS < pool->cursor; word++)
            atomic_fetch_or_explicit(&pool->used[word], mask_of(word, first, pool->cursor),
                                     memory_order_relaxed);
        ASAN_UNPOISON_MEMORY_REGION(pool->region + first * PAGE_BYTES, size_bytes);
        return pool->region + first * PAGE_BYTES;
    }
    return NULL;
}

void page_pool_give(struct page_pool *pool, const void *pages, size_t size_bytes)
{
    size_t first = ((const uint8_t *)pages - pool->region) / PAGE_BYTES;
    size_t end = first + howmany(size_bytes, PAGE_BYTES);

    ASAN_POISON_MEMORY_REGION(pages, size_bytes);
    for (size_t word = first / WORD_BITS; word * WORD_BITS < end; word++)
        atomic_fetch_and_explicit(&pool->used[word], ~mask_of(word, first, end),
                                  memory_order_release);
}

size_t page_pool_used_bytes(const struct page_pool *pool)
{
    size_t count = 0;

    for (size_t word = 0; word * WORD_BITS < pool->page_count; word++)
        count += __builtin_popcountll(atomic_load(&pool->used[word]));
    return count * PAGE_BYTES;
}
