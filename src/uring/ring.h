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
    VECTOR(struct pipe) spare_pipes;
    LIST_HEAD(, zero_copy) zero_copies; /* sends whose pages the kernel still reads */
};

/* Prepares the ring on any thread; the one that will own it then calls ring_enter. */
MUST_CHECK bool ring_open(struct ring *ring, bool is_shard, struct error *error);
void ring_enter(struct ring *ring, const cpu_set_t *worker_cpus);
void ring_close(struct ring *ring);

/* Entries that reach the kernel together, as a link needs. Take the rest with io_uring_get_sqe. */
struct io_uring_sqe *ring_entries(struct ring *ring, unsigned count);

static inline struct io_uring_sqe *ring_entry(struct ring *ring)
{
    return ring_entries(ring, 1);
}

/* An entry's user data is NULL, a `struct completion`, or a disk operation with this bit set. */
#define RING_DISK_TAG ((uint64_t)1)

void ring_return_buffer(struct ring *ring, unsigned id);

int mapping_inspect(struct disk *disk, int file, int64_t size, int64_t position,
                    void (*visit)(void *, struct slice), void *argument);

extern const struct disk uring_disk;
extern const struct network uring_network;
void send_release_resources(struct ring *ring);
