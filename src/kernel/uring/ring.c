/*
 * Sets up a thread's io_uring and implements `struct io` on it. A shard's ring carries its disk and
 * network I/O, and has a pool of provided buffers for receives. Other threads' rings are small.
 */
#include "socket.h"

#include <errno.h>
#include <poll.h>

enum {
    /* A ring counts against RLIMIT_MEMLOCK, so it is small. The kernel queues any overflow. */
    SHARD_ENTRIES = 256,
    SHARD_COMPLETIONS = 2048,
    HELPER_ENTRIES = 4,
    WORKER_RETRY_MS = 20,
};

static struct ring *ring_of_io(struct io *io)
{
    return CONTAINER_OF(io, struct ring, backend.io);
}

static void check_entered(int result)
{
    CHECK(result >= 0 || result == -ETIME || result == -EINTR || result == -EAGAIN ||
          result == -EBUSY);
}

struct io_uring_sqe *ring_entries(struct ring *ring, unsigned count)
{
    CHECK(!ring->backend.is_abandoned);
    while (io_uring_sq_space_left(&ring->uring) < count)
        check_entered(io_uring_submit(&ring->uring));
    return io_uring_get_sqe(&ring->uring);
}

void ring_wait_for_worker(struct ring *ring, uint64_t user_data)
{
    static struct __kernel_timespec pause = {.tv_nsec = WORKER_RETRY_MS * NS_PER_MS};
    struct io_uring_sqe *entry = ring_entry(ring);

    io_uring_prep_timeout(entry, &pause, 0, 0);
    io_uring_sqe_set_data64(entry, user_data);
    backend_warn_of_limit(
        &ring->backend,
        "io_uring cannot start a worker thread, so writes may have to wait. " THREAD_LIMIT_ADVICE);
}

static void complete(struct ring *ring, uint64_t user_data, int result, unsigned flags)
{
    struct completion *completion =
        (struct completion *)(uintptr_t)user_data; // NOLINT(performance-no-int-to-ptr)

    if (user_data & (RING_DISK_TAG | RING_CLOSE_TAG))
        disk_take_completion(ring, user_data, result);
    else if (completion != NULL)
        completion->run(completion, result, flags);
}

static int enter(struct io_uring *uring, int64_t timeout_ns)
{
    struct __kernel_timespec timeout = {.tv_sec = timeout_ns / NS_PER_SECOND,
                                        .tv_nsec = timeout_ns % NS_PER_SECOND};
    struct io_uring_cqe *first;

    /*
     * A shard that polls DPDK comes here constantly. Skip the system call if there is nothing to
     * submit, and the kernel has not flagged any work.
     */
    if (timeout_ns == 0 && io_uring_sq_ready(uring) == 0 &&
        !(IO_URING_READ_ONCE(*uring->sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)))
        return 0;
    if (timeout_ns == 0)
        return io_uring_submit_and_get_events(uring);
    if (timeout_ns < 0)
        return io_uring_submit_and_wait(uring, 1);
    return io_uring_submit_and_wait_timeout(uring, &first, 1, &timeout, NULL);
}

static void wait_for_events(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument)
{
    struct io_uring *uring = &ring_of_io(io)->uring;

    check_entered(enter(uring, timeout_ns));
    woke(argument);
    for (unsigned ready = io_uring_cq_ready(uring); ready > 0; ready--) {
        struct io_uring_cqe event = uring->cq.cqes[*uring->cq.khead & uring->cq.ring_mask];

        io_uring_cq_advance(uring, 1);
        complete(ring_of_io(io), event.user_data, event.res, event.flags);
    }
}

static void wake(struct io *io, struct io *sleeper)
{
    struct ring *ring = ring_of_io(io);
    struct io_uring_sqe *entry = ring_entry(ring);

    io_uring_prep_msg_ring(entry, ring_of_io(sleeper)->uring.ring_fd, 0, 0, 0);
    io_uring_sqe_set_data(entry, NULL);
    entry->flags |= IOSQE_CQE_SKIP_SUCCESS;
    /* A shard will submit this at its next wait, in a moment. Another thread may block first. */
    if (!ring->backend.is_shard)
        check_entered(io_uring_submit(&ring->uring));
}

