/* What each connection sends next. Connections take turns, so that bulk delays no small reply. */
#include "internal.h"

#include <errno.h>

enum { TURN_BYTES = 64 * KIB, PRESSED_LIMIT_BYTES = 64 * KIB };

/* RFC 9293 §3.7.1; options come out of the segment (RFC 6691 §2). */
void output_set_mss(struct tcp_connection *connection, int path_mtu)
{
    struct sender *sender = &connection->sender;
    int mtu = MIN(path_mtu, connection->stack->options.device.mtu);

    sender->mss = MIN(sender->peer_mss, mtu - IP_BYTES - SEGMENT_BYTES) -
                  (connection->has_timestamps ? TIMESTAMPS_BYTES : 0);
}

void output_acknowledge(struct tcp_connection *connection)
{
    connection->owes_ack = true;
    tcb_wake(connection);
}

struct segment output_header(const struct tcp_connection *connection, int64_t position, int flags)
{
    return (struct segment){
        .flow = connection->flow,
        .sequence = connection->send_base + (uint32_t)position,
        .acknowledgement = connection->receive_base + (uint32_t)inbox_expected(&connection->inbox),
        .flags = flags,
        .has_timestamps = connection->has_timestamps,
        .timestamp = timestamp_now(connection->stack, connection->timestamp_base),
        .echo = connection->recent_timestamp,
    };
}

struct segment output_syn(const struct tcp_connection *connection)
{
    struct segment syn =
        output_header(connection, -1, connection->state == SYN_SENT ? SYN : SYN | ACK);

    syn.window = (uint16_t)connection->inbox.edge;
    syn.offer =
        (struct offer){connection->stack->options.device.mtu - IP_BYTES - SEGMENT_BYTES,
                       connection->has_scale ? connection->inbox.scale : -1, connection->has_sack};
    return syn;
}

/* The bytes that the congestion window has room for, in whole segments (RFC 6675 §5, step C). */
static int64_t congestion_room(const struct tcp_connection *connection, int64_t wanted_bytes)
{
    const struct sender *sender = &connection->sender;
    int64_t pipe = recovery_pipe_bytes(connection), room = sender->cubic.window - pipe;

    if (room >= wanted_bytes)
        return wanted_bytes;
    if (room < sender->mss)
        return sender->recovery.may_exceed_window || pipe == 0 ? MIN(wanted_bytes, sender->mss) : 0;
    return room - room % sender->mss;
}

static int64_t flight_limit(const struct tcp_connection *connection)
{
    const struct tcp_stack *stack = connection->stack;

    return stack->unacknowledged_bytes < stack->options.send_budget_bytes
               ? connection->sender.limit_bytes
               : MIN(connection->sender.limit_bytes, PRESSED_LIMIT_BYTES);
}

/* How much that has never been sent may go now. */
static int64_t new_bytes(struct tcp_connection *connection, int64_t largest_bytes)
{
    struct sender *sender = &connection->sender;
    int64_t unsent = sender->backlog.end - sender->sent;
    int64_t usable =
        MIN(sender->window_end, sender->acknowledged + flight_limit(connection)) - sender->sent;
    int64_t wanted = MIN(MIN(unsent, usable), largest_bytes);

    /* RFC 9293 §3.8.6.2.1, without Nagle's wait: a broker's replies are whole when they come. */
    if (wanted <= 0 ||
        (wanted < MIN(unsent, sender->mss) &&
         wanted < MIN(sender->largest_window, sender->limit_bytes) / 2 && !sender->may_send_small))
        return 0;
    if (sender->sent == sender->acknowledged &&
        connection->stack->now_ns - sender->sent_ns > recovery_timeout_ns(sender, 0))
        cubic_restart(sender);

    int64_t allowed = congestion_room(connection, wanted);

    if (allowed < wanted)
        sender->limited_until = sender->sent + allowed;
    return allowed;
}

/* RFC 6675 §4: what was lost goes first. A range that passes the backlog's end has the FIN. */
static struct range next_range(struct tcp_connection *connection)
{
    struct sender *sender = &connection->sender;
    int cut_bytes = connection->stack->options.device.max_cut_bytes;
    int64_t largest = cut_bytes > sender->mss ? cut_bytes - cut_bytes % sender->mss : sender->mss;

    if (sender->flights.lost_bytes > 0) {
        struct range lost = flights_first_lost(&sender->flights);
        int64_t wanted = MIN(lost.end - lost.start, largest);

        sender->limited_until = sender->sent;
        return (struct range){lost.start, lost.start + congestion_room(connection, wanted)};
    }

    int64_t end = sender->sent + new_bytes(connection, largest);

    return (struct range){sender->sent,
                          end + (end == sender->backlog.end && output_has_ended(connection))};
}

static struct segment send_range(struct tcp_connection *connection, struct range range,
                                 struct tcp_packet *packet)
{
    struct sender *sender = &connection->sender;
    struct range bytes = {range.start, MIN(range.end, sender->backlog.end)};
    int64_t end =
        backlog_lend(&sender->backlog, bytes, connection->stack->options.device.max_parts, packet);
    bool has_fin = end == bytes.end && range.end > bytes.end;
    bool is_last = end == sender->backlog.end;

