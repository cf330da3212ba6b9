/*
 * The life of a transmission control block (RFC 9293 §3.3.1): its lists and timers, the user's
 * calls, and every way in which a connection closes.
 */
#include "internal.h"

#include <errno.h>

enum {
    DEFAULT_LIMIT_BYTES = 4 * MIB,
    LIMIT_MIN_BYTES = 4 * KIB,
    LIMIT_MAX_BYTES = 64 * MIB,
    ORPHANS_MAX = 32768,
    KEEP_ALIVES = 9,
};

/* RFC 9293 §3.8.4 asks for two hours at least. */
static const int64_t KEEP_ALIVE_IDLE_NS = 7200 * NS_PER_SECOND;
static const int64_t KEEP_ALIVE_INTERVAL_NS = 75 * NS_PER_SECOND;
/*
 * TIME-WAIT lasts 2 MSL (RFC 9293 §3.6), with an MSL of 30 s. A connection that the user has closed
 * gets the same time to finish.
 */
static const int64_t LINGER_NS = 60 * NS_PER_SECOND;

void tcb_move(struct tcp_connection *connection, struct connection_queue *queue)
{
    if (connection->queue != NULL) {
        TAILQ_REMOVE(&connection->queue->connections, connection, queue_link);
        connection->queue->count--;
    }
    connection->queue = queue;
    if (queue != NULL) {
        TAILQ_INSERT_TAIL(&queue->connections, connection, queue_link);
        queue->count++;
    }
}

void tcb_notify_user(struct tcp_connection *connection)
{
    if (connection->has_event || connection->user == NULL)
        return;
    connection->has_event = true;
    TAILQ_INSERT_TAIL(&connection->stack->events, connection, event_link);
}

void tcb_request_output(struct tcp_connection *connection)
{
    if (connection->wants_output || connection->state == CLOSED)
        return;
    connection->wants_output = true;
    TAILQ_INSERT_TAIL(&connection->stack->senders, connection, output_link);
}

/*
 * One timer serves all the deadlines. Most are postponed before they are due, so the timer is only
 * ever moved earlier, which saves work on the heap. If it fires too soon, on_timer sets it again.
 */
void tcb_set_deadline(struct tcp_connection *connection, enum tcp_deadline which,
                      int64_t deadline_ns)
{
    struct timer *timer = &connection->timer;

    connection->deadlines_ns[which] = deadline_ns;
    if (deadline_ns < (timer_is_running(timer) ? timer->deadline_ns : NEVER))
        timer_heap_put(&connection->stack->timers, timer,
                       MAX(deadline_ns, connection->stack->now_ns + 1));
}

/* RFC 9293 §3.8.4 */
static void keep_alive(struct tcp_connection *connection)
{
    int64_t now_ns = connection->stack->now_ns, due_ns = connection->heard_ns + KEEP_ALIVE_IDLE_NS;

    if (now_ns < due_ns) {
        tcb_set_deadline(connection, DEADLINE_KEEP_ALIVE, due_ns);
    } else if (connection->unanswered_keep_alives++ == KEEP_ALIVES) {
        tcb_abort(connection, -ETIMEDOUT);
    } else {
        connection->owes_probe = true;
        tcb_request_output(connection);
        tcb_set_deadline(connection, DEADLINE_KEEP_ALIVE, now_ns + KEEP_ALIVE_INTERVAL_NS);
    }
}

static void retransmit(struct tcp_connection *connection)
{
    arp_refresh_soon(connection);
    if (is_opening(connection))
        handshake_retry(connection);
    else
        recovery_time_out(connection);
}

static void on_final_deadline(struct tcp_connection *connection)
{
    if (is_opening(connection))
        tcb_end(connection, connection->neighbour->is_known ? -ETIMEDOUT : -EHOSTUNREACH);
    else
        tcb_abort(connection, 0);
}

