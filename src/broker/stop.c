/*
 * The order of a clean stop. The control thread runs the sequence. A step is either its own, or is
 * broadcast, and then every shard finishes it before any starts the next.
 *
 * The order guarantees that accepted requests are finished before storage stops, and that the run
 * is recorded as clean only after every log has been flushed.
 */
#include "broadcast.h"
#include "internal.h"

/*
 * How long appends may go on waiting, as for a disk that takes nothing, once requests are draining.
 */
enum { APPEND_GRACE_MS = 2000 };

struct stop_sequence {
    struct broker *broker;
    struct message begin;
    size_t next_step;
    atomic_bool has_unflushed;  /* Any shard may set this. */
    struct message *loop_stops; /* They must outlive the loops that they stop. */
};

static void stop_accepting(struct broadcast_call *call)
{
    /* A broker that is stopped before it is ready has no acceptors. */
    if (shard_private(call->shard)->acceptor != NULL)
        acceptor_stop(shard_private(call->shard)->acceptor, &call->done);
    else
        broadcast_call_finish(call);
}

/* Every proposal belongs to a request, so after this step none is left. */
static void finish_requests(struct broadcast_call *call)
{
    struct shard *shard = call->shard;

    shard->give_up_ms = loop_now_ms(shard->loop) + APPEND_GRACE_MS;
    server_stop(shard_private(shard)->server, &call->done);
}

/*
 * Leaders that found no successor mark the followers that lack acknowledged records, so that those
 * are not elected. The next step waits for these changes to be stored.
 */
static void stop_leading(struct broadcast_call *call)
{
    partitions_prepare_to_stop(call->shard);
    broadcast_call_finish(call);
}

static void end_roles(struct broadcast_call *call)
{
    shard_quiesce(call->shard, &call->done);
}

static void stop_storage(struct broadcast_call *call)
{
    storage_stop(call->shard->storage, &call->done);
}

static void note_unflushed(struct broadcast_call *call)
{
    struct stop_sequence *stop = call->argument;

    if (!storage_is_flushed(call->shard->storage))
        atomic_store(&stop->has_unflushed, true);
    broadcast_call_finish(call);
}

static void hand_over(struct broker *broker)
{
    control_hand_over(broker->control);
}

static void await_alter_partitions(struct broker *broker)
{
    control_await_alter_partitions(broker->control);
}

static void quiesce_control(struct broker *broker)
{
    control_quiesce(broker->control);
}

static void deregister(struct broker *broker)
{
    control_deregister(broker->control, !atomic_load(&broker->stop->has_unflushed));
}

static void stop_loop(struct message *message, struct loop *loop)
{
    (void)message;
    loop_stop(loop);
}

static void send_stop(struct broker *broker, struct loop *loop, struct message *message)
{
    message->run = stop_loop;
    loop_send(broker->options.control, loop, message);
}

static void stop_loops(struct broker *broker)
{
    const struct broker_options *options = &broker->options;
    int64_t count = options->config->shard_count;
    /*
     * Each shard also has its own loop and a validator. The broker also has a hasher and a slow
     * validator.
     */
    struct message *message =
        NEW_ARRAY(struct message, count * (HELPER_COUNT + 2) + STORE_LOOP_COUNT + 2);

    broker->stop->loop_stops = message;
    for (const struct shard_loops *loops = options->loops; loops < options->loops + count;
         loops++) {
        for (int i = 0; i < HELPER_COUNT; i++)
            send_stop(broker, loops->helpers[i], message++);
        send_stop(broker, loops->shard, message++);
        send_stop(broker, loops->validator, message++);
    }
    for (int i = 0; i < STORE_LOOP_COUNT; i++)
        send_stop(broker, options->store_loops[i], message++);
    send_stop(broker, options->hasher, message++);
    send_stop(broker, options->slow_validator, message);
    loop_stop(options->control);
}

static const struct {
    void (*on_control)(struct broker *broker);
    broadcast_function *on_shards;
} steps[] = {
    {.on_control = hand_over},
    {.on_shards = stop_accepting},
    {.on_shards = finish_requests},
    {.on_shards = stop_leading},
    {.on_control = await_alter_partitions},
    {.on_control = quiesce_control},
    {.on_shards = end_roles},
    {.on_shards = stop_storage},
    {.on_shards = note_unflushed},
    {.on_control = deregister},
    {.on_control = stop_loops},
};

static void on_shards_done(void *stop)
{
    stop_next_step(((struct stop_sequence *)stop)->broker);
}

void stop_next_step(struct broker *broker)
{
    CHECK(loop_is_current(broker->options.control));

    size_t step = broker->stop->next_step++;

    CHECK(step < COUNT_OF(steps));
    if (steps[step].on_control != NULL)
        steps[step].on_control(broker);
    else
        broadcast(broker, steps[step].on_shards, on_shards_done, broker->stop);
}

static void begin(struct message *message, struct loop *loop)
{
    (void)loop;
    stop_next_step(CONTAINER_OF(message, struct stop_sequence, begin)->broker);
}

void broker_stop(struct broker *broker, struct loop *from)
{
    broker->stop->begin.run = begin;
    loop_send(from, broker->options.control, &broker->stop->begin);
}

struct stop_sequence *stop_sequence_create(struct broker *broker)
{
    struct stop_sequence *stop = NEW(struct stop_sequence);

    stop->broker = broker;
    return stop;
}

void stop_sequence_destroy(struct stop_sequence *stop)
{
    free(stop->loop_stops);
    free(stop);
}