    if (range.start >= sender->sent)
        tcb_tell(connection);
    if (end - range.start > sender->mss)
        packet->segment_bytes = sender->mss;
    connection->stack->turn_bytes += end - range.start;
    sender->may_send_small = false;
    sender->probes = 0;
    connection->deadlines_ns[DEADLINE_WINDOW_PROBE] = NEVER;
    recovery_note_sent(connection, (struct range){range.start, end + has_fin});
    /* RFC 9293 §3.9.1.2 */
    return output_header(connection, range.start, ACK | (is_last ? PSH : 0) | (has_fin ? FIN : 0));
}

/* RFC 9293 §3.8.6.1: the news of an open window may be lost, so a shut one is asked after. */
static void watch_window(struct tcp_connection *connection)
{
    const struct sender *sender = &connection->sender;

    if (sender->sent < sender->backlog.end && sender->sent == sender->acknowledged &&
        connection->deadlines_ns[DEADLINE_WINDOW_PROBE] == NEVER)
        tcb_set_deadline(connection, DEADLINE_WINDOW_PROBE,
                         connection->stack->now_ns + recovery_timeout_ns(sender, sender->probes));
}

void output_probe_window(struct tcp_connection *connection)
{
    struct sender *sender = &connection->sender;

    if (sender->probes == 0)
        sender->recovery.stalled_ns = connection->stack->now_ns;
    if (connection->stack->now_ns - MAX(connection->heard_ns, sender->recovery.stalled_ns) >=
        GIVE_UP_NS) {
        tcb_abort(connection, -ETIMEDOUT);
        return;
    }
    sender->probes = MIN(sender->probes + 1, UINT8_MAX);
    sender->may_send_small = true; /* RFC 9293 §3.8.6.2.1, (4) */
    connection->owes_probe = sender->window_end <= sender->sent;
    connection->stack->counters.window_probes += connection->owes_probe;
    tcb_wake(connection);
}

static bool has_sacks(const struct tcp_connection *connection)
{
    const struct inbox *inbox = &connection->inbox;

    return connection->has_sack &&
           (inbox->islands.count > 0 || inbox->duplicate.end > inbox->duplicate.start);
}

static struct segment make_bare_ack(struct tcp_connection *connection)
{
    const struct sender *sender = &connection->sender;
    /* The peer would not hear one from beyond a window that it has shrunk. */
    int64_t position = sender->sent > sender->backlog.end
                           ? sender->sent
                           : clamp(sender->window_end, sender->acknowledged, sender->sent);
    struct segment ack = output_header(connection, position, ACK);

    if (has_sacks(connection))
        inbox_list_sacks(connection, &ack);
    return ack;
}

static bool choose_segment(struct tcp_connection *connection, struct segment *segment,
                           struct tcp_packet *packet)
{
    /* SACK blocks go alone, so that a segment of data always has room for its full size. */
    bool ack_goes_first = connection->owes_ack && has_sacks(connection);
    struct range range = ack_goes_first ? (struct range){0} : next_range(connection);

    if (range.end > range.start) {
        *segment = send_range(connection, range, packet);
    } else if (connection->owes_ack) {
        *segment = make_bare_ack(connection);
    } else if (connection->owes_probe) {
        /* RFC 9293 §3.8.4: an old sequence number draws an acknowledgement. */
        *segment = output_header(connection, connection->sender.acknowledged - 1, ACK);
        connection->owes_probe = false;
    } else {
        watch_window(connection);
        return false;
    }
    segment->window = inbox_advertise(connection);
    connection->acknowledged_input = inbox_expected(&connection->inbox);
    connection->owes_ack = false;
    connection->deadlines_ns[DEADLINE_ACK] = NEVER;
    return true;
}

/* Before it is open, whatever a connection owes is said by its SYN. */
static bool choose_syn(struct tcp_connection *connection, struct segment *segment)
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
    struct segment segment;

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
            tcb_wake(first);
    }
    return false;
}

static bool take_notice(struct tcp_stack *stack, struct tcp_packet *packet)
{
    struct notice *notice = stack->lent_notice = STAILQ_FIRST(&stack->notices);

    if (notice == NULL)
        return false;
    STAILQ_REMOVE_HEAD(&stack->notices, link);
    stack->notice_bytes -= notice->size_bytes;
    packet->head = slice_of(notice->bytes, notice->size_bytes);
    return true;
}

bool tcp_output(struct tcp_stack *stack, struct tcp_packet *packet)
{
    free(stack->lent_notice);
    stack->lent_notice = NULL;
    packet->part_count = packet->segment_bytes = 0;
    packet->lacks_checksums = false;

    /* They alternate, so that a flood of pings cannot starve connections, nor bulk starve ARP. */
    bool found = (stack->counters.packets_out % 2 == 0 && take_notice(stack, packet)) ||
                 take_turns(stack, packet) || take_notice(stack, packet);

    stack->counters.packets_out += found;
    return found;
}

bool tcp_may_have_output(const struct tcp_stack *stack)
{
    return !TAILQ_EMPTY(&stack->senders) || !STAILQ_EMPTY(&stack->notices);
}
