/* Listeners, connects, and the three-way handshake (RFC 9293 §3.5). */
#include "internal.h"

#include <errno.h>

enum {
    HALF_OPEN_MAX = 1024, /* past this, a SYN gets a cookie */
    ACCEPT_QUEUE_MAX = 4096,
    FIRST_EPHEMERAL_PORT = 32768,
    EPHEMERAL_PORTS = 32768,
    /* A peer that asks for a smaller MSS could only mean to multiply our work. */
    MSS_MIN = 128,
    /* The peer's cwnd starts small, and delayed ACKs would slow its growth. */
    FIRST_QUICK_ACKS = 4,
};

static const int64_t CONNECT_TIMEOUT_NS = 3500 * NS_PER_MS;
static const int64_t HALF_OPEN_TIMEOUT_NS = 60 * NS_PER_SECOND;

static struct tcp_listener *find_listener(const struct tcp_stack *stack, uint16_t port)
{
    struct tcp_listener *listener;

    LIST_FOREACH(listener, &stack->listeners, link)
        if (listener->port == port)
            break;
    return listener;
}

/* Picks an ephemeral port (RFC 6056 §3.3.3) for which RSS will bring the replies to this stack. */
static bool pick_port(struct tcp_stack *stack, struct tcp_flow *flow)
{
    uint32_t start = stack_hash(stack, FOR_PORT, *flow, 0);

    for (int tries = 0; tries < EPHEMERAL_PORTS; tries++) {
        flow->local_port = FIRST_EPHEMERAL_PORT + (start + stack->ports_tried++) % EPHEMERAL_PORTS;
        if (find_listener(stack, flow->local_port) == NULL && stack_find(stack, *flow) == NULL &&
            stack_owner(stack, *flow) == stack->options.number)
            return true;
    }
    return false;
}

struct tcp_listener *tcp_listen(struct tcp_stack *stack, uint16_t port, struct tcp_limits limits)
{
    struct tcp_flow flow = {.local_port = port};

    if (port == 0 ? !pick_port(stack, &flow) : find_listener(stack, port) != NULL)
        return NULL;

    struct tcp_listener *listener = NEW(struct tcp_listener);

    *listener = (struct tcp_listener){.stack = stack, .port = flow.local_port, .limits = limits};
    TAILQ_INIT(&listener->half_open.connections);
    TAILQ_INIT(&listener->ready.connections);
    LIST_INSERT_HEAD(&stack->listeners, listener, link);
    return listener;
}

uint16_t tcp_listener_port(const struct tcp_listener *listener)
{
    return listener->port;
}

struct tcp_connection *tcp_accept(struct tcp_listener *listener)
{
    struct tcp_connection *connection = TAILQ_FIRST(&listener->ready.connections);

    if (connection == NULL)
        return NULL;
    tcb_move(connection, NULL);
    connection->listener = NULL;
    connection->is_held = true;
    return connection;
}

void tcp_stop_listening(struct tcp_listener *listener)
{
    while (listener->half_open.count > 0)
        tcb_abort(TAILQ_FIRST(&listener->half_open.connections), 0);
    for (struct tcp_connection *waiting; (waiting = tcp_accept(listener)) != NULL;) {
        tcb_abort(waiting, 0);
        tcp_close(waiting);
    }
    LIST_REMOVE(listener, link);
    free(listener);
}

static void send_syn(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;

    connection->owes_syn = true;
    tcb_request_output(connection);
    tcb_set_deadline(connection, DEADLINE_RETRANSMIT,
                     connection->stack->now_ns +
                         recovery_rto_ns(sender, sender->recovery.backoffs));
}

void handshake_retry(struct tcp_connection *connection)
{
    connection->sender.recovery.backoffs++;
    connection->stack->counters.retransmissions++;
    send_syn(connection);
}

static void start_handshake(struct tcp_connection *connection, const uint8_t *likely_mac,
                            int64_t timeout_ns)
{
    arp_attach(connection, likely_mac);
    tcb_set_deadline(connection, DEADLINE_END, connection->stack->now_ns + timeout_ns);
    send_syn(connection);
}

struct tcp_connection *tcp_connect(struct tcp_stack *stack, uint32_t address, uint16_t port)
{
    struct tcp_flow flow = {.remote_address = address, .remote_port = port};
    int failure = 0;

    if (!tcp_can_reach(stack, address))
        failure = -ENETUNREACH;
    else if (!pick_port(stack, &flow))
        failure = -EADDRNOTAVAIL;

    /* A connect that fails at once still gives the user a connection, which is already CLOSED. */
    struct tcp_connection *connection =
        tcb_create(stack, flow, failure != 0 ? CLOSED : SYN_SENT,
                   (struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});

    connection->is_held = true;
    connection->failure = failure;
    connection->has_sack = connection->has_scale = connection->has_timestamps = true;
    if (failure == 0)
        start_handshake(connection, NULL, CONNECT_TIMEOUT_NS);
    return connection;
}

