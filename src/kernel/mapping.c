/*
 * Lets a helper thread look at a file's bytes where they lie in the page cache. With huge pages
 * that costs about half as much as copying them out.
 */
#include "backend.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_PAGE_BYTES = 2 * MIB,
    /* Asking for huge pages makes the kernel read 4 MiB at once, which small reads would waste. */
    HUGE_READ_MIN_BYTES = 256 * KIB,
};

static _Thread_local sigjmp_buf *volatile escape; /* set while this thread reads a mapping */
static struct sigaction earlier_action;

/*
 * Reading a mapping raises SIGBUS if the disk fails or the file has been truncated. Any other
 * SIGBUS goes to the handler that was installed before.
 */
static void on_bus_error(int number, siginfo_t *details, void *context)
{
    (void)context;
    if (escape != NULL && details->si_code > 0)
        siglongjmp(*escape, 1);
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

static void catch_bus_errors(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};

    CHECK(sigaction(SIGBUS, &action, &earlier_action) == 0);
}

static int visit_guarded(struct slice bytes, void (*visit)(void *, struct slice), void *argument)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    sigjmp_buf here;

    pthread_once(&once, catch_bus_errors);
    /* Saving the signal mask would cost every read a system call, so a fault unblocks it here. */
    if (sigsetjmp(here, 0) != 0) {
        sigset_t bus_error;

        sigemptyset(&bus_error);
        sigaddset(&bus_error, SIGBUS);
        pthread_sigmask(SIG_UNBLOCK, &bus_error, NULL);
        escape = NULL;
        return -EIO;
    }
    escape = &here;
    visit(argument, bytes);
    escape = NULL;
    return 0;
}

int mapping_inspect(int file, int64_t size, int64_t position, void (*visit)(void *, struct slice),
                    void *argument)
{
    /* The kernel maps a huge page with one entry only if the mapping spans all of it. */
    int64_t start = position - position % HUGE_PAGE_BYTES;
    size_t length = roundup(position + size - start, HUGE_PAGE_BYTES);
    uint8_t *mapped = mmap(NULL, length, PROT_READ, MAP_SHARED, file, start);

    if (mapped == MAP_FAILED)
        return -errno;
    /* Both are hints: they keep the kernel reading ahead, in the largest pages that it has. */
    madvise(mapped, length, MADV_SEQUENTIAL);
    if (size >= HUGE_READ_MIN_BYTES)
        madvise(mapped, length, MADV_HUGEPAGE);

    int result = visit_guarded(slice_of(mapped + (position - start), size), visit, argument);

    munmap(mapped, length);
    return result;
}

static size_t load_mapping_bytes(const struct disk_operation *load)
{
    return roundup(load->position % DISK_LOAD_STEP_BYTES + load->size_bytes, DISK_LOAD_STEP_BYTES);
}

/*
 * A load faults a mapping in, because only a fault reads straight into huge pages. Those cost far
 * less to allocate, check and splice than the small pages that posix_fadvise would read.
 */
struct iovec mapping_begin_load(struct disk_operation *load)
{
    int64_t skipped = load->position % DISK_LOAD_STEP_BYTES;
    size_t length = load_mapping_bytes(load);
    void *mapped = mmap(NULL, length, PROT_READ, MAP_SHARED, load->file, load->position - skipped);

    load->backend_state = mapped;
    if (mapped == MAP_FAILED)
        return (struct iovec){0};
    /*
     * With both hints a fault reads one huge page, and nothing ahead. Where a huge page is not a
     * step, the second alone would have each fault read a single small page.
     */
    if (getpagesize() == DISK_BLOCK_BYTES && madvise(mapped, length, MADV_HUGEPAGE) == 0)
        madvise(mapped, length, MADV_RANDOM);
    return (struct iovec){.iov_base = mapped, .iov_len = MIN(skipped + load->size_bytes, GIB)};
}

int mapping_end_load(const struct disk_operation *load, int result)
{
    if (load->backend_state == MAP_FAILED)
        return -ENOMEM;
    munmap(load->backend_state, load_mapping_bytes(load));
    return result;
}
