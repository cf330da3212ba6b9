/*
 * Deciding what was lost. With SACK that goes by time (RACK-TLP, RFC 8985), which survives
 * reordering and lost retransmissions; without it, by duplicates (NewReno, RFC 6582). The
 * retransmission timer (RFC 6298) stands behind both.
 */
#include "internal.h"

#include <errno.h>

enum { DUPLICATES_FOR_LOSS = 3, BACKOFFS_MAX = 16, KEPT_BACKOFFS = 3, WIDENED_RECOVERIES = 16 };

static const int64_t FIRST_TIMEOUT_NS = NS_PER_SECOND;    /* RFC 6298 §2.1 */
static const int64_t TIMEOUT_MAX_NS = 60 * NS_PER_SECOND; /* RFC 6298 §2.5 */
/* Linux's margin, and its longest delay of an acknowledgement. RFC 6298 §2.4 would wait 1 s. */
static const int64_t MARGIN_NS = 200 * NS_PER_MS;
/* A peer on the same switch answers in microseconds, but not while it is descheduled. */
static const int64_t PROBE_MARGIN_NS = 2 * NS_PER_MS;

const int64_t GIVE_UP_NS = 120 * NS_PER_SECOND;

/* RFC 6298 §2.2, §2.3 */
void recovery_measure(struct round_trips *round_trips, int64_t rtt_ns)
{
    rtt_ns = clamp(rtt_ns, 1, TIMEOUT_MAX_NS);
    if (round_trips->smoothed_ns == 0) {
        *round_trips = (struct round_trips){rtt_ns, rtt_ns / 2, round_trips->least_ns ?: rtt_ns};
        return;
    }
    round_trips->variation_ns +=
        (llabs(round_trips->smoothed_ns - rtt_ns) - round_trips->variation_ns) / 4;
    round_trips->smoothed_ns += (rtt_ns - round_trips->smoothed_ns) / 8;
}

int64_t recovery_timeout_ns(const struct sender *sender, int backoffs)
{
    const struct round_trips *round_trips = &sender->round_trips;
    int64_t timeout_ns =
        round_trips->smoothed_ns == 0
            ? FIRST_TIMEOUT_NS
            : round_trips->smoothed_ns + MAX(4 * round_trips->variation_ns, MARGIN_NS);

    return MIN(timeout_ns << MIN(backoffs, BACKOFFS_MAX), TIMEOUT_MAX_NS); /* RFC 6298 §5.5 */
}

/* RFC 6675 §4. Without SACK, each duplicate stands for a segment that has left (RFC 5681 §3.2). */
int64_t recovery_pipe_bytes(const struct tcp_connection *connection)
{
    const struct sender *sender = &connection->sender;
    int64_t gone = sender->flights.arrived_bytes + sender->flights.lost_bytes +
                   (int64_t)sender->recovery.duplicate_acks * sender->mss;

    return MAX(sender->sent - sender->acknowledged - gone, 0);
}

/* RFC 8985 §7.2 */
static void schedule_probe(struct tcp_connection *connection)
{
    const struct sender *sender = &connection->sender;
    int64_t flying = sender->sent - sender->acknowledged;
    int64_t deadline_ns = connection->stack->now_ns + 2 * sender->round_trips.smoothed_ns +
                          (flying <= sender->mss ? MARGIN_NS : PROBE_MARGIN_NS);
    bool may_probe = connection->has_sack && flying > 0 && sender->recovery.phase == STEADY &&
                     sender->flights.arrived_bytes == 0 && sender->recovery.probe_end == 0 &&
                     sender->round_trips.smoothed_ns > 0;

    tcb_set_deadline(connection, DEADLINE_LOSS_PROBE,
                     may_probe ? MIN(deadline_ns, connection->deadlines_ns[DEADLINE_RETRANSMIT])
                               : NEVER);
}

/* RFC 6298 §5.1 to §5.3 */
static void restart_timer(struct tcp_connection *connection)
{
    const struct sender *sender = &connection->sender;
    int64_t timeout_ns = recovery_timeout_ns(sender, sender->recovery.backoffs);

    tcb_set_deadline(connection, DEADLINE_RETRANSMIT,
                     sender->sent > sender->acknowledged ? connection->stack->now_ns + timeout_ns
                                                         : NEVER);
}

