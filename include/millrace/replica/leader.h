/*
 * A partition's leader, for one epoch: how far each follower has come, who should be in the ISR,
 * and the high watermark. A pure state machine, so advancing the high watermark takes no lock.
 *
 * Always: the high watermark only rises, and never passes the leader's own durable end, nor that of
 * any follower in the stored ISR or in one that has been proposed.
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

/* Each is true if it has made a proposal, which the caller is to get committed. */
MUST_CHECK bool leader_take_fetch(struct leader *leader, const struct follower_fetch *fetch,
                                  int64_t now_ms);
MUST_CHECK bool leader_drop_laggards(struct leader *leader, int64_t lag_max_ms, int64_t now_ms);

/* Until then, its high watermark may be lower than one that an earlier leader gave out. */
static inline bool leader_knows_high_watermark(const struct leader *leader)
{
    return leader->high_watermark >= leader->epoch_start_offset;
}

/* The least of its own, as given, and every follower's. */
int64_t leader_clean_offset(const struct leader *leader, int64_t own_offset);
/* The least of those of the followers that could be elected, or INT64_MAX. */
int64_t leader_followers_start_offset(const struct leader *leader);
