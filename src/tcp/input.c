/*
 * "Segment arrives" for a connection in SYN-RECEIVED or a later state (RFC 9293 §3.10.7.4), with
 * RFC 5961's defences against forged segments. It also decides when to acknowledge.
 */
#include "internal.h"

#include <errno.h>

enum { CHALLENGE_BURST = 10, QUICK_ACKS_AFTER_LOSS = 16 };

/* RFC 9293 §3.8.6.3 allows 500 ms, but a client that uses Nagle's algorithm waits for this ACK. */
static const int64_t ACK_DELAY_NS = 10 * NS_PER_MS;
static const int64_t CHALLENGE_INTERVAL_NS = 100 * NS_PER_MS;
static const int64_t TIMESTAMP_LIFE_NS = 24 * 24 * 3600 * NS_PER_SECOND; /* RFC 7323 §5.5 */

/*
 * Sends a challenge ACK, at a limited rate (RFC 5961 §7). Each connection has its own limit,
 * because a shared one would let an attacker probe other connections by counting its own ACKs.
 */
static void send_challenge_ack(struct tcp_connection *connection)
{
    int64_t now_ns = connection->stack->now_ns;

    if (connection->challenge_ns - now_ns >= CHALLENGE_BURST * CHALLENGE_INTERVAL_NS)
        return;
    connection->challenge_ns = MAX(connection->challenge_ns, now_ns) + CHALLENGE_INTERVAL_NS;
    connection->stack->counters.challenges++;
    output_acknowledge(connection);
}

/* Protection against wrapped sequence numbers (PAWS): RFC 7323 §5.3, R1. */
static bool fails_paws(const struct tcp_connection *connection, const struct tcp_segment *segment)
{
    return connection->has_timestamps && segment->has_timestamps &&
           (int32_t)(segment->timestamp - connection->recent_timestamp) < 0 &&
           connection->stack->now_ns - connection->recent_timestamp_ns < TIMESTAMP_LIFE_NS;
}

/*
 * RFC 5961 §3.2: only a reset with the exact sequence number is believed, and another in the window
 * is challenged. TIME-WAIT ignores resets (RFC 1337 §3, F1).
 */
static void take_reset(struct tcp_connection *connection, int64_t position)
{
    const struct tcp_receiver *receiver = &connection->receiver;

    if (connection->state == TIME_WAIT)
        return;
    /* Linux may send a reset with its FIN's sequence number, if that FIN is unacknowledged. */
    if (position == receiver_rcv_nxt(receiver) || position == receiver->next) {
        connection->stack->counters.resets_in++;
        tcb_end(connection, is_opening(connection) ? -ECONNREFUSED : -ECONNRESET);
    } else if (position > receiver->next && position <= receiver->right_edge) {
        send_challenge_ack(connection);
    }
}

/* RFC 6191 §2: whether a SYN may replace a connection that is in TIME-WAIT. */
static bool is_new_incarnation(const struct tcp_connection *connection,
                               const struct tcp_segment *syn, int64_t position)
{
    int32_t age = (int32_t)(syn->timestamp - connection->recent_timestamp);

    if (syn->has_timestamps && (!connection->has_timestamps || age != 0))
        return !connection->has_timestamps || age > 0;
    return position >= receiver_rcv_nxt(&connection->receiver);
}

static void take_syn(struct tcp_connection *connection, const struct tcp_segment *syn,
                     int64_t position)
{
    if (connection->state == TIME_WAIT && !(syn->flags & ACK) &&
        is_new_incarnation(connection, syn, position)) {
        tcb_end(connection, 0);
        handshake_without_connection(connection->stack, syn);
    } else if (connection->state != SYN_RECEIVED || position != -1) {
        send_challenge_ack(connection); /* RFC 5961 §4.2 */
    } else if (!(syn->flags & ACK)) {
        /* The peer has repeated its SYN, so our SYN-ACK may have been lost. */
        connection->owes_syn = true;
        tcb_request_output(connection);
    } else if (handshake_complete(connection, syn)) {
        output_acknowledge(connection); /* RFC 9293 §3.5: both sides opened at once */
    }
}