void recovery_note_sent(struct tcp_connection *connection, struct range range)
{
    struct sender *sender = &connection->sender;
    int64_t now_ns = connection->stack->now_ns;
    bool is_first = sender->sent == sender->acknowledged;

    sender->sent_ns = now_ns;
    sender->recovery.may_exceed_window = false;
    if (range.start < sender->sent) {
        connection->stack->counters.retransmissions++;
        flights_resend(&sender->flights, range, now_ns);
        return;
    }
    flights_add(&sender->flights, range, now_ns);
    connection->stack->unacknowledged_bytes += range.end - range.start;
    sender->sent = range.end;
    if (is_first) {
        sender->recovery.stalled_ns = now_ns;
        restart_timer(connection);
    }
    schedule_probe(connection);
}

static bool was_sent_after(int64_t sent_ns, int64_t end, const struct rack *rack)
{
    return sent_ns > rack->sent_ns || (sent_ns == rack->sent_ns && end > rack->end);
}

/* RFC 8985 §6.2, steps 1 to 3 */
void recovery_note_delivery(struct tcp_connection *connection, const struct flight *flight,
                            struct delivery *delivery)
{
    struct rack *rack = &connection->sender.rack;
    struct round_trips *round_trips = &connection->sender.round_trips;
    int64_t rtt_ns = MAX(connection->stack->now_ns - flight->sent_ns, 1);

    delivery->size_bytes += flight->range.end - flight->range.start;
    delivery->earliest_sent_ns = MIN(delivery->earliest_sent_ns, flight->sent_ns);
    delivery->has_resent |= flight->is_resent;
    if (!flight->is_resent) {
        round_trips->least_ns = MIN(round_trips->least_ns ?: rtt_ns, rtt_ns);
        rack->has_seen_reordering |= flight->range.end < rack->highest_end;
    }
    rack->highest_end = MAX(rack->highest_end, flight->range.end);
    /* Too soon to be the retransmission's, so it was the first copy that arrived. */
    if (rtt_ns < round_trips->least_ns || !was_sent_after(flight->sent_ns, flight->range.end, rack))
        return;
    rack->sent_ns = flight->sent_ns;
    rack->end = flight->range.end;
    rack->rtt_ns = rtt_ns;
}

/* RFC 8985 §6.2, step 4 */
static int64_t reordering_window_ns(const struct sender *sender)
{
    if (!sender->rack.has_seen_reordering &&
        (sender->recovery.phase != STEADY ||
         sender->flights.arrived_bytes >= DUPLICATES_FOR_LOSS * sender->mss))
        return 0;
    return MIN(sender->round_trips.least_ns / 4 * (1 + sender->rack.widenings),
               sender->round_trips.smoothed_ns);
}

/* RFC 3522 §3.2: what is kept lets a needless reduction be undone. */
static void begin_phase(struct tcp_connection *connection, enum phase phase)
{
    struct sender *sender = &connection->sender;
    struct recovery *recovery = &sender->recovery;

    if (recovery->phase == STEADY) {
        recovery->can_undo = connection->has_timestamps;
        recovery->undo_timestamp = timestamp_now(connection->stack, connection->timestamp_base);
        recovery->undo = sender->cubic;
        cubic_reduce(sender);
    }
    recovery->phase = phase;
    recovery->end = sender->sent;
    recovery->probe_end = 0;
    recovery->may_exceed_window = true; /* RFC 6675 §5, step 4.3 */
    tcb_set_deadline(connection, DEADLINE_LOSS_PROBE, NEVER);
}

/* RFC 6675 §5: the window is reduced once for all that was in flight. */
static void note_loss(struct tcp_connection *connection)
{
    if (connection->sender.recovery.phase == STEADY) {
        connection->stack->counters.fast_recoveries++;
        begin_phase(connection, RECOVERING);
    }
    tcb_wake(connection);
}

/* RFC 8985 §6.2, step 5, and §6.3 */
void recovery_detect_loss(struct tcp_connection *connection)
{
    struct sender *sender = &connection->sender;
    int64_t patience_ns = sender->rack.rtt_ns + reordering_window_ns(sender), next_ns = NEVER;
    bool has_lost = false;

    VECTOR_EACH(flight, &sender->flights.items) {
        if (flight->fate != FLYING ||
            was_sent_after(flight->sent_ns, flight->range.end, &sender->rack))
            continue;
        if (flight->sent_ns + patience_ns > connection->stack->now_ns) {
            next_ns = MIN(next_ns, flight->sent_ns + patience_ns);
            continue;
        }
        flight->fate = LOST;
        has_lost = true;
    }
    tcb_set_deadline(connection, DEADLINE_REORDERING, next_ns);
    if (has_lost) {
        flights_tidy(&sender->flights);
        note_loss(connection);
    }
}

