/* One thread's io_uring, and what the files of this backend share. */
#pragma once

#include "kernel/backend.h"

#include <liburing.h>
#include <sys/queue.h>

/* A shard's provided buffers. The kernel picks one for each receive that brings no buffer. */
enum { LENT_BUFFER_GROUP = 0, LENT_BUFFER_COUNT = 128 };

/* Embedded in whatever waits for a request. `run` gets the result and flags of its CQE. */
struct completion {
    void (*run)(struct completion *completion, int result, unsigned flags);
};

struct pipe {
    int read_end;
    int write_end;
    int64_t capacity_bytes;
};

struct ring {
    struct backend backend;
    struct io_uring uring;
    bool is_set_up;
    struct io_uring_buf_ring *lendable;
    uint8_t *lent_bytes;
    struct completion gathering_due;
    struct __kernel_timespec gathering_deadline;
    VECTOR(struct pipe) spare_pipes;
    LIST_HEAD(, zero_copy) zero_copies; /* sends whose pages the kernel still reads */
};

static inline struct ring *ring_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct ring, backend);
}

/*
 * Returns the first of `count` SQEs that will be submitted together, as linked requests must be.
 * Take the others with io_uring_get_sqe.
 */
struct io_uring_sqe *ring_entries(struct ring *ring, unsigned count);

static inline struct io_uring_sqe *ring_entry(struct ring *ring)
{
    return ring_entries(ring, 1);
}

/* An SQE's user data is NULL, a `struct completion`, or a value with these tags in its low bits. */
enum {
    RING_DISK_TAG = 1 << 0,   /* the rest is a disk operation */
    RING_CLOSE_TAG = 1 << 1,  /* the rest is a descriptor, shifted */
    RING_PAUSED_TAG = 1 << 2, /* with either: this is the pause before another attempt */
    RING_TAG_BITS = 3,
};

void ring_start_disk(struct disk *disk, struct disk_operation *operation);
void ring_close_later(struct disk *disk, int file);
/* Takes the completion of an entry that has a tag. */
void disk_take_completion(struct ring *ring, uint64_t user_data, int result);

/*
 * Starts a short timeout, which completes with `user_data`. Call it when the kernel has cancelled a
 * request for lack of a worker thread, and retry the request on that completion.
 */
void ring_wait_for_worker(struct ring *ring, uint64_t user_data);

/* Gives a provided buffer back to the kernel. */
void ring_return_buffer(struct ring *ring, unsigned id);

/* Frees the spare pipes, and the buffers of unfinished zero-copy sends, once the ring is closed. */
void send_release_resources(struct ring *ring);
