/*
 * A broadcast is one allocation with a call for each shard. Each call goes to its shard as a
 * message and comes back as one, so only the control thread counts them and no atomics are needed.
 */
#include "broadcast.h"

#include "broker_state.h"

struct broadcast {
    struct loop *control_loop;
    broadcast_function *run;
    void (*done)(void *argument);
    void *argument;
    int64_t unfinished;
    struct broadcast_call calls[];
};

static void on_returned(struct message *message, struct loop *loop)
{
    struct broadcast *all = CONTAINER_OF(message, struct broadcast_call, message)->broadcast;

    (void)loop;
    CHECK(all->unfinished > 0);
    if (--all->unfinished > 0)
        return;
    all->done(all->argument);
    free(all);
}

void broadcast_call_finish(struct broadcast_call *call)
{
    CHECK(loop_is_current(call->shard->loop));
    call->message.run = on_returned;
    loop_send(call->shard->loop, call->broadcast->control_loop, &call->message);
}

static void on_done(struct task *task)
{
    broadcast_call_finish(CONTAINER_OF(task, struct broadcast_call, done));
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct broadcast_call *call = CONTAINER_OF(message, struct broadcast_call, message);

    (void)loop;
    call->broadcast->run(call);
}

static void on_slice(struct sliced_task *task)
{
    struct broadcast_call *call = CONTAINER_OF(task, struct broadcast_call, slices);

    call->broadcast->run(call);
}

static void on_arrived_sliced(struct message *message, struct loop *loop)
{
    struct broadcast_call *call = CONTAINER_OF(message, struct broadcast_call, message);

    call->slices =
        (struct sliced_task){.run = on_slice, .share = &loop_scheduler(loop)->housekeeping};
    scheduler_submit(loop_scheduler(loop), &call->slices);
}

void broadcast_call_continue(struct broadcast_call *call)
{
    CHECK(call->slices.run != NULL);
    scheduler_queue(loop_scheduler(call->shard->loop), &call->slices);
}

static void on_retry(struct timer *timer)
{
    struct broadcast_call *call = CONTAINER_OF(timer, struct broadcast_call, retry);

    call->broadcast->run(call);
}

void broadcast_call_retry(struct broadcast_call *call)
{
    call->retry.fire = on_retry;
    timer_start(call->shard->loop, &call->retry, 0);
}

static void send_calls(struct broker *broker, broadcast_function *run, void (*done)(void *argument),
                       void *argument, bool is_sliced)
{
    int64_t count = broker->options.config->shard_count;
    struct broadcast *all = memory_allocate(sizeof(*all) + count * sizeof(struct broadcast_call));

    CHECK(loop_is_current(broker->options.control));
    *all = (struct broadcast){.control_loop = broker->options.control,
                              .run = run,
                              .done = done,
                              .argument = argument,
                              .unfinished = count};
    for (int64_t i = 0; i < count; i++) {
        struct broadcast_call *call = &all->calls[i];

        *call = (struct broadcast_call){
            .broadcast = all,
            .shard = broker->node.shards[i],
            .argument = argument,
            .done.run = on_done,
            .message.run = is_sliced ? on_arrived_sliced : on_arrived,
        };
        loop_send(all->control_loop, call->shard->loop, &call->message);
    }
}

void broadcast(struct broker *broker, broadcast_function *run, void (*done)(void *argument),
               void *argument)
{
    send_calls(broker, run, done, argument, false);
}

void broadcast_sliced(struct broker *broker, broadcast_function *run, void (*done)(void *argument),
                      void *argument)
{
    send_calls(broker, run, done, argument, true);
}
