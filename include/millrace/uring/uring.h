/*
 * The io interface on Linux: io_uring, kernel TCP and real files. Each thread has a ring of its
 * own, and the kernel refuses submissions to it from any other thread.
 */
#pragma once

#include "millrace/loop/loop.h"

#include <sched.h>

/* A loop on a ring of its own, and the thread that runs it. */
struct uring_thread;

struct uring_options {
    char name[16];
    /* Does file and network I/O through the ring, and gets an allocator arena. */
    bool is_shard;
    /*
     * Runs at a low priority. It gets its own allocator arena too, so that no other thread waits
     * for a lock that it holds.
     */
    bool is_background;
    cpu_set_t cpus;        /* where the thread may run */
    cpu_set_t worker_cpus; /* where the kernel's workers for its ring may run */
};

/* Returns NULL on failure; where io_uring is blocked, the error gives the fix. */
struct uring_thread *uring_thread_create(const struct uring_options *options, struct error *error);

struct loop *uring_thread_loop(const struct uring_thread *thread);

/*
 * Runs the loop on a new thread. Until then, the creator may set its timers and send it messages.
 * For a shard, this fails if the kernel cannot start the ring's worker threads, without which the
 * shard could never write.
 */
MUST_CHECK bool uring_thread_start(struct uring_thread *thread, struct error *error);

/* Makes the calling thread the loop's owner, in place of a new thread. The caller runs the loop. */
void uring_thread_enter(struct uring_thread *thread);

/* Waits until the loop has stopped, if it was started. */
void uring_thread_join(struct uring_thread *thread);

/* Call it only after every thread that might wake this one has been joined. */
void uring_thread_destroy(struct uring_thread *thread);
