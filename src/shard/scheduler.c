/*
 * Fair queuing of a loop's time, on the loop's thread. Each share has a virtual time up to which it
 * has been served, and the one whose next slice would end first goes next. A share that has been
 * idle starts from the scheduler's own virtual time, so it is ahead of the busy ones but has saved
 * nothing up.
 */
#include "millrace/shard/scheduler.h"

enum {
    /* Work notices the end of its slice a little late. Past this, it has overrun. */
    OVERRUN_NS = 2 * TIME_SLICE_NS,
    PAUSE_PER_OVERRUN = 2,
    PAUSE_MAX_NS = 200 * NS_PER_MS,
    /* For this long after someone else was served, they are expected back. */
    OTHERS_NS = 1000 * NS_PER_MS,
    TURN_MAX_NS = 5 * NS_PER_MS,
    /* The thread's CPU clock takes a system call, so it is read no more often than this. */
    CPU_READ_NS = NS_PER_MS,
};

static int64_t read_clock(const struct scheduler *scheduler)
{
    return scheduler->io->monotonic_ns(scheduler->io);
}

static struct time_share *first_in(const timer_heap *queue)
{
    return queue->count > 1 ? CONTAINER_OF(queue->items[1], struct time_share, place) : NULL;
}

static bool is_waiting(const struct time_share *share)
{
    return timer_is_running(&share->place);
}

static bool overruns(const struct sliced_task *task)
{
    return MAX(task->share->longest_ns, task->expected_ns) > OVERRUN_NS;
}

static void catch_up(const struct scheduler *scheduler, struct time_share *share)
{
    share->used_until_ns = MAX(share->used_until_ns, scheduler->virtual_ns);
}

static void take_place(struct scheduler *scheduler, struct time_share *share)
{
    const struct sliced_task *task = TAILQ_FIRST(&share->tasks);

    catch_up(scheduler, share);
    share->overruns = overruns(task);
    timer_heap_put(&scheduler->queues[share->overruns], &share->place,
                   share->used_until_ns + MAX(share->longest_ns, task->expected_ns));
}

void scheduler_queue(struct scheduler *scheduler, struct sliced_task *task)
{
    struct time_share *share = task->share;

    if (task->queued)
        return;
    if (TAILQ_EMPTY(&share->tasks))
        TAILQ_INIT(&share->tasks);
    TAILQ_INSERT_TAIL(&share->tasks, task, link);
    task->queued = true;
    /* A running share takes its place once it has been charged. */
    if (!is_waiting(share) && share != scheduler->running)
        take_place(scheduler, share);
}

void scheduler_cancel(struct scheduler *scheduler, struct sliced_task *task)
{
    struct time_share *share = task->share;

    if (!task->queued)
        return;
    TAILQ_REMOVE(&share->tasks, task, link);
    task->queued = false;
    if (TAILQ_EMPTY(&share->tasks))
        timer_heap_remove(&scheduler->queues[share->overruns], &share->place);
}

static void begin_timing(struct scheduler *scheduler)
{
    scheduler->is_timing = true;
    scheduler->began_ns = read_clock(scheduler);
    scheduler->reported_ns = 0;
    if (scheduler->began_ns - scheduler->cpu_read_ns > CPU_READ_NS) {
        scheduler->cpu_ns = scheduler->io->cpu_ns(scheduler->io);
        scheduler->cpu_read_ns = scheduler->began_ns;
    }
}

static int64_t elapsed_ns(const struct scheduler *scheduler, int64_t now_ns)
{
    return now_ns > scheduler->began_ns ? now_ns - scheduler->began_ns
                                        : scheduler->reported_ns + scheduler->unchecked_ns;
}

/* Time for which the kernel ran another thread is no one's overrun. */
static int64_t without_preemption(const struct scheduler *scheduler, int64_t time_ns,
                                  int64_t now_ns)
{
    if (time_ns <= OVERRUN_NS || now_ns == scheduler->began_ns)
        return time_ns;
    return MIN(time_ns, scheduler->io->cpu_ns(scheduler->io) - scheduler->cpu_ns);
}

static void charge(struct scheduler *scheduler, struct time_share *share)
{
    int64_t now_ns = read_clock(scheduler), time_ns = elapsed_ns(scheduler, now_ns);
    int64_t used_ns = without_preemption(scheduler, time_ns, now_ns);

    scheduler->is_timing = false;
    scheduler->spent_ns += time_ns;
    catch_up(scheduler, share);
    share->used_until_ns += used_ns;
    share->longest_ns = MAX(used_ns, share->longest_ns - share->longest_ns / 8);
    if (share->longest_ns <= OVERRUN_NS)
        scheduler->has_served_others = true;
    if (used_ns > OVERRUN_NS && now_ns < scheduler->others_until_ns)
        scheduler->pause_until_ns =
            now_ns + MIN(PAUSE_PER_OVERRUN * (used_ns - OVERRUN_NS), PAUSE_MAX_NS);
}