/* An option is used only if both SYNs had it (RFC 7323 §2.2, §3.2; RFC 2018 §2). */
static void take_syn(struct tcp_connection *connection, const struct tcp_segment *syn)
{
    struct tcp_sender *sender = &connection->sender;

    connection->receive_base = syn->sequence + 1;
    connection->has_sack = syn->syn_options.has_sack;
    connection->has_scale = syn->syn_options.scale >= 0;
    connection->has_timestamps = syn->has_timestamps;
    connection->recent_timestamp = syn->timestamp;
    connection->recent_timestamp_ns = connection->stack->now_ns;
    connection->quick_acks = FIRST_QUICK_ACKS;
    if (!connection->has_scale)
        connection->receiver.scale = 0;
    sender->scale = MAX(syn->syn_options.scale, 0);
    sender->peer_mss = MAX(syn->syn_options.mss, MSS_MIN);
    /* RFC 7323 §2.2: a SYN's window is never scaled. */
    sender->window_end = sender->largest_window = syn->window;
    sender->window_sequence = -1;
    output_set_mss(connection, connection->stack->options.device.mtu);
}

static void finish_handshake(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;

    /* Karn's algorithm (RFC 6298 §3): a SYN that was retransmitted gives no RTT sample. */
    if (sender->recovery.backoffs == 0 && sender->sent_ns > 0)
        recovery_add_rtt_sample(&sender->rtt, connection->stack->now_ns - sender->sent_ns);
    sender->recovery.backoffs = 0;
    cubic_init(sender);
    tcb_establish(connection);
}

/* RFC 9293 §3.10.7.3 */
void handshake_in_syn_sent(struct tcp_connection *connection, const struct tcp_segment *segment)
{
    bool has_ack = segment->flags & ACK;

    if (has_ack && segment->acknowledgement != connection->send_base) {
        stack_send_reset(connection->stack, segment);
    } else if (segment->flags & RST) {
        connection->stack->counters.resets_in += has_ack;
        if (has_ack)
            tcb_end(connection, -ECONNREFUSED);
    } else if ((segment->flags & SYN) && has_ack) {
        arp_assume(connection->neighbour, segment->source_mac);
        take_syn(connection, segment);
        finish_handshake(connection);
        output_acknowledge(connection);
    } else if (segment->flags & SYN) {
        /* RFC 9293 §3.5: both sides opened at once. */
        arp_assume(connection->neighbour, segment->source_mac);
        take_syn(connection, segment);
        connection->state = SYN_RECEIVED;
        send_syn(connection);
    }
}

/* Whether the accept queue has room. If not, the segment is counted as dropped. */
static bool has_room(struct tcp_listener *listener)
{
    listener->stack->counters.dropped_no_room += listener->ready.count >= ACCEPT_QUEUE_MAX;
    return listener->ready.count < ACCEPT_QUEUE_MAX;
}

/* RFC 9293 §3.10.7.4, fifth check */
bool handshake_complete(struct tcp_connection *connection, const struct tcp_segment *segment)
{
    struct tcp_listener *listener = connection->listener;

    if (segment->acknowledgement != connection->send_base) {
        stack_send_reset(connection->stack, segment);
        return false;
    }
    if (listener != NULL && !has_room(listener))
        return false;
    if (listener != NULL)
        tcb_move(connection, &listener->ready);
    finish_handshake(connection);
    return true;
}

static struct tcp_connection *create_half_open(struct tcp_listener *listener,
                                               const struct tcp_segment *syn)
{
    struct tcp_connection *connection =
        tcb_create(listener->stack, syn->flow, SYN_RECEIVED, listener->limits);

    connection->listener = listener;
    tcb_move(connection, &listener->half_open);
    take_syn(connection, syn);
    start_handshake(connection, syn->source_mac, HALF_OPEN_TIMEOUT_NS);
    return connection;
}

/* RFC 4987 §3.6: builds the SYN-ACK from a temporary TCB on the stack, so no state is kept. */
static void send_cookie(struct tcp_listener *listener, const struct tcp_segment *syn)
{
    struct tcp_stack *stack = listener->stack;
    struct tcp_connection temporary = {.flow = syn->flow, .stack = stack, .state = SYN_RECEIVED};

    tcb_set_limits(&temporary, listener->limits);
    take_syn(&temporary, syn);

    struct tcp_segment answer = output_syn(&temporary);

    cookie_make(stack, syn, &answer);
    stack_send_segment(stack, &answer, syn->source_mac);
    stack->counters.cookies_sent++;
    listener->cookies_end_ns = stack->now_ns + COOKIE_LIFE_NS;
}

/*
 * An invalid cookie is not answered with a reset. It may be the second segment of a client whose
 * first, with the valid cookie, was lost.
 */
static void take_cookie(struct tcp_listener *listener, const struct tcp_segment *ack)
{
    struct tcp_segment syn;

    if (!cookie_check(listener->stack, ack, &syn) || !has_room(listener))
        return;

    struct tcp_connection *connection = create_half_open(listener, &syn);

    connection->send_base = ack->acknowledgement;
    input_segment(connection, ack);
}

/* RFC 9293 §3.10.7.2. Data in a SYN is not acknowledged, so the peer sends it again. */
void handshake_without_connection(struct tcp_stack *stack, const struct tcp_segment *segment)
{
    struct tcp_listener *listener = find_listener(stack, segment->flow.local_port);
    int flags = segment->flags & (SYN | ACK | RST);

    if (listener == NULL || flags == (SYN | ACK) ||
        (flags == ACK && stack->now_ns >= listener->cookies_end_ns))
        stack_send_reset(stack, segment);
    else if (!tcp_can_reach(stack, segment->flow.remote_address))
        stack->counters.dropped_no_route++;
    else if (flags == ACK)
        take_cookie(listener, segment);
    else if (flags == SYN && listener->half_open.count >= HALF_OPEN_MAX)
        send_cookie(listener, segment);
    else if (flags == SYN && has_room(listener))
        create_half_open(listener, segment);
}
