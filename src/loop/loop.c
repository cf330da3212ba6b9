/* The event loop. Each instance is run by one thread, and other threads touch only its mailbox. */
#include "millrace/loop/loop.h"

#include "millrace/base/progress.h"

/* Messages and tasks can queue more of their kind. After this many rounds, the loop checks I/O. */
enum { ROUNDS_PER_TURN = 8 };

struct loop {
    struct mailbox mailbox;
    _Alignas(64) struct io *io;
    /* Other threads read `io` to wake this one, so what changes often is on another cache line. */
    _Alignas(64) int64_t now_ns;
    int64_t wall_ms;
    struct message *own_messages;
    struct message **own_messages_end;
    TAILQ_HEAD(task_list, task) tasks;
    timer_heap timers;
    struct poller *poller;
    bool stopped;
    struct scheduler scheduler;
};

_Thread_local const struct loop *current_loop;

static void note_time(void *argument)
{
    struct loop *loop = argument;

    mailbox_wake_up(&loop->mailbox);
    loop->now_ns = loop->io->monotonic_ns(loop->io);
    loop->wall_ms = loop->io->wall_ms(loop->io);
    scheduler_begin_turn(&loop->scheduler, loop->now_ns);
}

struct loop *loop_create(struct io *io)
{
    struct loop *loop = memory_aligned(_Alignof(struct loop), sizeof(*loop));

    *loop = (struct loop){.io = io, .own_messages_end = &loop->own_messages};
    scheduler_init(&loop->scheduler, io);
    TAILQ_INIT(&loop->tasks);
    note_time(loop);
    return loop;
}

void loop_destroy(struct loop *loop)
{
    VECTOR_FREE(&loop->timers);
    scheduler_free(&loop->scheduler);
    free(loop);
}

struct io *loop_io(const struct loop *loop)
{
    return loop->io;
}

struct scheduler *loop_scheduler(struct loop *loop)
{
    return &loop->scheduler;
}

int64_t loop_now_ns(const struct loop *loop)
{
    return loop->now_ns;
}

int64_t loop_wall_ms(const struct loop *loop)
{
    return loop->wall_ms;
}

void loop_send(struct loop *from, struct loop *to, struct message *message)
{
    CHECK(loop_is_current(from));
    if (from == to) {
        message->next = NULL;
        *to->own_messages_end = message;
        to->own_messages_end = &message->next;
    } else if (mailbox_put(&to->mailbox, message)) {
        from->io->wake(from->io, to->io);
    }
}

static void finish_job(struct message *message, struct loop *loop)
{
    struct job *job = CONTAINER_OF(message, struct job, message);

    CHECK(loop == job->home);
    job->done(job);
}

static void work_on_job(struct message *message, struct loop *loop)
{
    struct job *job = CONTAINER_OF(message, struct job, message);

    job->work(job, loop);
    message->run = finish_job;
    loop_send(loop, job->home, message);
}

void loop_start_job(struct loop *from, struct loop *to, struct job *job)
{
    job->home = from;
    job->message.run = work_on_job;
    loop_send(from, to, &job->message);
}

void loop_defer(struct loop *loop, struct task *task)
{
    CHECK(loop_is_current(loop));
    if (!task->queued)
        TAILQ_INSERT_TAIL(&loop->tasks, task, link);
    task->queued = true;
}

void loop_cancel(struct loop *loop, struct task *task)
{
    if (task->queued)
        TAILQ_REMOVE(&loop->tasks, task, link);
    task->queued = false;
}

void timer_start_at(struct loop *loop, struct timer *timer, int64_t deadline_ns)
{
    CHECK(loop_is_current(loop));
    /*
     * The deadline is never in the past, or a timer that restarts itself could fire for ever in one
     * turn.
     */
    timer_heap_put(&loop->timers, timer, MAX(deadline_ns, loop->now_ns + 1));
}

