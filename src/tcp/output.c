/*
 * Chooses and builds the next segment of each connection. Connections take turns of 64 KiB, so a
 * bulk transfer does not delay another connection's small reply.
 */
#include "internal.h"

#include <errno.h>

enum { TURN_BYTES = 64 * KIB, OVER_BUDGET_LIMIT_BYTES = 64 * KIB };

/* RFC 9293 §3.7.1. The MSS does not count options, so the payload shrinks by them (RFC 6691 §2). */
void output_set_mss(struct tcp_connection *connection, int path_mtu)
{
    struct tcp_sender *sender = &connection->sender;
    int mtu = MIN(path_mtu, connection->stack->options.device.mtu);

    sender->mss = MIN(sender->peer_mss, mtu - IP_BYTES - TCP_HEADER_BYTES) -
                  (connection->has_timestamps ? TIMESTAMPS_BYTES : 0);
}

void output_acknowledge(struct tcp_connection *connection)
{
    connection->owes_ack = true;
    tcb_request_output(connection);
}

struct tcp_segment output_header(const struct tcp_connection *connection, int64_t position,
                                 int flags)
{
    return (struct tcp_segment){
        .flow = connection->flow,
        .sequence = connection->send_base + (uint32_t)position,
        .acknowledgement =
            connection->receive_base + (uint32_t)receiver_rcv_nxt(&connection->receiver),
        .flags = flags,
        .has_timestamps = connection->has_timestamps,
        .timestamp = timestamp_now(connection->stack, connection->timestamp_base),
        .echo = connection->recent_timestamp,
    };
}

struct tcp_segment output_syn(const struct tcp_connection *connection)
{
    struct tcp_segment syn =
        output_header(connection, -1, connection->state == SYN_SENT ? SYN : SYN | ACK);

    syn.window = (uint16_t)connection->receiver.right_edge;
    syn.syn_options = (struct syn_options){
        .mss = connection->stack->options.device.mtu - IP_BYTES - TCP_HEADER_BYTES,
        .scale = connection->has_scale ? connection->receiver.scale : -1,
        .has_sack = connection->has_sack};
    return syn;
}

/* The bytes that the congestion window has room for, in whole segments (RFC 6675 §5, step C). */
static int64_t congestion_room(const struct tcp_connection *connection, int64_t wanted_bytes)
{
    const struct tcp_sender *sender = &connection->sender;
    int64_t pipe = recovery_pipe_bytes(connection), room = sender->cubic.cwnd - pipe;

    if (room >= wanted_bytes)
        return wanted_bytes;
    if (room < sender->mss)
        return sender->recovery.may_exceed_window || pipe == 0 ? MIN(wanted_bytes, sender->mss) : 0;
    return room - room % sender->mss;
}

static int64_t flight_size_limit(const struct tcp_connection *connection)
{
    const struct tcp_stack *stack = connection->stack;

    return stack->unacknowledged_bytes < stack->options.send_budget_bytes
               ? connection->sender.limit_bytes
               : MIN(connection->sender.limit_bytes, OVER_BUDGET_LIMIT_BYTES);
}

/* How many bytes of new data may be sent now. */
static int64_t new_bytes(struct tcp_connection *connection, int64_t largest_bytes)
{
    struct tcp_sender *sender = &connection->sender;
    int64_t unsent = sender->send_buffer.end - sender->snd_nxt;
    int64_t usable =
        MIN(sender->window_end, sender->snd_una + flight_size_limit(connection)) - sender->snd_nxt;
    int64_t wanted = MIN(MIN(unsent, usable), largest_bytes);

    /*
     * Avoid silly windows (RFC 9293 §3.8.6.2.1). Nagle's algorithm is left out, because a broker
     * writes each reply whole.
     */
    if (wanted <= 0 ||
        (wanted < MIN(unsent, sender->mss) &&
         wanted < MIN(sender->largest_window, sender->limit_bytes) / 2 && !sender->may_send_small))
        return 0;
    if (sender->snd_nxt == sender->snd_una &&
        connection->stack->now_ns - sender->sent_ns > recovery_rto_ns(sender, 0))
        cubic_restart(sender);

    int64_t allowed = congestion_room(connection, wanted);

    if (allowed < wanted)
        sender->limited_until = sender->snd_nxt + allowed;
    return allowed;
}

