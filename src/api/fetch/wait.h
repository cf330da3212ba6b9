/*
 * A fetch's long poll. Each owner surveys its partitions and keeps the call until they have its
 * share of the bytes still wanted. When one call returns, the others are recalled and the request
 * adds up what there is. Nothing polls: the high watermark wakes the call.
 */
#pragma once

#include "survey.h"

struct fetch_group {
    struct shard_call call;
    struct fetch_wait *wait;
    bool away;
    struct job recall;

    int64_t wanted_bytes;
    int64_t found_bytes;
    bool found_urgent;
    int64_t item_count;
    int64_t full_count; /* of items that are at their limits */
    bool was_full;      /* all were, when it was sent */
    bool watching;
    struct task finish;
};

struct fetch_wait {
    struct calls calls;
    struct request *request;
    struct timer deadline;
    bool over;
    bool surveyed;
    bool recalled;
    bool may_idle;
    bool is_idling;
    bool
        may_gain_partitions; /* set by the caller: others could add bytes when all these are full */
};

/* With `may_idle`, it waits even if there is no partition to watch. */
void fetch_wait_start(struct fetch_wait *wait, struct request *request, int64_t max_wait_ms,
                      bool may_idle);
/* True once every item is surveyed and it is time to answer. Otherwise the request is pending. */
bool fetch_wait_is_over(struct fetch_wait *wait, int64_t min_bytes);
/* How many more bytes it would be worth waiting for. */
int64_t fetch_wait_missing_bytes(const struct fetch_wait *wait, int64_t min_bytes);
void fetch_wait_hurry(struct fetch_wait *wait);
