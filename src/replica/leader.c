#include "millrace/replica/leader.h"

#include "millrace/base/vector.h"

enum {
    UNKNOWN_OFFSET = -1,
    /* A follower that has said that its disk is full or hung is not waited for as long as others.
     */
    SICK_LAG_MAX_MS = 500,
    /* How long a handover holds new appends back, and how long one from a hung disk may wait. */
    HANDOVER_PATIENCE_MS = 2000,
};

static struct follower *find_follower(const struct leader *leader, int32_t id)
{
    VECTOR_EACH(follower, leader)
        if (follower->id == id)
            return follower;
    return NULL;
}

/* How far a state lets the high watermark go for this follower's sake. */
static int64_t limit_in(const struct partition_state *state, const struct follower *follower)
{
    const struct replica_entry *entry = partition_entry(state, follower->id);

    if (entry == NULL || entry->status != REPLICA_IN_SYNC)
        return INT64_MAX;
    return entry->earned_by.run == follower->run ? follower->end_offset : UNKNOWN_OFFSET;
}

static void advance(struct leader *leader)
{
    int64_t limit = leader->end_offset;

    if (partition_is_below_minimum(leader->state))
        return;
    VECTOR_EACH(follower, leader) {
        limit = MIN(limit, limit_in(leader->state, follower));
        limit = MIN(limit, limit_in(leader->proposal, follower));
    }
    leader->high_watermark = MAX(leader->high_watermark, limit);
}

/* Time spent with nothing to fetch, or outside the ISR, is no lag. */
static void excuse_those_not_behind(struct leader *leader, int64_t now_ms)
{
    VECTOR_EACH(follower, leader)
        if (limit_in(leader->state, follower) >= leader->end_offset)
            follower->caught_up_ms = now_ms;
}

static void list_followers(struct leader *leader, const struct partition_state *state,
                           int64_t now_ms)
{
    struct follower *followers =
        state->count > 1 ? NEW_ARRAY(struct follower, state->count - 1) : NULL;
    size_t count = 0;

    for (size_t i = 0; followers != NULL && i < state->count; i++) {
        const struct follower *known = find_follower(leader, state->items[i].id);

        if (state->items[i].id != state->leader)
            followers[count++] = known
                                     ? *known
                                     : (struct follower){state->items[i].id, .caught_up_ms = now_ms,
                                                         .fetched_ms = now_ms};
    }
    free(leader->items);
    leader->items = followers;
    leader->count = count;
}

void leader_take_state(struct leader *leader, const struct partition_state *state, int64_t now_ms)
{
    if (leader->state != NULL && leader->state->revision == state->revision)
        return;
    excuse_those_not_behind(leader, now_ms);
    list_followers(leader, state, now_ms);
    free(leader->state);
    free(leader->proposal);
    leader->state = partition_state_copy(state);
    leader->proposal = NULL;
    if (partition_successor(state) == NULL)
        leader->handover_ms = -1;
    else if (leader->handover_ms < 0)
        leader->handover_ms = now_ms;
    advance(leader);
}

struct leader *leader_create(const struct partition_state *state, struct leader_start start,
                             int64_t now_ms)
{
    struct leader *leader = NEW(struct leader);

    leader->epoch_start_offset = start.epoch_start_offset;
    leader->acknowledged_offset = start.end_offset;
    leader->handover_ms = -1;
    leader->end_offset = start.end_offset;
    leader->deleted_offset = start.start_offset;
    leader->high_watermark = MIN(start.high_watermark, start.end_offset);
    leader_take_state(leader, state, now_ms);
    return leader;
}

void leader_destroy(struct leader *leader)
{
    if (leader == NULL)
        return;
    free(leader->state);
    free(leader->proposal);
    free(leader->items);
    free(leader);
}

void leader_take_commit(struct leader *leader, int64_t end_offset, int64_t now_ms)
{
    excuse_those_not_behind(leader, now_ms);
    leader->end_offset = end_offset;
    advance(leader);
}

static bool may_join(const struct leader *leader, const struct follower_fetch *fetch)
{
    const struct replica_entry *entry = partition_entry(leader->state, fetch->member->id);

    if (leader->proposal != NULL ||
        (entry->status == REPLICA_IN_SYNC && entry->earned_by.run == fetch->run))
        return false;
    if (fetch->start_offset < leader->deleted_offset)
        return false;
    /* A disk that is slow now and then would hold up the high watermark again each time. */
    if (fetch->member->disk_condition == DISK_HUNG && !partition_is_below_minimum(leader->state))
        return false;
    /* It is dropped as soon as it is behind, so being level with the high watermark is not enough.
     */
    if (member_is_sick(fetch->member) && fetch->offset < leader->end_offset)
        return false;
    /* An earlier leader may have committed anything below the epoch's start. */
    return fetch->offset >= leader->high_watermark && fetch->offset >= leader->epoch_start_offset &&
           fetch->run == fetch->member->identity.run && fetch->member->alive &&
           !fetch->member->stopping;
}

static void note_progress(const struct leader *leader, struct follower *follower,
                          const struct follower_fetch *fetch, int64_t now_ms)
{
    /* Under a steady stream it is never level, but it has what there was when it last asked. */
    if (fetch->offset >= leader->end_offset)
        follower->caught_up_ms = now_ms;
    else if (follower->run == fetch->run && fetch->offset >= follower->leader_end_offset)
        follower->caught_up_ms = MAX(follower->caught_up_ms, follower->fetched_ms);
    follower->run = fetch->run;
    follower->end_offset = fetch->offset;
    follower->start_offset = fetch->start_offset;
    follower->clean_offset = fetch->clean_offset;
    follower->fetched_ms = now_ms;
    follower->leader_end_offset = leader->end_offset;
}

