/*
 * The interface to files and folders. A result is a byte count, a descriptor or 0, or a negative
 * errno value on failure.
 *
 * Three things are sure to survive a power loss:
 * - a write, allocation or truncation that had completed before a successful flush of its file
 *   began;
 * - the bytes that a durable write reports as written, but no earlier write to the same file;
 * - a created, renamed or removed name whose folder was synced afterwards.
 *
 * Anything else may be kept, dropped or torn, in any order.
 */
#pragma once

#include "millrace/base/slice.h"

#include <stdatomic.h>
#include <sys/uio.h>

/* Direct I/O takes addresses, positions and sizes in whole blocks. */
#define DISK_BLOCK_BYTES ((int64_t)4096)

enum disk_open_flags {
    DISK_READ = 0,
    DISK_WRITE = 1 << 0,
    DISK_CREATE = 1 << 1,
    DISK_DIRECT = 1 << 2,   /* bypass the page cache, if the filesystem can */
    DISK_LOCK = 1 << 3,     /* wait for the file's lock, and hold it while any write is in flight */
    DISK_TRY_LOCK = 1 << 4, /* the same, but fail with -EWOULDBLOCK instead of waiting */
    DISK_IN_ORDER = 1 << 5, /* it will be read sequentially, so read further ahead */
    DISK_EVICT = 1 << 6,    /* drop the file from the page cache, whose copy may be bad */
    DISK_PRIVATE = 1 << 7,  /* if it is created, only its owner may read it, whatever the umask */
    /* Cache only the blocks that are read. The file may be taking direct writes after them. */
    DISK_NO_READ_AHEAD = 1 << 8,
};

struct disk_status {
    int64_t size_bytes;
    int64_t modified_ms;
};

struct disk_space {
    int64_t free_bytes;
    int64_t total_bytes;
};

/* Whether a broker's disks take writes. A later value is a worse one. */
enum disk_condition { DISK_HEALTHY, DISK_FULL, DISK_HUNG };

enum disk_action {
    DISK_ACTION_WRITE,
    DISK_ACTION_FLUSH,
    DISK_ACTION_ALLOCATE,
    DISK_ACTION_READ,
    /*
     * Brings a range into the page cache, for `inspect`. It reads one aligned step at a time, and
     * nothing beyond the range's last step.
     */
    DISK_ACTION_LOAD,
};

enum {
    DISK_LOAD_STEP_BYTES = 2 * MIB,
    DISK_LOAD_MIN_BYTES = 256 * KIB, /* a smaller load would waste most of what it read */
};

/* An asynchronous operation. It must stay in place, and its file open, until `done` is called. */
struct disk_operation {
    enum disk_action action;
    int file;
    int64_t position;          /* all but flush */
    int64_t size_bytes;        /* allocate, load */
    const struct iovec *parts; /* write and read, either of which may be short */
    unsigned part_count;
    bool is_durable; /* write: it completes only once its own bytes are flushed */
    void (*done)(struct disk_operation *operation, int64_t result);
    /* The disk never touches these two. The caller uses them to notice an operation that hangs. */
    bool is_in_flight;
    int64_t began;
    void *backend_state; /* only the disk touches this */
};

struct disk {
    /*
     * Incremented as each blocking call begins and again as it ends. Any thread may read it: a
     * value that stays odd and unchanged means that a call is stuck.
     */
    atomic_llong call_steps;

    /*
     * These two do not wait for the disk, so a shard may call them. Only the thread that owns the
     * disk may. Reads and loads are for helpers, as a filesystem may block to locate their blocks.
     */
    void (*start)(struct disk *disk, struct disk_operation *operation);
    /* The last close of a deleted file frees its blocks, which is too slow for a shard. */
    void (*close_later)(struct disk *disk, int file);

    /* The rest block, so they are for start-up and for helper threads. */
    int (*open)(struct disk *disk, const char *path, int flags);
    void (*close)(struct disk *disk, int file);
    /* Returns fewer bytes than `size` only at the end of the file. */
    int64_t (*read)(struct disk *disk, int file, void *bytes, int64_t size, int64_t position);
    /* Guesses whether a range can be read without waiting for the disk. True if it cannot tell. */
    bool (*is_cached)(struct disk *disk, int file, int64_t size, int64_t position);
    /*
     * Passes a range of the file to `visit` without copying it. If a byte cannot be read, `visit`
     * is abandoned at the moment that it touches that byte, and the call fails. So `visit` must not
     * hold a lock or memory that only it can release.
     */
    int (*inspect)(struct disk *disk, int file, int64_t size, int64_t position,
                   void (*visit)(void *argument, struct slice bytes), void *argument);
    /* Writes everything and returns 0, or fails. */
    int (*write)(struct disk *disk, int file, const void *bytes, int64_t size, int64_t position);
    int (*flush)(struct disk *disk, int file);
    /* Reserves zeroes up to `size`, growing the file if it is shorter. */
    int (*allocate)(struct disk *disk, int file, int64_t size);
    int (*truncate)(struct disk *disk, int file, int64_t size);
    int (*status)(struct disk *disk, int file, struct disk_status *status);

    /*
     * Returns 0 if a file or folder could be opened with `flags`, which is DISK_READ or DISK_WRITE.
     * With either flag, it fails with -EPERM for one that is immutable or append-only.
     */
    int (*access)(struct disk *disk, const char *path, int flags);
    int (*rename)(struct disk *disk, const char *from, const char *to);
    /* Removes a file or an empty folder. */
    int (*remove)(struct disk *disk, const char *path);
    int (*make_folder)(struct disk *disk, const char *path);
    int (*sync_folder)(struct disk *disk, const char *path);
    /* Visits each name but "." and "..", in no order. */
    int (*list)(struct disk *disk, const char *path, void (*visit)(void *, const char *name),
                void *argument);
    int (*space)(struct disk *disk, const char *path, struct disk_space *space);
};

static inline int64_t block_floor(int64_t position)
{
    return position & ~(DISK_BLOCK_BYTES - 1);
}

static inline int64_t block_ceiling(int64_t position)
{
    return block_floor(position + DISK_BLOCK_BYTES - 1);
}
