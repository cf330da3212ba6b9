/* The congestion window: slow start (RFC 5681 §3.1), and then CUBIC (RFC 9438 §4). */
#include "internal.h"

#include <math.h>

static const double C = 0.4, BETA = 0.7; /* RFC 9438 §5.1, §4.6 */

/* RFC 6928 §2 */
static int64_t initial_window(const struct tcp_sender *sender)
{
    return clamp(14600, 2 * sender->mss, 10 * sender->mss);
}

void cubic_init(struct tcp_sender *sender)
{
    sender->cubic = (struct cubic){.cwnd = initial_window(sender), .ssthresh = NEVER};
}

/*
 * RFC 5681 §4.1: after an idle period cwnd no longer reflects the path, so slow start begins again.
 */
void cubic_restart(struct tcp_sender *sender)
{
    struct cubic *cubic = &sender->cubic;

    cubic->ssthresh = MAX(cubic->ssthresh, cubic->cwnd / 4 * 3); /* RFC 2861 §3.1 */
    cubic->cwnd = MIN(cubic->cwnd, initial_window(sender));
    cubic->epoch_ns = 0;
}

/* RFC 9438 §4.2 */
static void begin_epoch(struct tcp_sender *sender, int64_t now_ns)
{
    struct cubic *cubic = &sender->cubic;

    cubic->epoch_ns = now_ns;
    cubic->w_est = (double)cubic->cwnd;
    cubic->w_max = fmax(cubic->w_max, (double)cubic->cwnd);
    cubic->seconds_to_w_max = cbrt((cubic->w_max - (double)cubic->cwnd) / sender->mss / C);
}

/* W_cubic(t) of RFC 9438 §4.2. */
static double curve_at(const struct tcp_sender *sender, int64_t time_ns)
{
    const struct cubic *cubic = &sender->cubic;
    double t = (double)(time_ns - cubic->epoch_ns) / NS_PER_SECOND - cubic->seconds_to_w_max;

    return C * t * t * t * sender->mss + cubic->w_max;
}

static void avoid_congestion(struct tcp_sender *sender, double delivered_bytes, int64_t now_ns)
{
    struct cubic *cubic = &sender->cubic;
    double window = (double)cubic->cwnd;

    if (cubic->epoch_ns == 0)
        begin_epoch(sender, now_ns);

    /* RFC 9438 §4.3: never slower than Reno would be. */
    double alpha = cubic->w_est >= cubic->cwnd_prior ? 1 : 3 * (1 - BETA) / (1 + BETA);
    /* RFC 9438 §4.4, §4.5 */
    double target = fmin(curve_at(sender, now_ns + sender->rtt.srtt_ns), 1.5 * window);

    cubic->w_est += alpha * sender->mss * delivered_bytes / window;
    if (curve_at(sender, now_ns) < cubic->w_est)
        cubic->owed_growth = fmax(cubic->w_est - window, 0);
    else
        cubic->owed_growth += fmax(target - window, 0) * fmin(delivered_bytes / window, 1);
    cubic->cwnd += (int64_t)cubic->owed_growth;
    cubic->owed_growth -= floor(cubic->owed_growth);
}

void cubic_grow(struct tcp_sender *sender, int64_t delivered_bytes, int64_t now_ns)
{
    struct cubic *cubic = &sender->cubic;

    /* RFC 9438 §5.8: cwnd grows only while it is what limits sending. A new epoch starts later. */
    if (sender->snd_una - delivered_bytes >= sender->limited_until) {
        cubic->epoch_ns = 0;
        return;
    }
    /* Slow start counts bytes, not ACKs (RFC 3465 §2.1), since one ACK may cover many segments. */
    if (cubic->cwnd < cubic->ssthresh)
        cubic->cwnd = MIN(cubic->cwnd + delivered_bytes, cubic->ssthresh);
    else
        avoid_congestion(sender, (double)delivered_bytes, now_ns);
    cubic->cwnd = MIN(cubic->cwnd, MAX(sender->limit_bytes, 2 * sender->mss));
}

/*
 * Multiplicative decrease (RFC 9438 §4.6). With fast convergence (§4.7), a flow whose W_max is
 * falling lowers it further, to leave bandwidth for newer flows.
 */
void cubic_reduce(struct tcp_sender *sender)
{
    struct cubic *cubic = &sender->cubic;
    double window = (double)cubic->cwnd;

    cubic->w_max = window < cubic->w_max ? window * (1 + BETA) / 2 : window;
    cubic->cwnd_prior = window;
    cubic->cwnd = cubic->ssthresh = MAX((int64_t)(window * BETA), 2 * sender->mss);
    cubic->epoch_ns = 0;
}
