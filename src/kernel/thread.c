/*
 * Pairs a backend with a loop and a thread. The creating thread opens the backend, and the thread
 * that will run the loop enters it.
 */
#include "millrace/kernel/thread.h"
#include "backend.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

/* About a tenth of a contended CPU: little, but enough that it never stands still. */
enum { BACKGROUND_NICENESS = 10 };

struct kernel_thread {
    struct backend *backend;
    struct thread_options options;
    struct loop *loop;
    pthread_t id;
    bool running;
    sem_t entered; /* the new thread posts it once it has set has_workers */
    bool has_workers;
};

struct kernel_thread *kernel_thread_create(const struct thread_options *options,
                                           struct error *error)
{
    const struct backend_calls *calls = options->uses_io_uring ? &uring_calls : &epoll_calls;
    struct backend *backend = calls->open(options->is_shard, error);

    if (backend == NULL)
        return NULL;

    struct kernel_thread *thread = NEW(struct kernel_thread);

    thread->backend = backend;
    thread->options = *options;
    sem_init(&thread->entered, 0, 0);
    thread->loop = loop_create(&backend->io);
    return thread;
}

struct loop *kernel_thread_loop(const struct kernel_thread *thread)
{
    return thread->loop;
}

void kernel_thread_enter(struct kernel_thread *thread)
{
    if (thread->options.is_shard || thread->options.is_background)
        memory_use_own_arena();
    /* On Linux, nice affects only the calling thread, and lowers its disk priority too. */
    if (thread->options.is_background)
        (void)!nice(BACKGROUND_NICENESS);
    thread->backend->calls->enter(thread->backend, &thread->options.worker_cpus);
}

static void *run(void *argument)
{
    struct kernel_thread *thread = argument;

    pthread_setname_np(pthread_self(), thread->options.name);
    kernel_thread_enter(thread);
    thread->has_workers = thread->backend->calls->await_workers(thread->backend);
    sem_post(&thread->entered);
    if (thread->has_workers)
        loop_run(thread->loop);
    thread->backend->is_abandoned = true;
    return NULL;
}

bool kernel_thread_start(struct kernel_thread *thread, struct error *error)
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
           error_set(error, "cannot start the worker threads of %s. " THREAD_LIMIT_ADVICE,
                     thread->options.name);
}

void kernel_thread_join(struct kernel_thread *thread)
{
    if (thread->running)
        pthread_join(thread->id, NULL);
    thread->running = false;
}

void kernel_thread_destroy(struct kernel_thread *thread)
{
    CHECK(!thread->running);
    loop_destroy(thread->loop);
    thread->backend->calls->close(thread->backend);
    sem_destroy(&thread->entered);
    free(thread);
}
