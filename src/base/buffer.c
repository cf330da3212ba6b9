#include "millrace/base/buffer.h"

#include "millrace/base/memory.h"

struct buffer *buffer_create(size_t capacity)
{
    struct buffer *buffer = memory_allocate(sizeof(*buffer) + capacity);

    *buffer = (struct buffer){(uint8_t *)(buffer + 1), capacity, 1};
    return buffer;
}

struct buffer *buffer_create_aligned(size_t alignment, size_t capacity)
{
    /* The spare byte keeps separately allocated data from ever sitting at buffer + 1. */
    struct buffer *buffer = memory_allocate(sizeof(*buffer) + 1);

    *buffer = (struct buffer){memory_aligned(alignment, capacity), capacity, 1};
    return buffer;
}

void buffer_release(struct buffer *buffer)
{
    if (buffer == NULL ||
        atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) > 1)
        return;
    if (buffer->data != (uint8_t *)(buffer + 1))
        free(buffer->data);
    free(buffer);
}
