/*
 * A partition's replicas, its leader and its ISR. This is one key in the store, which is only ever
 * changed by compare-and-swap. The functions here are pure, and change only the state that they are
 * given.
 *
 * The invariant is that every replica that is in sync or eligible held all records below the high
 * watermark when it earned that status, and that the high watermark never passes its log's end. So
 * a replica outside the ISR can be eligible only while fewer than `min_isr` are in sync, because
 * only then does the high watermark stand still. These are Kafka's eligible leader replicas
 * (KIP-966).
 */
#pragma once

#include "millrace/metadata/roster.h"

enum {
    DEFAULT_REPLICAS = 3,
    REPLICAS_MAX = 16,
    ENTRIES_MAX = 2 * REPLICAS_MAX /* A reassignment lists the old replicas and the new. */
};

enum replica_status { REPLICA_OUT, REPLICA_ELIGIBLE, REPLICA_IN_SYNC };
/* A replica's part in a reassignment, which this code also calls a move. */
enum replica_move { REPLICA_STAYING, REPLICA_ADDING, REPLICA_REMOVING };

/* Where a replica's log ends, for an election in which none can be trusted. */
struct log_report {
    int64_t run; /* The run that made the report, or 0 if there is none. */
    int64_t offset;
    int32_t epoch;
};

struct replica_entry {
    int32_t id;
    enum replica_status status;
    enum replica_move move;
    /* The run in `earned_by` flushed records before it acknowledged them. */
    bool synced;
    /* The replica has said that it may have lost records, so its status is not to be trusted. */
    bool disowned;
    /*
     * The broker's run and disk when it earned its status. An election compares them with the
     * present ones, to see whether it can have lost records since.
     */
    struct identity earned_by;
    struct log_report report;
    /* The leader is to hand the partition over to this replica. */
    bool is_successor;
};

struct partition_state {
    /* The preferred leader comes first, and replicas that are being removed come last. */
    struct replica_entry *items;
    size_t count;
    /*
     * NO_BROKER if there is none. The leader is in sync, and leads only in the run that its entry
     * names.
     */
    int32_t leader;
    int32_t leader_epoch;
    int32_t min_isr;
    /*
     * The partition gains replicas up to this count as brokers join. It is 0 if the count is fixed.
     */
    int32_t goal;
    /* The controller is asking every replica for a log report. */
    bool wants_reports;
    /* An operator has asked for an unclean election. */
    bool allows_loss;
    int64_t revision;
    /* How many topics, in successive images, point to it. Only the control thread uses this. */
    int64_t references;
};

/* A state with room to change. It points into itself, so it must not be copied. */
struct partition_draft {
    struct partition_state state;
    struct replica_entry room[ENTRIES_MAX];
};

/* Copies a state into the draft, and returns the copy. */
struct partition_state *partition_draft(struct partition_draft *draft,
                                        const struct partition_state *from);
/* Release it with free(). */
struct partition_state *partition_state_copy(const struct partition_state *state);
/* Compares what is stored, and not the revisions. */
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
 * These are the only ways in and out of the ISR. A removed replica becomes eligible. If it led, the
 * partition is left with no leader, in the same epoch. After one or more removals, call
 * partition_prune_eligible, which ends all eligibility unless the ISR is below its minimum.
 */
void partition_add_to_isr(struct partition_state *state, struct replica_entry *entry,
                          struct identity identity, bool synced);
void partition_remove_from_isr(struct partition_state *state, struct replica_entry *entry);
void partition_prune_eligible(struct partition_state *state);

/*
 * Records that a replica may have lost records, and takes it out of the ISR. This begins a new
 * epoch, which fences any fetch of the replica's that is still on its way.
 */
void partition_disown(struct partition_state *state, int32_t id);