static void lose_first_segment(struct tcp_connection *connection)
{
    struct sender *sender = &connection->sender;

    flights_lose(&sender->flights,
                 (struct range){sender->acknowledged,
                                MIN(sender->acknowledged + sender->mss, sender->sent)});
    sender->recovery.may_exceed_window = true;
    note_loss(connection);
}

/* RFC 6582 §3.2 */
static void count_duplicates(struct tcp_connection *connection, int64_t advance, bool is_duplicate)
{
    struct sender *sender = &connection->sender;
    struct recovery *recovery = &sender->recovery;

    if (advance > 0 && recovery->phase == RECOVERING) {
        recovery->duplicate_acks -= (int)MIN((advance - 1) / sender->mss, recovery->duplicate_acks);
        lose_first_segment(connection);
    } else if (advance > 0) {
        recovery->duplicate_acks = 0;
    } else if (is_duplicate && recovery->phase != TIMED_OUT &&
               recovery_pipe_bytes(connection) > 0 &&
               ++recovery->duplicate_acks == DUPLICATES_FOR_LOSS && recovery->phase == STEADY) {
        lose_first_segment(connection);
    }
}

/* RFC 8985 §6.2, step 4: a needless retransmission widens the window, once a round trip. */
static void note_duplicate_report(struct sender *sender, struct range duplicate)
{
    struct rack *rack = &sender->rack;

    /* RFC 8985 §7.4.2: the probe was not needed. */
    if (duplicate.end == sender->recovery.probe_end) {
        sender->recovery.probe_end = 0;
    } else if (sender->acknowledged >= rack->next_widening) {
        rack->has_seen_reordering = true;
        rack->widenings = MIN(rack->widenings + 1, UINT8_MAX);
        rack->recoveries_left = WIDENED_RECOVERIES;
        rack->next_widening = sender->sent;
    }
}

static struct range sack_range(const struct tcp_connection *connection,
                               const struct segment *segment, int index)
{
    int64_t known = connection->sender.acknowledged;

    return (struct range){position_near(known, connection->send_base, segment->sacks[index].start),
                          position_near(known, connection->send_base, segment->sacks[index].end)};
}

static void take_sacks(struct tcp_connection *connection, const struct segment *segment,
                       int64_t acknowledged, struct delivery *delivery)
{
    struct sender *sender = &connection->sender;
    struct range first = sack_range(connection, segment, 0);
    struct range second = sack_range(connection, segment, segment->sack_count > 1);

    /* RFC 2883 §5 */
    if (first.end <= acknowledged ||
        (segment->sack_count > 1 && second.start <= first.start && first.end <= second.end))
        note_duplicate_report(sender, first);
    for (int i = 0; i < segment->sack_count; i++) {
        struct range range = sack_range(connection, segment, i);

        if (range.start > sender->acknowledged && range.start < range.end &&
            range.end <= sender->sent)
            flights_sack(connection, range, delivery);
    }
    flights_tidy(&sender->flights);
}

/* RFC 6298 §3: only a timestamp tells which copy of a retransmission arrived (RFC 7323 §4.1). */
static void measure(struct tcp_connection *connection, const struct segment *segment,
                    const struct delivery *delivery, int64_t advance)
{
    struct sender *sender = &connection->sender;
    uint32_t age_ms = timestamp_now(connection->stack, connection->timestamp_base) - segment->echo;

    if (!delivery->has_resent)
        recovery_measure(&sender->round_trips,
                         connection->stack->now_ns - delivery->earliest_sent_ns);
    else if (advance == 0 || !connection->has_timestamps || !segment->has_timestamps)
        return;
    /* Milliseconds are too coarse for a near peer. */
    else if (age_ms > 1 && age_ms < TIMEOUT_MAX_NS / NS_PER_MS)
        recovery_measure(&sender->round_trips, age_ms * NS_PER_MS);
    sender->recovery.backoffs = 0;
}

/* RFC 3522 §3.2, RFC 4015 §3: the first copy arrived after all. */
static void undo(struct sender *sender)
{
    VECTOR_EACH(flight, &sender->flights.items)
        if (flight->fate == LOST)
            flight->fate = FLYING;
    flights_tidy(&sender->flights);
    sender->cubic = sender->recovery.undo;
    sender->recovery.end = sender->acknowledged;
}

