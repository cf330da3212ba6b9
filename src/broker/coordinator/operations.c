/*
 * Decides when a coordinator's calls and other operations run, so that none holds the shard long.
 *
 * They run one at a time, and the coordinator is busy during each. The length of each is estimated
 * first. A short one runs at once. A long one is queued for a sliced task, in which the state
 * machines report their progress and the shard takes turns inside those reports (loop_interleave).
 * The coordinator stays busy throughout, so whatever those turns bring for it has to wait, and no
 * one sees or changes a machine halfway through an event. There are four queues:
 *
 *   heartbeats     are served as soon as the coordinator is loaded and not busy
 *   waiting_calls  also wait while the coordinator is behind, and are then served in time slices
 *   long_calls     wait for the same, and short calls may overtake them
 *   operations     are long, or found the coordinator busy; they never wait for the disk
 */
#include "internal.h"

enum {
    /* Work up to this size takes about one time slice. */
    SHORT_WORK_BYTES = 256 * KIB,
    /* This is over the scheduler's limit for work that may start inside another task's turn. */
    LONG_TASK_NS = 4 * TIME_SLICE_NS,
    /* A guess at the time that a call takes apart from its estimated work. */
    CALL_NS = 1000,
};

/* Whether calls other than heartbeats must wait, even if the coordinator is not busy. */
static bool is_behind(const struct coordinator *coordinator)
{
    /* Once a topic's deletion is answered, no call may see that topic's offsets. */
    if (coordinator->state == COORDINATOR_LOADING || coordinator->forget_deleted_topics.is_queued)
        return true;
    /* If the writer is failing, calls are refused, and they need not wait for that. */
    return state_writer_has_backlog(&coordinator->writer) && !coordinator->writer.is_failing;
}

static void enqueue(struct coordinator_call_list *queue, struct coordinator_call *call)
{
    call->queue = queue;
    TAILQ_INSERT_TAIL(queue, call, link);
}

static struct coordinator_call *dequeue(struct coordinator_call *call)
{
    TAILQ_REMOVE(call->queue, call, link);
    call->queue = NULL;
    return call;
}

void operations_schedule(struct coordinator *coordinator)
{
    struct scheduler *scheduler = loop_scheduler(coordinator->shard->loop);

    if (coordinator->is_busy)
        return;
    if (!TAILQ_EMPTY(&coordinator->waiting_calls) && !is_behind(coordinator))
        scheduler_queue(scheduler, &coordinator->serve_waiting.task);
    if (!TAILQ_EMPTY(&coordinator->operations) ||
        (!TAILQ_EMPTY(&coordinator->long_calls) && !is_behind(coordinator)))
        scheduler_queue(scheduler, &coordinator->run_long.task);
}

static void begin(struct coordinator *coordinator)
{
    CHECK(!coordinator->is_busy);
    coordinator->is_busy = true;
    /* A short operation must not report to whatever other work has called it. */
    coordinator->outer_listener = progress_listener;
    progress_listener = NULL;
}

static void withdraw_from_group(struct coordinator_call *call)
{
    if (group_withdraw(&call->group))
        coordinator_call_finish(call, KAFKA_COORDINATOR_NOT_AVAILABLE);
}

/* Deals with what had to wait for the end of a call or an operation, and releases its answers. */
static void end(struct coordinator *coordinator)
{
    struct coordinator_call_list held = TAILQ_HEAD_INITIALIZER(held);
    struct coordinator_call *call;

    progress_listener = NULL;
    VECTOR_EACH(withdrawn, &coordinator->withdrawn)
        withdraw_from_group(*withdrawn);
    VECTOR_FREE(&coordinator->withdrawn);
    while (coordinator->state != COORDINATOR_LOADING && !TAILQ_EMPTY(&coordinator->heartbeats))
        coordinator_serve_or_refuse(coordinator, dequeue(TAILQ_FIRST(&coordinator->heartbeats)));
    coordinator->is_busy = false;
    progress_listener = coordinator->outer_listener;

    while ((call = TAILQ_FIRST(&coordinator->answered)) != NULL) {
        TAILQ_REMOVE(&coordinator->answered, call, link);
        call->coordinator = NULL;
        if (coordinator_call_is_heartbeat(call))
            coordinator_call_finish(call, KAFKA_NONE);
        else
            TAILQ_INSERT_TAIL(&held, call, link);
    }
    state_writer_hold(coordinator, &held);
    operations_schedule(coordinator);
    coordinator_free_if_closed(coordinator);
}

static bool is_short(int64_t work_bytes)
{
    return work_bytes <= SHORT_WORK_BYTES;
}

/* Serves the call if it is short, and otherwise queues it. Returns a guess at the time taken. */
static int64_t serve_if_short(struct coordinator *coordinator, struct coordinator_call *call)
{
    int64_t work_bytes = coordinator->kind->work_bytes(coordinator, call);

    if (!is_short(work_bytes)) {
        enqueue(&coordinator->long_calls, call);
        return CALL_NS;
    }
    coordinator_serve_or_refuse(coordinator, call);
    return CALL_NS + work_bytes;
}

void operations_submit_call(struct coordinator *coordinator, struct coordinator_call *call)
{
    call->coordinator = coordinator;
    if (coordinator_call_is_heartbeat(call)) {
        enqueue(&coordinator->heartbeats, call);
        /* Ending an empty operation serves it. */
        if (!coordinator->is_busy) {
            begin(coordinator);
            end(coordinator);
        }
    } else if (coordinator->is_busy || is_behind(coordinator) ||
               !TAILQ_EMPTY(&coordinator->waiting_calls)) {
        enqueue(&coordinator->waiting_calls, call);
    } else {
        begin(coordinator);
        serve_if_short(coordinator, call);
        end(coordinator);
    }
}

