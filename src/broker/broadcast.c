#include "internal.h"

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

void broadcast(struct control *control, void (*carry_out)(struct order *order),
               void (*then)(void *argument), void *argument)
{
    const struct node *node = &control->broker->node;
    int64_t count = node->config->shard_count;
    struct broadcast *all = memory_allocate(sizeof(*all) + count * sizeof(struct order));

    *all = (struct broadcast){control, carry_out, then, argument, count};
    for (int64_t i = 0; i < count; i++) {
        all->orders[i] = (struct order){all, node->shards[i], argument, {on_done}, {on_arrived}};
        loop_send(control->loop, node->shards[i]->loop, &all->orders[i].message);
    }
}
