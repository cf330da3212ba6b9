/*
 * Shares one loop's time among those who have long work for it. Only that loop's thread may call
 * it.
 *
 * Work runs in time slices. It reports its progress to scheduler_slice_is_over and, when that says
 * so, saves its place, queues itself and returns. The loop handles its other events between
 * slices. The queued share that has used the least time goes next, so a client that asks for
 * little waits for one slice, however many others ask for much.
 *
 * Work that cannot save its place may keep its stack instead, and take turns of the loop from
 * within: see loop_interleave. Work that does neither overruns its slice. While others are using
 * the loop, that is followed by a pause of twice the overrun. Both in such a turn and in such a
 * pause, only shares whose recent runs were short are served.
 */
#pragma once

#include "millrace/base/timers.h"
#include "millrace/io/io.h"

#include <sys/queue.h>

enum {
    TIME_SLICE_NS = 250 * 1000,
    /* The clock is read once for so much reported work. */
    TIME_CHECK_NS = 20 * 1000,
    /* For a share that serves many clients at once. */
    COMMON_SHARE_WEIGHT = 16,
};

/* Zero it, and set `run` and `share` before first use. `run` may free it. */
struct sliced_task {
    void (*run)(struct sliced_task *task);
    struct time_share *share;
    /* Optional: a guess at how long its next run will take, if it may be unable to stop. */
    int64_t expected_ns;

    /* Private. */
    TAILQ_ENTRY(sliced_task) link;
    bool queued;
};

/*
 * One party's account of time, such as a connection's. Its tasks run in the order queued. All
 * zeroes is a new one. It must last until its tasks have returned, and be used on one loop only.
 */
struct time_share {
    int weight; /* it gets as much time as this many shares; 0 means 1 */

    /* Private. The times are virtual: they count what a share that is always queued has used. */
    struct timer place; /* in a queue, by when its next slice is expected to end */
    int64_t used_until_ns;
    int64_t longest_ns; /* of its recent runs */
    bool overruns;      /* which of the two queues it is in */
    TAILQ_HEAD(, sliced_task) tasks;
};

static inline bool time_share_has_tasks(const struct time_share *share)
{
    return !TAILQ_EMPTY(&share->tasks);
}

/* Private: one run of a task. */
struct task_run {
    int64_t unchecked_ns;     /* reported since the clock was last read */
    struct time_share *share; /* NULL between runs */
    bool is_timed;
    bool may_interleave; /* nothing but the loop's turn is below it on the stack */
    int64_t began_ns;    /* the present slice */
    int64_t reported_ns;
    int64_t allowed_ns;
    int64_t used_ns; /* by its earlier slices */
    int64_t overrun_ns;
};

struct scheduler {
    /* These shares are for the broker's own long work, and for all clients' TLS handshakes. */
    struct time_share housekeeping;
    struct time_share handshakes;

    /* Private. */
    struct task_run run;
    bool has_served_others; /* in this turn */
    bool is_interleaving;
    struct io *io;
    timer_heap queues[2]; /* for shares whose runs are short, and for those that overrun */
    int64_t virtual_ns;
    int64_t turn_began_ns;
    int64_t spent_ns; /* in this turn */
    int64_t others_until_ns;
    int64_t pause_until_ns;
    int64_t cpu_ns; /* the thread's CPU time, as of `cpu_read_ns` */
    int64_t cpu_read_ns;
};

/* Runs the task now if no one is waiting and this turn has time left, and queues it otherwise. */
void scheduler_submit(struct scheduler *scheduler, struct sliced_task *task);
/*
 * For work that is nearly always tiny. It runs at once, ahead of the queue, and no clock is read
 * unless it reports TIME_CHECK_NS of work.
 */
void scheduler_run_small(struct scheduler *scheduler, struct sliced_task *task);
/* Never runs it inside the call. Queuing a queued task, or cancelling another, changes nothing. */
void scheduler_queue(struct scheduler *scheduler, struct sliced_task *task);
/* The same, but ahead of its share's other tasks, for one that they must not overtake. */
void scheduler_queue_first(struct scheduler *scheduler, struct sliced_task *task);
void scheduler_cancel(struct scheduler *scheduler, struct sliced_task *task);

/*
 * Notes that a client has been served without a task. While that happens, the loop pauses after an
 * overrun, since it would otherwise keep such clients waiting.
 */
static inline void scheduler_note_small_work(struct scheduler *scheduler)
{
    scheduler->has_served_others = true;
}

/*
 * For a running task that has started work which the kernel will do in this thread, after the turn.
 * The guess at its time counts once against the turn, and `penalty` times against the task's share.
 */
void scheduler_charge(struct scheduler *scheduler, int64_t time_ns, int penalty);

bool scheduler_check_clock(struct scheduler *scheduler);

/*
 * For a running task to call after each piece of its work, with a rough guess at the time that the
 * piece took. The guesses only decide how often the clock is read, except where the clock stands
 * still, as in a simulator. There they take its place.
 */
static inline bool scheduler_slice_is_over(struct scheduler *scheduler, int64_t work_ns)
{
    scheduler->run.unchecked_ns += work_ns;
    return scheduler->run.unchecked_ns >= TIME_CHECK_NS && scheduler_check_clock(scheduler);
}

/* The rest is for the loop. */
void scheduler_init(struct scheduler *scheduler, struct io *io);
void scheduler_begin_turn(struct scheduler *scheduler, int64_t now_ns);
/* Runs queued tasks for as long as this turn allows. */
void scheduler_end_turn(struct scheduler *scheduler);
/*
 * If the running task's slice is over and it may be interleaved, this saves its run and returns
 * true. The loop then takes a turn, and calls scheduler_resume.
 */
bool scheduler_suspend(struct scheduler *scheduler, int64_t work_ns, struct task_run *suspended);
void scheduler_resume(struct scheduler *scheduler, const struct task_run *suspended);
/* When a queued task may next run: 0 for now, INT64_MAX for never. */
int64_t scheduler_next_work_ns(const struct scheduler *scheduler);
void scheduler_free(struct scheduler *scheduler);
