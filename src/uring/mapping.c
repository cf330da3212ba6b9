/*
 * Lets a helper thread look at a file's bytes where they lie in the page cache. With huge pages
 * that costs about half as much as copying them out.
 */
#include "ring.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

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

int mapping_inspect(struct disk *disk, int file, int64_t size, int64_t position,
                    void (*visit)(void *, struct slice), void *argument)
{
    /* The kernel maps a huge page with one entry only if the mapping spans all of it. */
    int64_t start = position - position % HUGE_PAGE_BYTES;
    size_t length = roundup(position + size - start, HUGE_PAGE_BYTES);
    uint8_t *mapped = mmap(NULL, length, PROT_READ, MAP_SHARED, file, start);

    (void)disk;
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
