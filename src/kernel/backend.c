/* The parts of `struct io` that are the same in both backends: the clocks and randomness. */
#include "socket.h"

#include "millrace/base/logger.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum { WARNING_INTERVAL_SECONDS = 60 };

static int64_t read_clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static int64_t cpu_ns(struct io *io)
{
    (void)io;
    return read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

static int64_t monotonic_ns(struct io *io)
{
    (void)io;
    return read_clock_ns(CLOCK_MONOTONIC);
}

static int64_t wall_ms(struct io *io)
{
    (void)io;
    return read_clock_ns(CLOCK_REALTIME) / NS_PER_MS;
}

static void fill_random(struct io *io, void *bytes, size_t size)
{
    (void)io;
    CHECK(getrandom(bytes, size, 0) == (ssize_t)size);
}

void backend_warn_of_limit(struct backend *backend, const char *message)
{
    int64_t now_ns = read_clock_ns(CLOCK_MONOTONIC);

    if (now_ns < backend->next_warning_ns)
        return;
    backend->next_warning_ns = now_ns + WARNING_INTERVAL_SECONDS * NS_PER_SECOND;
    logger_warn("%s", message);
}

int backend_init(struct backend *backend, const struct backend_calls *calls, bool is_shard)
{
    *backend = (struct backend){
        .io = {.disk = &backend->disk,
               .network = &backend->network,
               .monotonic_ns = monotonic_ns,
               .wall_ms = wall_ms,
               .cpu_ns = cpu_ns,
               .random = fill_random,
               .wait = calls->wait,
               .wake = calls->wake},
        .disk = blocking_disk,
        .network = kernel_network,
        .calls = calls,
        .is_shard = is_shard,
        .gathering.set = is_shard ? epoll_create1(EPOLL_CLOEXEC) : -1,
    };
    backend->disk.start = calls->start_disk;
    backend->disk.close_later = calls->close_later;
    return is_shard && backend->gathering.set < 0 ? -errno : 0;
}

void backend_free(struct backend *backend)
{
    if (backend->gathering.set >= 0)
        close(backend->gathering.set);
}
