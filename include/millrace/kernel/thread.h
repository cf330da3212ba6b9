/*
 * The io interface on Linux, with kernel TCP and real files. It has two backends, which give the
 * same guarantees: io_uring, and the slower epoll, which works wherever io_uring is not allowed.
 */
#pragma once

#include "millrace/loop/loop.h"

#include <sched.h>

/* A loop on a backend of its own, and the thread that runs it. */
struct kernel_thread;

struct thread_options {
    char name[16];
    /* If not, it uses epoll. Loops that send each other messages must agree on this. */
    bool uses_io_uring;
    /* Does file and network I/O without waiting, and gets an allocator arena. */
    bool is_shard;
    /*
     * Runs at a low priority. It gets its own allocator arena too, so that no other thread waits
     * for a lock that it holds.
     */
    bool is_background;
    cpu_set_t cpus;        /* where the thread may run */
    cpu_set_t worker_cpus; /* where the threads that wait for the disk on its behalf may run */
};

/* Returns NULL on failure; where io_uring is blocked, the error gives the fix. */
struct kernel_thread *kernel_thread_create(const struct thread_options *options,
                                           struct error *error);

struct loop *kernel_thread_loop(const struct kernel_thread *thread);

/*
 * Runs the loop on a new thread. Until then, the creator may set its timers and send it messages.
 * For a shard, this fails if its first worker threads cannot start, without which the
 * shard could never write.
 */
MUST_CHECK bool kernel_thread_start(struct kernel_thread *thread, struct error *error);

/* Makes the calling thread the loop's owner, in place of a new thread. The caller runs the loop. */
void kernel_thread_enter(struct kernel_thread *thread);

/* Waits until the loop has stopped, if it was started. */
void kernel_thread_join(struct kernel_thread *thread);

/* Call it only after every thread that might wake this one has been joined. */
void kernel_thread_destroy(struct kernel_thread *thread);
