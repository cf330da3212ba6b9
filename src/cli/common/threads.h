/* The broker's threads: each shard pinned to its CPU, its helpers, and the control thread. */
#pragma once

#include "millrace/broker/broker.h"
#include "millrace/uring/uring.h"

struct threads {
    struct uring_thread *main;  /* the calling thread, which only sends */
    struct uring_thread *admin; /* for the HTTP server's thread to enter; NULL without one */
    struct loop *control;
    struct loop *hasher;
    struct loop *slow_validator;
    struct loop *store_loops[STORE_LOOP_COUNT];
    struct shard_loops *loops;
    VECTOR(struct uring_thread *) all;
};

/* Sets up the rings and loops. After a failure too, call threads_destroy. */
MUST_CHECK bool threads_create(struct threads *threads, const struct config *config,
                               struct error *error);
MUST_CHECK bool threads_start(struct threads *threads, struct error *error);
void threads_join(struct threads *threads);
void threads_destroy(struct threads *threads);
