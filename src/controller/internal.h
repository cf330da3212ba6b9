/* What the parts of the controller share. */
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
/* Whether the broker, as it is now, still holds all that it held when it earned the entry. */
bool entry_is_trusted(const struct replica_entry *entry, const struct cluster_member *member);
/* In sync, alive in the run that earned that, and not stopping. */
bool entry_may_take_over(const struct roster *roster, const struct replica_entry *entry);
/*
 * The best such replica: one that is not sick if possible, then one that is not being removed, and
 * then the first. Without `any`, it passes over those that are being removed.
 */
struct replica_entry *find_successor(const struct review *review, bool any);
void elect(const struct review *review);

/* placement.c */
/* The best broker for one more replica, or NO_BROKER. */
int32_t choose_broker(const struct review *review, bool must_be_fit);

/* moves.c */
void finish_move(const struct review *review);
/* Moves it off brokers that are leaving, and grows it onto those that have joined. */
void start_move(const struct review *review);

/* review.c */
void set_minimum(const struct review *review);
