/* Listeners, connects, and the three-way handshake (RFC 9293 §3.5). */
#include "internal.h"

#include <errno.h>

enum {
    HALF_OPEN_MAX = 1024, /* past this, a SYN gets a cookie */
    READY_MAX = 4096,
    FIRST_EPHEMERAL_PORT = 32768,
    EPHEMERAL_PORTS = 32768,
    /* Smaller segments would multiply a sender's work, to no honest purpose. */
    MSS_MIN = 128,
    /* The peer's window starts small, and a delayed acknowledgement would keep it so. */
    FIRST_PROMPT_ACKS = 4,
};

static const int64_t CONNECT_PATIENCE_NS = 3500 * NS_PER_MS;
static const int64_t ACCEPT_PATIENCE_NS = 60 * NS_PER_SECOND;

static struct tcp_listener *find_listener(const struct tcp_stack *stack, uint16_t port)
{
    struct tcp_listener *listener;

    LIST_FOREACH(listener, &stack->listeners, link)
        if (listener->port == port)
            break;
    return listener;
}

/* RFC 6056 §3.3.3, among the flows that the device will bring to this stack. */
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

    *listener = (struct tcp_listener){stack, flow.local_port, limits};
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
    struct sender *sender = &connection->sender;

    connection->owes_syn = true;
    tcb_wake(connection);
    tcb_set_deadline(connection, DEADLINE_RETRANSMIT,
                     connection->stack->now_ns +
                         recovery_timeout_ns(sender, sender->recovery.backoffs));
}

void opening_retry(struct tcp_connection *connection)
{
    connection->sender.recovery.backoffs++;
    connection->stack->counters.retransmissions++;
    send_syn(connection);
}

static void begin(struct tcp_connection *connection, const uint8_t *likely_mac, int64_t patience_ns)
{
    arp_attach(connection, likely_mac);
    tcb_set_deadline(connection, DEADLINE_END, connection->stack->now_ns + patience_ns);
    send_syn(connection);
}

struct tcp_connection *tcp_connect(struct tcp_stack *stack, uint32_t address, uint16_t port)
{
    struct tcp_flow flow = {address, port};
    int failure = !tcp_can_reach(stack, address) ? -ENETUNREACH
                  : !pick_port(stack, &flow)     ? -EADDRNOTAVAIL
                                                 : 0;
    struct tcp_connection *connection =
        tcb_create(stack, flow, failure != 0 ? CLOSED : SYN_SENT, (struct tcp_limits){-1, -1});

    connection->is_held = true;
    connection->failure = failure;
    connection->has_sack = connection->has_scale = connection->has_timestamps = true;
    if (failure == 0)
        begin(connection, NULL, CONNECT_PATIENCE_NS);
    return connection;
}

/* An option is used only if both SYNs had it (RFC 7323 §2.2, §3.2; RFC 2018 §2). */
static void take_syn(struct tcp_connection *connection, const struct segment *syn)
{
    struct sender *sender = &connection->sender;

    connection->receive_base = syn->sequence + 1;
    connection->has_sack = syn->offer.has_sack;
    connection->has_scale = syn->offer.scale >= 0;
    connection->has_timestamps = syn->has_timestamps;
    connection->recent_timestamp = syn->timestamp;
    connection->recent_timestamp_ns = connection->stack->now_ns;
    connection->prompt_acks = FIRST_PROMPT_ACKS;
    if (!connection->has_scale)
        connection->inbox.scale = 0;
    sender->scale = MAX(syn->offer.scale, 0);
    sender->peer_mss = MAX(syn->offer.mss, MSS_MIN);
    /* RFC 7323 §2.2: a SYN's window is never scaled. */
    sender->window_end = sender->largest_window = syn->window;
    sender->window_sequence = -1;
    output_set_mss(connection, connection->stack->options.device.mtu);
}

static void finish(struct tcp_connection *connection)
{
    struct sender *sender = &connection->sender;

    /* RFC 6298 §3: not from a SYN that was sent twice. */
    if (sender->recovery.backoffs == 0 && sender->sent_ns > 0)
        recovery_measure(&sender->round_trips, connection->stack->now_ns - sender->sent_ns);
    sender->recovery.backoffs = 0;
    cubic_init(sender);
    tcb_establish(connection);
}

