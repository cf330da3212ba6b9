/* The invariants that comments cite by number are those of docs/replication.md. */
#include "millrace/replica/leader.h"

#include "millrace/base/vector.h"

enum {
    UNKNOWN_OFFSET = -1,
    /* The limit on lag for a follower whose broker has said that its disk is full or hung. */
    SICK_LAG_MAX_MS = 500,
    /*
     * For this long, a handover holds new appends back and waits for the ISR to have the whole log.
     */
    HANDOVER_GRACE_MS = 2000,
};

static struct follower *find_follower(const struct leader *leader, int32_t id)
{
    VECTOR_EACH(follower, leader)
        if (follower->id == id)
            return follower;
    return NULL;
}

/*
 * Returns how far the follower lets the high watermark go, if `state` has the ISR. One outside
 * the ISR sets no limit. One in it counts only through the process that earned its place, since
 * a later process may have lost records (invariant 9). The state may be NULL.
 */
static int64_t acknowledged_in(const struct partition_state *state, const struct follower *follower)
{
    const struct replica_entry *entry = partition_entry(state, follower->id);

    if (entry == NULL || entry->status != REPLICA_IN_SYNC)
        return INT64_MAX;
    return entry->earned_by.run == follower->run ? follower->end_offset : UNKNOWN_OFFSET;
}

static void check_invariants(const struct leader *leader)
{
    /* Invariant 2: the leader's own copy counts only as far as it is durable. */
    CHECK(leader->high_watermark <= leader->durable_offset);
    CHECK(leader->acknowledged_offset <= leader->durable_offset);
    /* Invariant 3: a proposal is kept exactly as long as it could still be stored. */
    CHECK(leader->proposal == NULL || leader->proposal->revision == leader->state->revision);
}

/*
 * A follower that a proposal adds counts already, and one that it removes counts still, since the
 * leader cannot know when the store takes the proposal (invariant 3).
 */
static void advance_high_watermark(struct leader *leader)
{
    int64_t limit = leader->durable_offset;

    check_invariants(leader);
    /* Replicas outside the ISR may be eligible now, and must keep every committed record. */
    if (partition_is_below_minimum(leader->state))
        return;
    VECTOR_EACH(follower, leader) {
        limit = MIN(limit, acknowledged_in(leader->state, follower));
        limit = MIN(limit, acknowledged_in(leader->proposal, follower));
    }
    leader->high_watermark = MAX(leader->high_watermark, limit);
}

/*
 * Call it before the durable offset or the ISR changes. Time that a follower has spent with
 * nothing to fetch, or outside the ISR, does not count as lag.
 */
static void mark_caught_up(struct leader *leader, int64_t now_ms)
{
    VECTOR_EACH(follower, leader)
        if (acknowledged_in(leader->state, follower) >= leader->durable_offset)
            follower->caught_up_ms = now_ms;
}

static void list_followers(struct leader *leader, const struct partition_state *state,
                           int64_t now_ms)
{
    struct follower *followers =
        state->count > 1 ? NEW_ARRAY(struct follower, state->count - 1) : NULL;
    size_t count = 0;

    CHECK(partition_entry(state, state->leader) != NULL);
    for (size_t i = 0; followers != NULL && i < state->count; i++) {
        const struct follower *known = find_follower(leader, state->items[i].id);

        if (state->items[i].id == state->leader)
            continue;
        if (known != NULL)
            followers[count++] = *known;
        else
            followers[count++] = (struct follower){
                .id = state->items[i].id, .caught_up_ms = now_ms, .fetched_ms = now_ms};
    }
    free(leader->items);
    leader->items = followers;
    leader->count = count;
}

