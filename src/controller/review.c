/* The controller's routine review of one partition, which takes the steps in controller_review. */
#include "internal.h"

enum { DEFAULT_MIN_ISR = 2 };

/* The minimum is stored in the state so that it changes in the same write as who is eligible. */
void update_min_isr(const struct review *review)
{
    struct partition_state *state = review->state;
    int32_t replicas = MAX((int32_t)state->count - partition_count_move(state, REPLICA_ADDING), 1);
    int64_t chosen = review->topic->config.min_insync_replicas;
    bool may_rise = state->min_isr >= DEFAULT_MIN_ISR ||
                    partition_count_status(state, REPLICA_IN_SYNC) >= DEFAULT_MIN_ISR;

    /*
     * Without min.insync.replicas, the minimum is 2 for three or more replicas. It rises to that
     * only once two are in sync, so that a partition that grows does not stop taking writes.
     */
    if (chosen > 0)
        state->min_isr = (int32_t)MIN(chosen, replicas);
    else
        state->min_isr = replicas >= DEFAULT_REPLICAS && may_rise ? DEFAULT_MIN_ISR : 1;
    partition_prune_eligible(state);
}

/*
 * Removes a replica that is dead or may have lost records. One that has restarted with all of its
 * records stays in the ISR, but must be elected again to lead, so that it gets a new epoch.
 */
static void review_isr_member(const struct cluster_view *view, const struct review *review,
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
static void choose_successor(const struct review *review)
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

/*
 * Removes followers that are shutting down from the ISR before they go, so that acks=all does not
 * wait for them. It never takes the ISR below min.insync.replicas.
 */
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
    struct review review = {.roster = view->roster, .topic = topic, .index = index, .state = state};
    int32_t old_leader = state->leader, old_epoch = state->leader_epoch;

    VECTOR_EACH(entry, state)
        if (entry->status == REPLICA_IN_SYNC)
            review_isr_member(view, &review, entry);
    update_min_isr(&review);
    if (state->leader == NO_BROKER)
        elect(&review);
    choose_successor(&review);
    drop_stopping_followers(&review);
    start_move(&review);
    finish_move(&review);
    if (view->elects_preferred)
        (void)controller_elect_preferred(view->roster, topic, state);
    /* Several steps may each have raised the epoch, and losing the leader must raise it too. */
    if (state->leader != old_leader || state->leader_epoch != old_epoch)
        state->leader_epoch = old_epoch + 1;
    CHECK(state->min_isr >= 1);
    CHECK(state->leader == NO_BROKER ||
          partition_entry(state, state->leader)->status == REPLICA_IN_SYNC);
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
