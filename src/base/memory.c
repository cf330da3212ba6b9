/*
 * Allocation, and the tuning of jemalloc: an arena for each shard, huge pages for the cache, and a
 * thread that returns freed pages when resident memory nears memory.bytes. Builds with a sanitizer
 * use its allocator, and have none of that tuning. Any thread may allocate.
 */
#include "millrace/base/memory.h"

#include "millrace/base/log_writer.h"
#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>

#ifdef MILLRACE_JEMALLOC
#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/*
 * A background thread returns freed pages, so that an idle broker shrinks and no shard does that
 * work.
 */
const char *malloc_conf = "background_thread:true,max_background_threads:1,narenas:1,"
                          "dirty_decay_ms:5000";

/*
 * jemalloc grows an arena by ever larger mappings, and never unmaps one. The first few are small
 * and are left with ordinary pages.
 */
enum { HUGE_STEP_BYTES = 4 * MIB, STEPS_MAX = 128 };

static const extent_hooks_t *plain_hooks;
static extent_hooks_t huge_hooks;

static _Thread_local struct {
    struct iovec steps[STEPS_MAX];
    size_t step_count;
    bool is_huge;
    size_t allocated_bytes; /* since it last woke the trimmer */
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

/*
 * Freed pages stay resident for seconds, and each arena keeps its own. So whenever a thread has
 * allocated another small part of the limit, the trimmer's thread compares resident memory with it.
 */
static struct {
    int64_t threshold_bytes;
    atomic_size_t step_bytes;
    sem_t wake;
} trimmer = {.step_bytes = SIZE_MAX};

/* Leaves out mapped files, whose pages the kernel can take back by itself. */
static int64_t read_resident_bytes(int statm)
{
    char text[128] = "", *next = text;

    if (pread(statm, text, sizeof(text) - 1, 0) <= 0)
        return 0;
    strtoll(next, &next, 10);

    int64_t resident_pages = strtoll(next, &next, 10);

    return (resident_pages - strtoll(next, NULL, 10)) * sysconf(_SC_PAGESIZE);
}

static void *run_trimmer(void *statm)
{
    char purge[32];

    snprintf(purge, sizeof(purge), "arena.%d.purge", MALLCTL_ARENAS_ALL);
    for (;;)
        if (sem_wait(&trimmer.wake) == 0 &&
            read_resident_bytes(fileno(statm)) > trimmer.threshold_bytes)
            CHECK(mallctl(purge, NULL, NULL, NULL, 0) == 0);
    return NULL;
}

void memory_keep_within(int64_t limit_bytes)
{
    FILE *statm = fopen("/proc/self/statm", "re");
    sigset_t all, before;
    pthread_t thread;

    trimmer.threshold_bytes = limit_bytes / 4 * 3;
    CHECK(sem_init(&trimmer.wake, 0, 0) == 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (statm != NULL && pthread_create(&thread, NULL, run_trimmer, statm) == 0) {
        pthread_setname_np(thread, "trimmer");
        atomic_store(&trimmer.step_bytes, (size_t)limit_bytes / 128);
    } else {
        logger_warn("cannot watch resident memory, so freed pages may pass memory.bytes");
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void count_allocation(size_t size)
{
    own.allocated_bytes += size;
    if (own.allocated_bytes < atomic_load_explicit(&trimmer.step_bytes, memory_order_acquire))
        return;
    own.allocated_bytes = 0;
    sem_post(&trimmer.wake);
}
#else
void memory_keep_within(int64_t limit_bytes)
{
    (void)limit_bytes;
}

static void count_allocation(size_t size)
{
    (void)size;
}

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
        logger_error("out of memory; lower memory.bytes");
        log_writer_finish();
        abort();
    }
    return memory;
}

void *memory_allocate(size_t size)
{
    count_allocation(size);
    return checked(malloc(MAX(size, 1U)));
}

void *memory_zeroed(size_t count, size_t size)
{
    count_allocation(count * size);
    return checked(calloc(MAX(count, 1U), size));
}

void *memory_aligned(size_t alignment, size_t size)
{
    count_allocation(size);
    return checked(aligned_alloc(alignment, roundup(MAX(size, 1U), alignment)));
}

void *memory_resize(void *memory, size_t size)
{
    count_allocation(size);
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