void ring_return_buffer(struct ring *ring, unsigned id)
{
    io_uring_buf_ring_add(ring->lendable, ring->lent_bytes + (size_t)id * LENT_BUFFER_BYTES,
                          LENT_BUFFER_BYTES, id, io_uring_buf_ring_mask(LENT_BUFFER_COUNT), 0);
    io_uring_buf_ring_advance(ring->lendable, 1);
}

static int prepare_receives(struct ring *ring)
{
    size_t table_bytes = LENT_BUFFER_COUNT * sizeof(struct io_uring_buf);

    ring->lendable = memset(memory_aligned(DISK_BLOCK_BYTES, table_bytes), 0, table_bytes);
    ring->lent_bytes =
        memory_aligned(DISK_BLOCK_BYTES, (size_t)LENT_BUFFER_COUNT * LENT_BUFFER_BYTES);
    for (unsigned id = 0; id < LENT_BUFFER_COUNT; id++)
        ring_return_buffer(ring, id);

    struct io_uring_buf_reg table = {
        .ring_addr = (uintptr_t)ring->lendable,
        .ring_entries = LENT_BUFFER_COUNT,
        .bgid = LENT_BUFFER_GROUP,
    };

    return io_uring_register_buf_ring(&ring->uring, &table, 0);
}

static bool explain_refusal(int code, struct error *error)
{
    if (code == EPERM || code == EACCES || code == ENOSYS)
        return error_set(
            error,
            "io_uring is blocked here (%s). In Docker, run with "
            "--security-opt seccomp=unconfined, or with a seccomp profile that allows "
            "io_uring_setup, io_uring_enter and io_uring_register. On RHEL 9, or wherever "
            "kernel.io_uring_disabled is set, run: sysctl -w kernel.io_uring_disabled=0",
            strerror(code));
    if (code == EINVAL)
        return error_set(error, "this kernel's io_uring is too old: use Linux 6.1 or later");
    if (code == ENOMEM)
        return error_set(error, "io_uring could not lock memory: raise `ulimit -l` (LimitMEMLOCK= "
                                "under systemd), or lower shard.count");
    return error_system(error, code, "cannot set up io_uring");
}

static void on_gathering_due(struct completion *completion, int result, unsigned flags)
{
    (void)result, (void)flags;
    gather_read_set(&CONTAINER_OF(completion, struct ring, gathering_due)->backend);
}

static void watch_gathering(struct backend *backend)
{
    struct ring *ring = ring_of(backend);
    struct io_uring_sqe *entry = ring_entry(ring);

    io_uring_prep_poll_add(entry, backend->gathering.set, POLLIN);
    io_uring_sqe_set_data(entry, &ring->gathering_due);
}

static void gather_at(struct backend *backend, int64_t deadline_ns)
{
    struct ring *ring = ring_of(backend);
    struct io_uring_sqe *entry = ring_entry(ring);

    ring->gathering_deadline = (struct __kernel_timespec){.tv_sec = deadline_ns / NS_PER_SECOND,
                                                          .tv_nsec = deadline_ns % NS_PER_SECOND};
    io_uring_prep_timeout(entry, &ring->gathering_deadline, 0, IORING_TIMEOUT_ABS);
    io_uring_sqe_set_data(entry, &ring->gathering_due);
}

static void close_ring(struct backend *backend)
{
    struct ring *ring = ring_of(backend);

    if (ring->is_set_up)
        io_uring_queue_exit(&ring->uring);
    send_release_resources(ring);
    backend_free(backend);
    free(ring->lendable);
    free(ring->lent_bytes);
    free(ring);
}

static struct backend *open_ring(bool is_shard, struct error *error)
{
    struct io_uring_params parameters = {
        .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_SUBMIT_ALL |
                 IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_R_DISABLED |
                 (is_shard ? IORING_SETUP_CQSIZE : 0),
        .cq_entries = is_shard ? SHARD_COMPLETIONS : 0,
    };
    struct ring *ring = NEW(struct ring);
    int result = backend_init(&ring->backend, &uring_calls, is_shard);