static void on_timer(struct timer *timer)
{
    static void (*const actions[DEADLINE_COUNT])(struct tcp_connection *) = {
        [DEADLINE_ACK] = output_acknowledge,
        [DEADLINE_REORDERING] = recovery_detect_loss,
        [DEADLINE_LOSS_PROBE] = recovery_probe_tail,
        [DEADLINE_RETRANSMIT] = retransmit,
        [DEADLINE_WINDOW_PROBE] = output_probe_window,
        [DEADLINE_PATH_MTU] = icmp_forget_path_mtu,
        [DEADLINE_KEEP_ALIVE] = keep_alive,
        [DEADLINE_END] = on_final_deadline,
    };
    struct tcp_connection *connection = CONTAINER_OF(timer, struct tcp_connection, timer);
    enum tcp_deadline first = 0;

    for (enum tcp_deadline which = 0; which < DEADLINE_COUNT; which++) {
        if (connection->deadlines_ns[which] > connection->stack->now_ns)
            continue;
        connection->deadlines_ns[which] = NEVER;
        actions[which](connection);
    }
    for (enum tcp_deadline which = 0; which < DEADLINE_COUNT; which++)
        if (connection->deadlines_ns[which] < connection->deadlines_ns[first])
            first = which;
    tcb_set_deadline(connection, first, connection->deadlines_ns[first]);
}

static void clear_deadlines(struct tcp_connection *connection)
{
    for (int which = 0; which < DEADLINE_COUNT; which++)
        connection->deadlines_ns[which] = NEVER;
    timer_heap_remove(&connection->stack->timers, &connection->timer);
}

static int64_t effective_limit(int64_t wanted_bytes)
{
    return wanted_bytes < 0 ? DEFAULT_LIMIT_BYTES
                            : clamp(wanted_bytes, LIMIT_MIN_BYTES, LIMIT_MAX_BYTES);
}

void tcb_set_limits(struct tcp_connection *connection, struct tcp_limits limits)
{
    connection->sender.limit_bytes = effective_limit(limits.send_bytes);
    receiver_init(&connection->receiver, effective_limit(limits.receive_bytes));
}

struct tcp_connection *tcb_create(struct tcp_stack *stack, struct tcp_flow flow,
                                  enum tcp_state state, struct tcp_limits limits)
{
    struct tcp_connection *connection = NEW(struct tcp_connection);

    connection->flow = flow;
    connection->stack = stack;
    connection->state = state;
    /* RFC 6528 §3: a keyed hash of the flow, plus a clock that ticks every 4 microseconds. */
    connection->send_base =
        stack_hash(stack, FOR_SEQUENCE, flow, 0) + (uint32_t)(stack->now_ns / (4 * NS_PER_US));
    connection->timestamp_base = stack_hash(stack, FOR_TIMESTAMP, flow, 0);
    connection->heard_ns = stack->now_ns;
    tcb_set_limits(connection, limits);
    connection->timer.fire = on_timer;
    clear_deadlines(connection);
    if (state != CLOSED)
        HASH_ADD(hh, stack->connections, flow, sizeof(flow), connection);
    return connection;
}

void tcb_establish(struct tcp_connection *connection)
{
    connection->state = ESTABLISHED;
    connection->owes_syn = false;
    connection->stack->counters.connections++;
    clear_deadlines(connection);
    keep_alive(connection);
    tcb_notify_user(connection);
    tcb_request_output(connection);
}

static void release_sender(struct tcp_sender *sender)
{
    send_buffer_free(&sender->send_buffer);
    VECTOR_FREE(&sender->scoreboard.items);
}

void tcb_end(struct tcp_connection *connection, int failure)
{
    struct tcp_stack *stack = connection->stack;

    if (connection->state == CLOSED)
        return;
    connection->state = CLOSED;
    connection->failure = failure;
    HASH_DEL(stack->connections, connection);
    stack->last_found = NULL;
    if (connection->wants_output)
        TAILQ_REMOVE(&stack->senders, connection, output_link);
    connection->wants_output = false;
    clear_deadlines(connection);
    arp_detach(connection);
    stack->unacknowledged_bytes -= connection->sender.snd_nxt - connection->sender.snd_una;
    release_sender(&connection->sender);
    tcb_notify_user(connection);
    /*
     * As on Linux, the user can still read what had arrived in order. So the connection is kept if
     * the user holds it, or if it has data and is waiting to be accepted.
     */
    if (connection->is_held || (connection->listener != NULL && connection->receiver.next > 0 &&
                                connection->queue == &connection->listener->ready))
        return;
    receiver_clear(connection);
    tcb_move(connection, &stack->to_free);
}