static void note_progress(struct tcp_connection *connection, const struct segment *segment)
{
    struct sender *sender = &connection->sender;
    struct recovery *recovery = &sender->recovery;

    recovery->stalled_ns = connection->stack->now_ns;
    /* RFC 6298 §5 keeps them all until a measurement, but a long repair may give none. */
    recovery->backoffs = MIN(recovery->backoffs, KEPT_BACKOFFS);
    if (recovery->can_undo && segment->has_timestamps &&
        (int32_t)(segment->echo - recovery->undo_timestamp) < 0)
        undo(sender);
    recovery->can_undo = false;
    /* RFC 8985 §7.4.2: no duplicate was reported, so the probe repaired a loss. */
    if (recovery->probe_end > 0 && recovery->probe_was_resent &&
        sender->acknowledged > recovery->probe_end)
        cubic_reduce(sender);
    if (sender->acknowledged >= recovery->probe_end + recovery->probe_was_resent)
        recovery->probe_end = 0;
    if (recovery->phase != STEADY && sender->acknowledged >= recovery->end) {
        recovery->phase = STEADY;
        recovery->duplicate_acks = 0;
        if (sender->rack.recoveries_left > 0 && --sender->rack.recoveries_left == 0)
            sender->rack.widenings = 0;
    }
    restart_timer(connection);
}

void recovery_take_ack(struct tcp_connection *connection, const struct segment *segment,
                       int64_t acknowledged, bool is_duplicate)
{
    struct sender *sender = &connection->sender;
    struct delivery delivery = {.earliest_sent_ns = NEVER};
    int64_t advance = MAX(acknowledged - sender->acknowledged, 0);
    bool was_recovering = sender->recovery.phase == RECOVERING;

    if (advance > 0) {
        flights_acknowledge(connection, acknowledged, &delivery);
        backlog_drop_before(&sender->backlog, acknowledged);
        sender->acknowledged = acknowledged;
        connection->stack->unacknowledged_bytes -= advance;
    }
    if (connection->has_sack && segment->sack_count > 0)
        take_sacks(connection, segment, acknowledged, &delivery);
    if (delivery.size_bytes > 0)
        measure(connection, segment, &delivery, advance);
    if (advance > 0)
        note_progress(connection, segment);
    /* RFC 9293 §3.8.6.1: a peer that has shut its window is waited for, while it answers. */
    if (sender->window_end <= sender->acknowledged)
        sender->recovery.stalled_ns = connection->stack->now_ns;
    if (!connection->has_sack)
        count_duplicates(connection, advance, is_duplicate && sender->sent > acknowledged);
    else if (sender->flights.arrived_bytes > 0 || sender->recovery.phase != STEADY ||
             delivery.has_resent)
        recovery_detect_loss(connection);
    if (advance > 0 && !was_recovering && sender->recovery.phase != RECOVERING)
        cubic_grow(sender, delivery.size_bytes, connection->stack->now_ns);
    if (delivery.size_bytes > 0)
        schedule_probe(connection);
}

/* RFC 8985 §7.3: something new if there is any, or else the last segment again. */
void recovery_probe_tail(struct tcp_connection *connection)
{
    struct sender *sender = &connection->sender;
    struct recovery *recovery = &sender->recovery;
    int64_t new_end = MIN(sender->sent + sender->mss, sender->backlog.end);

    recovery->probe_was_resent = new_end <= sender->sent || new_end > sender->window_end;
    recovery->probe_end = recovery->probe_was_resent ? sender->sent : new_end;
    recovery->may_exceed_window = true;
    if (recovery->probe_was_resent)
        flights_lose(
            &sender->flights,
            (struct range){MAX(sender->sent - sender->mss, sender->acknowledged), sender->sent});
    restart_timer(connection);
    tcb_wake(connection);
}

/* RFC 6298 §5.4 to §5.6. The peer may have dropped what it had reported (RFC 2018 §8). */
void recovery_time_out(struct tcp_connection *connection)
{
    struct sender *sender = &connection->sender;

    if (connection->stack->now_ns - sender->recovery.stalled_ns >= GIVE_UP_NS) {
        tcb_abort(connection, -ETIMEDOUT);
        return;
    }
    connection->stack->counters.timeouts++;
    begin_phase(connection, TIMED_OUT);
    /* RFC 9438 §4.8 */
    sender->cubic.window = sender->mss;
    sender->cubic.peak = 0;
    sender->cubic.epoch_ns = 0;
    sender->recovery.duplicate_acks = 0;
    sender->recovery.backoffs = MIN(sender->recovery.backoffs + 1, BACKOFFS_MAX);
    flights_lose(&sender->flights, (struct range){sender->acknowledged, sender->sent});
    restart_timer(connection);
    tcb_wake(connection);
}