/*
 * NextSeg() of RFC 6675 §4: lost bytes go before new ones. A range that ends one past the send
 * buffer includes the FIN.
 */
static struct tcp_range next_range(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;
    int tso_bytes = connection->stack->options.device.max_tso_bytes;
    int64_t largest = tso_bytes > sender->mss ? tso_bytes - tso_bytes % sender->mss : sender->mss;

    if (sender->scoreboard.lost_bytes > 0) {
        struct tcp_range lost = scoreboard_first_lost(&sender->scoreboard);
        int64_t wanted = MIN(lost.end - lost.start, largest);

        sender->limited_until = sender->snd_nxt;
        return (struct tcp_range){lost.start, lost.start + congestion_room(connection, wanted)};
    }

    int64_t end = sender->snd_nxt + new_bytes(connection, largest);

    return (struct tcp_range){
        sender->snd_nxt, end + (end == sender->send_buffer.end && output_has_ended(connection))};
}

static struct tcp_segment send_range(struct tcp_connection *connection, struct tcp_range range,
                                     struct tcp_packet *packet)
{
    struct tcp_sender *sender = &connection->sender;
    struct tcp_range bytes = {range.start, MIN(range.end, sender->send_buffer.end)};
    int64_t end = send_buffer_lend(&sender->send_buffer, bytes,
                                   connection->stack->options.device.max_parts, packet);
    bool has_fin = end == bytes.end && range.end > bytes.end;
    bool is_last = end == sender->send_buffer.end;

    if (range.start >= sender->snd_nxt)
        tcb_notify_user(connection);
    if (end - range.start > sender->mss)
        packet->segment_bytes = sender->mss;
    connection->stack->turn_bytes += end - range.start;
    sender->may_send_small = false;
    sender->probes = 0;
    connection->deadlines_ns[DEADLINE_WINDOW_PROBE] = NEVER;
    recovery_note_sent(connection, (struct tcp_range){range.start, end + has_fin});
    /* RFC 9293 §3.9.1.2: the segment that empties the send buffer has PSH. */
    return output_header(connection, range.start, ACK | (is_last ? PSH : 0) | (has_fin ? FIN : 0));
}

/* RFC 9293 §3.8.6.1: the ACK that reopens a zero window may be lost, so start the persist timer. */
static void start_persist_timer(struct tcp_connection *connection)
{
    const struct tcp_sender *sender = &connection->sender;

    if (sender->snd_nxt < sender->send_buffer.end && sender->snd_nxt == sender->snd_una &&
        connection->deadlines_ns[DEADLINE_WINDOW_PROBE] == NEVER)
        tcb_set_deadline(connection, DEADLINE_WINDOW_PROBE,
                         connection->stack->now_ns + recovery_rto_ns(sender, sender->probes));
}

void output_probe_window(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;

    if (sender->probes == 0)
        sender->recovery.stalled_ns = connection->stack->now_ns;
    if (connection->stack->now_ns - MAX(connection->heard_ns, sender->recovery.stalled_ns) >=
        GIVE_UP_NS) {
        tcb_abort(connection, -ETIMEDOUT);
        return;
    }
    sender->probes = MIN(sender->probes + 1, UINT8_MAX);
    sender->may_send_small = true; /* RFC 9293 §3.8.6.2.1, (4) */
    connection->owes_probe = sender->window_end <= sender->snd_nxt;
    connection->stack->counters.window_probes += connection->owes_probe;
    tcb_request_output(connection);
}

static bool has_sacks(const struct tcp_connection *connection)
{
    const struct tcp_receiver *receiver = &connection->receiver;

    return connection->has_sack &&
           (receiver->blocks.count > 0 || receiver->duplicate.end > receiver->duplicate.start);
}

static struct tcp_segment make_bare_ack(struct tcp_connection *connection)
{
    const struct tcp_sender *sender = &connection->sender;
    /* A peer that has shrunk its window would discard an ACK from beyond its new edge. */
    int64_t position = sender->snd_nxt > sender->send_buffer.end
                           ? sender->snd_nxt
                           : clamp(sender->window_end, sender->snd_una, sender->snd_nxt);
    struct tcp_segment ack = output_header(connection, position, ACK);

