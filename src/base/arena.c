/* An arena hands out parts of blocks that grow with it. One thread at a time may use each arena. */
#include "millrace/base/arena.h"

#include "millrace/base/memory.h"
#include "millrace/base/progress.h"

#include <stdarg.h>
#include <stdio.h>

enum { ALIGNMENT = 16, SMALLEST_BLOCK_BYTES = 2 * KIB, LARGEST_BLOCK_BYTES = 256 * KIB };

struct arena_block {
    struct arena_block *next;
    _Alignas(ALIGNMENT) uint8_t bytes[];
};

void arena_init(struct arena *arena, void *memory, size_t size)
{
    *arena = (struct arena){.next = memory, .room_bytes = size};
}

/* Returns the block's bytes. `size` includes its header. */
static uint8_t *add_block(struct arena *arena, size_t size)
{
    struct arena_block *block = memory_allocate(size);

    block->next = arena->blocks;
    arena->blocks = block;
    arena->heap_bytes += size;
    return block->bytes;
}

void *arena_allocate(struct arena *arena, size_t size)
{
    size = roundup(size, ALIGNMENT);
    if (arena->next == NULL || size > arena->room_bytes) {
        size_t needed = sizeof(struct arena_block) + size;

        /* A large allocation gets a block of its own, so that the present one is not abandoned. */
        if (size > LARGEST_BLOCK_BYTES / 4) {
            void *own = add_block(arena, needed);

            return size > LARGEST_BLOCK_BYTES ? progress_zero(own, size) : memset(own, 0, size);
        }

        size_t usual = clamp((int64_t)arena->heap_bytes, SMALLEST_BLOCK_BYTES, LARGEST_BLOCK_BYTES);

        arena->next = add_block(arena, MAX(needed, usual));
        arena->room_bytes = MAX(needed, usual) - sizeof(struct arena_block);
    }

    void *memory = arena->next;

    arena->next += size;
    arena->room_bytes -= size;
    return memset(memory, 0, size);
}

struct slice arena_copy(struct arena *arena, struct slice bytes)
{
    if (bytes.data == NULL)
        return bytes;
    return slice_of(memcpy(arena_allocate(arena, bytes.size + 1), bytes.data, bytes.size),
                    bytes.size);
}

struct slice arena_format(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    CHECK(size >= 0);

    /* The text may hold zeroes, as a PLAIN token does. */
    struct slice copy = arena_copy(arena, slice_of(text, (size_t)size));

    free(text);
    return copy;
}

void arena_adopt(struct arena *arena, struct arena *other)
{
    while (other->blocks != NULL) {
        struct arena_block *block = other->blocks;

        other->blocks = block->next;
        block->next = arena->blocks;
        arena->blocks = block;
    }
    arena->heap_bytes += other->heap_bytes;
    *other = (struct arena){0};
}

void arena_free(struct arena *arena)
{
    while (arena->blocks != NULL) {
        struct arena_block *block = arena->blocks;

        arena->blocks = block->next;
        free(block);
    }
    *arena = (struct arena){0};
}
