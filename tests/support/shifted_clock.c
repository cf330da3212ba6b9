/*
 * A library to preload, which shifts a process's wall clock by the seconds in the file that
 * CLOCK_SHIFT_FILE names. libfaketime would do, but it deadlocks with jemalloc at start-up.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shift_s;

__attribute__((constructor)) static void map_shift(void)
{
    const char *path = getenv("CLOCK_SHIFT_FILE");
    int file = path != NULL ? open(path, O_RDONLY) : -1;

    shift_s = mmap(NULL, sizeof(*shift_s), PROT_READ, MAP_SHARED, file, 0);
    if (shift_s == MAP_FAILED)
        abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);

    if (result == 0 && clock == CLOCK_REALTIME && shift_s != NULL)
        now->tv_sec += *shift_s;
    return result;
}
