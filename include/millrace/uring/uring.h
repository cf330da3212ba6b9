/* The io interface on Linux: io_uring, kernel TCP and real files. */
#pragma once

#include "millrace/loop/loop.h"

#include <sched.h>

/* A loop on a ring of its own, and the thread that runs it. */
struct uring_thread;

struct uring_options {
    char name[16];
    /* Does file and network I/O through the ring, and gets an allocator arena. */
    bool is_shard;
    /* Runs at a low priority, and so gets an arena too, lest others wait for its locks. */
    bool is_background;
    cpu_set_t cpus;        /* where the thread may run */
    cpu_set_t worker_cpus; /* where the kernel's workers for its ring may run */
};

/* Returns NULL on failure; where io_uring is blocked, the error gives the fix. */
struct uring_thread *uring_thread_create(const struct uring_options *options, struct error *error);

struct loop *uring_thread_loop(const struct uring_thread *thread);

/*
 * Runs the loop on a new thread. Until then the creator may set timers and send it messages.
 * It fails for a shard that cannot get its kernel workers, which could never write.
 */
MUST_CHECK bool uring_thread_start(struct uring_thread *thread, struct error *error);

/* Instead of a new thread, makes the calling one the loop's owner, to take turns by itself. */
void uring_thread_enter(struct uring_thread *thread);

/* Waits until the loop has stopped, if it was started. */
void uring_thread_join(struct uring_thread *thread);

/* Only after every thread that may wake this one has been joined. */
void uring_thread_destroy(struct uring_thread *thread);
