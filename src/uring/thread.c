/*
 * Pairs a ring with a loop and a thread. The creating thread sets the ring up, disabled, and the
 * thread that will run the loop enables it, and so becomes its single issuer.
 */
#include "millrace/uring/uring.h"
#include "ring.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

/* About a tenth of a contended CPU: little, but enough that it never stands still. */
enum { BACKGROUND_NICENESS = 10 };

struct uring_thread {
    struct ring ring;
    struct uring_options options;
    struct loop *loop;
    pthread_t id;
    bool running;
    sem_t entered; /* the new thread posts it once it has set has_workers */
    bool has_workers;
};

struct uring_thread *uring_thread_create(const struct uring_options *options, struct error *error)
{
    struct uring_thread *thread = NEW(struct uring_thread);

    if (!ring_open(&thread->ring, options->is_shard, error)) {
        free(thread);
        return NULL;
    }
    thread->options = *options;
    sem_init(&thread->entered, 0, 0);
    thread->loop = loop_create(&thread->ring.io);
    return thread;
}

struct loop *uring_thread_loop(const struct uring_thread *thread)
{
    return thread->loop;
}

void uring_thread_enter(struct uring_thread *thread)
{
    if (thread->options.is_shard || thread->options.is_background)
        memory_use_own_arena();
    /* On Linux, nice affects only the calling thread, and lowers its disk priority too. */
    if (thread->options.is_background)
        (void)!nice(BACKGROUND_NICENESS);
    ring_enter(&thread->ring, &thread->options.worker_cpus);
}

static void *run(void *argument)
{
    struct uring_thread *thread = argument;

    pthread_setname_np(pthread_self(), thread->options.name);
    uring_thread_enter(thread);
    thread->has_workers = ring_await_workers(&thread->ring);
    sem_post(&thread->entered);
    if (thread->has_workers)
        loop_run(thread->loop);
    thread->ring.is_abandoned = true;
    return NULL;
}

bool uring_thread_start(struct uring_thread *thread, struct error *error)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof(cpu_set_t), &thread->options.cpus);

    int code = pthread_create(&thread->id, &attributes, run, thread);

    pthread_attr_destroy(&attributes);
    thread->running = code == 0;
    if (code == EAGAIN)
        return error_set(error, "cannot start thread %s. " THREAD_LIMIT_ADVICE,
                         thread->options.name);
    if (code != 0)
        return error_system(error, code, "cannot start thread %s", thread->options.name);
    CHECK(TEMP_FAILURE_RETRY(sem_wait(&thread->entered)) == 0);
    return thread->has_workers ||
           error_set(error, "io_uring cannot start the worker threads of %s. " THREAD_LIMIT_ADVICE,
                     thread->options.name);
}

void uring_thread_join(struct uring_thread *thread)
{
    if (thread->running)
        pthread_join(thread->id, NULL);
    thread->running = false;
}

void uring_thread_destroy(struct uring_thread *thread)
{
    CHECK(!thread->running);
    loop_destroy(thread->loop);
    ring_close(&thread->ring);
    sem_destroy(&thread->entered);
    free(thread);
}
