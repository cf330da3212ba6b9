/*
 * Loss detection and recovery. With SACK, losses are detected by time (RACK-TLP, RFC 8985), which
 * copes with reordering and with lost retransmissions. Without SACK, they are detected by duplicate
 * ACKs (NewReno, RFC 6582). The retransmission timeout (RTO, RFC 6298) is the last resort for both.
 */
#include "internal.h"

#include <errno.h>

enum { DUPLICATE_THRESHOLD = 3, BACKOFFS_MAX = 16, KEPT_BACKOFFS = 3, WIDENED_RECOVERIES = 16 };

static const int64_t FIRST_TIMEOUT_NS = NS_PER_SECOND;    /* RFC 6298 §2.1 */
static const int64_t TIMEOUT_MAX_NS = 60 * NS_PER_SECOND; /* RFC 6298 §2.5 */
/*
 * The least that the RTO exceeds the smoothed RTT by. It is Linux's value, which is also the
 * longest that Linux delays an ACK. RFC 6298 §2.4 asks for an RTO of at least 1 s.
 */
static const int64_t RTO_MARGIN_NS = 200 * NS_PER_MS;
/* Added to the probe timeout. The RTT may be microseconds, but the peer may be descheduled. */
static const int64_t PROBE_MARGIN_NS = 2 * NS_PER_MS;

const int64_t GIVE_UP_NS = 120 * NS_PER_SECOND;

/* RFC 6298 §2.2, §2.3 */
void recovery_add_rtt_sample(struct rtt_estimate *rtt, int64_t rtt_ns)
{
    rtt_ns = clamp(rtt_ns, 1, TIMEOUT_MAX_NS);
    if (rtt->srtt_ns == 0) {
        *rtt = (struct rtt_estimate){
            .srtt_ns = rtt_ns, .rttvar_ns = rtt_ns / 2, .min_rtt_ns = rtt->min_rtt_ns ?: rtt_ns};
        return;
    }
    rtt->rttvar_ns += (llabs(rtt->srtt_ns - rtt_ns) - rtt->rttvar_ns) / 4;
    rtt->srtt_ns += (rtt_ns - rtt->srtt_ns) / 8;
}

int64_t recovery_rto_ns(const struct tcp_sender *sender, int backoffs)
{
    const struct rtt_estimate *rtt = &sender->rtt;
    int64_t timeout_ns = rtt->srtt_ns == 0 ? FIRST_TIMEOUT_NS
                                           : rtt->srtt_ns + MAX(4 * rtt->rttvar_ns, RTO_MARGIN_NS);

    return MIN(timeout_ns << MIN(backoffs, BACKOFFS_MAX), TIMEOUT_MAX_NS); /* RFC 6298 §5.5 */
}

/*
 * "pipe" of RFC 6675 §4. Without SACK, each duplicate ACK stands for one segment that has left the
 * network (RFC 5681 §3.2).
 */
int64_t recovery_pipe_bytes(const struct tcp_connection *connection)
{
    const struct tcp_sender *sender = &connection->sender;
    int64_t gone = sender->scoreboard.sacked_bytes + sender->scoreboard.lost_bytes +
                   (int64_t)sender->recovery.duplicate_acks * sender->mss;

    return MAX(sender->snd_nxt - sender->snd_una - gone, 0);
}

/*
 * Schedules the tail loss probe (RFC 8985 §7.2). A lone segment's ACK may be delayed by the peer.
 */
static void schedule_probe(struct tcp_connection *connection)
{
    const struct tcp_sender *sender = &connection->sender;
    int64_t flight_size = sender->snd_nxt - sender->snd_una;
    int64_t deadline_ns = connection->stack->now_ns + 2 * sender->rtt.srtt_ns +
                          (flight_size <= sender->mss ? RTO_MARGIN_NS : PROBE_MARGIN_NS);
    bool may_probe = connection->has_sack && flight_size > 0 &&
                     sender->recovery.phase == NO_RECOVERY &&
                     sender->scoreboard.sacked_bytes == 0 && sender->recovery.probe_end == 0 &&
                     sender->rtt.srtt_ns > 0;

    tcb_set_deadline(connection, DEADLINE_LOSS_PROBE,
                     may_probe ? MIN(deadline_ns, connection->deadlines_ns[DEADLINE_RETRANSMIT])
                               : NEVER);
}