    if (has_sacks(connection))
        receiver_list_sacks(connection, &ack);
    return ack;
}

static bool choose_segment(struct tcp_connection *connection, struct tcp_segment *segment,
                           struct tcp_packet *packet)
{
    /* SACK blocks go alone, so that a segment of data always has room for its full size. */
    bool ack_goes_first = connection->owes_ack && has_sacks(connection);
    struct tcp_range range = ack_goes_first ? (struct tcp_range){0} : next_range(connection);

    if (range.end > range.start) {
        *segment = send_range(connection, range, packet);
    } else if (connection->owes_ack) {
        *segment = make_bare_ack(connection);
    } else if (connection->owes_probe) {
        /* RFC 9293 §3.8.4: an old sequence number makes the peer send an ACK. */
        *segment = output_header(connection, connection->sender.snd_una - 1, ACK);
        connection->owes_probe = false;
    } else {
        start_persist_timer(connection);
        return false;
    }
    segment->window = receiver_advertise(connection);
    connection->last_ack_sent = receiver_rcv_nxt(&connection->receiver);
    connection->owes_ack = false;
    connection->deadlines_ns[DEADLINE_ACK] = NEVER;
    return true;
}

/* During the handshake, any ACK that is owed is sent by repeating the SYN or SYN-ACK. */
static bool choose_syn(struct tcp_connection *connection, struct tcp_segment *segment)
{
    if (!connection->owes_syn && !connection->owes_ack)
        return false;
    connection->owes_syn = connection->owes_ack = false;
    connection->sender.sent_ns = connection->sender.sent_ns ?: connection->stack->now_ns;
    *segment = output_syn(connection);
    return true;
}

static bool make_packet(struct tcp_connection *connection, struct tcp_packet *packet)
{
    struct tcp_stack *stack = connection->stack;
    const uint8_t *mac = arp_next_hop(connection);
    struct tcp_segment segment;

    if (mac == NULL || !(is_opening(connection) ? choose_syn(connection, &segment)
                                                : choose_segment(connection, &segment, packet)))
        return false;
    packet->lacks_checksums = stack->options.device.fills_checksums;
    segment_write(stack, &segment, mac, stack->head, packet);
    return true;
}

static bool take_turns(struct tcp_stack *stack, struct tcp_packet *packet)
{
    for (struct tcp_connection *first; (first = TAILQ_FIRST(&stack->senders)) != NULL;) {
        bool has_turn = stack->turn_bytes < TURN_BYTES;

        if (has_turn && make_packet(first, packet))
            return true;
        TAILQ_REMOVE(&stack->senders, first, output_link);
        first->wants_output = false;
        stack->turn_bytes = 0;
        if (!has_turn)
            tcb_request_output(first);
    }
    return false;
}

static bool take_control_frame(struct tcp_stack *stack, struct tcp_packet *packet)
{
    struct control_frame *frame = stack->lent_control_frame = STAILQ_FIRST(&stack->control_frames);

    if (frame == NULL)
        return false;
    STAILQ_REMOVE_HEAD(&stack->control_frames, link);
    stack->control_frame_bytes -= frame->size_bytes;
    packet->head = slice_of(frame->bytes, frame->size_bytes);
    return true;
}

bool tcp_output(struct tcp_stack *stack, struct tcp_packet *packet)
{
    free(stack->lent_control_frame);
    stack->lent_control_frame = NULL;
    packet->part_count = packet->segment_bytes = 0;
    packet->lacks_checksums = false;

    /*
     * Control frames and connections alternate, so that a flood of pings cannot starve the
     * connections, and a bulk transfer cannot starve ARP.
     */
    bool found = (stack->counters.packets_out % 2 == 0 && take_control_frame(stack, packet)) ||
                 take_turns(stack, packet) || take_control_frame(stack, packet);

    stack->counters.packets_out += found;
    return found;
}

bool tcp_may_have_output(const struct tcp_stack *stack)
{
    return !TAILQ_EMPTY(&stack->senders) || !STAILQ_EMPTY(&stack->control_frames);
}
