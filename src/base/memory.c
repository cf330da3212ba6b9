#include "millrace/base/memory.h"

#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>

#ifdef MILLRACE_JEMALLOC
#include <jemalloc/jemalloc.h>

/*
 * A background thread returns freed pages, so that an idle broker shrinks and no shard does that
 * work.
 */
const char *malloc_conf = "background_thread:true,max_background_threads:1,narenas:1,"
                          "dirty_decay_ms:5000";

void memory_use_own_arena(void)
{
    unsigned arena;
    size_t size = sizeof(arena);

    CHECK(mallctl("arenas.create", &arena, &size, NULL, 0) == 0);
    CHECK(mallctl("thread.arena", NULL, NULL, &arena, size) == 0);
}
#else
void memory_use_own_arena(void)
{
}
#endif

static void *checked(void *memory)
{
    if (memory == NULL) {
        logger_error("out of memory; lower cache.bytes or queued.max.request.bytes");
        abort();
    }
    return memory;
}

void *memory_allocate(size_t size)
{
    return checked(malloc(MAX(size, 1U)));
}

void *memory_zeroed(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1U), size));
}

void *memory_aligned(size_t alignment, size_t size)
{
    return checked(aligned_alloc(alignment, roundup(MAX(size, 1U), alignment)));
}

void *memory_resize(void *memory, size_t size)
{
    return checked(realloc(memory, MAX(size, 1U)));
}

char *memory_format(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}
