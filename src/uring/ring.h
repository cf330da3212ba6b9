/*
 * One thread's io_uring, and what the files of this backend share. Once ring_enter has been called,
 * only that thread may use the ring.
 */
#pragma once

#include "millrace/base/vector.h"
#include "millrace/io/io.h"

#include <liburing.h>
#include <sys/queue.h>

/* A shard's provided buffers. The kernel picks one for each receive that brings no buffer. */
enum { LENT_BUFFER_GROUP = 0, LENT_BUFFER_COUNT = 128, LENT_BUFFER_BYTES = 16 * KIB };

/* Embedded in whatever waits for a request. `run` gets the result and flags of its CQE. */
struct completion {
    void (*run)(struct completion *completion, int result, unsigned flags);
};

#define THREAD_LIMIT_ADVICE \
    "Raise `ulimit -u`, or TasksMax= under systemd, or the container's limit on processes"

struct pipe {
    int read_end;
    int write_end;
    int64_t capacity_bytes;
};

/* The sockets whose receives may wait, and how busy they have been. See gather.c. */
struct gathering {
    int set; /* an epoll instance; -1 unless the ring is a shard's */
    struct completion due;
    struct __kernel_timespec deadline;
    int64_t period_ns;
    int64_t period;      /* the number of the one in which the set was last read */
    double arrival_rate; /* for each period, as a moving average */
};

struct ring {
    struct io io;
    struct disk disk;
    struct network network;
    struct io_uring uring;
    bool is_shard;
    bool is_abandoned; /* its thread has ended, and no other may submit */
    struct io_uring_buf_ring *lendable;
    uint8_t *lent_bytes;
    struct gathering gathering;
    int64_t next_warning_ns;
    VECTOR(struct pipe) spare_pipes;
    LIST_HEAD(, zero_copy) zero_copies; /* sends whose pages the kernel still reads */
};

/* Prepares the ring on any thread; the one that will own it then calls ring_enter. */
MUST_CHECK bool ring_open(struct ring *ring, bool is_shard, struct error *error);
void ring_enter(struct ring *ring, const cpu_set_t *worker_cpus);
/* Call it straight after ring_enter. False if the kernel could not start a shard's workers. */
MUST_CHECK bool ring_await_workers(struct ring *ring);
void ring_close(struct ring *ring);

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

/* disk.c: takes the completion of an entry that has a tag. */
void disk_take_completion(struct ring *ring, uint64_t user_data, int result);

/* Logs that the process has met a limit. A ring does so at most once a minute. */
void ring_warn_of_limit(struct ring *ring, const char *message);
/*
 * Starts a short timeout, which completes with `user_data`. Call it when the kernel has cancelled a
 * request for lack of a worker thread, and retry the request on that completion.
 */
void ring_wait_for_worker(struct ring *ring, uint64_t user_data);

/* Gives a provided buffer back to the kernel. */
void ring_return_buffer(struct ring *ring, unsigned id);

int mapping_inspect(struct disk *disk, int file, int64_t size, int64_t position,
                    void (*visit)(void *, struct slice), void *argument);

extern const struct disk uring_disk;
extern const struct network uring_network;
/* Frees the spare pipes, and the buffers of unfinished zero-copy sends, once the ring is closed. */
void send_release_resources(struct ring *ring);
