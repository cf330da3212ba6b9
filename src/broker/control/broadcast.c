#include "broker/control/internal.h"

struct broadcast {
    struct control *control;
    void (*carry_out)(struct order *order);
    void (*then)(void *argument);
    void *argument;
    int64_t unfinished;
    struct order orders[];
};

static void on_returned(struct message *message, struct loop *loop)
{
    struct broadcast *all = CONTAINER_OF(message, struct order, message)->broadcast;

    (void)loop;
    if (--all->unfinished > 0)
        return;
    all->then(all->argument);
    free(all);
}

void order_finish(struct order *order)
{
    order->message.run = on_returned;
    loop_send(order->shard->loop, order->broadcast->control->loop, &order->message);
}

static void on_done(struct task *task)
{
    order_finish(CONTAINER_OF(task, struct order, done));
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct order *order = CONTAINER_OF(message, struct order, message);

    (void)loop;
    order->broadcast->carry_out(order);
}

static void on_slice(struct sliced_task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, slices);

    order->broadcast->carry_out(order);
}

static void on_arrived_sliced(struct message *message, struct loop *loop)
{
    struct order *order = CONTAINER_OF(message, struct order, message);

    order->slices =
        (struct sliced_task){.run = on_slice, .share = &loop_scheduler(loop)->housekeeping};
    scheduler_submit(loop_scheduler(loop), &order->slices);
}

void order_continue(struct order *order)
{
    scheduler_queue(loop_scheduler(order->shard->loop), &order->slices);
}

static void on_retry(struct timer *timer)
{
    struct order *order = CONTAINER_OF(timer, struct order, retry);

    order->broadcast->carry_out(order);
}

void order_retry(struct order *order)
{
    order->retry.fire = on_retry;
    timer_start(order->shard->loop, &order->retry, 0);
}

static void send_orders(struct broadcast plan,
                        void (*arrive)(struct message *message, struct loop *loop))
{
    const struct node *node = &plan.control->broker->node;
    int64_t count = node->config->shard_count;
    struct broadcast *all = memory_allocate(sizeof(*all) + count * sizeof(struct order));

    *all = plan;
    all->unfinished = count;
    for (int64_t i = 0; i < count; i++) {
        all->orders[i] = (struct order){.broadcast = all,
                                        .shard = node->shards[i],
                                        .argument = plan.argument,
                                        .done.run = on_done,
                                        .message.run = arrive};
        loop_send(plan.control->loop, node->shards[i]->loop, &all->orders[i].message);
    }
}

void broadcast(struct control *control, void (*carry_out)(struct order *order),
               void (*then)(void *argument), void *argument)
{
    send_orders(
        (struct broadcast){
            .control = control, .carry_out = carry_out, .then = then, .argument = argument},
        on_arrived);
}

void broadcast_sliced(struct control *control, void (*carry_out)(struct order *order),
                      void (*then)(void *argument), void *argument)
{
    send_orders(
        (struct broadcast){
            .control = control, .carry_out = carry_out, .then = then, .argument = argument},
        on_arrived_sliced);
}
