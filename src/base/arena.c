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

static void add_block(struct arena *arena, size_t needed)
{
    size_t usual = clamp((int64_t)arena->heap_bytes, SMALLEST_BLOCK_BYTES, LARGEST_BLOCK_BYTES);
    size_t size = MAX(sizeof(struct arena_block) + needed, usual);
    struct arena_block *block = memory_allocate(size);

    block->next = arena->blocks;
    arena->blocks = block;
    arena->next = block->bytes;
    arena->room_bytes = size - sizeof(*block);
    arena->heap_bytes += size;
}

void *arena_allocate(struct arena *arena, size_t size)
{
    size = roundup(size, ALIGNMENT);
    if (arena->next == NULL || size > arena->room_bytes)
        add_block(arena, size);

    void *memory = arena->next;

    arena->next += size;
    arena->room_bytes -= size;
    return size > LARGEST_BLOCK_BYTES ? progress_zero(memory, size) : memset(memory, 0, size);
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
