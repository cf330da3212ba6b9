/*
 * Learns from the timing of a connection's requests whether they may be gathered, which means left
 * unread until the end of a period. It does no I/O, and a zeroed struct is a new connection's.
 * docs/scheduling.md has the rules.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What was seen of a run of consecutive requests. */
struct pace_sample {
    int64_t count;
    int64_t length_ns;
    int64_t jitter_ns; /* the sum of the differences between one interval and the next */
    int64_t size_bytes;
    int64_t full_count; /* of those that came when the client may have had no room for more */
};

struct pace {
    int64_t arrived_ns;
    int64_t interval_ns;      /* between the last two requests */
    int64_t average_pause_ns; /* from a reply to the next request */
    int64_t most_in_flight;
    struct pace_sample sample;

    /* In a trial, requests are gathered for as long as they keep the pace that they had before. */
    bool is_in_trial;
    int64_t trial_count; /* of requests */
    int64_t usual_interval_ns;
    int64_t tolerance_ns;
    int64_t behind_ns;
    int64_t ahead_ns;
    int64_t back_off_samples; /* how many were skipped after the last trial */
    int64_t samples_to_skip;
};

struct paced_request {
    bool is_produce;
    int64_t size_bytes;
    int64_t arrived_ns;
    int64_t replied_ns; /* when the connection last sent a reply */
    int64_t in_flight;  /* unanswered requests, with this one */
};

/* The period must be positive, and the same in every call. */
void pace_note(struct pace *pace, struct paced_request request, int64_t period_ns);
bool pace_allows_gathering(const struct pace *pace, int64_t period_ns);