/* Returns whether the window has changed. */
static bool update_window(struct tcp_sender *sender, const struct tcp_segment *segment,
                          int64_t start, int64_t acknowledged)
{
    int64_t window = (int64_t)segment->window << sender->scale, before = sender->window_end;

    /* A segment that a later one has overtaken carries an old window, which is ignored. */
    if (acknowledged > sender->snd_una ||
        (acknowledged == sender->snd_una && start >= sender->window_sequence)) {
        sender->window_end = acknowledged + window;
        sender->window_sequence = start;
        sender->largest_window = MAX(sender->largest_window, window);
    }
    return sender->window_end != before;
}

/* Returns false if the rest of the segment must be ignored. */
static bool take_ack(struct tcp_connection *connection, const struct tcp_segment *segment,
                     int64_t start)
{
    struct tcp_sender *sender = &connection->sender;
    int64_t acknowledged =
        position_near(sender->snd_una, connection->send_base, segment->acknowledgement);

    /* RFC 5961 §5.2: an ACK of what was never sent, or from too far back, may be forged. */
    if (acknowledged > sender->snd_nxt ||
        acknowledged < MAX(sender->snd_una - sender->largest_window, 0)) {
        send_challenge_ack(connection);
        return false;
    }

    bool window_moved = update_window(sender, segment, start, acknowledged);
    /* RFC 5681 §2 */
    bool is_duplicate = acknowledged == sender->snd_una && !window_moved &&
                        segment->payload.size_bytes == 0 && !(segment->flags & FIN);

    connection->heard_ns = connection->stack->now_ns;
    connection->unanswered_keep_alives = 0;
    if (sender->snd_nxt > sender->snd_una || segment->sack_count > 0)
        recovery_take_ack(connection, segment, acknowledged, is_duplicate);
    if (sender->snd_nxt < sender->send_buffer.end + output_has_ended(connection) ||
        sender->scoreboard.lost_bytes > 0)
        tcb_request_output(connection);
    if (sender->snd_una > sender->send_buffer.end)
        tcb_note_fin_acknowledged(connection);
    return connection->state != CLOSED;
}

/*
 * RFC 5681 §4.2: delay the ACK only while at most one full segment is unacknowledged. It also goes
 * at once if the window is nearly shut, since the peer can then send no second segment.
 */
static void acknowledge_or_delay(struct tcp_connection *connection)
{
    if (connection->quick_acks > 0) {
        connection->quick_acks--;
        output_acknowledge(connection);
    } else if (connection->receiver.next - connection->last_ack_sent > connection->sender.mss ||
               connection->receiver.right_edge - connection->receiver.next <
                   connection->sender.mss) {
        output_acknowledge(connection);
    } else if (connection->deadlines_ns[DEADLINE_ACK] == NEVER) {
        tcb_set_deadline(connection, DEADLINE_ACK, connection->stack->now_ns + ACK_DELAY_NS);
    }
}

/*
 * RFC 5681 §4.2: an unexpected segment is acknowledged at once, because those ACKs drive the peer's
 * loss recovery. Returns true, for the caller to return.
 */
static bool acknowledge_at_once(struct tcp_connection *connection)
{
    connection->quick_acks = QUICK_ACKS_AFTER_LOSS;
    output_acknowledge(connection);
    return true;
}