/* RFC 6298 §5.1 to §5.3 */
static void restart_timer(struct tcp_connection *connection)
{
    const struct tcp_sender *sender = &connection->sender;
    int64_t timeout_ns = recovery_rto_ns(sender, sender->recovery.backoffs);

    tcb_set_deadline(connection, DEADLINE_RETRANSMIT,
                     sender->snd_nxt > sender->snd_una ? connection->stack->now_ns + timeout_ns
                                                       : NEVER);
}

void recovery_note_sent(struct tcp_connection *connection, struct tcp_range range)
{
    struct tcp_sender *sender = &connection->sender;
    int64_t now_ns = connection->stack->now_ns;
    bool is_first = sender->snd_nxt == sender->snd_una;

    sender->sent_ns = now_ns;
    sender->recovery.may_exceed_window = false;
    if (range.start < sender->snd_nxt) {
        connection->stack->counters.retransmissions++;
        scoreboard_resend(&sender->scoreboard, range, now_ns);
        return;
    }
    scoreboard_add(&sender->scoreboard, range, now_ns);
    connection->stack->unacknowledged_bytes += range.end - range.start;
    sender->snd_nxt = range.end;
    CHECK(sender->snd_una < sender->snd_nxt && sender->snd_nxt <= sender->send_buffer.end + 1);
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
void recovery_note_delivery(struct tcp_connection *connection,
                            const struct tcp_transmission *transmission,
                            struct tcp_delivery *delivery)
{
    struct rack *rack = &connection->sender.rack;
    struct rtt_estimate *rtt = &connection->sender.rtt;
    int64_t rtt_ns = MAX(connection->stack->now_ns - transmission->sent_ns, 1);

    delivery->size_bytes += transmission->range.end - transmission->range.start;
    delivery->earliest_sent_ns = MIN(delivery->earliest_sent_ns, transmission->sent_ns);
    delivery->has_resent |= transmission->is_resent;
    if (!transmission->is_resent) {
        rtt->min_rtt_ns = MIN(rtt->min_rtt_ns ?: rtt_ns, rtt_ns);
        rack->has_seen_reordering |= transmission->range.end < rack->highest_end;
    }
    rack->highest_end = MAX(rack->highest_end, transmission->range.end);
    /* An ACK that comes sooner than the minimum RTT is for the original, not the retransmission. */
    if (rtt_ns < rtt->min_rtt_ns ||
        !was_sent_after(transmission->sent_ns, transmission->range.end, rack))
        return;
    rack->sent_ns = transmission->sent_ns;
    rack->end = transmission->range.end;
    rack->rtt_ns = rtt_ns;
}

/* RFC 8985 §6.2, step 4 */
static int64_t reordering_window_ns(const struct tcp_sender *sender)
{
    if (!sender->rack.has_seen_reordering &&
        (sender->recovery.phase != NO_RECOVERY ||
         sender->scoreboard.sacked_bytes >= DUPLICATE_THRESHOLD * sender->mss))
        return 0;
    return MIN(sender->rtt.min_rtt_ns / 4 * (1 + sender->rack.widenings), sender->rtt.srtt_ns);
}

/* Enters recovery. The old cwnd is saved, to undo a spurious reduction (RFC 3522 §3.2). */
static void begin_phase(struct tcp_connection *connection, enum recovery_phase phase)
{
    struct tcp_sender *sender = &connection->sender;
    struct tcp_recovery *recovery = &sender->recovery;

    if (recovery->phase == NO_RECOVERY) {
        recovery->can_undo = connection->has_timestamps;
        recovery->undo_timestamp = timestamp_now(connection->stack, connection->timestamp_base);
        recovery->undo = sender->cubic;
        cubic_reduce(sender);
    }
    recovery->phase = phase;
    recovery->point = sender->snd_nxt;
    recovery->probe_end = 0;
    recovery->may_exceed_window = true; /* RFC 6675 §5, step 4.3 */
    tcb_set_deadline(connection, DEADLINE_LOSS_PROBE, NEVER);
}

/* RFC 6675 §5: cwnd is reduced only once for all the losses in one window of data. */
static void note_loss(struct tcp_connection *connection)
{
    if (connection->sender.recovery.phase == NO_RECOVERY) {
        connection->stack->counters.fast_recoveries++;
        begin_phase(connection, FAST_RECOVERY);
    }
    tcb_request_output(connection);
}

/* RFC 8985 §6.2, step 5, and §6.3 */
void recovery_detect_loss(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;
    int64_t loss_delay_ns = sender->rack.rtt_ns + reordering_window_ns(sender), next_ns = NEVER;
    bool has_lost = false;

    VECTOR_EACH(transmission, &sender->scoreboard.items) {
        if (transmission->state != IN_FLIGHT ||
            was_sent_after(transmission->sent_ns, transmission->range.end, &sender->rack))
            continue;
        if (transmission->sent_ns + loss_delay_ns > connection->stack->now_ns) {
            next_ns = MIN(next_ns, transmission->sent_ns + loss_delay_ns);
            continue;
        }
        transmission->state = LOST;
        has_lost = true;
    }
    tcb_set_deadline(connection, DEADLINE_REORDERING, next_ns);
    if (has_lost) {
        scoreboard_normalise(&sender->scoreboard);
        note_loss(connection);
    }
}

static void lose_first_segment(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;

    scoreboard_mark_lost(
        &sender->scoreboard,
        (struct tcp_range){sender->snd_una, MIN(sender->snd_una + sender->mss, sender->snd_nxt)});
    sender->recovery.may_exceed_window = true;
    note_loss(connection);
}

/* NewReno (RFC 6582 §3.2): the third duplicate ACK, or a partial ACK, marks one segment as lost. */
static void count_duplicates(struct tcp_connection *connection, int64_t advance, bool is_duplicate)
{
    struct tcp_sender *sender = &connection->sender;
    struct tcp_recovery *recovery = &sender->recovery;

    if (advance > 0 && recovery->phase == FAST_RECOVERY) {
        recovery->duplicate_acks -= (int)MIN((advance - 1) / sender->mss, recovery->duplicate_acks);
        lose_first_segment(connection);
    } else if (advance > 0) {
        recovery->duplicate_acks = 0;
    } else if (is_duplicate && recovery->phase != RTO_RECOVERY &&
               recovery_pipe_bytes(connection) > 0 &&
               ++recovery->duplicate_acks == DUPLICATE_THRESHOLD &&
               recovery->phase == NO_RECOVERY) {
        lose_first_segment(connection);
    }
}

/*
 * RFC 8985 §6.2, step 4: a D-SACK shows a spurious retransmission, so the reordering window widens,
 * at most once in a round trip.
 */
static void note_dsack(struct tcp_sender *sender, struct tcp_range duplicate)
{
    struct rack *rack = &sender->rack;

    /* RFC 8985 §7.4.2: the probe was not needed. */
    if (duplicate.end == sender->recovery.probe_end) {
        sender->recovery.probe_end = 0;
    } else if (sender->snd_una >= rack->next_widening) {
        rack->has_seen_reordering = true;
        rack->widenings = MIN(rack->widenings + 1, UINT8_MAX);
        rack->recoveries_left = WIDENED_RECOVERIES;
        rack->next_widening = sender->snd_nxt;
    }
}

static struct tcp_range sack_range(const struct tcp_connection *connection,
                                   const struct tcp_segment *segment, int index)
{
    int64_t known = connection->sender.snd_una;

    return (struct tcp_range){
        position_near(known, connection->send_base, segment->sacks[index].start),
        position_near(known, connection->send_base, segment->sacks[index].end)};
}

static void take_sacks(struct tcp_connection *connection, const struct tcp_segment *segment,
                       int64_t acknowledged, struct tcp_delivery *delivery)
{
    struct tcp_sender *sender = &connection->sender;
    struct tcp_range first = sack_range(connection, segment, 0);
    struct tcp_range second = sack_range(connection, segment, segment->sack_count > 1);

    /* RFC 2883 §5: the first block is a D-SACK if it is below the ACK, or within the second. */
    if (first.end <= acknowledged ||
        (segment->sack_count > 1 && second.start <= first.start && first.end <= second.end))
        note_dsack(sender, first);
    for (int i = 0; i < segment->sack_count; i++) {
        struct tcp_range range = sack_range(connection, segment, i);

        if (range.start > sender->snd_una && range.start < range.end &&
            range.end <= sender->snd_nxt)
            scoreboard_sack(connection, range, delivery);
    }
    scoreboard_normalise(&sender->scoreboard);
}

/*
 * Takes an RTT sample. By Karn's algorithm (RFC 6298 §3), a retransmission gives one only if a
 * timestamp shows which copy arrived (RFC 7323 §4.1).
 */
static void sample_rtt(struct tcp_connection *connection, const struct tcp_segment *segment,
                       const struct tcp_delivery *delivery, int64_t advance)
{
    struct tcp_sender *sender = &connection->sender;
    uint32_t age_ms = timestamp_now(connection->stack, connection->timestamp_base) - segment->echo;

    if (!delivery->has_resent)
        recovery_add_rtt_sample(&sender->rtt,
                                connection->stack->now_ns - delivery->earliest_sent_ns);
    else if (advance == 0 || !connection->has_timestamps || !segment->has_timestamps)
        return;
    /* Timestamps count milliseconds, which are too coarse to measure a nearby peer. */
    else if (age_ms > 1 && age_ms < TIMEOUT_MAX_NS / NS_PER_MS)
        recovery_add_rtt_sample(&sender->rtt, age_ms * NS_PER_MS);
    sender->recovery.backoffs = 0;
}

/*
 * Eifel (RFC 3522 §3.2, RFC 4015 §3): the original arrived after all, so the recovery was spurious.
 */
static void undo(struct tcp_sender *sender)
{
    VECTOR_EACH(transmission, &sender->scoreboard.items)
        if (transmission->state == LOST)
            transmission->state = IN_FLIGHT;
    scoreboard_normalise(&sender->scoreboard);
    sender->cubic = sender->recovery.undo;
    sender->recovery.point = sender->snd_una;
}

static void note_progress(struct tcp_connection *connection, const struct tcp_segment *segment)
{
    struct tcp_sender *sender = &connection->sender;
    struct tcp_recovery *recovery = &sender->recovery;

    recovery->stalled_ns = connection->stack->now_ns;
    /*
     * RFC 6298 §5 keeps the whole backoff until the next RTT sample. A long recovery may give no
     * sample, so each advance caps the backoff.
     */
    recovery->backoffs = MIN(recovery->backoffs, KEPT_BACKOFFS);
    if (recovery->can_undo && segment->has_timestamps &&
        (int32_t)(segment->echo - recovery->undo_timestamp) < 0)
        undo(sender);
    recovery->can_undo = false;
    /* RFC 8985 §7.4.2: no duplicate was reported, so the probe repaired a loss. */
    if (recovery->probe_end > 0 && recovery->probe_was_resent &&
        sender->snd_una > recovery->probe_end)
        cubic_reduce(sender);
    if (sender->snd_una >= recovery->probe_end + recovery->probe_was_resent)
        recovery->probe_end = 0;
    if (recovery->phase != NO_RECOVERY && sender->snd_una >= recovery->point) {
        recovery->phase = NO_RECOVERY;
        recovery->duplicate_acks = 0;
        if (sender->rack.recoveries_left > 0 && --sender->rack.recoveries_left == 0)
            sender->rack.widenings = 0;
    }
    restart_timer(connection);
}

void recovery_take_ack(struct tcp_connection *connection, const struct tcp_segment *segment,
                       int64_t acknowledged, bool is_duplicate)
{
    struct tcp_sender *sender = &connection->sender;
    struct tcp_delivery delivery = {.earliest_sent_ns = NEVER};
    int64_t advance = MAX(acknowledged - sender->snd_una, 0);
    bool was_recovering = sender->recovery.phase == FAST_RECOVERY;

    if (advance > 0) {
        scoreboard_acknowledge(connection, acknowledged, &delivery);
        send_buffer_drop_before(&sender->send_buffer, acknowledged);
        sender->snd_una = acknowledged;
        connection->stack->unacknowledged_bytes -= advance;
    }
    if (connection->has_sack && segment->sack_count > 0)
        take_sacks(connection, segment, acknowledged, &delivery);
    if (delivery.size_bytes > 0)
        sample_rtt(connection, segment, &delivery, advance);
    if (advance > 0)
        note_progress(connection, segment);
    /* RFC 9293 §3.8.6.1: a peer with a zero window is never timed out while it still answers. */
    if (sender->window_end <= sender->snd_una)
        sender->recovery.stalled_ns = connection->stack->now_ns;
    if (!connection->has_sack)
        count_duplicates(connection, advance, is_duplicate && sender->snd_nxt > acknowledged);
    else if (sender->scoreboard.sacked_bytes > 0 || sender->recovery.phase != NO_RECOVERY ||
             delivery.has_resent)
        recovery_detect_loss(connection);
    if (advance > 0 && !was_recovering && sender->recovery.phase != FAST_RECOVERY)
        cubic_grow(sender, delivery.size_bytes, connection->stack->now_ns);
    if (delivery.size_bytes > 0)
        schedule_probe(connection);
}

/* Sends the tail loss probe (RFC 8985 §7.3): new data if it can, or else the last segment again. */
void recovery_probe_tail(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;
    struct tcp_recovery *recovery = &sender->recovery;
    int64_t new_end = MIN(sender->snd_nxt + sender->mss, sender->send_buffer.end);

    recovery->probe_was_resent = new_end <= sender->snd_nxt || new_end > sender->window_end;
    recovery->probe_end = recovery->probe_was_resent ? sender->snd_nxt : new_end;
    recovery->may_exceed_window = true;
    if (recovery->probe_was_resent)
        scoreboard_mark_lost(&sender->scoreboard,
                             (struct tcp_range){MAX(sender->snd_nxt - sender->mss, sender->snd_una),
                                                sender->snd_nxt});
    restart_timer(connection);
    tcb_request_output(connection);
}

/*
 * The RTO has expired (RFC 6298 §5.4 to §5.6). Even SACKed bytes are marked as lost, because the
 * peer may have discarded them (RFC 2018 §8).
 */
void recovery_time_out(struct tcp_connection *connection)
{
    struct tcp_sender *sender = &connection->sender;

    if (connection->stack->now_ns - sender->recovery.stalled_ns >= GIVE_UP_NS) {
        tcb_abort(connection, -ETIMEDOUT);
        return;
    }
    connection->stack->counters.timeouts++;
    begin_phase(connection, RTO_RECOVERY);
    /* RFC 9438 §4.8 */
    sender->cubic.cwnd = sender->mss;
    sender->cubic.w_max = 0;
    sender->cubic.epoch_ns = 0;
    sender->recovery.duplicate_acks = 0;
    sender->recovery.backoffs = MIN(sender->recovery.backoffs + 1, BACKOFFS_MAX);
    scoreboard_mark_lost(&sender->scoreboard, (struct tcp_range){sender->snd_una, sender->snd_nxt});
    restart_timer(connection);
    tcb_request_output(connection);
}
