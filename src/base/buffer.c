/*
 * A buffer's bytes are in one of three places: straight after the struct, in an allocation of their
 * own, or in a page pool. buffer_release tells which from the pointers.
 */
#include "millrace/base/buffer.h"

#include "millrace/base/memory.h"

static _Thread_local struct page_pool *own_pool;

void buffer_use_pool(struct page_pool *pool)
{
    own_pool = pool;
}

struct buffer *buffer_create(size_t capacity)
{
    struct buffer *buffer = memory_allocate(sizeof(*buffer) + capacity);

    *buffer =
        (struct buffer){.data = (uint8_t *)(buffer + 1), .capacity = capacity, .references = 1};
    return buffer;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the buffer writes to it, and frees it
struct buffer *buffer_adopt(uint8_t *data, size_t capacity)
{
    /*
     * The spare byte ensures that separately allocated data is never at buffer + 1, where
     * buffer_release would take it for inline data and leak it.
     */
    struct buffer *buffer = memory_allocate(sizeof(*buffer) + 1);

    *buffer = (struct buffer){.data = data, .capacity = capacity, .references = 1};
    return buffer;
}

struct buffer *buffer_create_aligned(size_t alignment, size_t capacity)
{
    uint8_t *pages =
        own_pool != NULL && alignment <= PAGE_BYTES ? page_pool_take(own_pool, capacity) : NULL;
    struct buffer *buffer = buffer_adopt(pages ?: memory_aligned(alignment, capacity), capacity);

    buffer->pool = pages != NULL ? own_pool : NULL;
    return buffer;
}

void buffer_release(struct buffer *buffer)
{
    if (buffer == NULL ||
        atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) > 1)
        return;
    if (buffer->pool != NULL)
        page_pool_give(buffer->pool, buffer->data, buffer->capacity);
    else if (buffer->data != (uint8_t *)(buffer + 1))
        free(buffer->data);
    free(buffer);
}
