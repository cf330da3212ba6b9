/*
 * Creates and runs the broker's threads, each with its own backend and event loop. Only the main
 * thread may call these.
 */
#pragma once

#include "millrace/broker/broker.h"
#include "millrace/kernel/thread.h"

struct threads {
    bool uses_io_uring;
    struct kernel_thread *main;  /* the calling thread, which never takes a turn */
    struct kernel_thread *admin; /* for the HTTP server's thread to enter; NULL without one */
    struct loop *control;
    struct loop *hasher; /* for PLAIN passwords; the control loop if no listener takes them */
    struct loop *slow_validator;
    struct loop *store_loops[STORE_LOOP_COUNT]; /* without etcd, all are the control loop */
    struct shard_loops *loops;                  /* by shard */
    VECTOR(struct kernel_thread *) all;         /* those that threads_start starts */
};

/* Sets up the backends and loops, but starts no thread. Call threads_destroy even after a failure.
 */
MUST_CHECK bool threads_create(struct threads *threads, const struct config *config,
                               struct error *error);
MUST_CHECK bool threads_start(struct threads *threads, struct error *error);
/* Waits for every thread. Their loops must have been told to stop. */
void threads_join(struct threads *threads);
void threads_destroy(struct threads *threads);
