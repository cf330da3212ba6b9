/*
 * One thread's event loop. Shards, the control thread and helpers each run one, and only helpers
 * may block. In each turn it waits for I/O and handles the completions, fires the timers that are
 * due, runs messages from other loops and deferred tasks, and then gives time slices to long work
 * (scheduler.h).
 *
 * Only the loop's own thread may call these functions. Callers own their messages, timers and
 * tasks, so the loop allocates nothing for them, and each owner must bound their number.
 */
#pragma once

#include "millrace/base/timers.h"
#include "millrace/io/io.h"
#include "millrace/loop/mailbox.h"
#include "millrace/loop/scheduler.h"

#include <sys/queue.h>

struct loop;

/* Zero it and set `run` before first use. */
struct task {
    void (*run)(struct task *task);
    TAILQ_ENTRY(task) link;
    bool queued;
};

/* Runs `work` on another loop, then `done` back on the calling one. */
struct job {
    void (*work)(struct job *job, struct loop *loop);
    void (*done)(struct job *job);
    struct message message;
    struct loop *home;
};

/* A device that raises no event, such as DPDK's, and so must be polled in every turn. */
struct poller {
    void (*poll)(struct poller *poller);  /* after the wait */
    void (*flush)(struct poller *poller); /* at the turn's end */
    /* The loop sleeps no later than this; 0 keeps it awake. */
    int64_t (*next_poll_ns)(struct poller *poller);
};

/* The loop whose turn this thread is taking, or NULL. Use loop_is_current. */
extern _Thread_local const struct loop *current_loop __attribute__((tls_model("initial-exec")));

/*
 * For asserting that only the owning thread calls a function. It is false in the turn of any other
 * loop. It is true outside all turns, where a loop's objects are created and destroyed.
 */
static inline bool loop_is_current(const struct loop *loop)
{
    return current_loop == loop || current_loop == NULL;
}

struct loop *loop_create(struct io *io);
void loop_destroy(struct loop *loop);
struct io *loop_io(const struct loop *loop);
/* The scheduler is for work whose length a client chooses. */
struct scheduler *loop_scheduler(struct loop *loop);
void loop_set_poller(struct loop *loop, struct poller *poller);

/* Waits for events if it may and none is ready, then handles them. */
void loop_turn(struct loop *loop, bool may_sleep);
/*
 * For a sliced task that cannot save its place to call after each piece of its work, with a rough
 * guess at the time that the piece took. If its slice is over, the loop takes a turn inside this
 * call. That happens only for a task that came from the queue, and never for two at once.
 */
void loop_interleave(struct loop *loop, int64_t work_ns);
/*
 * Whether this turn runs inside loop_interleave. If so, it must free nothing that the suspended
 * task may be reading, such as the metadata image.
 */
bool loop_is_interleaving(const struct loop *loop);
/* Takes turns until loop_stop. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
bool loop_is_stopped(const struct loop *loop);
/* When the loop next has work, I/O aside: 0 for now, INT64_MAX for never. */
int64_t loop_next_work_ns(struct loop *loop);

/* Both are as of the moment that this turn's wait ended. */
int64_t loop_now_ns(const struct loop *loop);
int64_t loop_wall_ms(const struct loop *loop);

static inline int64_t loop_now_ms(const struct loop *loop)
{
    return loop_now_ns(loop) / NS_PER_MS;
}

/* Messages from one loop to another, itself included, run in the order sent. */
void loop_send(struct loop *from, struct loop *to, struct message *message);
void loop_start_job(struct loop *from, struct loop *to, struct job *job);

/* Runs the task once, after this turn's events; deferring it again before then changes nothing. */
void loop_defer(struct loop *loop, struct task *task);
void loop_cancel(struct loop *loop, struct task *task);

/* Starting a running timer moves it, and stopping a stopped one does nothing. */
void timer_start_at(struct loop *loop, struct timer *timer, int64_t deadline_ns);
void timer_start(struct loop *loop, struct timer *timer, int64_t delay_ms);
void timer_stop(struct loop *loop, struct timer *timer);
