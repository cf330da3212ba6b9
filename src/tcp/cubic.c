/* The congestion window: slow start (RFC 5681 §3.1), and then CUBIC (RFC 9438 §4). */
#include "internal.h"

#include <math.h>

static const double C = 0.4, BETA = 0.7; /* RFC 9438 §5.1, §4.6 */

/* RFC 6928 §2 */
static int64_t initial_window(const struct sender *sender)
{
    return clamp(14600, 2 * sender->mss, 10 * sender->mss);
}

void cubic_init(struct sender *sender)
{
    sender->cubic = (struct cubic){.window = initial_window(sender), .threshold = NEVER};
}

/* RFC 5681 §4.1: after a silence, what was known of the path is old. */
void cubic_restart(struct sender *sender)
{
    struct cubic *cubic = &sender->cubic;

    cubic->threshold = MAX(cubic->threshold, cubic->window / 4 * 3); /* RFC 2861 §3.1 */
    cubic->window = MIN(cubic->window, initial_window(sender));
    cubic->epoch_ns = 0;
}

/* RFC 9438 §4.2 */
static void begin_epoch(struct sender *sender, int64_t now_ns)
{
    struct cubic *cubic = &sender->cubic;

    cubic->epoch_ns = now_ns;
    cubic->reno_window = (double)cubic->window;
    cubic->peak = fmax(cubic->peak, (double)cubic->window);
    cubic->seconds_to_peak = cbrt((cubic->peak - (double)cubic->window) / sender->mss / C);
}

static double curve_at(const struct sender *sender, int64_t time_ns)
{
    const struct cubic *cubic = &sender->cubic;
    double t = (double)(time_ns - cubic->epoch_ns) / NS_PER_SECOND - cubic->seconds_to_peak;

    return C * t * t * t * sender->mss + cubic->peak;
}

static void avoid_congestion(struct sender *sender, double delivered_bytes, int64_t now_ns)
{
    struct cubic *cubic = &sender->cubic;
    double window = (double)cubic->window;

    if (cubic->epoch_ns == 0)
        begin_epoch(sender, now_ns);

    /* RFC 9438 §4.3: never slower than Reno would be. */
    double alpha = cubic->reno_window >= cubic->prior_window ? 1 : 3 * (1 - BETA) / (1 + BETA);
    /* RFC 9438 §4.4, §4.5 */
    double target = fmin(curve_at(sender, now_ns + sender->round_trips.smoothed_ns), 1.5 * window);

    cubic->reno_window += alpha * sender->mss * delivered_bytes / window;
    if (curve_at(sender, now_ns) < cubic->reno_window)
        cubic->owed_growth = fmax(cubic->reno_window - window, 0);
    else
        cubic->owed_growth += fmax(target - window, 0) * fmin(delivered_bytes / window, 1);
    cubic->window += (int64_t)cubic->owed_growth;
    cubic->owed_growth -= floor(cubic->owed_growth);
}

void cubic_grow(struct sender *sender, int64_t delivered_bytes, int64_t now_ns)
{
    struct cubic *cubic = &sender->cubic;

    /* RFC 9438 §5.8: a window that is not in use does not grow, and its curve waits. */
    if (sender->acknowledged - delivered_bytes >= sender->limited_until) {
        cubic->epoch_ns = 0;
        return;
    }
    /* Bytes are counted, not acknowledgements (RFC 3465 §2.1), for peers coalesce many segments. */
    if (cubic->window < cubic->threshold)
        cubic->window = MIN(cubic->window + delivered_bytes, cubic->threshold);
    else
        avoid_congestion(sender, (double)delivered_bytes, now_ns);
    cubic->window = MIN(cubic->window, MAX(sender->limit_bytes, 2 * sender->mss));
}

/* RFC 9438 §4.6, and §4.7: a flow whose peak is falling gives way to newer ones. */
void cubic_reduce(struct sender *sender)
{
    struct cubic *cubic = &sender->cubic;
    double window = (double)cubic->window;

    cubic->peak = window < cubic->peak ? window * (1 + BETA) / 2 : window;
    cubic->prior_window = window;
    cubic->window = cubic->threshold = MAX((int64_t)(window * BETA), 2 * sender->mss);
    cubic->epoch_ns = 0;
}
