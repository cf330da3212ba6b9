/*
 * Polls a queue pair in every turn of its loop. A device cannot wake the loop, so the loop spins
 * while there is traffic, and then sleeps for longer the longer it has been idle.
 */
#include "queue.h"

enum {
    /* Few enough that a request is still in the CPU's cache when it is handled. */
    RECEIVE_BURSTS_PER_TURN = 2,
    SEND_BURSTS_PER_TURN = 16,
    /* A sleep lasts this fraction of the time that the queue has been idle. */
    IDLE_PER_SLEEP = 4,
};

static const int64_t SPIN_NS = 50 * NS_PER_US;
static const int64_t HOUSEKEEPING_INTERVAL_NS = 100 * NS_PER_MS;

static struct dpdk_queue *queue_of(struct poller *poller)
{
    return CONTAINER_OF(poller, struct dpdk_queue, poller);
}

static size_t transmit(struct dpdk_queue *queue, int64_t now_ns)
{
    size_t count =
        queue->dpdk->driver->transmit(queue->port_queue, tcp_output, queue->stack, now_ns);

    if (count > 0)
        queue->busy_ns = now_ns;
    return count;
}

static size_t take_burst(struct dpdk_queue *queue, int64_t now_ns)
{
    const struct tcp_frame *frames;
    size_t count = queue->dpdk->driver->receive(queue->port_queue, &frames);

    for (size_t i = 0; i < count; i++) {
        int verdict = tcp_input(queue->stack, &frames[i]);

        if (verdict == TCP_NEEDS_ACK)
            transmit(queue, now_ns);
        else if (verdict != TCP_TAKEN)
            handover_add(queue, &frames[i], verdict);
    }
    handover_flush(queue);
    return count;
}

static void take_input(struct dpdk_queue *queue, int64_t now_ns)
{
    int bursts = 0;

    tcp_set_time(queue->stack, now_ns);
    if (handover_take(queue))
        queue->busy_ns = now_ns;
    while (bursts < RECEIVE_BURSTS_PER_TURN && take_burst(queue, now_ns) > 0) {
        queue->busy_ns = now_ns;
        bursts++;
    }
    tcp_run_timers(queue->stack);
}

static void do_housekeeping(struct dpdk_queue *queue, int64_t now_ns)
{
    queue->housekeeping_ns = now_ns + HOUSEKEEPING_INTERVAL_NS;
    queue->dpdk->driver->reclaim(queue->port_queue);
    report_problems(queue, now_ns);
    if (atomic_exchange(&queue->wants_report, false))
        report_counters(queue);
}

static void poll_queue(struct poller *poller)
{
    struct dpdk_queue *queue = queue_of(poller);
    int64_t now_ns = loop_now_ns(queue->loop);

    take_input(queue, now_ns);
    network_accept_waiting(queue);
    for (struct dpdk_stream *stream; (stream = tcp_next_event(queue->stack)) != NULL;)
        stream_advance(stream);
    if (now_ns >= queue->housekeeping_ns)
        do_housekeeping(queue, now_ns);
}

/* Transmits at the end of the turn, so that ACKs can ride on the replies that the turn has made. */
static void flush_queue(struct poller *poller)
{
    struct dpdk_queue *queue = queue_of(poller);
    struct io *io = loop_io(queue->loop);

    if (!tcp_may_have_output(queue->stack) && !queue->dpdk->driver->has_unsent(queue->port_queue))
        return;

    int64_t now_ns = io->monotonic_ns(io);

    tcp_set_time(queue->stack, now_ns);
    for (int bursts = 0; bursts < SEND_BURSTS_PER_TURN && transmit(queue, now_ns) > 0; bursts++)
        continue;
}

static int64_t next_poll_ns(struct poller *poller)
{
    struct dpdk_queue *queue = queue_of(poller);
    int64_t now_ns = loop_now_ns(queue->loop), idle_ns = now_ns - queue->busy_ns;
    int64_t longest_ns = queue->dpdk->config->idle_sleep_us * NS_PER_US;

    /* Output that a full device holds up is no reason to stay awake. */
    if (idle_ns < SPIN_NS || longest_ns == 0 || tcp_has_events(queue->stack) ||
        (tcp_may_have_output(queue->stack) && !queue->dpdk->driver->has_unsent(queue->port_queue)))
        return 0;
    return MIN(now_ns + MIN(idle_ns / IDLE_PER_SLEEP, longest_ns), tcp_next_timer_ns(queue->stack));
}

static void enter(struct message *message, struct loop *loop)
{
    struct dpdk_queue *queue = CONTAINER_OF(message, struct dpdk_queue, entering);

    queue->dpdk->driver->enter();
    loop_set_poller(loop, &queue->poller);
}

void queue_start(struct dpdk_queue *queue, struct loop *caller)
{
    queue->poller =
        (struct poller){.poll = poll_queue, .flush = flush_queue, .next_poll_ns = next_poll_ns};
    queue->entering.run = enter;
    network_install(queue);
    loop_send(caller, queue->loop, &queue->entering);
}

void queue_linger(struct dpdk_queue *queue, int64_t now_ns)
{
    take_input(queue, now_ns);
    while (transmit(queue, now_ns) > 0)
        continue;
}
