/*
 * What the two backends of `io` have in common. They differ only in how they run an operation
 * without making the thread wait: `uring/` gives it to io_uring, and `epoll/` waits for readiness
 * or gives it to a pool of threads. Once a thread has entered a backend, only that thread may use
 * it.
 */
#pragma once

#include "millrace/io/io.h"

#include <sched.h>

#define THREAD_LIMIT_ADVICE \
    "Raise `ulimit -u`, or TasksMax= under systemd, or the container's limit on processes"

enum {
    /* The size of the buffer that a stream lends to a receive that brings none. */
    LENT_BUFFER_BYTES = 16 * KIB,
    /* The most threads that do one loop's disk work at once, and likewise its sends from files. */
    WORKERS_MAX = 16,
};

struct socket;
struct kernel_listener;

/* The sockets whose receives may wait, and how busy they have been. See gather.c. */
struct gathering {
    int set;             /* an epoll instance; -1 unless the backend is a shard's */
    int64_t period_ns;   /* 0 until the first receive that may wait */
    int64_t period;      /* the number of the one in which the set was last read */
    double arrival_rate; /* for each period, as a moving average */
};

/* Each backend embeds this in a struct of its own. */
struct backend {
    struct io io;
    struct disk disk;
    struct network network;
    const struct backend_calls *calls;
    bool is_shard;
    bool is_abandoned; /* its thread has ended, and no other may start an operation */
    struct gathering gathering;
    int64_t next_warning_ns;
};

struct backend_calls {
    /* Any thread may open it. The one that will own it then enters it. Returns NULL on failure. */
    struct backend *(*open)(bool is_shard, struct error *error);
    void (*enter)(struct backend *backend, const cpu_set_t *worker_cpus);
    /* Call it straight after `enter`. It is false if a shard's first workers could not start. */
    bool (*await_workers)(struct backend *backend);
    void (*close)(struct backend *backend);

    /* These are as in `struct io` and `struct disk`. */
    void (*wait)(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument);
    void (*wake)(struct io *io, struct io *sleeper);
    void (*start_disk)(struct disk *disk, struct disk_operation *operation);
    void (*close_later)(struct disk *disk, int file);

    /* The sizes of the backend's own structs, which begin with the common ones and start zeroed. */
    size_t socket_bytes, listener_bytes;
    /* Each of these three starts what the socket's fields describe. */
    void (*connect)(struct socket *socket);
    void (*receive)(struct socket *socket);
    void (*send)(struct socket *socket);
    void (*accept)(struct kernel_listener *listener, struct stream_open *open);
    /* These are called just before a close. They may be NULL. */
    void (*forget_socket)(struct socket *socket);
    void (*forget_listener)(struct kernel_listener *listener);

    /* Each has gather_read_set called once: when the set has something to report, or at a time. */
    void (*watch_gathering)(struct backend *backend);
    void (*gather_at)(struct backend *backend, int64_t deadline_ns);
};

extern const struct backend_calls uring_calls, epoll_calls;

/* Returns 0 or a negative errno value. Call backend_free even after a failure. */
MUST_CHECK int backend_init(struct backend *backend, const struct backend_calls *calls,
                            bool is_shard);
void backend_free(struct backend *backend);

/* Logs that the process has met a limit. A backend does so at most once a minute. */
void backend_warn_of_limit(struct backend *backend, const char *message);

/* gather.c: starts the receives whose sockets have bytes, and asks to be called again. */
void gather_read_set(struct backend *backend);

/* files.c: the calls of the disk interface that block. */
extern const struct disk blocking_disk;

static inline struct disk *disk_count_step(struct disk **disk)
{
    atomic_fetch_add(&(*disk)->call_steps, 1);
    return *disk;
}

/* Every blocking call starts with this. It increments call_steps now, and again on return. */
#define COUNT_CALL(disk)                                                     \
    __attribute__((cleanup(disk_count_step), unused)) struct disk *counted = \
        disk_count_step(&(disk))

/* mapping.c */
int mapping_inspect(int file, int64_t size, int64_t position, void (*visit)(void *, struct slice),
                    void *argument);
/*
 * Maps a load's range, and returns the part that MADV_POPULATE_READ must then fault in. Its base is
 * NULL if there is no mapping. mapping_end_load unmaps it, and returns the load's result.
 */
struct iovec mapping_begin_load(struct disk_operation *load);
int mapping_end_load(const struct disk_operation *load, int result);
