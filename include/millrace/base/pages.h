/*
 * Allocates runs of pages from one fixed region, for memory that must be registered with a device
 * in advance. One thread takes pages, and any thread may give them back, without a lock.
 *
 * Each search starts where the last one ended, and wraps around. That suits a cache: the pages just
 * ahead were allocated the longest ago, so they are the most likely to be free.
 */
#pragma once

#include "millrace/base/common.h"

#define PAGE_BYTES ((size_t)4096)

struct page_pool;

/* The region is borrowed, and made of whole pages. Release the pool with free(). */
struct page_pool *page_pool_create(void *region, size_t size_bytes);

/* Returns NULL if a search of bounded length finds no room, even though the pool may have some. */
void *page_pool_take(struct page_pool *pool, size_t size_bytes);
/* Returns a run to the pool. The size must be the one that it was taken with. */
void page_pool_give(struct page_pool *pool, const void *pages, size_t size_bytes);

size_t page_pool_used_bytes(const struct page_pool *pool);
