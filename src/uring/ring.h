/* One thread's io_uring, and what the parts of this backend share. */
#pragma once

#include "millrace/base/vector.h"
#include "millrace/io/io.h"

#include <liburing.h>
#include <sys/queue.h>

enum { LENT_BUFFER_GROUP = 0, LENT_BUFFER_COUNT = 128, LENT_BUFFER_BYTES = 16 * KIB };

struct completion {
    void (*run)(struct completion *completion, int result, unsigned flags);
};

#define THREAD_LIMIT_CURE \
    "Raise `ulimit -u`, or TasksMax= under systemd, or the container's limit on processes"

struct pipe {
    int read_end;
    int write_end;
    int64_t capacity_bytes;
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

/* Entries that reach the kernel together, as a link needs. Take the rest with io_uring_get_sqe. */
struct io_uring_sqe *ring_entries(struct ring *ring, unsigned count);

static inline struct io_uring_sqe *ring_entry(struct ring *ring)
{
    return ring_entries(ring, 1);
}

/* An entry's user data is NULL, a `struct completion`, or a value with these flags in its low bits.
 */
enum {
    RING_DISK_TAG = 1 << 0,   /* the rest is a disk operation */
    RING_CLOSE_TAG = 1 << 1,  /* the rest is a descriptor, shifted */
    RING_PAUSED_TAG = 1 << 2, /* beside either: the entry is the pause before another attempt */
    RING_TAG_BITS = 3,
};

/* disk.c: takes the completion of an entry that has a tag. */
void disk_take_completion(struct ring *ring, uint64_t user_data, int result);

/* Logs that the process has met a limit. A ring does so at most once a minute. */
void ring_warn_of_limit(struct ring *ring, const char *message);
/* After a request was cancelled for want of a worker thread: completes when it is time to retry. */
void ring_wait_for_worker(struct ring *ring, uint64_t user_data);

void ring_return_buffer(struct ring *ring, unsigned id);

int mapping_inspect(struct disk *disk, int file, int64_t size, int64_t position,
                    void (*visit)(void *, struct slice), void *argument);

extern const struct disk uring_disk;
extern const struct network uring_network;
void send_release_resources(struct ring *ring);
