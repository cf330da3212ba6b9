/*
 * Fair queuing of a loop's time, on the loop's thread. Each share has a virtual time up to which it
 * has been served, and the one whose next slice would end first goes next. A share that has been
 * idle starts from the scheduler's own virtual time, so it is ahead of the busy ones but has saved
 * nothing up.
 */
#include "millrace/loop/scheduler.h"

enum {
    /* Work notices the end of its slice a little late. Past this, it has overrun. */
    OVERRUN_NS = 2 * TIME_SLICE_NS,
    PAUSE_PER_OVERRUN = 2,
    PAUSE_MAX_NS = 200 * NS_PER_MS,
    /*
     * For this long after a short run or a small request, the loop counts as being used by others.
     */
    OTHERS_NS = 1000 * NS_PER_MS,
    TURN_MAX_NS = 5 * NS_PER_MS,
    SHORTEST_RUN_NS = 1000,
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

/* On a loop that is busy with small requests, long work gets as much time as they took. */
static int64_t time_to_match(int64_t others_ns)
{
    return clamp(others_ns, TIME_SLICE_NS, TURN_MAX_NS);
}

static int64_t weighted(const struct time_share *share, int64_t time_ns)
{
    return share->weight > 1 ? time_ns / share->weight : time_ns;
}

/* A share that has been idle gets no credit for that time. */
static void catch_up(const struct scheduler *scheduler, struct time_share *share)
{
    share->used_until_ns = MAX(share->used_until_ns, scheduler->virtual_ns);
}

/* Queues the share by the virtual time at which its next run is expected to end. */
static void take_place(struct scheduler *scheduler, struct time_share *share)
{
    const struct sliced_task *task = TAILQ_FIRST(&share->tasks);

    catch_up(scheduler, share);
    share->overruns = overruns(task);
    timer_heap_put(&scheduler->queues[share->overruns], &share->place,
                   share->used_until_ns +
                       weighted(share, MAX(share->longest_ns, task->expected_ns)));
}

static void enqueue(struct scheduler *scheduler, struct sliced_task *task, bool goes_first)
{
    struct time_share *share = task->share;

    if (task->queued)
        return;
    if (TAILQ_EMPTY(&share->tasks))
        TAILQ_INIT(&share->tasks);
    if (goes_first)
        TAILQ_INSERT_HEAD(&share->tasks, task, link);
    else
        TAILQ_INSERT_TAIL(&share->tasks, task, link);
    task->queued = true;
    /* A running share takes its place once it has been charged. */
    if (!is_waiting(share) && share != scheduler->run.share)
        take_place(scheduler, share);
}

void scheduler_queue(struct scheduler *scheduler, struct sliced_task *task)
{
    enqueue(scheduler, task, false);
}

void scheduler_queue_first(struct scheduler *scheduler, struct sliced_task *task)
{
    enqueue(scheduler, task, true);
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

static void begin_slice(struct scheduler *scheduler)
{
    struct task_run *run = &scheduler->run;

    run->is_timed = true;
    run->began_ns = read_clock(scheduler);
    run->reported_ns = 0;
    if (run->began_ns - scheduler->cpu_read_ns > CPU_READ_NS) {
        scheduler->cpu_ns = scheduler->io->cpu_ns(scheduler->io);
        scheduler->cpu_read_ns = run->began_ns;
    }
}

/* How long the present slice has lasted. */
static int64_t slice_ns(struct task_run *run, int64_t now_ns)
{
    run->reported_ns += run->unchecked_ns;
    run->unchecked_ns = 0;
    return now_ns > run->began_ns ? now_ns - run->began_ns : run->reported_ns;
}

static void end_slice(struct scheduler *scheduler, int64_t now_ns)
{
    struct task_run *run = &scheduler->run;
    int64_t time_ns = slice_ns(run, now_ns);

    scheduler->spent_ns += time_ns;
    /* Time in which the kernel ran another thread is not the task's. */
    if (time_ns > OVERRUN_NS && now_ns > run->began_ns)
        time_ns = MIN(time_ns, scheduler->io->cpu_ns(scheduler->io) - scheduler->cpu_ns);
    run->used_ns += time_ns;
    run->overrun_ns += MAX(time_ns - run->allowed_ns - (OVERRUN_NS - TIME_SLICE_NS), 0);
}

/*
 * Charges a finished run to its share, and starts a pause if it overran while others wanted the
 * loop.
 */
static void charge(struct scheduler *scheduler)
{
    const struct task_run *run = &scheduler->run;
    struct time_share *share = run->share;
    int64_t now_ns = read_clock(scheduler);

    end_slice(scheduler, now_ns);
    share->used_until_ns += weighted(share, run->used_ns);
    share->longest_ns = MAX(run->used_ns, share->longest_ns - share->longest_ns / 8);
    if (share->longest_ns <= OVERRUN_NS)
        scheduler->has_served_others = true;
    if (run->overrun_ns > 0 && now_ns < scheduler->others_until_ns)
        scheduler->pause_until_ns =
            MAX(scheduler->pause_until_ns,
                now_ns + MIN(PAUSE_PER_OVERRUN * run->overrun_ns, PAUSE_MAX_NS));
}

enum occasion { SMALL, AT_ONCE, FROM_QUEUE };

static void run_task(struct scheduler *scheduler, struct sliced_task *task, enum occasion occasion)
{
    struct time_share *share = task->share;

    scheduler->run = (struct task_run){
        .share = share,
        .may_interleave = occasion == FROM_QUEUE && !scheduler->is_interleaving,
        .allowed_ns = TIME_SLICE_NS,
    };
    if (occasion == AT_ONCE)
        catch_up(scheduler, share);
    if (occasion != SMALL) {
        scheduler->virtual_ns = MAX(scheduler->virtual_ns, share->used_until_ns);
        begin_slice(scheduler);
    }
    task->run(task);
    if (scheduler->run.is_timed)
        charge(scheduler);
    scheduler->run.share = NULL;
    if (!TAILQ_EMPTY(&share->tasks) && !is_waiting(share))
        take_place(scheduler, share);
}

/* The share that is to run next, if any may. */
static struct time_share *choose(const struct scheduler *scheduler)
{
    struct time_share *prompt = first_in(&scheduler->queues[false]);
    struct time_share *overrunning = first_in(&scheduler->queues[true]);

    if (overrunning == NULL || scheduler->is_interleaving ||
        scheduler->turn_began_ns < scheduler->pause_until_ns)
        return prompt;
    return prompt != NULL && prompt->place.deadline_ns <= overrunning->place.deadline_ns
               ? prompt
               : overrunning;
}

static bool has_time_at_once(const struct scheduler *scheduler)
{
    return scheduler->spent_ns < TIME_SLICE_NS && choose(scheduler) == NULL;
}

void scheduler_submit(struct scheduler *scheduler, struct sliced_task *task)
{
    if (scheduler->run.share == NULL && !is_waiting(task->share) && !overruns(task) &&
        has_time_at_once(scheduler))
        run_task(scheduler, task, AT_ONCE);
    else
        scheduler_queue(scheduler, task);
}

void scheduler_run_small(struct scheduler *scheduler, struct sliced_task *task)
{
    scheduler_note_small_work(scheduler);
    if (scheduler->run.share == NULL)
        run_task(scheduler, task, SMALL);
    else
        scheduler_queue(scheduler, task);
}

void scheduler_charge(struct scheduler *scheduler, int64_t time_ns, int penalty)
{
    struct time_share *share = scheduler->run.share;

    CHECK(share != NULL && penalty >= 1);
    share->used_until_ns += weighted(share, time_ns * penalty);
    scheduler->spent_ns += time_ns;
}

bool scheduler_check_clock(struct scheduler *scheduler)
{
    struct task_run *run = &scheduler->run;

    CHECK(run->share != NULL);
    if (!run->is_timed) {
        /* It has turned out not to be small, so it may go on only as any other work would. */
        catch_up(scheduler, run->share);
        begin_slice(scheduler);
        if (!has_time_at_once(scheduler))
            return true;
    }
    return run->used_ns + slice_ns(run, read_clock(scheduler)) >= TIME_SLICE_NS;
}

bool scheduler_suspend(struct scheduler *scheduler, int64_t work_ns, struct task_run *suspended)
{
    struct task_run *run = &scheduler->run;

    if (!run->may_interleave)
        return false;
    run->unchecked_ns += work_ns;

    int64_t now_ns = read_clock(scheduler);

    if (slice_ns(run, now_ns) < run->allowed_ns)
        return false;
    end_slice(scheduler, now_ns);
    *suspended = *run;
    *run = (struct task_run){0};
    scheduler->is_interleaving = true;
    return true;
}

void scheduler_resume(struct scheduler *scheduler, const struct task_run *suspended)
{
    scheduler->is_interleaving = false;
    scheduler->run = *suspended;
    begin_slice(scheduler);
    scheduler->run.allowed_ns = time_to_match(scheduler->run.began_ns - scheduler->turn_began_ns);
    /*
     * This ends the outer turn as soon as the task returns. Work that had to wait for that, such as
     * taking a new metadata image, then runs before the next long task starts.
     */
    scheduler->spent_ns = TURN_MAX_NS;
}

void scheduler_init(struct scheduler *scheduler, struct io *io)
{
    *scheduler = (struct scheduler){
        .housekeeping.weight = COMMON_SHARE_WEIGHT,
        .handshakes.weight = COMMON_SHARE_WEIGHT,
        .io = io,
    };
}

void scheduler_begin_turn(struct scheduler *scheduler, int64_t now_ns)
{
    if (scheduler->has_served_others)
        scheduler->others_until_ns = scheduler->turn_began_ns + OTHERS_NS;
    scheduler->has_served_others = false;
    scheduler->turn_began_ns = now_ns;
    scheduler->spent_ns = 0;
}

void scheduler_end_turn(struct scheduler *scheduler)
{
    if (choose(scheduler) == NULL)
        return;

    int64_t allowed_ns =
        time_to_match(read_clock(scheduler) - scheduler->turn_began_ns - scheduler->spent_ns);
    struct time_share *share;

    /* Runs are counted too, so that the turn ends even where they seem to take no time. */
    for (int64_t runs_left = allowed_ns / SHORTEST_RUN_NS;
         runs_left > 0 && scheduler->spent_ns < allowed_ns && (share = choose(scheduler)) != NULL;
         runs_left--) {
        struct sliced_task *task = TAILQ_FIRST(&share->tasks);

        scheduler_cancel(scheduler, task);
        timer_heap_remove(&scheduler->queues[share->overruns], &share->place);
        run_task(scheduler, task, FROM_QUEUE);
    }
}

int64_t scheduler_next_work_ns(const struct scheduler *scheduler)
{
    if (choose(scheduler) != NULL || scheduler->is_interleaving)
        return 0;
    return first_in(&scheduler->queues[true]) != NULL ? scheduler->pause_until_ns : INT64_MAX;
}

void scheduler_free(struct scheduler *scheduler)
{
    VECTOR_FREE(&scheduler->queues[false]);
    VECTOR_FREE(&scheduler->queues[true]);
}
