/*
 * Calls to the coordinator of a group or a transactional id. There is one coordinator for each
 * partition of an internal topic that this broker leads, on the shard that owns the partition. Only
 * that shard may call these.
 *
 * Each call takes effect whole, with no other in between. Its answer is held back until everything
 * that the coordinator did before it is durable, so no answer reveals state that a crash could
 * undo. Heartbeats reveal none, and are answered even while the disk is stuck. Calls that are in
 * flight together may be served in any order.
 */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/group/group.h"
#include "millrace/transaction/txn.h"

enum coordinator_call_kind {
    COORDINATOR_CALL_GROUP,
    COORDINATOR_CALL_TXN,
    COORDINATOR_CALL_MARKER, /* ends a transaction in the groups of one partition */
};

TAILQ_HEAD(coordinator_call_list, coordinator_call);

/* Zero what is not set. The caller must leave it alone from coordinator_serve until `done`. */
struct coordinator_call {
    enum coordinator_call_kind kind;
    enum kafka_error error; /* the result, which may differ from the one inside `group` */
    /* The coordinator sets the arena and the allowance in these. */
    union {
        struct group_call group;
        struct txn_call txn;
        struct marker marker;
    };
    /* It may be called before coordinator_serve returns. */
    void (*done)(struct coordinator_call *call);
    /*
     * The bytes that are left for the answers to all calls of one request, on any shard. Once it is
     * below 0, answers are unusable and the request must start over. It may be NULL only for a call
     * whose answer allocates nothing.
     */
    atomic_llong *allowance_bytes;

    const char *problem; /* static text for the operator, or NULL */
    struct arena arena;  /* holds the answer, and is the caller's to free */

    /* Private. */
    struct coordinator *coordinator;     /* until the call has been served */
    struct coordinator_call_list *queue; /* while it waits to be served */
    TAILQ_ENTRY(coordinator_call) link;
    bool is_withdrawn;
};

/* The error is NOT_COORDINATOR unless this shard has the right kind of coordinator for `id`. */
void coordinator_serve(struct shard *shard, struct log_id id, struct coordinator_call *call);

/*
 * Asks for an early answer. The call gets a retriable error if it waits for other members of its
 * group, or for a coordinator that is loading or far behind. Otherwise it runs its course.
 */
void coordinator_withdraw(struct coordinator_call *call);
