/*
 * The state machine of a partition's leader, for one leader epoch: how far each follower has
 * come, who should be in the ISR, and the high watermark. It does no I/O and reads no clock.
 * The shard that owns the partition runs it.
 *
 * The high watermark only rises. It never passes the leader's own durable offset, nor that of
 * any follower in the stored ISR or in a proposed one, and it stands still while the stored ISR
 * is below min.insync.replicas. A follower may be ahead of the leader's durable offset.
 *
 * The machine cannot change the ISR itself. It makes a proposal, one at a time, which the
 * caller has to get stored. It learns the outcome from the next state that it is given.
 *
 * It also hands the partition over when the controller names a successor. From then on the
 * leader acknowledges nothing above the high watermark, and it proposes the change of leader
 * once the ISR has every record that it has ever acknowledged.
 */
#pragma once

#include "millrace/metadata/partition_state.h"

/* What the leader knows of one follower. The offsets are those of its last fetch. */
struct follower {
    int32_t id;
    int64_t run; /* identifies the process that sent that fetch; 0 before the first in this epoch */
    int64_t end_offset;
    int64_t start_offset;
    int64_t clean_offset; /* its log is compacted up to here */

    int64_t caught_up_ms; /* when it last had all that the leader had */
    int64_t fetched_ms;
    int64_t leader_end_offset; /* the leader's durable offset at the time of that fetch */
};

/* The caller sets `deleted_offset`, `acknowledged_offset` and `is_outdated`, and reads the rest. */
struct leader {
    struct partition_state *state;
    /* NULL if there is none. It may still be stored until the state's revision changes. */
    struct partition_state *proposal;
    int64_t epoch_start_offset;
    int64_t durable_offset;
    int64_t high_watermark;
    /* A follower that still has records below it may not join the ISR, or they could come back. */
    int64_t deleted_offset;
    /* No record from here on has been acknowledged with acks=1, by it or by an earlier leader. */
    int64_t acknowledged_offset;
    int64_t handover_ms; /* when it was asked to hand over, or -1 if it has not been */
    bool is_outdated; /* a follower has named a later epoch, and so copies nothing more from it */
    struct follower *items; /* every other replica, in the ISR or not */
    size_t count;
};

/* A fetch that names this epoch, from a follower whose log is a prefix of the leader's. */
struct follower_fetch {
    const struct cluster_member *member; /* the follower's broker, as the metadata now shows it */
    int64_t run;                         /* of the process that sent the fetch */
    bool synced;                         /* that process flushes what it acknowledges */
    int64_t offset;
    int64_t start_offset;
    int64_t clean_offset;
};

/* The leader's log at the start of its epoch. */
struct leader_start {
    int64_t epoch_start_offset; /* the log's end */
    int64_t durable_offset;
    int64_t high_watermark; /* as far as it knew, which may be less than the last leader's */
    int64_t start_offset;
};

/* Both copy the state, which must name this broker as the leader. */
struct leader *leader_create(const struct partition_state *state, struct leader_start start,
                             int64_t now_ms);
/* A new revision ends any proposal, whether or not that is what was stored. */
void leader_take_state(struct leader *leader, const struct partition_state *state, int64_t now_ms);
/* The leader may be NULL. */
void leader_destroy(struct leader *leader);

/* The leader's own log is durable up to this offset. */
void leader_take_durable_offset(struct leader *leader, int64_t durable_offset, int64_t now_ms);

struct lag_rules {
    const struct roster *roster;
    int64_t max_ms; /* replica.lag.time.max.ms */
};

struct handover {
    int64_t appended_offset; /* the log's end, which need not be durable */
    bool is_disk_hung;
};

/* The next four return true if they have made a proposal, which the caller must get stored. */

/* Records a follower's position, and proposes adding it to the ISR if it has caught up. */
MUST_CHECK bool leader_take_fetch(struct leader *leader, const struct follower_fetch *fetch,
                                  int64_t now_ms);
/* Proposes removing the followers that have been behind for too long. */
MUST_CHECK bool leader_shrink_isr(struct leader *leader, struct lag_rules rules, int64_t now_ms);
/* Proposes the successor as leader, if one is named and the ISR has come far enough. */
MUST_CHECK bool leader_hand_over(struct leader *leader, struct handover handover, int64_t now_ms);
/*
 * For a leader that stops with no successor. It proposes that the replicas which lack acknowledged
 * records are not eligible to lead.
 */
MUST_CHECK bool leader_disqualify_incomplete(struct leader *leader);

/* Whether new appends must wait, so that the followers can catch up for a handover. */
bool leader_holds_appends(const struct leader *leader, int64_t now_ms);
/* Whether it has followers in its ISR, and none of them has fetched since the given time. */
bool leader_is_isolated(const struct leader *leader, int64_t since_ms);

/*
 * Until this is true, the high watermark may be lower than one that an earlier leader reported, so
 * it must not be given out as the latest offset (KIP-207).
 */
static inline bool leader_knows_high_watermark(const struct leader *leader)
{
    return leader->high_watermark >= leader->epoch_start_offset;
}

/* Returns how far every replica has been compacted, given how far the leader's own log has. */
int64_t leader_clean_offset(const struct leader *leader, int64_t own_offset);
/* Returns the lowest log start offset of any follower that could be elected, or INT64_MAX. */
int64_t leader_followers_start_offset(const struct leader *leader);
