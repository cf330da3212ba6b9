/* A segment for a connection whose peer's SYN has come: the checks of RFC 9293 §3.10.7.4. */
#include "internal.h"

#include <errno.h>

enum { CHALLENGE_BURST = 10, PROMPT_ACKS_AFTER_LOSS = 16 };

/* RFC 9293 §3.8.6.3 allows 500 ms. A client with Nagle's algorithm on waits for it. */
static const int64_t ACK_DELAY_NS = 10 * NS_PER_MS;
static const int64_t CHALLENGE_INTERVAL_NS = 100 * NS_PER_MS;
static const int64_t TIMESTAMP_LIFE_NS = 24 * 24 * 3600 * NS_PER_SECOND; /* RFC 7323 §5.5 */

/* RFC 5961 §7. Each connection has its own limit: a shared one would tell of the others. */
static void challenge(struct tcp_connection *connection)
{
    int64_t now_ns = connection->stack->now_ns;

    if (connection->challenge_ns - now_ns >= CHALLENGE_BURST * CHALLENGE_INTERVAL_NS)
        return;
    connection->challenge_ns = MAX(connection->challenge_ns, now_ns) + CHALLENGE_INTERVAL_NS;
    connection->stack->counters.challenges++;
    output_acknowledge(connection);
}

/* RFC 7323 §5.3, R1 */
static bool is_from_the_past(const struct tcp_connection *connection, const struct segment *segment)
{
    return connection->has_timestamps && segment->has_timestamps &&
           (int32_t)(segment->timestamp - connection->recent_timestamp) < 0 &&
           connection->stack->now_ns - connection->recent_timestamp_ns < TIMESTAMP_LIFE_NS;
}

/* RFC 5961 §3.2. TIME_WAIT is not cut short (RFC 1337 §3, F1). */
static void take_reset(struct tcp_connection *connection, int64_t position)
{
    const struct inbox *inbox = &connection->inbox;

    if (connection->state == TIME_WAIT)
        return;
    /* Linux resets from before its FIN, if that is not yet acknowledged. */
    if (position == inbox_expected(inbox) || position == inbox->next) {
        connection->stack->counters.resets_in++;
        tcb_end(connection, is_opening(connection) ? -ECONNREFUSED : -ECONNRESET);
    } else if (position > inbox->next && position <= inbox->edge) {
        challenge(connection);
    }
}

/* RFC 6191 §2 */
static bool is_new_incarnation(const struct tcp_connection *connection, const struct segment *syn,
                               int64_t position)
{
    int32_t age = (int32_t)(syn->timestamp - connection->recent_timestamp);

    if (syn->has_timestamps && (!connection->has_timestamps || age != 0))
        return !connection->has_timestamps || age > 0;
    return position >= inbox_expected(&connection->inbox);
}

static void take_syn(struct tcp_connection *connection, const struct segment *syn, int64_t position)
{
    if (connection->state == TIME_WAIT && !(syn->flags & ACK) &&
        is_new_incarnation(connection, syn, position)) {
        tcb_end(connection, 0);
        opening_without_connection(connection->stack, syn);
    } else if (connection->state != SYN_RECEIVED || position != -1) {
        challenge(connection); /* RFC 5961 §4.2 */
    } else if (!(syn->flags & ACK)) {
        connection->owes_syn = true;
        tcb_wake(connection);
    } else if (opening_complete(connection, syn)) {
        output_acknowledge(connection); /* RFC 9293 §3.5: both sides opened at once */
    }
}

/* Returns whether the window has changed. */
static bool update_window(struct sender *sender, const struct segment *segment, int64_t start,
                          int64_t acknowledged)
{
    int64_t window = (int64_t)segment->window << sender->scale, before = sender->window_end;

    /* An overtaken segment tells of an old window. */
    if (acknowledged > sender->acknowledged ||
        (acknowledged == sender->acknowledged && start >= sender->window_sequence)) {
        sender->window_end = acknowledged + window;
        sender->window_sequence = start;
        sender->largest_window = MAX(sender->largest_window, window);
    }
    return sender->window_end != before;
}

static bool take_ack(struct tcp_connection *connection, const struct segment *segment,
                     int64_t start)
{
    struct sender *sender = &connection->sender;
    int64_t acknowledged =
        position_near(sender->acknowledged, connection->send_base, segment->acknowledgement);

    /* RFC 5961 §5.2 */
    if (acknowledged > sender->sent ||
        acknowledged < MAX(sender->acknowledged - sender->largest_window, 0)) {
        challenge(connection);
        return false;
    }

    bool window_moved = update_window(sender, segment, start, acknowledged);
    /* RFC 5681 §2 */
    bool is_duplicate = acknowledged == sender->acknowledged && !window_moved &&
                        segment->payload.size_bytes == 0 && !(segment->flags & FIN);

    connection->heard_ns = connection->stack->now_ns;
    connection->unanswered_keep_alives = 0;
    if (sender->sent > sender->acknowledged || segment->sack_count > 0)
        recovery_take_ack(connection, segment, acknowledged, is_duplicate);
    if (sender->sent < sender->backlog.end + output_has_ended(connection) ||
        sender->flights.lost_bytes > 0)
        tcb_wake(connection);
    if (sender->acknowledged > sender->backlog.end)
        tcb_note_fin_acknowledged(connection);
    return connection->state != CLOSED;
}