/* RFC 9293 §3.10.7.3 */
void opening_in_syn_sent(struct tcp_connection *connection, const struct segment *segment)
{
    bool has_ack = segment->flags & ACK;

    if (has_ack && segment->acknowledgement != connection->send_base) {
        stack_refuse(connection->stack, segment);
    } else if (segment->flags & RST) {
        connection->stack->counters.resets_in += has_ack;
        if (has_ack)
            tcb_end(connection, -ECONNREFUSED);
    } else if ((segment->flags & SYN) && has_ack) {
        arp_suppose(connection->neighbour, segment->source_mac);
        take_syn(connection, segment);
        finish(connection);
        output_acknowledge(connection);
    } else if (segment->flags & SYN) {
        /* RFC 9293 §3.5: both sides opened at once. */
        arp_suppose(connection->neighbour, segment->source_mac);
        take_syn(connection, segment);
        connection->state = SYN_RECEIVED;
        send_syn(connection);
    }
}

static bool has_room(struct tcp_listener *listener)
{
    listener->stack->counters.dropped_no_room += listener->ready.count >= READY_MAX;
    return listener->ready.count < READY_MAX;
}

/* RFC 9293 §3.10.7.4, fifth check */
bool opening_complete(struct tcp_connection *connection, const struct segment *segment)
{
    struct tcp_listener *listener = connection->listener;

    if (segment->acknowledgement != connection->send_base) {
        stack_refuse(connection->stack, segment);
        return false;
    }
    if (listener != NULL && !has_room(listener))
        return false;
    if (listener != NULL)
        tcb_move(connection, &listener->ready);
    finish(connection);
    return true;
}

static struct tcp_connection *admit(struct tcp_listener *listener, const struct segment *syn)
{
    struct tcp_connection *connection =
        tcb_create(listener->stack, syn->flow, SYN_RECEIVED, listener->limits);

    connection->listener = listener;
    tcb_move(connection, &listener->half_open);
    take_syn(connection, syn);
    begin(connection, syn->source_mac, ACCEPT_PATIENCE_NS);
    return connection;
}

/* RFC 4987 §3.6: the answer is that of a connection, which is then forgotten. */
static void send_cookie(struct tcp_listener *listener, const struct segment *syn)
{
    struct tcp_stack *stack = listener->stack;
    struct tcp_connection passing = {.flow = syn->flow, .stack = stack, .state = SYN_RECEIVED};

    tcb_set_limits(&passing, listener->limits);
    take_syn(&passing, syn);

    struct segment answer = output_syn(&passing);

    cookie_make(stack, syn, &answer);
    stack_send_segment(stack, &answer, syn->source_mac);
    stack->counters.cookies_sent++;
    listener->cookies_end_ns = stack->now_ns + COOKIE_LIFE_NS;
}

/* A wrong one is not reset: it may be the second segment of a client whose first was lost. */
static void take_cookie(struct tcp_listener *listener, const struct segment *ack)
{
    struct segment syn;

    if (!cookie_check(listener->stack, ack, &syn) || !has_room(listener))
        return;

    struct tcp_connection *connection = admit(listener, &syn);

    connection->send_base = ack->acknowledgement;
    arrival_process(connection, ack);
}

/* RFC 9293 §3.10.7.2. What a SYN carries is left for the peer to send again. */
void opening_without_connection(struct tcp_stack *stack, const struct segment *segment)
{
    struct tcp_listener *listener = find_listener(stack, segment->flow.local_port);
    int flags = segment->flags & (SYN | ACK | RST);

    if (listener == NULL || flags == (SYN | ACK) ||
        (flags == ACK && stack->now_ns >= listener->cookies_end_ns))
        stack_refuse(stack, segment);
    else if (!tcp_can_reach(stack, segment->flow.remote_address))
        stack->counters.dropped_no_route++;
    else if (flags == ACK)
        take_cookie(listener, segment);
    else if (flags == SYN && listener->half_open.count >= HALF_OPEN_MAX)
        send_cookie(listener, segment);
    else if (flags == SYN && has_room(listener))
        admit(listener, segment);
}
