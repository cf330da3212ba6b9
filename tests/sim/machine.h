/*
 * A simulated machine: the io interface over simulated media, and any number of loops that one
 * thread runs in a seeded order on a simulated clock. It checks the disk's contract as it goes.
 *
 * A crash takes a copy of the media at that instant. The loops run on, against the original, so
 * that they can be stopped and freed; whatever they do after the crash does not count.
 */
#pragma once

#include "media.h"
#include "millrace/loop/loop.h"

/* Chances are "one in so many", and 0 is never. */
struct faults {
    int64_t short_write_chances;
    int64_t failed_flush_chances;
    int64_t capacity_bytes;
    bool is_hung; /* no asynchronous operation completes */

    /* These break the disk's promises, to show that the tests would notice. */
    bool ignore_flushes; /* the asynchronous ones, on which acknowledgements wait */
    bool ignore_folder_syncs;
    bool ignore_locks;
    bool ignore_draft_flushes; /* of the files that compaction swaps in */
};

struct descriptor {
    int node; /* -1: free */
    int flags;
    bool is_draft;
};

struct flight {
    struct disk_operation *operation;
    struct thread *thread;
    int node;
    int64_t due_ns;
    int64_t sequence;     /* the latest change when it began */
    struct buffer *bytes; /* a write's, as they were when it began */
};

/* Anything else that is to complete on a thread, such as a receive. */
struct happening {
    struct thread *thread;
    int64_t due_ns;
    void (*run)(void *argument);
    void *argument;
};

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
    struct dice *dice;
    struct media media;
    struct faults faults;
    int64_t now_ns;
    VECTOR(struct thread *) threads;
    VECTOR(struct descriptor) descriptors;
    VECTOR(struct flight) flights;
    VECTOR(struct happening) happenings;

    int64_t calls_until_crash; /* counts disk calls; 0 is never */
    bool crashed;
    struct media wreck;

    int64_t failed_flushes;
    int64_t refused_writes;
    int64_t calls;
    int64_t reads;
    int64_t read_bytes;
};

/* Takes the media. */
void machine_init(struct machine *machine, struct dice *dice, struct media media,
                  struct faults faults, int64_t now_ns);
/* Returns the media: as they were at the crash, if there was one. */
struct media machine_finish(struct machine *machine);

/* After each turn the loop is busy for up to `slowness_ns`. */
struct loop *machine_add_loop(struct machine *machine, int64_t slowness_ns);
/* Gives one loop a turn, or moves the clock to the next event, but not past the limit. */
void machine_step(struct machine *machine, int64_t limit_ns);
/* For several machines on one clock: a turn if a loop is due, or NULL; and when the next one is. */
struct thread *machine_take_turn(struct machine *machine);
int64_t machine_next_turn_ns(const struct machine *machine);
void machine_crash(struct machine *machine);

static inline int64_t machine_wall_ms(const struct machine *machine)
{
    return 1700000000000 + machine->now_ns / NS_PER_MS;
}

/* disk.c */
extern const struct disk simulated_disk;
void disk_complete(struct machine *machine, struct flight flight);
