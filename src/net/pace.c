/*
 * Gathering is free for a producer that sends at its own pace, and slows one that waits for its
 * acknowledgements. The broker cannot ask which it has, so it allows gathering in two cases:
 *
 *   - The producer pauses for several periods after each reply. Even if it does wait, one more
 *     period changes its rate little.
 *   - The producer is in a trial. Its pace has been measured without gathering, and the trial ends
 *     as soon as that pace changes. After a short trial, the next one is put off for longer.
 *
 * A producer that sends one request at a time, each soon after the last reply, gets no trial.
 */
#include "pace.h"

#include "millrace/base/common.h"

enum {
    LONG_PAUSE_PERIODS = 3,
    /* Longer pauses and intervals count as this, so that an idle spell cannot hide a burst. */
    LONGEST_PERIODS = 8,
    AVERAGED_PAUSES = 8,

    SAMPLE_REQUESTS = 64,
    /* Larger requests have few wake-ups and flushes for their bytes, so there is little to save. */
    SMALL_REQUEST_BYTES = 8 * KIB,
    /* Kafka's producers keep five requests in flight by default. */
    USUAL_IN_FLIGHT = 5,
    /* Intervals may differ from the usual one by an eighth without counting as a change of pace. */
    SLACK_DIVISOR = 8,

    SHORT_TRIAL_REQUESTS = 8 * SAMPLE_REQUESTS,
    /* Every trial ends, because a producer may begin to wait and happen to keep the same pace. */
    LONGEST_TRIAL_REQUESTS = 256 * SAMPLE_REQUESTS,
    BACK_OFF_FACTOR = 4,
    BACK_OFF_MAX_SAMPLES = 256,
};

/* The pause must be clearly longer than a period, since gathering itself can pass for one. */
static bool is_pause(int64_t time_ns, int64_t period_ns)
{
    return time_ns > period_ns * 3 / 2;
}

static void note_pause(struct pace *pace, struct paced_request request, int64_t period_ns)
{
    int64_t pause_ns = MIN(request.arrived_ns - request.replied_ns, LONGEST_PERIODS * period_ns);

    if (request.in_flight > 1)
        pace->average_pause_ns -= pace->average_pause_ns / AVERAGED_PAUSES;
    else if (is_pause(pause_ns, period_ns))
        pace->average_pause_ns += (pause_ns - pace->average_pause_ns) / AVERAGED_PAUSES;
    else
        /* The producer may have begun to wait. Two such requests outweigh any earlier pauses. */
        pace->average_pause_ns /= 2;
}

static void add_to_sample(struct pace *pace, struct paced_request request, int64_t period_ns)
{
    struct pace_sample *sample = &pace->sample;
    int64_t interval_ns = MIN(request.arrived_ns - pace->arrived_ns, LONGEST_PERIODS * period_ns);

    sample->count++;
    sample->length_ns += interval_ns;
    sample->jitter_ns += imaxabs(interval_ns - pace->interval_ns);
    sample->size_bytes += request.size_bytes;
    /* The client's limit on requests in flight is not known, but is at least the most yet seen. */
    if (request.in_flight > pace->most_in_flight) {
        pace->most_in_flight = request.in_flight;
        sample->full_count = 0;
    }
    sample->full_count += request.in_flight > MAX(pace->most_in_flight * 4 / 5, 1);
    pace->interval_ns = interval_ns;
    pace->arrived_ns = request.arrived_ns;
}

/* If a client keeps reaching its limit, at least one request in five counts as full. */
static bool is_often_full(const struct pace_sample *sample)
{
    return sample->full_count > SAMPLE_REQUESTS / 6;
}

/* Chance or a slow commit can hide a pause, so this takes several requests in a row without. */
static bool has_begun_to_wait(const struct pace *pace, int64_t period_ns)
{
    return pace->most_in_flight == 1 && pace->average_pause_ns < period_ns / 16;
}

static bool deserves_trial(const struct pace *pace, int64_t period_ns)
{
    const struct pace_sample *sample = &pace->sample;
    /* The requests of one period must leave room for those that come during their commit. */
    int64_t most_per_period = MAX(pace->most_in_flight, USUAL_IN_FLIGHT) * 3 / 5;

    if (is_often_full(sample) || sample->count * period_ns > most_per_period * sample->length_ns)
        return false;
    return is_pause(pace->average_pause_ns, period_ns) ||
           (pace->most_in_flight > 1 && sample->size_bytes <= sample->count * SMALL_REQUEST_BYTES);
}

static void start_trial(struct pace *pace, int64_t period_ns)
{
    pace->is_in_trial = true;
    pace->trial_count = pace->behind_ns = pace->ahead_ns = 0;
    pace->usual_interval_ns = pace->sample.length_ns / pace->sample.count;
    /* An irregular producer strays further by chance, and any may be held up for a moment. */
    pace->tolerance_ns = pace->sample.jitter_ns / 2 + LONGEST_PERIODS * period_ns;
}

static void end_trial(struct pace *pace)
{
    pace->is_in_trial = false;
    if (pace->trial_count >= SHORT_TRIAL_REQUESTS)
        pace->back_off_samples = 0;
    else
        pace->back_off_samples =
            clamp(pace->back_off_samples * BACK_OFF_FACTOR, 1, BACK_OFF_MAX_SAMPLES);
    pace->samples_to_skip = pace->back_off_samples;
    pace->sample = (struct pace_sample){0};
}

/*
 * This is a cumulative sum test in each direction. A faster pace ends the trial too, because the
 * producer might be faster still without gathering.
 */
static bool keeps_pace(struct pace *pace)
{
    int64_t late_ns = pace->interval_ns - pace->usual_interval_ns;
    int64_t slack_ns = pace->usual_interval_ns / SLACK_DIVISOR;

    pace->behind_ns = MAX(pace->behind_ns + late_ns - slack_ns, 0);
    pace->ahead_ns = MAX(pace->ahead_ns - late_ns - slack_ns, 0);
    return MAX(pace->behind_ns, pace->ahead_ns) <= pace->tolerance_ns;
}

void pace_note(struct pace *pace, struct paced_request request, int64_t period_ns)
{
    CHECK(period_ns > 0 && request.in_flight > 0);
    /* A client waits for the reply to any other request, so it has to qualify again. */
    if (!request.is_produce) {
        *pace = (struct pace){.back_off_samples = pace->back_off_samples,
                              .samples_to_skip = pace->samples_to_skip};
        return;
    }
    note_pause(pace, request, period_ns);
    add_to_sample(pace, request, period_ns);
    if (pace->is_in_trial && (++pace->trial_count == LONGEST_TRIAL_REQUESTS || !keeps_pace(pace) ||
                              is_often_full(&pace->sample) || has_begun_to_wait(pace, period_ns)))
        end_trial(pace);
    if (pace->sample.count < SAMPLE_REQUESTS)
        return;
    if (pace->samples_to_skip > 0)
        pace->samples_to_skip--;
    else if (!pace->is_in_trial && deserves_trial(pace, period_ns))
        start_trial(pace, period_ns);
    pace->sample = (struct pace_sample){0};
}

bool pace_allows_gathering(const struct pace *pace, int64_t period_ns)
{
    return pace->is_in_trial || pace->average_pause_ns > LONG_PAUSE_PERIODS * period_ns;
}