/* RFC 9293 §3.10.5 */
void tcb_abort(struct tcp_connection *connection, int failure)
{
    if (connection->state != SYN_SENT && connection->state < TIME_WAIT) {
        const struct tcp_sender *sender = &connection->sender;
        /* The peer would ignore a reset from beyond its window. */
        struct tcp_segment reset = output_header(
            connection, clamp(sender->window_end, sender->snd_una, sender->snd_nxt), RST | ACK);

        if (connection->neighbour->is_known)
            stack_send_segment(connection->stack, &reset, connection->neighbour->mac);
    }
    tcb_end(connection, failure);
}

void tcb_free(struct tcp_connection *connection)
{
    tcb_move(connection, NULL);
    free(connection);
}

/* RFC 9293 §3.6.1 */
static void enter_time_wait(struct tcp_connection *connection)
{
    connection->state = TIME_WAIT;
    release_sender(&connection->sender);
    clear_deadlines(connection);
    tcb_set_deadline(connection, DEADLINE_END, connection->stack->now_ns + LINGER_NS);
}

/* RFC 9293 §3.10.7.4, eighth check */
void tcb_note_fin(struct tcp_connection *connection)
{
    if (connection->state == ESTABLISHED)
        connection->state = CLOSE_WAIT;
    else if (connection->state == FIN_WAIT_1)
        connection->state = CLOSING;
    else if (connection->state == FIN_WAIT_2 || connection->state == TIME_WAIT)
        enter_time_wait(connection);
    tcb_notify_user(connection);
}

/* RFC 9293 §3.10.7.4, fifth check */
void tcb_note_fin_acknowledged(struct tcp_connection *connection)
{
    if (connection->state == FIN_WAIT_1)
        connection->state = FIN_WAIT_2;
    else if (connection->state == CLOSING)
        enter_time_wait(connection);
    else if (connection->state == LAST_ACK)
        tcb_end(connection, 0);
}

void tcp_set_user(struct tcp_connection *connection, void *user)
{
    connection->user = user;
    tcb_notify_user(connection);
}

struct tcp_status tcp_status(const struct tcp_connection *connection)
{
    const struct tcp_receiver *receiver = &connection->receiver;

    return (struct tcp_status){
        .flow = connection->flow,
        .failure = connection->failure,
        .is_opening = is_opening(connection),
        .has_input = receiver->read < receiver->next,
        .input_has_ended = receiver->read == receiver->fin,
        .unsent_bytes = MAX(connection->sender.send_buffer.end - connection->sender.snd_nxt, 0),
    };
}

void tcp_send(struct tcp_connection *connection, struct piece piece)
{
    if (output_has_ended(connection) || piece.size_bytes == 0)
        return;
    send_buffer_add(&connection->sender.send_buffer, piece);
    tcb_request_output(connection);
}

/* RFC 9293 §3.10.4 */
void tcp_end_output(struct tcp_connection *connection)
{
    if (is_opening(connection))
        tcb_abort(connection, -ECONNABORTED);
    if (output_has_ended(connection))
        return;
    send_buffer_drop_from(&connection->sender.send_buffer, connection->sender.snd_nxt);
    connection->state = connection->state == ESTABLISHED ? FIN_WAIT_1 : LAST_ACK;
    tcb_request_output(connection);
}

void tcp_close(struct tcp_connection *connection)
{
    struct tcp_stack *stack = connection->stack;

    CHECK(connection->is_held);
    /* RFC 9293 §3.6.1: the peer must learn that its bytes were lost. */
    if (connection->receiver.read < connection->receiver.next)
        tcb_abort(connection, 0);
    tcp_end_output(connection);
    if (connection->has_event)
        TAILQ_REMOVE(&stack->events, connection, event_link);
    connection->has_event = connection->is_held = false;
    connection->was_closed = true;
    connection->user = NULL;
    receiver_clear(connection);
    tcb_move(connection, connection->state == CLOSED ? &stack->to_free : &stack->orphans);
    if (connection->state < TIME_WAIT)
        tcb_set_deadline(connection, DEADLINE_END, stack->now_ns + LINGER_NS);
    if (stack->orphans.count > ORPHANS_MAX)
        tcb_abort(TAILQ_FIRST(&stack->orphans.connections), 0);
}
