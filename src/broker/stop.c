/* A clean stop. Every shard finishes a step before any starts the next. */
#include "internal.h"

/* How long a stop waits for a disk that takes nothing. */
enum { PATIENCE_MS = 2000 };

static void stop_accepting(struct order *order)
{
    if (order->shard->index == 0)
        acceptor_stop(order->shard->broker->acceptor, &order->done);
    else
        order_finish(order);
}

/* Every proposal belongs to a request, so after this step the control thread is idle too. */
static void finish_requests(struct order *order)
{
    struct shard *shard = order->shard;

    shard->give_up_ms = loop_now_ms(shard->loop) + PATIENCE_MS;
    server_stop(shard->server, &order->done);
}

static void stop_groups(struct order *order)
{
    coordinators_stop(order->shard, &order->done);
}

static void store_everything(struct order *order)
{
    storage_stop(order->shard->storage, &order->done);
}

static void stop_loop(struct message *message, struct loop *loop)
{
    (void)message;
    loop_stop(loop);
}

static void stop_loops(struct broker *broker)
{
    int64_t count = broker->options.config->shard_count;
    struct message *message = broker->loop_stops =
        NEW_ARRAY(struct message, count * (1 + HELPER_COUNT));

    for (const struct shard_loops *loops = broker->options.loops;
         loops < broker->options.loops + count; loops++) {
        for (int i = 0; i <= HELPER_COUNT; i++, message++) {
            message->run = stop_loop;
            loop_send(broker->control.loop, i < HELPER_COUNT ? loops->helpers[i] : loops->shard,
                      message);
        }
    }
    loop_stop(broker->control.loop);
}

static void take_step(void *argument)
{
    static void (*const steps[])(struct order *) = {stop_accepting, finish_requests, stop_groups,
                                                    store_everything};
    struct broker *broker = argument;

    if (broker->stop_step < COUNT_OF(steps))
        broadcast(&broker->control, steps[broker->stop_step++], take_step, broker);
    else
        stop_loops(broker);
}

static void begin(struct message *message, struct loop *loop)
{
    (void)loop;
    take_step(CONTAINER_OF(message, struct broker, stop));
}

void broker_stop(struct broker *broker, struct loop *from)
{
    broker->stop.run = begin;
    loop_send(from, broker->control.loop, &broker->stop);
}
