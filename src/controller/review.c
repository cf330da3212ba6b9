#include "internal.h"

enum { DEFAULT_MIN_ISR = 2 };

/* It is part of the state so that it changes in step with who is eligible. */
void set_minimum(const struct review *review)
{
    struct partition_state *state = review->state;
    int32_t replicas = MAX((int32_t)state->count - partition_count_move(state, REPLICA_ADDING), 1);
    int64_t chosen = review->topic->config.min_insync_replicas;
    bool may_rise = state->min_isr >= DEFAULT_MIN_ISR ||
                    partition_count_status(state, REPLICA_IN_SYNC) >= DEFAULT_MIN_ISR;

    if (chosen > 0)
        state->min_isr = (int32_t)MIN(chosen, replicas);
    else
        state->min_isr = replicas >= DEFAULT_REPLICAS && may_rise ? DEFAULT_MIN_ISR : 1;
    partition_prune_eligible(state);
}

/* A broker that has restarted with all of its records keeps its place, but never its epoch. */
static void check_member(const struct cluster_view *view, const struct review *review,
                         struct replica_entry *entry)
{
    const struct cluster_member *member = roster_find(view->roster, entry->id);

    if (!entry_is_trusted(entry, member) || (!member->alive && !view->is_in_grace_period)) {
        partition_remove_from_isr(review->state, entry);
    } else if (member->alive) {
        if (entry->earned_by.run != member->identity.run && review->state->leader == entry->id)
            review->state->leader = NO_BROKER;
        entry->earned_by = member->identity;
        entry->synced = topic_is_synced_on(review->topic, member);
    }
}

static bool is_stopping(const struct roster *roster, int32_t id)
{
    const struct cluster_member *member = roster_find(roster, id);

    return member != NULL && member->stopping;
}

/*
 * A stopping leader hands over to any replica that can take over. A sick one hands over only to one
 * that is not sick, so leadership stays where it is when every disk is full or slow.
 */
static void relieve_leader(const struct review *review)
{
    struct partition_state *state = review->state;
    const struct roster *roster = review->roster;
    const struct replica_entry *successor = partition_successor(state);

    if (successor != NULL && entry_may_take_over(roster, successor) &&
        !is_sick(roster, successor->id))
        return;
    successor = find_successor(review, true);

    bool hands_over =
        is_stopping(roster, state->leader) ||
        (is_sick(roster, state->leader) && successor != NULL && !is_sick(roster, successor->id));

    partition_set_successor(state, hands_over ? successor : NULL);
}

static void drop_stopping_followers(const struct review *review)
{
    struct partition_state *state = review->state;

    if (find_successor(review, true) == NULL)
        return;
    VECTOR_EACH(entry, state)
        if (entry->status == REPLICA_IN_SYNC && entry->id != state->leader &&
            is_stopping(review->roster, entry->id) &&
            partition_count_status(state, REPLICA_IN_SYNC) > state->min_isr)
            partition_remove_from_isr(state, entry);
    partition_prune_eligible(state);
}

void controller_review(const struct cluster_view *view, const struct topic *topic, int32_t index,
                       struct partition_state *state)
{
    struct review review = {view->roster, topic, index, state};
    int32_t old_leader = state->leader, old_epoch = state->leader_epoch;

    VECTOR_EACH(entry, state)
        if (entry->status == REPLICA_IN_SYNC)
            check_member(view, &review, entry);
    set_minimum(&review);
    if (state->leader == NO_BROKER)
        elect(&review);
    relieve_leader(&review);
    drop_stopping_followers(&review);
    start_move(&review);
    finish_move(&review);
    if (view->elects_preferred)
        (void)controller_elect_preferred(view->roster, topic, state);
    if (state->leader != old_leader || state->leader_epoch != old_epoch)
        state->leader_epoch = old_epoch + 1;
}

bool controller_will_hand_over(const struct roster *roster, const struct partition_state *state,
                               int32_t id)
{
    const struct replica_entry *own = partition_entry(state, id);
    int32_t others = 0;

    if (own == NULL || own->status != REPLICA_IN_SYNC || state->leader == NO_BROKER)
        return false;
    VECTOR_EACH(entry, state)
        others += entry != own && find_alive(roster, entry->id) != NULL &&
                  !is_stopping(roster, entry->id) &&
                  (entry->status == REPLICA_IN_SYNC || !is_sick(roster, entry->id));
    return others >= (state->leader == id ? 1 : state->min_isr);
}
