/* Only shards are pinned. Every other thread may run on any CPU that the process may use. */
#include "threads.h"

#include "millrace/base/logger.h"

#include <stdio.h>

static bool add_thread(struct threads *threads, struct thread_options options, const char *role,
                       int number, struct loop **loop, struct error *error)
{
    /* Linux allows a thread's name 15 characters. */
    snprintf(options.name, sizeof(options.name), "%.9s-%hu", role, (unsigned short)number);

    struct kernel_thread *thread = kernel_thread_create(&options, error);

    if (thread == NULL)
        return false;
    VECTOR_PUSH(&threads->all, thread);
    *loop = kernel_thread_loop(thread);
    return true;
}

static bool add_shard(struct threads *threads, struct thread_options unpinned, int index, int cpu,
                      struct error *error)
{
    static const char *const roles[HELPER_COUNT] = {[HELPER_READS] = "reads",
                                                    [HELPER_OPENS] = "opens",
                                                    [HELPER_CHECKPOINTS] = "checkpts",
                                                    [HELPER_CLEANING] = "cleaner"};
    struct shard_loops *loops = &threads->loops[index];
    struct thread_options pinned = unpinned;

    pinned.is_shard = true;
    CPU_ZERO(&pinned.cpus);
    CPU_SET(cpu, &pinned.cpus);

    bool ok = add_thread(threads, pinned, "shard", index, &loops->shard, error) &&
              add_thread(threads, unpinned, "validator", index, &loops->validator, error);

    for (int i = 0; i < HELPER_COUNT; i++) {
        unpinned.is_background = i == HELPER_CLEANING;
        ok = ok && add_thread(threads, unpinned, roles[i], index, &loops->helpers[i], error);
    }
    return ok;
}

static bool takes_plain_passwords(const struct config *config)
{
    for (size_t i = 0; i < config->listener_count; i++)
        if (config->listeners[i].security.mechanisms & 1U << MECHANISM_PLAIN)
            return true;
    return false;
}

static bool create_all(struct threads *threads, const struct config *config, bool uses_io_uring,
                       struct error *error)
{
    struct thread_options unpinned = {.uses_io_uring = uses_io_uring};

    *threads = (struct threads){.uses_io_uring = uses_io_uring,
                                .loops = NEW_ARRAY(struct shard_loops, config->shard_count)};
    CHECK(sched_getaffinity(0, sizeof(unpinned.cpus), &unpinned.cpus) == 0);
    unpinned.worker_cpus = unpinned.cpus;
    threads->main = kernel_thread_create(&unpinned, error);
    if (threads->main == NULL)
        return false;
    kernel_thread_enter(threads->main);

    bool ok = add_thread(threads, unpinned, "control", 0, &threads->control, error);

    for (int i = 0; i < STORE_LOOP_COUNT; i++) {
        threads->store_loops[i] = threads->control;
        if (config->etcd.endpoint_count > 0)
            ok = ok && add_thread(threads, unpinned, "etcd", i, &threads->store_loops[i], error);
    }
    threads->hasher = threads->control;
    if (takes_plain_passwords(config))
        ok = ok && add_thread(threads, unpinned, "hasher", 0, &threads->hasher, error);
    if (config->metrics.host != NULL)
        ok = ok && (threads->admin = kernel_thread_create(&unpinned, error)) != NULL;
    for (int i = 0; i < config->shard_count; i++)
        ok = ok && add_shard(threads, unpinned, i, config->shard_cpus[i], error);
    unpinned.is_background = true;
    return ok && add_thread(threads, unpinned, "slowvalid", 0, &threads->slow_validator, error);
}

/* io_uring may work for one ring and not for all of them, so the only fair trial is to open all. */
bool threads_create(struct threads *threads, const struct config *config, struct error *error)
{
    if (config->io_backend != IO_BACKEND_AUTO)
        return create_all(threads, config, config->io_backend == IO_BACKEND_IO_URING, error) ||
               error_wrap(error, "io.backend");

    struct threads trial;

    if (create_all(&trial, config, true, error)) {
        *threads = trial;
        return true;
    }
    logger_info("using epoll, which is as durable as io_uring but takes more CPU, because %s",
                error->text);
    threads_destroy(&trial);
    return create_all(threads, config, false, error);
}

bool threads_start(struct threads *threads, struct error *error)
{
    VECTOR_EACH(thread, &threads->all)
        if (!kernel_thread_start(*thread, error))
            return false;
    return true;
}

void threads_join(struct threads *threads)
{
    VECTOR_EACH(thread, &threads->all)
        kernel_thread_join(*thread);
}

void threads_destroy(struct threads *threads)
{
    VECTOR_EACH(thread, &threads->all)
        kernel_thread_destroy(*thread);
    if (threads->admin != NULL)
        kernel_thread_destroy(threads->admin);
    if (threads->main != NULL)
        kernel_thread_destroy(threads->main);
    VECTOR_FREE(&threads->all);
    free(threads->loops);
}
