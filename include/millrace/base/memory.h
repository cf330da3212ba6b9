/*
 * Allocation that cannot fail: callers check their budgets first, so running out is fatal.
 * Release everything with free().
 */
#pragma once

#include "millrace/base/common.h"

#include <stdlib.h>

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)memory_zeroed(count, sizeof(type)))

void *memory_allocate(size_t size) __attribute__((returns_nonnull));
void *memory_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *memory_aligned(size_t alignment, size_t size) __attribute__((returns_nonnull));
void *memory_resize(void *memory, size_t size) __attribute__((returns_nonnull));
char *memory_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));

/* Call it once. From then on, freed pages go back to the kernel at once when the limit is near. */
void memory_keep_within(int64_t limit_bytes);

/* Gives the calling thread an allocator arena that no other thread allocates from. */
void memory_use_own_arena(void);
/*
 * Switches huge pages on or off for that arena. They should be off when little is in use, because
 * the kernel would otherwise fill the freed parts of each huge page in again.
 */
void memory_use_huge_pages(bool is_wanted);

/* Always inlined, or GCC takes it for a function without effects and drops its calls. */
__attribute__((always_inline)) static inline void memory_prefetch(const void *start, size_t size)
{
    enum { LINE_BYTES = 64 };

    for (const char *line = start; line < (const char *)start + size; line += LINE_BYTES)
        __builtin_prefetch(line);
    __builtin_prefetch((const char *)start + size - 1);
}
