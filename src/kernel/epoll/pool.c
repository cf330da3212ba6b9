/*
 * The worker that went idle last is woken first. So a light load keeps to one thread, whose stack
 * and kernel state are still in the CPU's cache.
 */
#include "pool.h"

#include <signal.h>

enum { GROWTH_RETRY_SECONDS = 1 };

void worker_pool_init(struct worker_pool *pool, struct backend *backend,
                      struct mailbox *finished_jobs)
{
    *pool = (struct worker_pool){.backend = backend, .finished_jobs = finished_jobs};
    pthread_mutex_init(&pool->lock, NULL);
    STAILQ_INIT(&pool->queue);
}

static void run_job(struct worker_pool *pool, struct worker_job *job)
{
    struct io *io = &pool->backend->io;
    bool has_completion = job->done != NULL;

    job->work(job);
    /* Unlike io_uring's, this backend's `wake` may be called by any thread. */
    if (has_completion && mailbox_put(pool->finished_jobs, &job->finished))
        io->wake(io, io);
}

/* Returns NULL once the pool is closing and its queue is empty. */
static struct worker_job *await_job(struct worker *worker)
{
    struct worker_pool *pool = worker->pool;

    pthread_mutex_lock(&pool->lock);
    while (STAILQ_EMPTY(&pool->queue) && !pool->is_closing) {
        SLIST_INSERT_HEAD(&pool->idle_workers, worker, link);
        worker->is_idle = true;
        while (worker->is_idle && !pool->is_closing)
            pthread_cond_wait(&worker->woken, &pool->lock);
    }

    struct worker_job *job = STAILQ_FIRST(&pool->queue);

    if (job != NULL)
        STAILQ_REMOVE_HEAD(&pool->queue, link);
    pthread_mutex_unlock(&pool->lock);
    return job;
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    struct worker_job *job;
    sigset_t broken_pipe;

    pthread_setname_np(pthread_self(), "io-worker");
    /* sendfile has no flag like MSG_NOSIGNAL. */
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, NULL);
    while ((job = await_job(worker)) != NULL)
        run_job(worker->pool, job);
    return NULL;
}

bool worker_pool_grow(struct worker_pool *pool)
{
    CHECK(pool->worker_count < WORKERS_MAX);

    struct worker *worker = &pool->workers[pool->worker_count];
    pthread_attr_t attributes;

    *worker = (struct worker){.pool = pool, .woken = PTHREAD_COND_INITIALIZER};
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof(pool->cpus), &pool->cpus);

    bool is_started = pthread_create(&worker->id, &attributes, run_worker, worker) == 0;

    pthread_attr_destroy(&attributes);
    pool->worker_count += is_started;
    return is_started;
}

static void try_to_grow(struct worker_pool *pool)
{
    int64_t now_ns = pool->backend->io.monotonic_ns(&pool->backend->io);

    if (now_ns >= pool->next_growth_ns && !worker_pool_grow(pool))
        pool->next_growth_ns = now_ns + GROWTH_RETRY_SECONDS * NS_PER_SECOND;
}

void worker_pool_submit(struct worker_pool *pool, struct worker_job *job)
{
    CHECK(!pool->backend->is_abandoned);
    if (pool->worker_count == 0)
        try_to_grow(pool);
    /* A broker's shards never come here, since they start with workers. */
    if (pool->worker_count == 0) {
        struct disk *disk = &pool->backend->disk;
        COUNT_CALL(disk);

        run_job(pool, job);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->queue, job, link);

    struct worker *idle = SLIST_FIRST(&pool->idle_workers);

    if (idle != NULL) {
        SLIST_REMOVE_HEAD(&pool->idle_workers, link);
        idle->is_idle = false;
    }
    pthread_mutex_unlock(&pool->lock);
    if (idle != NULL)
        pthread_cond_signal(&idle->woken);
    else if (pool->worker_count < WORKERS_MAX)
        try_to_grow(pool);
}

void worker_jobs_finish(struct mailbox *finished_jobs)
{
    struct message *message = mailbox_take(finished_jobs);

    while (message != NULL) {
        struct worker_job *job = CONTAINER_OF(message, struct worker_job, finished);

        message = message->next;
        job->done(job);
    }
}

void worker_pool_free(struct worker_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->is_closing = true;
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->worker_count; i++) {
        pthread_cond_signal(&pool->workers[i].woken);
        pthread_join(pool->workers[i].id, NULL);
        pthread_cond_destroy(&pool->workers[i].woken);
    }
    pthread_mutex_destroy(&pool->lock);
}
