/*
 * A simulated machine. It implements the io interface over simulated media, and runs any number of
 * loops in one real thread, in a seeded order and on a simulated clock. It also checks that the
 * code under test keeps to the disk interface's rules.
 *
 * A crash saves a copy of the media at that instant: the crash image. The loops run on against the
 * original, so that they can be stopped and freed. Nothing that they do after the crash counts.
 */
#pragma once

#include "media.h"
#include "millrace/loop/loop.h"

/* A chance of n means once in n times, and 0 means never. */
struct faults {
    int64_t short_write_chances;
    int64_t failed_flush_chances;
    int64_t capacity_bytes;
    bool is_hung; /* no asynchronous operation completes */
    /* What is in the page cache: anything at random, everything, or what was read asynchronously.
     */
    enum { PAGE_CACHE_RANDOM, PAGE_CACHE_WARM, PAGE_CACHE_COLD } page_cache;

    /* These break the disk's promises, to show that the tests would notice. */
    bool ignore_flushes;        /* asynchronous flushes, which acknowledgements wait for */
    bool ignore_durable_writes; /* treat them as ordinary ones */
    bool ignore_folder_syncs;
    bool ignore_locks;
    bool ignore_draft_flushes; /* of the files that compaction swaps in */
};

struct descriptor {
    int node; /* the inode's number, or -1 if the descriptor is free */
    int flags;
    bool is_draft; /* a segment that compaction is writing */
};

/* An asynchronous disk operation that is in flight. */
struct disk_request {
    struct disk_operation *operation;
    struct thread *thread;
    int node;
    int64_t due_ns;
    int64_t sequence;     /* of the latest change when it began; a flush covers no later one */
    struct buffer *bytes; /* a write's, as they were when it began */
};

/* A part of a file that is in a cold page cache. */
struct cached_range {
    int node;
    int64_t start;
    int64_t end;
};

/* Anything else that is to complete on a thread, such as a receive. */
struct scheduled_event {
    struct thread *thread;
    int64_t due_ns;
    void (*run)(void *argument);
    void *argument;
};

/* A simulated thread, which runs one loop. */
struct thread {
    struct io io;
    struct disk disk;
    struct machine *machine;
    struct loop *loop;
    int64_t slowness_ns;
    int64_t busy_until_ns;
    int64_t blocked_until_ns; /* in a call that takes time */
};

struct machine {
    struct rng *rng;
    struct media media;
    struct faults faults;
    int64_t now_ns;
    VECTOR(struct thread *) threads;
    VECTOR(struct descriptor) descriptors;
    VECTOR(struct disk_request) disk_requests;
    VECTOR(struct scheduled_event) events;
    VECTOR(struct cached_range) cached_ranges;

    int64_t calls_until_crash; /* counts disk calls; 0 is never */
    bool crashed;
    struct media crash_image;

    int64_t failed_flushes;
    int64_t refused_writes;
    int64_t calls;
    int64_t reads;
    int64_t read_bytes;
    int64_t waiting_reads; /* blocking ones that missed a cold page cache */
};

/* Takes ownership of the media. */
void machine_init(struct machine *machine, struct rng *rng, struct media media,
                  struct faults faults, int64_t now_ns);
/* Frees the machine and returns its media, or the crash image if it has crashed. */
struct media machine_finish(struct machine *machine);

/* After each turn the loop is busy for up to `slowness_ns`. */
struct loop *machine_add_loop(struct machine *machine, int64_t slowness_ns);
/* Gives one loop a turn, or moves the clock to the next event, but not past the limit. */
void machine_step(struct machine *machine, int64_t limit_ns);
/*
 * These two let several machines share a clock. The first gives a turn to one thread that is due,
 * and returns it, or NULL if none is. The second says when the next one will be due.
 */
struct thread *machine_take_turn(struct machine *machine);
int64_t machine_next_turn_ns(const struct machine *machine);
void machine_crash(struct machine *machine);

static inline int64_t machine_wall_ms(const struct machine *machine)
{
    return 1700000000000 + machine->now_ns / NS_PER_MS;
}

/* disk.c */
extern const struct disk simulated_disk;
void disk_complete(struct machine *machine, struct disk_request request);