/* Trims the payload to the window and stores it. Returns whether it needs an ACK at once. */
static bool take_data(struct tcp_connection *connection, struct payload payload, int64_t start)
{
    struct tcp_receiver *receiver = &connection->receiver;
    int64_t end = start + (int64_t)payload.size_bytes, before = receiver->next;
    struct tcp_range fresh = {MAX(start, receiver->next),
                              MIN(end, MIN(receiver->right_edge, receiver->fin))};
    bool is_in_order = start == receiver->next && end == fresh.end && receiver->blocks.count == 0;

    if (start < receiver->next)
        receiver->duplicate = (struct tcp_range){start, MIN(end, receiver->next)}; /* RFC 2883 §4 */
    if (fresh.start >= fresh.end)
        return acknowledge_at_once(connection);
    /*
     * RFC 9293 §3.6.1: no one will read these bytes, and a reset tells the peer that they are lost.
     */
    if (connection->was_closed) {
        tcb_abort(connection, 0);
        return false;
    }
    payload = payload_skip(payload, fresh.start - start);
    payload.size_bytes = fresh.end - fresh.start;
    if (!receiver_store(connection, fresh.start, payload)) {
        connection->stack->counters.dropped_no_room++;
        return acknowledge_at_once(connection);
    }
    if (receiver->next > before)
        tcb_notify_user(connection);
    if (!is_in_order)
        return acknowledge_at_once(connection);
    acknowledge_or_delay(connection);
    return false;
}

/* A FIN that lies before bytes that have already arrived cannot be genuine, and is ignored. */
static void take_fin(struct tcp_connection *connection, int64_t position)
{
    struct tcp_receiver *receiver = &connection->receiver;
    int64_t highest =
        receiver->blocks.count > 0 ? VECTOR_LAST(&receiver->blocks).range.end : receiver->next;

    if (receiver->fin == NEVER && position >= highest && position <= receiver->right_edge)
        receiver->fin = position;
    output_acknowledge(connection);
}

static bool take_contents(struct tcp_connection *connection, const struct tcp_segment *segment,
                          struct tcp_range range)
{
    const struct tcp_receiver *receiver = &connection->receiver;
    bool had_ended = receiver->next == receiver->fin;
    bool needs_ack_now =
        range.end > range.start && take_data(connection, segment->payload, range.start);

    if (connection->state == CLOSED)
        return false;
    if (segment->flags & FIN)
        take_fin(connection, range.end);
    if (receiver->next == receiver->fin && (!had_ended || (segment->flags & FIN))) {
        tcb_note_fin(connection);
        output_acknowledge(connection);
    }
    return needs_ack_now;
}

/*
 * Answers a segment that is not acceptable. Old data is always acknowledged, because our last ACK
 * may have been lost. Anything else gets only a challenge ACK.
 */
static bool reject_segment(struct tcp_connection *connection, struct tcp_range range)
{
    if (range.start == range.end || range.end > connection->receiver.next) {
        send_challenge_ack(connection);
        return false;
    }
    connection->receiver.duplicate = range;
    return acknowledge_at_once(connection);
}

bool input_segment(struct tcp_connection *connection, const struct tcp_segment *segment)
{
    const struct tcp_receiver *receiver = &connection->receiver;
    int64_t start = position_near(receiver->next, connection->receive_base, segment->sequence);
    struct tcp_range range = {start, start + (int64_t)segment->payload.size_bytes};
    int64_t expected = receiver_rcv_nxt(receiver);

    if (segment->flags & RST) {
        take_reset(connection, start);
        return false;
    }
    if (segment->flags & SYN) {
        take_syn(connection, segment, start);
        return false;
    }
    /* The test includes both edges of the window, so that ACKs are accepted while it is zero. */
    if (range.end + !!(segment->flags & FIN) < expected ||
        start > MAX(receiver->right_edge, expected) || fails_paws(connection, segment))
        return reject_segment(connection, range);
    if (!(segment->flags & ACK) ||
        (connection->state == SYN_RECEIVED && !handshake_complete(connection, segment)) ||
        !take_ack(connection, segment, start))
        return false;
    /* RFC 7323 §4.3 */
    if (segment->has_timestamps && start <= connection->last_ack_sent) {
        connection->recent_timestamp = segment->timestamp;
        connection->recent_timestamp_ns = connection->stack->now_ns;
    }
    return take_contents(connection, segment, range);
}
