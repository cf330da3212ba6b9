/* What the controller's files share. All of it is pure, and changes only the draft under review. */
#pragma once

#include "millrace/controller/controller.h"

/* One partition, under review. */
struct review {
    const struct roster *roster;
    const struct topic *topic;
    int32_t index;
    struct partition_state *state;
};

/* NULL unless it is alive. */
static inline const struct cluster_member *find_alive(const struct roster *roster, int32_t id)
{
    const struct cluster_member *member = roster_find(roster, id);

    return member != NULL && member->alive ? member : NULL;
}

static inline bool is_sick(const struct roster *roster, int32_t id)
{
    const struct cluster_member *member = roster_find(roster, id);

    return member != NULL && member_is_sick(member);
}

/* election.c */

/* Whether the broker must still hold all that it held when it earned its status. It may be NULL. */
bool entry_is_trusted(const struct replica_entry *entry, const struct cluster_member *member);
/* Whether the replica is in sync, is alive in the run that earned that, and is not stopping. */
bool entry_may_take_over(const struct roster *roster, const struct replica_entry *entry);
/*
 * The best replica that may take over, or NULL. It prefers one that is not sick, then one that is
 * not being removed, and then the first in the list.
 */
struct replica_entry *find_successor(const struct review *review, bool includes_removed);
/* Gives a partition with no leader one if it safely can, and otherwise may ask for log reports. */
void elect(const struct review *review);

/* placement.c */

/*
 * The best broker for one more replica, or NO_BROKER. With `must_be_fit`, it must be up and
 * healthy.
 */
int32_t choose_broker(const struct review *review, bool must_be_fit);

/* reassignment.c */

/*
 * Ends a reassignment whose new replicas are in sync, or first asks a removed leader to hand over.
 */
void finish_move(const struct review *review);
/*
 * Reassigns the partition off brokers that are leaving, and grows it onto those that have joined.
 */
void start_move(const struct review *review);

/* review.c */

/* Sets the state's min_isr from the topic's settings and the number of replicas. */
void update_min_isr(const struct review *review);