    ring->gathering_due.run = on_gathering_due;
    if (result == 0)
        result = io_uring_queue_init_params(is_shard ? SHARD_ENTRIES : HELPER_ENTRIES, &ring->uring,
                                            &parameters);
    ring->is_set_up = result == 0;
    if (result == 0 && is_shard)
        result = prepare_receives(ring);
    if (result == 0)
        return &ring->backend;
    close_ring(&ring->backend);
    explain_refusal(-result, error);
    error->code = -result;
    return NULL;
}

static void ignore_completion(struct completion *completion, int result, unsigned flags)
{
    (void)completion;
    (void)result;
    (void)flags;
}

/* Marks the two requests that start the workers. */
static struct completion worker_started = {.run = ignore_completion};

/*
 * The kernel runs blocking work on two pools of threads: one for files, and one for pipes and
 * sockets. It cancels work only if a pool is empty and cannot grow, and it keeps each pool's last
 * thread. So one request to each now means that a thread limit reached later stops nothing.
 */
static void start_workers(struct ring *ring)
{
    struct io_uring_sqe *for_files = ring_entries(ring, 2);
    struct io_uring_sqe *for_pipes = io_uring_get_sqe(&ring->uring);

    io_uring_prep_nop(for_files);
    io_uring_prep_splice(for_pipes, -1, -1, -1, -1, 0, 0);
    io_uring_sqe_set_data(for_files, &worker_started);
    io_uring_sqe_set_data(for_pipes, &worker_started);
    for_files->flags |= IOSQE_ASYNC;
    for_pipes->flags |= IOSQE_ASYNC;
    check_entered(io_uring_submit(&ring->uring));
}

static void enter_ring(struct backend *backend, const cpu_set_t *worker_cpus)
{
    struct ring *ring = ring_of(backend);
    unsigned limits[] = {WORKERS_MAX, WORKERS_MAX};

    /* liburing 2.3 declares io_uring_enable_rings but does not export it. */
    CHECK(io_uring_register(ring->uring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0) == 0);
    if (!ring->backend.is_shard)
        return;

    /* A thread has no pool of workers to configure until it has submitted something. */
    struct io_uring_sqe *entry = ring_entry(ring);

    io_uring_prep_nop(entry);
    io_uring_sqe_set_data(entry, NULL);
    check_entered(io_uring_submit(&ring->uring));
    CHECK(io_uring_register_iowq_aff(&ring->uring, sizeof(*worker_cpus), worker_cpus) == 0);
    CHECK(io_uring_register_iowq_max_workers(&ring->uring, limits) == 0);
    start_workers(ring);
}

/* This peeks at completions without consuming them, since the others are for the loop to run. */
static bool await_workers(struct backend *backend)
{
    struct io_uring *uring = &ring_of(backend)->uring;
    unsigned started = 0;

    for (unsigned seen = 0; backend->is_shard && started < 2 && seen < SHARD_COMPLETIONS; seen++) {
        while (io_uring_cq_ready(uring) <= seen)
            check_entered(io_uring_submit_and_wait(uring, seen + 1));

        const struct io_uring_cqe *event =
            &uring->cq.cqes[(*uring->cq.khead + seen) & uring->cq.ring_mask];

        if (event->user_data != (uintptr_t)&worker_started)
            continue;
        if (event->res == -ECANCELED)
            return false;
        started++;
    }
    return true;
}

const struct backend_calls uring_calls = {
    .open = open_ring,
    .enter = enter_ring,
    .await_workers = await_workers,
    .close = close_ring,
    .wait = wait_for_events,
    .wake = wake,
    .start_disk = ring_start_disk,
    .close_later = ring_close_later,
    .socket_bytes = sizeof(struct ring_socket),
    .listener_bytes = sizeof(struct kernel_listener),
    .connect = ring_connect,
    .receive = ring_receive,
    .send = ring_send,
    .accept = ring_accept,
    .watch_gathering = watch_gathering,
    .gather_at = gather_at,
};
