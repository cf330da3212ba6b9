/*
 * One thread's epoll instance, and what the files of this backend share.
 *
 * A socket's system calls are made on the thread itself, when they are likely to succeed. Calls on
 * files can always block, so they go to pools of worker threads. Either way the completion runs
 * from `wait`, just as it does with io_uring.
 */
#pragma once

#include "kernel/socket.h"
#include "pool.h"

/* A system call that the reactor will make in its next wait, or once a descriptor is ready. */
struct ready_call {
    /* `failure` is 0, or a negative errno value if the descriptor could not be watched. */
    void (*run)(struct ready_call *call, int failure);
    int failure;
    STAILQ_ENTRY(ready_call) link;
};

/* What is known of reading from a descriptor, or of writing to it. */
struct direction {
    /* The last call showed that another would have to wait, and epoll has reported nothing since.
     */
    bool would_block;
    struct ready_call *waiting;
};

/* The reactor's view of one descriptor. All zeroes is one that it does not watch yet. */
struct readiness {
    uint32_t watched_events;
    bool has_ended; /* the peer has closed, or there is an error */
    struct direction in, out;
};

struct reactor {
    struct mailbox finished_jobs;
    struct backend backend;
    int set;   /* the epoll instance */
    int bell;  /* an eventfd, to which other threads write to end a wait */
    int alarm; /* a timerfd, because epoll_wait takes only whole milliseconds */
    int64_t alarm_ns;
    STAILQ_HEAD(ready_calls, ready_call) ready;

    /* Sends have their own workers, so that consumers never keep a commit waiting for one. */
    struct worker_pool disk_workers, send_workers;

    struct readiness gathering;
    struct ready_call gathering_due;
    int64_t gathering_deadline_ns; /* INT64_MAX if there is none */
};

static inline struct reactor *reactor_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct reactor, backend);
}

/* Has the next wait make the call, without sleeping first. */
void reactor_call_soon(struct reactor *reactor, struct ready_call *call, int failure);
/* Has the call made as soon as it may not block. `direction` is one of the two in `readiness`. */
void reactor_call_when_ready(struct reactor *reactor, int descriptor, struct readiness *readiness,
                             struct direction *direction, struct ready_call *call);
/* Stops watching for input, so that it no longer ends a wait. */
void reactor_ignore_input(struct reactor *reactor, int descriptor, struct readiness *readiness);
/* Call it before closing a descriptor. */
void reactor_forget(struct reactor *reactor, int descriptor, const struct readiness *readiness);

/* disk.c */
void reactor_start_disk(struct disk *disk, struct disk_operation *operation);
void reactor_close_later(struct disk *disk, int file);

/* socket.c */
struct reactor_socket {
    struct socket common;
    struct readiness readiness;
    struct ready_call input, output;
    struct worker_job file_job;
    int64_t file_sent_bytes;
    int file_failure;
};

struct reactor_listener {
    struct kernel_listener common;
    struct readiness readiness;
    struct ready_call input;
    VECTOR(struct stream_open *) accepts;
};

void reactor_accept(struct kernel_listener *listener, struct stream_open *open);
void reactor_connect(struct socket *socket);
void reactor_receive(struct socket *socket);
void reactor_send(struct socket *socket);
void reactor_forget_socket(struct socket *socket);
void reactor_forget_listener(struct kernel_listener *listener);
