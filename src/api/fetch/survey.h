/* One partition of a fetch, and what its owner finds when it looks at it. */
#pragma once

#include "api/support/calls.h"
#include "millrace/broker/follower_fetch.h"
#include "millrace/broker/replica_ages.h"
#include "millrace/storage/read.h"

/* Who is asking. */
struct fetch_reader {
    enum {
        READER_CONSUMER,
        READER_OF_ANY_REPLICA, /* a tool, or a broker that is repairing a segment */
        READER_FOLLOWER,
    } kind;
    int32_t broker_id; /* a follower's */
    int64_t run;
    enum log_isolation reach;
};

struct fetch_item {
    struct partition_call call;
    const struct fetch_reader *reader;
    const struct fetch_request_partition *in;
    struct fetch_response_partition *out;
    struct fetch_item *next; /* in the request's order */

    struct partition_watch watch;
    struct log_backlog backlog;
    struct log_read read;
    bool wanted;    /* it has a part of the reply's budget */
    bool is_urgent; /* the reader should hear of it without waiting for records */
    bool is_throttled;
    int64_t version; /* of the partition, when it was surveyed */

    /* For a follower. */
    bool has_counted;
    int64_t counted_version;
    bool is_stale; /* counting it again could let the follower into the ISR */
    struct fetch_response_epoch_end divergence;
    struct fetch_response_log leader_log;
    struct replica_ages ages;
};

/* Whether more records in a partition could add nothing to the reply. */
static inline bool fetch_is_at_limit(int64_t likely_bytes, int32_t partition_max_bytes)
{
    return likely_bytes >= MAX(partition_max_bytes, 1);
}

/* Tells a leader how far its follower has come, or that a consumer has come too late. It must not
 * be called from a watch. */
void fetch_count(struct fetch_item *item, struct partition *partition);

/* Sets the item's error, offsets and backlog from the partition, which may be NULL. */
void fetch_survey(struct fetch_item *item, const struct partition *partition);
