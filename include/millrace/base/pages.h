/*
 * Runs of pages from one fixed region, for memory that a device must know of in advance.
 * One thread takes them, and any thread gives them back, without a lock. The search goes round the
 * region, which suits a cache: what lies ahead is the oldest, and so the first to be freed.
 */
#pragma once

#include "millrace/base/common.h"

#define PAGE_BYTES ((size_t)4096)

struct page_pool;

/* The region is borrowed, and made of whole pages. Release the pool with free(). */
struct page_pool *page_pool_create(void *region, size_t size_bytes);

/* NULL if a short search finds no room. */
void *page_pool_take(struct page_pool *pool, size_t size_bytes);
void page_pool_give(struct page_pool *pool, const void *pages, size_t size_bytes);

size_t page_pool_used_bytes(const struct page_pool *pool);
