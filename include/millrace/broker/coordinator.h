/*
 * The groups or the transactional ids of one partition of an internal topic, on the shard that owns
 * it. Only that shard may call these. An answer waits until all that was done before it is durable.
 */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/group/group.h"
#include "millrace/transaction/txn.h"

struct coordinator_call {
    /* With a null group id, it is served by each group in turn. */
    struct group_call call;
    /* Its answer rests on nothing stored, so it goes on when the disk does not. */
    bool needs_no_disk;
    /* It may be called before coordinator_serve returns. */
    void (*done)(struct coordinator_call *call);
    /* For a transactional id, which is then the call's `group_id`. */
    txn_service *serve_txn;
    /* Instead of either service: ends a transaction in the groups of this partition. */
    const struct marker *marker;
    /*
     * Optional, for a call that may be repeated: the bytes left for its request's answers. Once
     * that is below 0, they are dropped and `out` is unusable.
     */
    atomic_llong *allowance_bytes;

    /* Private. */
    struct coordinator *queued_in;
    atomic_llong *charged_to;
};

void coordinator_serve(struct shard *shard, struct log_id id, struct coordinator_call *call);

/* Answers the call with a retriable error, if it is waiting for anything but the disk. */
void coordinator_withdraw(struct coordinator_call *call);

/* For any shard, once the call is done: moves the answer's memory to an arena that is budgeted. */
void coordinator_collect(struct coordinator_call *call, struct arena *arena);
