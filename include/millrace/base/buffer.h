/*
 * Bytes with an atomic reference count, so that any thread may hold and release them.
 * Bytes that another holder may be reading are never changed; the creator may fill the rest.
 */
#pragma once

#include "millrace/base/pages.h"

#include <stdatomic.h>

struct buffer {
    uint8_t *data;
    size_t capacity;
    atomic_uint references;
    struct page_pool *pool; /* the pool that `data` came from, or NULL */
};

/* Both return one reference to uninitialised bytes. */
struct buffer *buffer_create(size_t capacity);
struct buffer *buffer_create_aligned(size_t alignment, size_t capacity);
/* Takes over memory that free() releases. */
struct buffer *buffer_adopt(uint8_t *data, size_t capacity);

/* From now on the calling thread's aligned buffers come from the pool, while that has room. */
void buffer_use_pool(struct page_pool *pool);

static inline struct buffer *buffer_hold(struct buffer *buffer)
{
    atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

/* Whether there is a reference beside the caller's. If not, the caller may change the bytes. */
static inline bool buffer_is_shared(struct buffer *buffer)
{
    return atomic_load_explicit(&buffer->references, memory_order_acquire) > 1;
}

/* Drops a reference, and frees the buffer with the last one. It accepts NULL. */
void buffer_release(struct buffer *buffer);
