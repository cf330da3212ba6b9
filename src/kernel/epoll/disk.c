/* The disk interface's asynchronous operations, as blocking calls on worker threads. */
#include "reactor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

struct disk_job {
    struct worker_job job;
    struct disk_operation *operation;
    int64_t result;
};

struct close_job {
    struct worker_job job;
    int file;
};

static struct worker_pool *workers_of(struct disk *disk)
{
    return &CONTAINER_OF(disk, struct reactor, backend.disk)->disk_workers;
}

static int64_t outcome(int64_t result)
{
    return result < 0 ? -errno : result;
}

static int load(struct disk_operation *operation)
{
    struct iovec range = mapping_begin_load(operation);
    int result = 0;

    if (range.iov_base != NULL)
        result = (int)outcome(madvise(range.iov_base, range.iov_len, MADV_POPULATE_READ));
    return mapping_end_load(operation, result);
}

static int64_t perform(struct disk_operation *operation)
{
    int file = operation->file;
    int part_count = (int)MIN(operation->part_count, (size_t)UIO_MAXIOV);

    switch (operation->action) {
    case DISK_ACTION_WRITE:
        return outcome(pwritev2(file, operation->parts, part_count, operation->position,
                                operation->is_durable ? RWF_DSYNC : 0));
    case DISK_ACTION_FLUSH:
        return outcome(fdatasync(file));
    case DISK_ACTION_ALLOCATE:
        return outcome(fallocate(file, 0, operation->position, operation->size_bytes));
    case DISK_ACTION_READ:
        return outcome(preadv(file, operation->parts, part_count, operation->position));
    case DISK_ACTION_LOAD:
        return load(operation);
    }
    __builtin_unreachable();
}

static void work_on_disk(struct worker_job *job)
{
    struct disk_job *self = CONTAINER_OF(job, struct disk_job, job);

    do {
        self->result = perform(self->operation);
    } while (self->result == -EINTR);
}

static void finish_on_loop(struct worker_job *job)
{
    struct disk_job *self = CONTAINER_OF(job, struct disk_job, job);

    self->operation->done(self->operation, self->result);
    free(self);
}

void reactor_start_disk(struct disk *disk, struct disk_operation *operation)
{
    struct disk_job *self = NEW(struct disk_job);

    *self = (struct disk_job){.job = {.work = work_on_disk, .done = finish_on_loop},
                              .operation = operation};
    worker_pool_submit(workers_of(disk), &self->job);
}

static void close_file(struct worker_job *job)
{
    struct close_job *self = CONTAINER_OF(job, struct close_job, job);

    close(self->file);
    free(self);
}

void reactor_close_later(struct disk *disk, int file)
{
    struct close_job *self = NEW(struct close_job);

    *self = (struct close_job){.job.work = close_file, .file = file};
    worker_pool_submit(workers_of(disk), &self->job);
}
