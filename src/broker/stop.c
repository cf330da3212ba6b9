/* A clean stop. Every shard finishes a step before any starts the next. */
#include "broker/control/internal.h"

/* How long a stop waits for a disk that takes nothing. */
enum { PATIENCE_MS = 2000 };

static void stop_accepting(struct order *order)
{
    if (shard_private(order->shard)->acceptor != NULL)
        acceptor_stop(shard_private(order->shard)->acceptor, &order->done);
    else
        order_finish(order);
}

/* Every proposal belongs to a request, so after this step none is left. */
static void finish_requests(struct order *order)
{
    struct shard *shard = order->shard;

    shard->give_up_ms = loop_now_ms(shard->loop) + PATIENCE_MS;
    server_stop(shard_private(shard)->server, &order->done);
}

static void wind_up_leaders(struct order *order)
{
    partitions_prepare_to_stop(order->shard);
    order_finish(order);
}

static void end_roles(struct order *order)
{
    shard_quiesce(order->shard, &order->done);
}

static void store_everything(struct order *order)
{
    storage_stop(order->shard->storage, &order->done);
}

static void note_unflushed(struct order *order)
{
    if (!storage_is_flushed(order->shard->storage))
        atomic_store(&shard_broker(order->shard)->has_unflushed, true);
    order_finish(order);
}

static void hand_over(struct broker *broker)
{
    membership_hand_over(broker->control);
}

static void await_amendments(struct broker *broker)
{
    membership_await_amendments(broker->control);
}

static void quiesce_control(struct broker *broker)
{
    broker->control->is_quiescing = true;
    control_wake(broker->control);
}

/* The lease has been kept until now, so that no other process could take this broker's id. */
static void stop_renewing(struct broker *broker)
{
    struct membership *membership = &broker->control->membership;

    membership->is_leaving = true;
    timer_stop(broker->control->loop, &membership->renew);
    if (!membership->busy)
        stop_take_step(broker);
}

static void sign_off(struct job *job, struct loop *loop)
{
    struct broker *broker = CONTAINER_OF(job, struct broker, signing_off);

    (void)loop;
    registration_close(broker, broker->control->membership.lease,
                       !atomic_load(&broker->has_unflushed));
}

static void on_signed_off(struct job *job)
{
    stop_take_step(CONTAINER_OF(job, struct broker, signing_off));
}

static void leave(struct broker *broker)
{
    const struct membership *membership = &broker->control->membership;

    broker->signing_off = (struct job){sign_off, on_signed_off};
    if (membership->is_failing || membership->is_displaced)
        stop_take_step(broker);
    else
        loop_start_job(broker->control->loop, broker->options.store_loops[STORE_COMMITS],
                       &broker->signing_off);
}

static void stop_loop(struct message *message, struct loop *loop)
{
    (void)message;
    loop_stop(loop);
}

static void send_stop(struct broker *broker, struct loop *loop, struct message *message)
{
    message->run = stop_loop;
    loop_send(broker->control->loop, loop, message);
}

static void stop_loops(struct broker *broker)
{
    int64_t count = broker->options.config->shard_count;
    struct message *message = broker->loop_stops =
        NEW_ARRAY(struct message, count * (HELPER_COUNT + 2) + STORE_LOOP_COUNT + 2);

    for (const struct shard_loops *loops = broker->options.loops;
         loops < broker->options.loops + count; loops++) {
        for (int i = 0; i < HELPER_COUNT; i++)
            send_stop(broker, loops->helpers[i], message++);
        send_stop(broker, loops->shard, message++);
        send_stop(broker, loops->validator, message++);
    }
    for (int i = 0; i < STORE_LOOP_COUNT; i++)
        send_stop(broker, broker->options.store_loops[i], message++);
    send_stop(broker, broker->options.hasher, message++);
    send_stop(broker, broker->options.slow_validator, message);
    loop_stop(broker->control->loop);
}

void stop_take_step(void *argument)
{
    static const struct {
        void (*on_control)(struct broker *broker);
        void (*on_shards)(struct order *order);
    } steps[] = {
        {hand_over},
        {.on_shards = stop_accepting},
        {.on_shards = finish_requests},
        {.on_shards = wind_up_leaders},
        {await_amendments},
        {quiesce_control},
        {.on_shards = end_roles},
        {.on_shards = store_everything},
        {.on_shards = note_unflushed},
        {stop_renewing},
        {leave},
        {stop_loops},
    };
    struct broker *broker = argument;
    size_t step = broker->stop_step++;

    if (steps[step].on_control != NULL)
        steps[step].on_control(broker);
    else
        broadcast(broker->control, steps[step].on_shards, stop_take_step, broker);
}

static void begin(struct message *message, struct loop *loop)
{
    (void)loop;
    stop_take_step(CONTAINER_OF(message, struct broker, stop));
}

void broker_stop(struct broker *broker, struct loop *from)
{
    broker->stop.run = begin;
    loop_send(from, broker->control->loop, &broker->stop);
}
