/*
 * One partition of a fetch, and its status: the error, the offsets, and how many bytes lie beyond
 * the fetch offset. The request's shard creates the item. The partition's owner fills it in while
 * the shard call is there, and only that owner may call the fetch_item functions.
 */
#pragma once

#include "api/support/calls.h"
#include "millrace/broker/follower_fetch.h"
#include "millrace/broker/replica_ages.h"
#include "millrace/storage/read.h"

/* Who sent the fetch. */
struct fetch_reader {
    enum {
        READER_CONSUMER,
        READER_OF_ANY_REPLICA, /* a tool, or a broker that is repairing a segment */
        READER_FOLLOWER,
    } kind;
    int32_t broker_id; /* only for a follower */
    int64_t run;       /* identifies that follower's process */
    enum log_isolation isolation;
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
    bool has_budget; /* it has been given a part of the reply's bytes, so it will be read */
    bool is_urgent;  /* it has news, such as an error, that must not wait for min_bytes */
    bool is_throttled;
    int64_t version; /* of the partition, when the status was last updated */

    /* The rest is only for a follower. */
    bool is_recorded; /* the leader has recorded its position */
    int64_t recorded_version;
    /*
     * Its position was not recorded, or the partition has changed since. Recording it again could
     * let the follower into the ISR, so a session must keep the partition active.
     */
    bool is_stale;
    /* `out` points to these. */
    struct fetch_response_epoch_end divergence;
    struct fetch_response_log leader_log;
    struct replica_ages ages;
};

/*
 * Whether a partition has reached its limit, so that more records could add nothing to the reply.
 */
static inline bool fetch_is_at_limit(int64_t likely_bytes, int32_t partition_max_bytes)
{
    return likely_bytes >= MAX(partition_max_bytes, 1);
}

/*
 * Tells the partition, which may be NULL, where the reader is. A follower's position is its
 * acknowledgement, and is recorded once for each item. A consumer's matters only if it is in
 * deleted records. This may call the partition's watches, so a watch must not call it.
 */
void fetch_item_record_position(struct fetch_item *item, struct partition *partition);

/*
 * Reads all that a consumer's item has, if that is cached and within `room_bytes`. Its status must
 * be current. It returns false if the item has records that it has not read.
 */
MUST_CHECK bool fetch_item_read_early(struct fetch_item *item, struct partition *partition,
                                      int64_t room_bytes);

/*
 * Sets the item's error, offsets and backlog from the partition, which may be NULL. It does not
 * change the partition, so a watch may call it.
 */
void fetch_item_update_status(struct fetch_item *item, const struct partition *partition);
