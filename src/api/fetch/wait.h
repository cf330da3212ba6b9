/*
 * A fetch's wait for min_bytes, which in Kafka is a DelayedFetch in the purgatory.
 *
 * The partitions may be on several shards, and none of them sees the total. So the wait goes in
 * rounds. Each owner keeps its shard call until its partitions have gained an equal share of the
 * missing bytes. When one call returns, the others are recalled, and the request adds up what they
 * found. If that is still too little, another round starts. Nothing polls, since a partition tells
 * its watches when it changes.
 *
 * Only the request's shard may call these functions.
 */
#pragma once

#include "item.h"

enum fetch_wait_state {
    /* No further round will start, though the last one's calls may still be on their way back. */
    WAIT_OVER,
    /* The owners hold the calls. The first to return leads to WAIT_COLLECTING. */
    WAIT_WATCHING,
    /* Every call is coming back. Once all are here, fetch_wait_is_over decides what follows. */
    WAIT_COLLECTING,
    /* There is no partition to watch, so the request is pending until the deadline timer fires. */
    WAIT_IDLE,
};

/* One owner's part of a fetch. Only that owner uses it while the call is away. */
struct fetch_call {
    struct recallable_call base;
    struct fetch_wait *wait;

    int64_t wanted_bytes; /* it returns once found_bytes has reached this */
    int64_t found_bytes;
    bool found_urgent;
    int64_t item_count;       /* 0 until every item has a status */
    int64_t full_count;       /* of items that have reached their partition_max_bytes */
    bool was_full;            /* every item had, when this round started */
    bool is_watching;         /* every item has a status in this round, and the call has not left */
    int64_t early_room_bytes; /* what it may still read as it leaves */
    struct task finish;
};

struct fetch_wait_options {
    int64_t max_wait_ms;
    int64_t min_bytes;
    /* It waits even with no partition to watch, as when all those of a session are idle. */
    bool may_idle;
    /* Partitions that are not in the calls could add bytes, even once all that are in are full. */
    bool may_gain_partitions;
    /*
     * The owners read up to this many cached bytes in all as their calls leave, which saves a
     * second trip. It must be 0 unless any record ends the wait.
     */
    int64_t early_bytes;
};

/* Zero it, add the items' calls to `calls`, and then call fetch_wait_start. */
struct fetch_wait {
    struct calls calls;
    struct request *request;
    enum fetch_wait_state state;
    struct fetch_wait_options options;
    struct timer deadline;
};

/* Starts the first round. Even with no time to wait there is one, to give each item a status. */
void fetch_wait_start(struct fetch_wait *wait, struct request *request,
                      struct fetch_wait_options options);

/*
 * For a step to call once nothing is pending. It returns true if it is time to answer. Otherwise it
 * has started another round, and the request is pending again.
 */
bool fetch_wait_is_over(struct fetch_wait *wait);

/*
 * The bytes that the fetch still lacks, or 0 if waiting is pointless because a partition has urgent
 * news or none can add to the reply. No call may be away.
 */
int64_t fetch_wait_missing_bytes(const struct fetch_wait *wait);

/* Ends the wait as soon as the calls are back. It may be called in any state. */
void fetch_wait_hurry(struct fetch_wait *wait);

static inline struct fetch_call *fetch_call_of(struct shard_call *call)
{
    return CONTAINER_OF(call, struct fetch_call, base.call);
}
