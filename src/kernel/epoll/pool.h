/*
 * Threads that make blocking calls for one loop. A pool adds a worker whenever a job finds none
 * idle, up to WORKERS_MAX. Only the loop's thread may call these functions.
 */
#pragma once

#include "kernel/backend.h"
#include "millrace/loop/mailbox.h"

#include <pthread.h>
#include <sys/queue.h>

struct worker_job {
    void (*work)(struct worker_job *job); /* runs on a worker */
    /* Runs on the loop afterwards. If it is NULL, the job belongs to `work`, which may free it. */
    void (*done)(struct worker_job *job);
    STAILQ_ENTRY(worker_job) link;
    struct message finished;
};

struct worker {
    struct worker_pool *pool;
    pthread_t id;
    pthread_cond_t woken;
    bool is_idle;
    SLIST_ENTRY(worker) link;
};

struct worker_pool {
    struct backend *backend;
    struct mailbox *finished_jobs;
    cpu_set_t cpus;
    struct worker workers[WORKERS_MAX];
    size_t worker_count;
    int64_t next_growth_ns; /* after a failure to add a worker, none is added before this */

    /* The lock guards what follows, and each worker's `is_idle`. */
    pthread_mutex_t lock;
    STAILQ_HEAD(, worker_job) queue;
    SLIST_HEAD(, worker) idle_workers;
    bool is_closing;
};

void worker_pool_init(struct worker_pool *pool, struct backend *backend,
                      struct mailbox *finished_jobs);
/* Waits until the jobs have been worked on. Their `done` is not called. */
void worker_pool_free(struct worker_pool *pool);

/* Adds a worker. Returns false if the thread cannot start. */
MUST_CHECK bool worker_pool_grow(struct worker_pool *pool);
/* Jobs begin in this order. If the pool has no worker and cannot start one, the caller works. */
void worker_pool_submit(struct worker_pool *pool, struct worker_job *job);

/* Calls `done` for each job that has finished. */
void worker_jobs_finish(struct mailbox *finished_jobs);