void timer_start(struct loop *loop, struct timer *timer, int64_t delay_ms)
{
    timer_start_at(loop, timer,
                   loop->now_ns + MIN(delay_ms, INT64_MAX / 2 / NS_PER_MS) * NS_PER_MS);
}

void timer_stop(struct loop *loop, struct timer *timer)
{
    timer_heap_remove(&loop->timers, timer);
}

static void run_messages(struct loop *loop, struct message *message)
{
    while (message != NULL) {
        struct message *next = message->next;

        message->run(message, loop);
        message = next;
    }
}

static void run_own_messages(struct loop *loop)
{
    struct message *messages = loop->own_messages;

    loop->own_messages = NULL;
    loop->own_messages_end = &loop->own_messages;
    run_messages(loop, messages);
}

/*
 * Runs the tasks that are queued so far. A marker shows where they end, since a count would go
 * wrong when one task cancels another.
 */
static void run_tasks(struct loop *loop)
{
    struct task marker = {0};

    loop_defer(loop, &marker);
    while (marker.queued) {
        struct task *task = TAILQ_FIRST(&loop->tasks);

        loop_cancel(loop, task);
        if (task != &marker)
            task->run(task);
    }
}

static bool has_messages_or_tasks(struct loop *loop)
{
    return loop->own_messages != NULL || !TAILQ_EMPTY(&loop->tasks) ||
           !mailbox_is_empty(&loop->mailbox);
}

int64_t loop_next_work_ns(struct loop *loop)
{
    if (has_messages_or_tasks(loop))
        return 0;

    int64_t sliced_ns = scheduler_next_work_ns(&loop->scheduler);

    return MIN(sliced_ns, timer_heap_next_ns(&loop->timers));
}

static int64_t sleep_time_ns(struct loop *loop)
{
    int64_t work_ns = loop_next_work_ns(loop);

    if (loop->poller != NULL)
        work_ns = MIN(work_ns, loop->poller->next_poll_ns(loop->poller));
    if (work_ns == 0 || !mailbox_fall_asleep(&loop->mailbox))
        return 0;
    return work_ns == INT64_MAX ? -1 : MAX(0, work_ns - loop->io->monotonic_ns(loop->io));
}

void loop_set_poller(struct loop *loop, struct poller *poller)
{
    loop->poller = poller;
}

void loop_turn(struct loop *loop, bool may_sleep)
{
    const struct loop *outer = current_loop;

    current_loop = loop;
    loop->io->wait(loop->io, may_sleep ? sleep_time_ns(loop) : 0, note_time, loop);
    if (loop->poller != NULL)
        loop->poller->poll(loop->poller);
    timer_heap_fire(&loop->timers, loop->now_ns);
    for (int round = 0; round < ROUNDS_PER_TURN && has_messages_or_tasks(loop); round++) {
        run_messages(loop, mailbox_take(&loop->mailbox));
        run_own_messages(loop);
        run_tasks(loop);
    }
    scheduler_end_turn(&loop->scheduler);
    if (loop->poller != NULL)
        loop->poller->flush(loop->poller);
    current_loop = outer;
}

void loop_interleave(struct loop *loop, int64_t work_ns)
{
    struct progress_listener *listener = progress_listener;
    struct task_run suspended;

    if (!scheduler_suspend(&loop->scheduler, work_ns, &suspended))
        return;
    progress_listener = NULL;
    loop_turn(loop, false);
    progress_listener = listener;
    scheduler_resume(&loop->scheduler, &suspended);
}

bool loop_is_interleaving(const struct loop *loop)
{
    return loop->scheduler.is_interleaving;
}

void loop_run(struct loop *loop)
{
    while (!loop->stopped)
        loop_turn(loop, true);
    /* The last turn may have left a wake-up for another loop unsubmitted. */
    loop->io->wait(loop->io, 0, note_time, loop);
}

void loop_stop(struct loop *loop)
{
    loop->stopped = true;
}

bool loop_is_stopped(const struct loop *loop)
{
    return loop->stopped;
}