static void run(struct scheduler *scheduler, struct sliced_task *task)
{
    struct time_share *share = task->share;

    scheduler->running = share;
    scheduler->unchecked_ns = 0;
    task->run(task);
    scheduler->running = NULL;
    if (scheduler->is_timing)
        charge(scheduler, share);
    if (!TAILQ_EMPTY(&share->tasks) && !is_waiting(share))
        take_place(scheduler, share);
}

static void run_timed(struct scheduler *scheduler, struct sliced_task *task)
{
    begin_timing(scheduler);
    run(scheduler, task);
}

/* The share that is to run next, if any may. */
static struct time_share *choose(const struct scheduler *scheduler, int64_t now_ns)
{
    struct time_share *prompt = first_in(&scheduler->queues[false]);
    struct time_share *overrunning = first_in(&scheduler->queues[true]);

    if (overrunning == NULL || now_ns < scheduler->pause_until_ns)
        return prompt;
    return prompt != NULL && prompt->place.deadline_ns <= overrunning->place.deadline_ns
               ? prompt
               : overrunning;
}

static bool has_time_at_once(const struct scheduler *scheduler)
{
    return scheduler->spent_ns < TIME_SLICE_NS &&
           choose(scheduler, scheduler->turn_began_ns) == NULL;
}

void scheduler_submit(struct scheduler *scheduler, struct sliced_task *task)
{
    if (scheduler->running != NULL || is_waiting(task->share) || overruns(task) ||
        !has_time_at_once(scheduler)) {
        scheduler_queue(scheduler, task);
        return;
    }
    scheduler->virtual_ns = MAX(scheduler->virtual_ns, task->share->used_until_ns);
    run_timed(scheduler, task);
}

void scheduler_run_small(struct scheduler *scheduler, struct sliced_task *task)
{
    scheduler->has_served_others = true;
    if (scheduler->running != NULL)
        scheduler_queue(scheduler, task);
    else
        run(scheduler, task);
}

bool scheduler_check_clock(struct scheduler *scheduler)
{
    CHECK(scheduler->running != NULL);
    if (!scheduler->is_timing) {
        /* It has turned out not to be small, so it may go on only as any other work would. */
        begin_timing(scheduler);
        if (!has_time_at_once(scheduler))
            return true;
    }

    int64_t time_ns = elapsed_ns(scheduler, read_clock(scheduler));

    if (time_ns >= TIME_SLICE_NS)
        return true;
    scheduler->reported_ns += scheduler->unchecked_ns;
    scheduler->unchecked_ns = 0;
    return false;
}

void scheduler_begin_turn(struct scheduler *scheduler, int64_t now_ns)
{
    if (scheduler->has_served_others)
        scheduler->others_until_ns = scheduler->turn_began_ns + OTHERS_NS;
    scheduler->has_served_others = false;
    scheduler->turn_began_ns = now_ns;
    scheduler->spent_ns = 0;
}

void scheduler_end_turn(struct scheduler *scheduler, int64_t now_ns)
{
    if (choose(scheduler, now_ns) == NULL)
        return;

    /* On a loop that is busy with small requests, the queue gets as much time as they took. */
    int64_t others_ns = read_clock(scheduler) - now_ns - scheduler->spent_ns;
    int64_t allowed_ns = clamp(others_ns, TIME_SLICE_NS, TURN_MAX_NS);
    struct time_share *share;

    /* Runs that take no time are counted too, so that the turn ends where the clock stands still.
     */
    for (int64_t runs = 0; scheduler->spent_ns < allowed_ns && runs < allowed_ns / 1000 &&
                           (share = choose(scheduler, now_ns)) != NULL;
         runs++) {
        struct sliced_task *task = TAILQ_FIRST(&share->tasks);

        scheduler_cancel(scheduler, task);
        timer_heap_remove(&scheduler->queues[share->overruns], &share->place);
        scheduler->virtual_ns = MAX(scheduler->virtual_ns, share->used_until_ns);
        run_timed(scheduler, task);
    }
}

int64_t scheduler_next_work_ns(const struct scheduler *scheduler, int64_t now_ns)
{
    if (choose(scheduler, now_ns) != NULL)
        return 0;
    return first_in(&scheduler->queues[true]) != NULL ? scheduler->pause_until_ns : INT64_MAX;
}

void scheduler_free(struct scheduler *scheduler)
{
    VECTOR_FREE(&scheduler->queues[false]);
    VECTOR_FREE(&scheduler->queues[true]);
}
