/* Polls a queue pair from its loop, and lets the loop sleep for longer the longer it is quiet. */
#include "lane.h"

enum {
    /* So few that a request is still in the cache when it is served. */
    RECEIVE_BURSTS_PER_TURN = 2,
    SEND_BURSTS_PER_TURN = 16,
    IDLE_PER_SLEEP = 4,
};

static const int64_t SPIN_NS = 50 * NS_PER_US;
static const int64_t REVIEW_NS = 100 * NS_PER_MS;

static struct lane *lane_of(struct poller *poller)
{
    return CONTAINER_OF(poller, struct lane, poller);
}

static size_t transmit(struct lane *lane, int64_t now_ns)
{
    size_t count = lane->dpdk->driver->transmit(lane->queue, tcp_output, lane->stack, now_ns);

    if (count > 0)
        lane->busy_ns = now_ns;
    return count;
}

static size_t take_burst(struct lane *lane, int64_t now_ns)
{
    const struct tcp_frame *frames;
    size_t count = lane->dpdk->driver->receive(lane->queue, &frames);

    for (size_t i = 0; i < count; i++) {
        int verdict = tcp_input(lane->stack, &frames[i]);

        if (verdict == TCP_URGENT)
            transmit(lane, now_ns);
        else if (verdict != TCP_TAKEN)
            handover_add(lane, &frames[i], verdict);
    }
    handover_flush(lane);
    return count;
}

static void take_input(struct lane *lane, int64_t now_ns)
{
    int bursts = 0;

    tcp_set_time(lane->stack, now_ns);
    if (handover_take(lane))
        lane->busy_ns = now_ns;
    while (bursts < RECEIVE_BURSTS_PER_TURN && take_burst(lane, now_ns) > 0) {
        lane->busy_ns = now_ns;
        bursts++;
    }
    tcp_run_timers(lane->stack);
}

static void review(struct lane *lane, int64_t now_ns)
{
    lane->review_ns = now_ns + REVIEW_NS;
    lane->dpdk->driver->reclaim(lane->queue);
    report_trouble(lane, now_ns);
    if (atomic_exchange(&lane->wants_report, false))
        report_counters(lane);
}

static void poll_queue(struct poller *poller)
{
    struct lane *lane = lane_of(poller);
    int64_t now_ns = loop_now_ns(lane->loop);

    take_input(lane, now_ns);
    network_accept_waiting(lane);
    for (struct lane_stream *stream; (stream = tcp_next_news(lane->stack)) != NULL;)
        stream_advance(stream);
    if (now_ns >= lane->review_ns)
        review(lane, now_ns);
}

/* Replies that this turn has made carry its acknowledgements, so those wait until now. */
static void flush_queue(struct poller *poller)
{
    struct lane *lane = lane_of(poller);
    struct io *io = loop_io(lane->loop);

    if (!tcp_may_have_output(lane->stack) && !lane->dpdk->driver->has_unsent(lane->queue))
        return;

    int64_t now_ns = io->monotonic_ns(io);

    tcp_set_time(lane->stack, now_ns);
    for (int bursts = 0; bursts < SEND_BURSTS_PER_TURN && transmit(lane, now_ns) > 0; bursts++)
        continue;
}

static int64_t next_poll_ns(struct poller *poller)
{
    struct lane *lane = lane_of(poller);
    int64_t now_ns = loop_now_ns(lane->loop), idle_ns = now_ns - lane->busy_ns;
    int64_t longest_ns = lane->dpdk->config->idle_sleep_us * NS_PER_US;

    /* Output that a full device holds up is no reason to stay awake. */
    if (idle_ns < SPIN_NS || longest_ns == 0 || tcp_has_news(lane->stack) ||
        (tcp_may_have_output(lane->stack) && !lane->dpdk->driver->has_unsent(lane->queue)))
        return 0;
    return MIN(now_ns + MIN(idle_ns / IDLE_PER_SLEEP, longest_ns), tcp_next_timer_ns(lane->stack));
}

static void enter(struct message *message, struct loop *loop)
{
    struct lane *lane = CONTAINER_OF(message, struct lane, entering);

    lane->dpdk->driver->enter();
    loop_set_poller(loop, &lane->poller);
}

void lane_start(struct lane *lane, struct loop *caller)
{
    lane->poller = (struct poller){poll_queue, flush_queue, next_poll_ns};
    lane->entering.run = enter;
    network_install(lane);
    loop_send(caller, lane->loop, &lane->entering);
}

void lane_linger(struct lane *lane, int64_t now_ns)
{
    take_input(lane, now_ns);
    while (transmit(lane, now_ns) > 0)
        continue;
}
