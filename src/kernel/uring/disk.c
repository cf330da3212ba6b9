/* The disk interface's asynchronous operations, through the calling thread's ring. */
#include "ring.h"

#include <errno.h>
#include <sys/mman.h>

/*
 * The kernel runs a load, and on some filesystems a read, on a worker thread. Workers would use any
 * CPU, so a helper's are confined to the CPUs of the helper itself. A shard's have been set up.
 */
static void confine_workers(struct ring *ring)
{
    static _Thread_local bool is_done;
    cpu_set_t cpus;

    if (is_done || ring->backend.is_shard || sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return;

    /* A thread has no pool of workers to configure until it has submitted something. */
    struct io_uring_sqe *entry = ring_entry(ring);

    io_uring_prep_nop(entry);
    io_uring_sqe_set_data(entry, NULL);
    io_uring_submit(&ring->uring);
    is_done = io_uring_register_iowq_aff(&ring->uring, sizeof(cpus), &cpus) == 0;
}

static void prepare_load(struct io_uring_sqe *entry, struct disk_operation *load)
{
    struct iovec range = mapping_begin_load(load);

    if (range.iov_base == NULL)
        io_uring_prep_nop(entry);
    else
        io_uring_prep_madvise(entry, range.iov_base, (off_t)range.iov_len, MADV_POPULATE_READ);
}

static bool is_read(enum disk_action action)
{
    return action == DISK_ACTION_READ || action == DISK_ACTION_LOAD;
}

void ring_start_disk(struct disk *disk, struct disk_operation *operation)
{
    struct ring *ring = CONTAINER_OF(disk, struct ring, backend.disk);

    confine_workers(ring);

    struct io_uring_sqe *entry = ring_entry(ring);

    switch (operation->action) {
    case DISK_ACTION_WRITE:
        io_uring_prep_writev(entry, operation->file, operation->parts,
                             MIN(operation->part_count, (size_t)UIO_MAXIOV), operation->position);
        entry->rw_flags = operation->is_durable ? RWF_DSYNC : 0;
        break;
    case DISK_ACTION_FLUSH:
        io_uring_prep_fsync(entry, operation->file, IORING_FSYNC_DATASYNC);
        break;
    case DISK_ACTION_ALLOCATE:
        io_uring_prep_fallocate(entry, operation->file, 0, operation->position,
                                operation->size_bytes);
        break;
    case DISK_ACTION_READ:
        io_uring_prep_readv(entry, operation->file, operation->parts, operation->part_count,
                            operation->position);
        break;
    case DISK_ACTION_LOAD:
        prepare_load(entry, operation);
        break;
    }
    io_uring_sqe_set_data64(entry, (uintptr_t)operation | RING_DISK_TAG);
    /* A helper may be busy for long before it next waits, so it submits at once. */
    if (!ring->backend.is_shard) {
        COUNT_CALL(disk);
        io_uring_submit(&ring->uring);
    }
}

void ring_close_later(struct disk *disk, int file)
{
    struct io_uring_sqe *entry = ring_entry(CONTAINER_OF(disk, struct ring, backend.disk));

    io_uring_prep_close(entry, file);
    io_uring_sqe_set_data64(entry, (uint64_t)file << RING_TAG_BITS | RING_CLOSE_TAG);
    entry->flags |= IOSQE_ASYNC | IOSQE_CQE_SKIP_SUCCESS;
}

void disk_take_completion(struct ring *ring, uint64_t user_data, int result)
{
    uint64_t rest = user_data >> RING_TAG_BITS;
    struct disk_operation *operation =
        (void *)(uintptr_t)(rest << RING_TAG_BITS); // NOLINT(performance-no-int-to-ptr)

    /* The pause after a cancelled attempt is over, so submit the same request again. */
    if (user_data & RING_PAUSED_TAG) {
        if (user_data & RING_DISK_TAG)
            ring_start_disk(&ring->backend.disk, operation);
        else
            ring_close_later(&ring->backend.disk, (int)rest);
    } else if ((user_data & RING_DISK_TAG) && is_read(operation->action)) {
        /* A helper may never get a worker, so a cancelled read fails and is not repeated. */
        if (operation->action == DISK_ACTION_LOAD)
            result = mapping_end_load(operation, result);
        operation->done(operation, result);
    } else if (result == -ECANCELED) {
        /*
         * Nothing here cancels a request, so the kernel had no thread to run it on. It never
         * began, which makes even a flush safe to repeat. A close that was dropped would leave its
         * file locked.
         */
        ring_wait_for_worker(ring, user_data | RING_PAUSED_TAG);
    } else if (user_data & RING_DISK_TAG) {
        operation->done(operation, result);
    }
}