bool leader_take_fetch(struct leader *leader, const struct follower_fetch *fetch, int64_t now_ms)
{
    struct follower *follower = find_follower(leader, fetch->member->id);

    if (follower == NULL || fetch->run < follower->run)
        return false;
    note_progress(leader, follower, fetch, now_ms);

    bool joins = may_join(leader, fetch);

    if (joins) {
        leader->proposal = partition_state_copy(leader->state);
        partition_add_to_isr(leader->proposal, partition_entry(leader->proposal, follower->id),
                             fetch->member->identity, fetch->synced);
    }
    advance(leader);
    return joins;
}

/* Adds to the proposal, which it starts if there is none. Returns the follower's entry in it. */
static struct replica_entry *propose_drop(struct leader *leader, const struct follower *follower)
{
    leader->proposal = leader->proposal ?: partition_state_copy(leader->state);

    struct replica_entry *entry = partition_entry(leader->proposal, follower->id);

    partition_remove_from_isr(leader->proposal, entry);
    return entry;
}

static bool settle_proposal(struct leader *leader)
{
    if (leader->proposal != NULL)
        partition_prune_eligible(leader->proposal);
    return leader->proposal != NULL;
}

/* Dropping a sick follower early is of no use if writes would then be refused. */
static int64_t lag_max_ms(const struct leader *leader, const struct follower *follower,
                          struct lag_rules rules)
{
    const struct partition_state *state = leader->proposal ?: leader->state;
    const struct cluster_member *member = roster_find(rules.roster, follower->id);

    if (member != NULL && member_is_sick(member) &&
        partition_count_status(state, REPLICA_IN_SYNC) > state->min_isr)
        return MIN(rules.max_ms, SICK_LAG_MAX_MS);
    return rules.max_ms;
}

bool leader_drop_laggards(struct leader *leader, struct lag_rules rules, int64_t now_ms)
{
    if (leader->proposal != NULL)
        return false;
    VECTOR_EACH(follower, leader)
        if (limit_in(leader->state, follower) < leader->end_offset &&
            now_ms - follower->caught_up_ms > lag_max_ms(leader, follower, rules))
            propose_drop(leader, follower);
    return settle_proposal(leader);
}

bool leader_holds_appends(const struct leader *leader, int64_t now_ms)
{
    return leader->handover_ms >= 0 && now_ms - leader->handover_ms < HANDOVER_PATIENCE_MS;
}

/* How far the ISR must have come before the leader hands over. */
static int64_t handover_offset(const struct leader *leader, struct handover handover,
                               int64_t now_ms)
{
    bool is_in_grace_period = leader_holds_appends(leader, now_ms);

    /* A hung disk will commit nothing more, and may not even give the followers what it has. */
    if (handover.is_disk_hung)
        return is_in_grace_period ? leader->end_offset : UNKNOWN_OFFSET;
    /* If every waiting append is answered first, no producer has to send a stored batch again. */
    return is_in_grace_period ? handover.appended_offset : leader->acknowledged_offset;
}

bool leader_hand_over(struct leader *leader, struct handover handover, int64_t now_ms)
{
    if (leader->handover_ms < 0 || leader->proposal != NULL)
        return false;
    VECTOR_EACH(follower, leader)
        if (limit_in(leader->state, follower) < handover_offset(leader, handover, now_ms))
            return false;
    leader->proposal = partition_state_copy(leader->state);
    leader->proposal->leader = partition_successor(leader->state)->id;
    leader->proposal->leader_epoch++;
    partition_set_successor(leader->proposal, NULL);
    return true;
}

bool leader_disqualify_incomplete(struct leader *leader)
{
    if (leader->proposal != NULL || leader->high_watermark >= leader->acknowledged_offset)
        return false;
    VECTOR_EACH(follower, leader) {
        const struct replica_entry *entry = partition_entry(leader->state, follower->id);
        bool is_complete = entry->earned_by.run == follower->run &&
                           follower->end_offset >= leader->acknowledged_offset;

        /* A disowned replica is still awaited if the leader's own copy turns out to be lost. */
        if (entry->status != REPLICA_OUT && !entry->disowned && !is_complete)
            propose_drop(leader, follower)->disowned = true;
    }
    return settle_proposal(leader);
}

bool leader_is_deserted(const struct leader *leader, int64_t since_ms)
{
    VECTOR_EACH(follower, leader)
        if (limit_in(leader->state, follower) != INT64_MAX && follower->fetched_ms >= since_ms)
            return false;
    return partition_count_status(leader->state, REPLICA_IN_SYNC) > 1;
}

int64_t leader_clean_offset(const struct leader *leader, int64_t own_offset)
{
    VECTOR_EACH(follower, leader)
        own_offset = MIN(own_offset, follower->clean_offset);
    return own_offset;
}

int64_t leader_followers_start_offset(const struct leader *leader)
{
    int64_t least = INT64_MAX;

    VECTOR_EACH(follower, leader)
        if (partition_entry(leader->state, follower->id)->status != REPLICA_OUT ||
            limit_in(leader->proposal, follower) != INT64_MAX)
            least = MIN(least, follower->start_offset);
    return least;
}
