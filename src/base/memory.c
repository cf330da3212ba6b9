#include "millrace/base/memory.h"

#include "millrace/base/log_writer.h"
#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>

#ifdef MILLRACE_JEMALLOC
#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/uio.h>

/*
 * A background thread returns freed pages, so that an idle broker shrinks and no shard does that
 * work.
 */
const char *malloc_conf = "background_thread:true,max_background_threads:1,narenas:1,"
                          "dirty_decay_ms:5000";

/* An arena grows in ever larger steps, and never unmaps one. The first are for small things. */
enum { HUGE_STEP_BYTES = 4 * MIB, STEPS_MAX = 128 };

static const extent_hooks_t *plain_hooks;
static extent_hooks_t huge_hooks;

static _Thread_local struct {
    struct iovec steps[STEPS_MAX];
    size_t step_count;
    bool is_huge;
} own;

static void advise(struct iovec step)
{
    madvise(step.iov_base, step.iov_len, own.is_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

static void *map_extent(extent_hooks_t *hooks, void *address, size_t size, size_t alignment,
                        bool *zero, bool *commit, unsigned arena)
{
    void *extent = plain_hooks->alloc(hooks, address, size, alignment, zero, commit, arena);

    if (extent != NULL && size >= HUGE_STEP_BYTES && own.step_count < STEPS_MAX)
        advise(own.steps[own.step_count++] = (struct iovec){extent, size});
    return extent;
}

void memory_use_huge_pages(bool is_wanted)
{
    if (own.is_huge == is_wanted)
        return;
    own.is_huge = is_wanted;
    for (size_t i = 0; i < own.step_count; i++)
        advise(own.steps[i]);
}

static void make_hooks(void)
{
    size_t size = sizeof(extent_hooks_t *);

    CHECK(mallctl("arena.0.extent_hooks", &plain_hooks, &size, NULL, 0) == 0);
    huge_hooks = *plain_hooks;
    huge_hooks.alloc = map_extent;
}

void memory_use_own_arena(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    extent_hooks_t *hooks = &huge_hooks;
    unsigned arena;
    size_t size = sizeof(arena);

    pthread_once(&once, make_hooks);
    CHECK(mallctl("arenas.create", &arena, &size, &hooks, sizeof(extent_hooks_t *)) == 0);
    CHECK(mallctl("thread.arena", NULL, NULL, &arena, size) == 0);
}
#else
void memory_use_huge_pages(bool is_wanted)
{
    (void)is_wanted;
}

void memory_use_own_arena(void)
{
}
#endif

static void *checked(void *memory)
{
    if (memory == NULL) {
        logger_error("out of memory; lower cache.bytes or queued.max.request.bytes");
        log_writer_finish();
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
