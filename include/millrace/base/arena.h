/* Memory that is freed all at once, such as a request's. All zeroes is an empty arena. */
#pragma once

#include "millrace/base/slice.h"

struct arena {
    uint8_t *next;
    size_t room_bytes;
    size_t heap_bytes; /* what it has taken from the allocator */
    struct arena_block *blocks;
};

#define ARENA_NEW(arena, type, count) ((type *)arena_allocate(arena, sizeof(type) * (count)))

/* Starts an arena on the caller's 16-byte-aligned memory, which it uses before the heap. */
void arena_init(struct arena *arena, void *memory, size_t size);

/* Returns zeroed memory, aligned to 16 bytes. */
void *arena_allocate(struct arena *arena, size_t size) __attribute__((returns_nonnull));

/* Both add a terminating zero that the slice's size leaves out. */
struct slice arena_copy(struct arena *arena, struct slice bytes);
struct slice arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);

/* Takes over what another arena has from the heap, and leaves that one empty. */
void arena_adopt(struct arena *arena, struct arena *other);

/* Frees everything and leaves the arena empty. */
void arena_free(struct arena *arena);