void operations_repeat_call(struct coordinator *coordinator, struct coordinator_call *call)
{
    serve_if_short(coordinator, call);
}

void coordinator_withdraw(struct coordinator_call *call)
{
    struct coordinator *coordinator = call->coordinator;

    if (coordinator == NULL || call->is_withdrawn)
        return;
    CHECK(loop_is_current(coordinator->shard->loop));
    call->is_withdrawn = true;
    if (call->queue != NULL) {
        /* If it is not behind, the call will be served soon, and its group may not keep it. */
        if (is_behind(coordinator))
            coordinator_call_finish(dequeue(call), KAFKA_COORDINATOR_NOT_AVAILABLE);
    } else if (call->kind == COORDINATOR_CALL_GROUP) {
        /* A group in the middle of an event may be using the call. */
        if (coordinator->is_busy)
            VECTOR_PUSH(&coordinator->withdrawn, call);
        else
            withdraw_from_group(call);
    }
}

void operations_refuse_queued_calls(struct coordinator *coordinator)
{
    coordinator_calls_finish(&coordinator->heartbeats, KAFKA_NOT_COORDINATOR);
    coordinator_calls_finish(&coordinator->waiting_calls, KAFKA_NOT_COORDINATOR);
    coordinator_calls_finish(&coordinator->long_calls, KAFKA_NOT_COORDINATOR);
}

void operations_run(struct coordinator *coordinator, struct coordinator_operation *operation,
                    int64_t work_bytes)
{
    if (operation->is_queued)
        return;
    if (coordinator->is_busy || !is_short(work_bytes)) {
        operation->is_queued = true;
        TAILQ_INSERT_TAIL(&coordinator->operations, operation, link);
        operations_schedule(coordinator);
        return;
    }
    begin(coordinator);
    operation->run(operation);
    end(coordinator);
}

void operations_cancel(struct coordinator *coordinator, struct coordinator_operation *operation)
{
    if (operation->is_queued)
        TAILQ_REMOVE(&coordinator->operations, operation, link);
    operation->is_queued = false;
}

static void serve_waiting(struct sliced_task *task)
{
    struct coordinator *coordinator = CONTAINER_OF(task, struct coordinator, serve_waiting.task);
    struct scheduler *scheduler = loop_scheduler(coordinator->shard->loop);

    /* This may be a turn inside a long operation, whose end queues the task again. */
    if (coordinator->is_busy)
        return;
    begin(coordinator);
    while (!is_behind(coordinator) && !TAILQ_EMPTY(&coordinator->waiting_calls)) {
        struct coordinator_call *call = dequeue(TAILQ_FIRST(&coordinator->waiting_calls));

        if (scheduler_slice_is_over(scheduler, serve_if_short(coordinator, call)))
            break;
    }
    end(coordinator);
}

static void hear_progress(struct progress_listener *listener)
{
    struct coordinator *coordinator = CONTAINER_OF(listener, struct coordinator, listener);
    int64_t work_ns = listener->unheard_ns;

    listener->unheard_ns = 0;
    state_writer_split(coordinator);
    loop_interleave(coordinator->shard->loop, work_ns);
}

static void run_long(struct sliced_task *task)
{
    struct coordinator *coordinator = CONTAINER_OF(task, struct coordinator, run_long.task);
    struct scheduler *scheduler = loop_scheduler(coordinator->shard->loop);

    do {
        struct coordinator_operation *operation = TAILQ_FIRST(&coordinator->operations);

        if (operation == NULL && (TAILQ_EMPTY(&coordinator->long_calls) || is_behind(coordinator)))
            return;
        begin(coordinator);
        progress_listener = &coordinator->listener;
        if (operation != NULL) {
            operations_cancel(coordinator, operation);
            operation->run(operation);
        } else {
            coordinator_serve_or_refuse(coordinator,
                                        dequeue(TAILQ_FIRST(&coordinator->long_calls)));
        }
        end(coordinator);
    } while (!scheduler_slice_is_over(scheduler, CALL_NS));
}

void operations_init(struct coordinator *coordinator)
{
    TAILQ_INIT(&coordinator->heartbeats);
    TAILQ_INIT(&coordinator->waiting_calls);
    TAILQ_INIT(&coordinator->long_calls);
    TAILQ_INIT(&coordinator->operations);
    TAILQ_INIT(&coordinator->answered);
    coordinator->listener.hear = hear_progress;
    coordinator->serve_waiting.task =
        (struct sliced_task){.run = serve_waiting, .share = &coordinator->serve_waiting.share};
    coordinator->run_long.task = (struct sliced_task){
        .run = run_long, .share = &coordinator->run_long.share, .expected_ns = LONG_TASK_NS};
}

bool operations_stop(struct coordinator *coordinator)
{
    struct scheduler *scheduler = loop_scheduler(coordinator->shard->loop);

    if (coordinator->is_busy || !TAILQ_EMPTY(&coordinator->operations) ||
        !TAILQ_EMPTY(&coordinator->long_calls))
        return false;
    scheduler_cancel(scheduler, &coordinator->serve_waiting.task);
    scheduler_cancel(scheduler, &coordinator->run_long.task);
    return true;
}
