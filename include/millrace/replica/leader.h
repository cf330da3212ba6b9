/*
 * A partition's leader, for one epoch: how far each follower has come, who should be in the ISR,
 * and the high watermark. A pure state machine, so advancing the high watermark takes no lock.
 *
 * Always: the high watermark only rises, and never passes the leader's own durable end, nor that of
 * any follower in the stored ISR or in one that has been proposed.
 *
 * It also carries out a handover. While the state names a successor, it acknowledges nothing above
 * the high watermark, and it proposes the change once the ISR has all that it ever acknowledged.
 */
#pragma once

#include "millrace/metadata/partition_state.h"

struct follower {
    int32_t id;
    int64_t run; /* of its last fetch; 0 before the first in this epoch */
    int64_t end_offset;
    int64_t start_offset;
    int64_t clean_offset;

    int64_t caught_up_ms; /* when it last had all that the leader had */
    int64_t fetched_ms;
    int64_t leader_end_offset; /* at that fetch */
};

struct leader {
    struct partition_state *state;
    struct partition_state *proposal; /* it may land for as long as the state's revision stands */
    int64_t epoch_start_offset;
    int64_t end_offset; /* durable */
    int64_t high_watermark;
    int64_t deleted_offset; /* no one joins the ISR who could bring back a record below it */
    /* No record from here on has been acknowledged with acks=1, by it or by an earlier leader. */
    int64_t acknowledged_offset;
    int64_t handover_ms; /* when it was asked to hand over, or -1 if it has not been */
    bool is_outdated; /* a follower has named a later epoch, and so copies nothing more from it */
    struct follower *items;
    size_t count;
};

/* A fetch that names this epoch, from a log that is a prefix of the leader's. */
struct follower_fetch {
    const struct cluster_member *member; /* as it is now */
    int64_t run;                         /* that sent it */
    bool synced;
    int64_t offset;
    int64_t start_offset;
    int64_t clean_offset;
};

struct leader_start {
    int64_t epoch_start_offset;
    int64_t end_offset;
    int64_t high_watermark; /* as far as it knew */
    int64_t start_offset;
};

/* Both copy the state, which names this broker as the leader. */
struct leader *leader_create(const struct partition_state *state, struct leader_start start,
                             int64_t now_ms);
void leader_take_state(struct leader *leader, const struct partition_state *state, int64_t now_ms);
void leader_destroy(struct leader *leader);

void leader_take_commit(struct leader *leader, int64_t end_offset, int64_t now_ms);

struct lag_rules {
    const struct roster *roster;
    int64_t max_ms;
};

struct handover {
    int64_t appended_offset; /* the log's end, which need not be durable */
    bool is_disk_hung;
};

/* Each is true if it has made a proposal, which the caller is to get committed. */
MUST_CHECK bool leader_take_fetch(struct leader *leader, const struct follower_fetch *fetch,
                                  int64_t now_ms);
MUST_CHECK bool leader_drop_laggards(struct leader *leader, struct lag_rules rules, int64_t now_ms);
MUST_CHECK bool leader_hand_over(struct leader *leader, struct handover handover, int64_t now_ms);
/* For one that stops with no successor: replicas that lack acknowledged records may not lead next.
 */
MUST_CHECK bool leader_disqualify_incomplete(struct leader *leader);

/* Whether new appends are to wait, so that a handover finds the followers level with the log. */
bool leader_holds_appends(const struct leader *leader, int64_t now_ms);
/* Whether it has followers in its ISR, and none of them has fetched since the given time. */
bool leader_is_deserted(const struct leader *leader, int64_t since_ms);

/* Until then, its high watermark may be lower than one that an earlier leader gave out. */
static inline bool leader_knows_high_watermark(const struct leader *leader)
{
    return leader->high_watermark >= leader->epoch_start_offset;
}

/* The least of its own, as given, and every follower's. */
int64_t leader_clean_offset(const struct leader *leader, int64_t own_offset);
/* The least of those of the followers that could be elected, or INT64_MAX. */
int64_t leader_followers_start_offset(const struct leader *leader);
