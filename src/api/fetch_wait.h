/*
 * A fetch's long poll. Each owner surveys its partitions and keeps the call until they have its
 * share of the bytes still wanted. When one call returns, the others are recalled and the request
 * adds up what there is. Nothing polls: the high watermark wakes the call.
 */
#pragma once

#include "calls.h"
#include "millrace/storage/read.h"

struct fetch_item {
    struct partition_call call;
    const struct fetch_request_partition *in;
    struct fetch_response_partition *out;
    struct fetch_item *next; /* in the request's order */

    struct partition_watch watch;
    struct log_backlog backlog;
    struct log_read read;
    bool wanted; /* it has a part of the reply's budget */
};

struct fetch_group {
    struct shard_call call;
    struct fetch_wait *wait;
    bool away;
    struct job recall;

    int64_t wanted_bytes;
    int64_t found_bytes;
    bool found_error;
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
};

/* Sets the item's error, offsets and backlog from the partition, which may be NULL. */
void fetch_survey(struct fetch_item *item, const struct partition *partition);

void fetch_wait_start(struct fetch_wait *wait, struct request *request, int64_t max_wait_ms);
/* True once every item is surveyed and it is time to answer. Otherwise the request is pending. */
bool fetch_wait_is_over(struct fetch_wait *wait, int64_t min_bytes);
void fetch_wait_hurry(struct fetch_wait *wait);
