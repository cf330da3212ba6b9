/*
 * Who holds a partition, who leads it, and who is in sync: one key in the store, which is only ever
 * changed by compare-and-swap.
 *
 * Every replica that is in sync or eligible held all records below the high watermark when it
 * earned its entry, and the high watermark never passes it. That is why none is eligible unless
 * fewer than `min_isr` are in sync: only then does the high watermark stand still.
 */
#pragma once

#include "millrace/metadata/roster.h"

enum {
    DEFAULT_REPLICAS = 3,
    REPLICAS_MAX = 16,
    ENTRIES_MAX = 2 * REPLICAS_MAX /* during a move */
};

enum replica_status { REPLICA_OUT, REPLICA_ELIGIBLE, REPLICA_IN_SYNC };
enum replica_move { REPLICA_STAYING, REPLICA_ADDING, REPLICA_REMOVING };

/* Where a replica's log ends, for an election in which none can be trusted. */
struct log_report {
    int64_t run; /* 0: there is no report */
    int64_t offset;
    int32_t epoch;
};

struct replica_entry {
    int32_t id;
    enum replica_status status;
    enum replica_move move;
    bool synced;   /* that run flushed what it acknowledged */
    bool disowned; /* the replica has said that it may have lost some */
    struct identity earned_by;
    struct log_report report;
    bool is_successor; /* the leader is to hand the partition over to it */
};

struct partition_state {
    /* The preferred leader first, and those being removed last. */
    struct replica_entry *items;
    size_t count;
    int32_t leader; /* or NO_BROKER; it leads only in the run that its entry names */
    int32_t leader_epoch;
    int32_t min_isr;
    int32_t goal; /* it grows to so many replicas as brokers join; 0 if it does not */
    bool wants_reports;
    bool allows_loss; /* an operator has asked for an unclean election */
    int64_t revision;
    int64_t references; /* by topics; the control thread's alone */
};

/* A state with room to change. It points into itself, so it must not be copied. */
struct partition_draft {
    struct partition_state state;
    struct replica_entry room[ENTRIES_MAX];
};

struct partition_state *partition_draft(struct partition_draft *draft,
                                        const struct partition_state *from);
/* Release it with free(). */
struct partition_state *partition_state_copy(const struct partition_state *state);
bool partition_state_equal(const struct partition_state *a, const struct partition_state *b);

/* NULL if the broker has no replica, or the state is NULL. */
struct replica_entry *partition_entry(const struct partition_state *state, int32_t id);
int32_t partition_count_status(const struct partition_state *state, enum replica_status status);
int32_t partition_count_move(const struct partition_state *state, enum replica_move move);

/* The in-sync replica that the leader has been asked to hand over to, or NULL. */
struct replica_entry *partition_successor(const struct partition_state *state);
/* Asks for a handover to that replica or, with NULL, withdraws the request. */
void partition_set_successor(struct partition_state *state, const struct replica_entry *successor);

static inline bool partition_is_below_minimum(const struct partition_state *state)
{
    return partition_count_status(state, REPLICA_IN_SYNC) < state->min_isr;
}

static inline bool partition_is_moving(const struct partition_state *state)
{
    return partition_count_move(state, REPLICA_STAYING) < (int32_t)state->count;
}

/*
 * The only two ways in and out of the ISR. Dropping the leader leaves none, in the same epoch.
 * A change that drops several must end with partition_prune_eligible, which needs to see them all.
 */
void partition_add_to_isr(struct partition_state *state, struct replica_entry *entry,
                          struct identity identity, bool synced);
void partition_remove_from_isr(struct partition_state *state, struct replica_entry *entry);
void partition_prune_eligible(struct partition_state *state);

/* A replica gives up its claim. The new epoch fences any fetch of its that is still on its way. */
void partition_disown(struct partition_state *state, int32_t id);