/* RFC 5681 §4.2: for more than one full segment, or within a short time. */
static void acknowledge_in_time(struct tcp_connection *connection)
{
    if (connection->prompt_acks > 0) {
        connection->prompt_acks--;
        output_acknowledge(connection);
    } else if (connection->inbox.next - connection->acknowledged_input > connection->sender.mss ||
               connection->inbox.edge - connection->inbox.next < connection->sender.mss) {
        output_acknowledge(connection);
    } else if (connection->deadlines_ns[DEADLINE_ACK] == NEVER) {
        tcb_set_deadline(connection, DEADLINE_ACK, connection->stack->now_ns + ACK_DELAY_NS);
    }
}

/* RFC 5681 §4.2: the peer's recovery runs on these. */
static bool acknowledge_at_once(struct tcp_connection *connection)
{
    connection->prompt_acks = PROMPT_ACKS_AFTER_LOSS;
    output_acknowledge(connection);
    return true;
}

static bool take_bytes(struct tcp_connection *connection, struct payload payload, int64_t start)
{
    struct inbox *inbox = &connection->inbox;
    int64_t end = start + (int64_t)payload.size_bytes, before = inbox->next;
    struct range fresh = {MAX(start, inbox->next), MIN(end, MIN(inbox->edge, inbox->end))};
    bool is_regular = start == inbox->next && end == fresh.end && inbox->islands.count == 0;

    if (start < inbox->next)
        inbox->duplicate = (struct range){start, MIN(end, inbox->next)}; /* RFC 2883 §4 */
    if (fresh.start >= fresh.end)
        return acknowledge_at_once(connection);
    /* RFC 9293 §3.6.1 */
    if (connection->was_closed) {
        tcb_abort(connection, 0);
        return false;
    }
    payload = payload_skip(payload, fresh.start - start);
    payload.size_bytes = fresh.end - fresh.start;
    if (!inbox_store(connection, fresh.start, payload)) {
        connection->stack->counters.dropped_no_room++;
        return acknowledge_at_once(connection);
    }
    if (inbox->next > before)
        tcb_tell(connection);
    if (!is_regular)
        return acknowledge_at_once(connection);
    acknowledge_in_time(connection);
    return false;
}

/* One that would end the stream before bytes that have arrived is false. */
static void take_fin(struct tcp_connection *connection, int64_t position)
{
    struct inbox *inbox = &connection->inbox;
    int64_t highest =
        inbox->islands.count > 0 ? VECTOR_LAST(&inbox->islands).range.end : inbox->next;

    if (inbox->end == NEVER && position >= highest && position <= inbox->edge)
        inbox->end = position;
    output_acknowledge(connection);
}

static bool take_contents(struct tcp_connection *connection, const struct segment *segment,
                          struct range range)
{
    const struct inbox *inbox = &connection->inbox;
    bool had_ended = inbox->next == inbox->end;
    bool is_urgent =
        range.end > range.start && take_bytes(connection, segment->payload, range.start);

    if (connection->state == CLOSED)
        return false;
    if (segment->flags & FIN)
        take_fin(connection, range.end);
    if (inbox->next == inbox->end && (!had_ended || (segment->flags & FIN))) {
        tcb_note_fin(connection);
        output_acknowledge(connection);
    }
    return is_urgent;
}

/* Bytes that came before get their answer, for the last one may have been lost. */
static bool refuse(struct tcp_connection *connection, struct range range)
{
    if (range.start == range.end || range.end > connection->inbox.next) {
        challenge(connection);
        return false;
    }
    connection->inbox.duplicate = range;
    return acknowledge_at_once(connection);
}

bool arrival_process(struct tcp_connection *connection, const struct segment *segment)
{
    const struct inbox *inbox = &connection->inbox;
    int64_t start = position_near(inbox->next, connection->receive_base, segment->sequence);
    struct range range = {start, start + (int64_t)segment->payload.size_bytes};
    int64_t expected = inbox_expected(inbox);

    if (segment->flags & RST) {
        take_reset(connection, start);
        return false;
    }
    if (segment->flags & SYN) {
        take_syn(connection, segment, start);
        return false;
    }
    /* Both ends count, so that acknowledgements are heard while the window is shut. */
    if (range.end + !!(segment->flags & FIN) < expected || start > MAX(inbox->edge, expected) ||
        is_from_the_past(connection, segment))
        return refuse(connection, range);
    if (!(segment->flags & ACK) ||
        (connection->state == SYN_RECEIVED && !opening_complete(connection, segment)) ||
        !take_ack(connection, segment, start))
        return false;
    /* RFC 7323 §4.3 */
    if (segment->has_timestamps && start <= connection->acknowledged_input) {
        connection->recent_timestamp = segment->timestamp;
        connection->recent_timestamp_ns = connection->stack->now_ns;
    }
    return take_contents(connection, segment, range);
}