void leader_take_state(struct leader *leader, const struct partition_state *state, int64_t now_ms)
{
    if (leader->state != NULL && leader->state->revision == state->revision)
        return;
    /* All that is known of the followers holds only within one epoch. */
    CHECK(leader->state == NULL || (state->leader_epoch == leader->state->leader_epoch &&
                                    state->leader == leader->state->leader));
    mark_caught_up(leader, now_ms);
    list_followers(leader, state, now_ms);
    free(leader->state);
    free(leader->proposal);
    leader->state = partition_state_copy(state);
    leader->proposal = NULL;
    if (partition_successor(state) == NULL)
        leader->handover_ms = -1;
    else if (leader->handover_ms < 0)
        leader->handover_ms = now_ms;
    advance_high_watermark(leader);
}

struct leader *leader_create(const struct partition_state *state, struct leader_start start,
                             int64_t now_ms)
{
    struct leader *leader = NEW(struct leader);

    leader->epoch_start_offset = start.epoch_start_offset;
    leader->acknowledged_offset = start.durable_offset;
    leader->handover_ms = -1;
    leader->durable_offset = start.durable_offset;
    leader->deleted_offset = start.start_offset;
    leader->high_watermark = MIN(start.high_watermark, start.durable_offset);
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

void leader_take_durable_offset(struct leader *leader, int64_t durable_offset, int64_t now_ms)
{
    /* Invariant 1: only followers truncate. */
    CHECK(durable_offset >= leader->durable_offset);
    mark_caught_up(leader, now_ms);
    leader->durable_offset = durable_offset;
    advance_high_watermark(leader);
}

/* Only one proposal may be outstanding, since the high watermark has to allow for each. */
static struct partition_state *begin_proposal(struct leader *leader)
{
    CHECK(leader->proposal == NULL);
    leader->proposal = partition_state_copy(leader->state);
    return leader->proposal;
}

static bool may_join(const struct leader *leader, const struct follower_fetch *fetch)
{
    const struct replica_entry *entry = partition_entry(leader->state, fetch->member->id);

    if (leader->proposal != NULL ||
        (entry->status == REPLICA_IN_SYNC && entry->earned_by.run == fetch->run))
        return false;
    if (fetch->start_offset < leader->deleted_offset)
        return false;
    /*
     * A disk that hangs now and then would hold up the high watermark again each time. That is
     * worth it only if writes are being refused without this replica.
     */
    if (fetch->member->disk_condition == DISK_HUNG && !partition_is_below_minimum(leader->state))
        return false;
    /*
     * A replica with a full or hung disk is removed again as soon as it lags. So it must have the
     * whole log, and not only what is below the high watermark.
     */
    if (member_is_sick(fetch->member) && fetch->offset < leader->durable_offset)
        return false;
    /*
     * Invariant 4. The high watermark alone is not enough, because an earlier leader may have
     * committed anything below the epoch's start.
     */
    return fetch->offset >= leader->high_watermark && fetch->offset >= leader->epoch_start_offset &&
           fetch->run == fetch->member->identity.run && fetch->member->alive &&
           !fetch->member->stopping;
}

static void note_progress(const struct leader *leader, struct follower *follower,
                          const struct follower_fetch *fetch, int64_t now_ms)
{
    /*
     * Under a steady stream of appends a follower never reaches the end. If it has what the leader
     * had at its previous fetch, then it was caught up as of that time.
     */
    if (fetch->offset >= leader->durable_offset)
        follower->caught_up_ms = now_ms;
    else if (follower->run == fetch->run && fetch->offset >= follower->leader_end_offset)
        follower->caught_up_ms = MAX(follower->caught_up_ms, follower->fetched_ms);
    follower->run = fetch->run;
    follower->end_offset = fetch->offset;
    follower->start_offset = fetch->start_offset;
    follower->clean_offset = fetch->clean_offset;
    follower->fetched_ms = now_ms;
    follower->leader_end_offset = leader->durable_offset;
}

bool leader_take_fetch(struct leader *leader, const struct follower_fetch *fetch, int64_t now_ms)
{
    struct follower *follower = find_follower(leader, fetch->member->id);

    /* A fetch from an earlier process can arrive late, and says nothing of the present one. */
    if (follower == NULL || fetch->run < follower->run)
        return false;
    note_progress(leader, follower, fetch, now_ms);

    bool joins = may_join(leader, fetch);

    if (joins) {
        begin_proposal(leader);
        partition_add_to_isr(leader->proposal, partition_entry(leader->proposal, follower->id),
                             fetch->member->identity, fetch->synced);
    }
    advance_high_watermark(leader);
    /* Invariant 4: a follower has every committed record from the moment that it is proposed. */
    CHECK(!joins || follower->end_offset >= leader->high_watermark);
    return joins;
}

/* Adds to the proposal, or begins one. Returns the follower's entry in it. */
static struct replica_entry *propose_removal(struct leader *leader, const struct follower *follower)
{
    if (leader->proposal == NULL)
        begin_proposal(leader);

    struct replica_entry *entry = partition_entry(leader->proposal, follower->id);

    partition_remove_from_isr(leader->proposal, entry);
    return entry;
}

/* Returns whether any removal has been proposed. */
static bool finish_removals(struct leader *leader)
{
    if (leader->proposal != NULL)
        partition_prune_eligible(leader->proposal);
    return leader->proposal != NULL;
}

/* A follower with a full or hung disk is removed early, unless writes would then be refused. */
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

bool leader_shrink_isr(struct leader *leader, struct lag_rules rules, int64_t now_ms)
{
    if (leader->proposal != NULL)
        return false;
    VECTOR_EACH(follower, leader)
        if (acknowledged_in(leader->state, follower) < leader->durable_offset &&
            now_ms - follower->caught_up_ms > lag_max_ms(leader, follower, rules))
            propose_removal(leader, follower);
    return finish_removals(leader);
}

bool leader_holds_appends(const struct leader *leader, int64_t now_ms)
{
    return leader->handover_ms >= 0 && now_ms - leader->handover_ms < HANDOVER_GRACE_MS;
}

/* Returns the offset that the whole ISR must have reached before the leader hands over. */
static int64_t handover_offset(const struct leader *leader, struct handover handover,
                               int64_t now_ms)
{
    bool is_in_grace_period = leader_holds_appends(leader, now_ms);

    /*
     * A hung disk makes nothing more durable, and may not even give the followers what it has. So
     * after the grace period the leader hands over regardless.
     */
    if (handover.is_disk_hung)
        return is_in_grace_period ? leader->durable_offset : UNKNOWN_OFFSET;
    /*
     * It is best if every waiting append is answered first, since no producer then has to retry.
     * After the grace period, it is enough that no acknowledged record is lost (invariant 16).
     */
    return is_in_grace_period ? handover.appended_offset : leader->acknowledged_offset;
}

bool leader_hand_over(struct leader *leader, struct handover handover, int64_t now_ms)
{
    if (leader->handover_ms < 0 || leader->proposal != NULL)
        return false;

    int64_t offset = handover_offset(leader, handover, now_ms);

    /*
     * The followers may have flushed records that the leader has not. Their appends would fail if
     * it handed over now, and a producer without idempotence would store them twice (invariant 19).
     */
    if (leader->durable_offset < offset)
        return false;
    VECTOR_EACH(follower, leader)
        if (acknowledged_in(leader->state, follower) < offset)
            return false;

    const struct replica_entry *successor = partition_successor(leader->state);
    struct partition_state *proposal = begin_proposal(leader);

    CHECK(successor != NULL);
    proposal->leader = successor->id;
    proposal->leader_epoch++;
    partition_set_successor(proposal, NULL);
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

        /* A disowned replica remains a last resort, in case the leader's own copy is lost. */
        if (entry->status != REPLICA_OUT && !entry->disowned && !is_complete)
            propose_removal(leader, follower)->disowned = true;
    }
    return finish_removals(leader);
}

bool leader_is_isolated(const struct leader *leader, int64_t since_ms)
{
    VECTOR_EACH(follower, leader)
        if (acknowledged_in(leader->state, follower) != INT64_MAX &&
            follower->fetched_ms >= since_ms)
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
            acknowledged_in(leader->proposal, follower) != INT64_MAX)
            least = MIN(least, follower->start_offset);
    return least;
}
