/*
 * Reassignment, which is called a move here. As in Kafka, a partition first gains its new replicas,
 * and loses the old ones only once the new are in sync. Cancelling a move removes the new ones in
 * the same way.
 */
#include "internal.h"

/*
 * A broker deletes its log when it learns that it was removed, which may be after it has been added
 * again. In a new epoch, it cannot get back in sync before it has learnt of the removal.
 */
static void fence_removed(struct partition_state *state)
{
    state->leader_epoch++;
}

static void remove_marked(struct partition_state *state, enum replica_move marked)
{
    size_t kept = 0;

    VECTOR_EACH(entry, state) {
        if (entry->move == marked)
            continue;
        entry->move = REPLICA_STAYING;
        state->items[kept++] = *entry;
    }
    state->count = kept;
}

static int32_t count_in_sync_without(const struct partition_state *state, enum replica_move marked)
{
    int32_t count = 0;

    VECTOR_EACH(entry, state)
        count += entry->move != marked && entry->status == REPLICA_IN_SYNC;
    return count;
}

static bool leader_is_marked(const struct partition_state *state, enum replica_move marked)
{
    return state->leader != NO_BROKER && partition_entry(state, state->leader)->move == marked;
}

/* False if removing the marked replicas would leave no leader, or too few in sync. */
static bool may_remove(const struct review *review, enum replica_move marked)
{
    const struct partition_state *state = review->state;
    int32_t remaining = (int32_t)state->count - partition_count_move(state, marked);
    bool loses_a_copy = false, has_successor = false;

    VECTOR_EACH(entry, state) {
        loses_a_copy = loses_a_copy || (entry->move == marked && entry->status != REPLICA_OUT);
        has_successor =
            has_successor || (entry->move != marked && entry_may_take_over(review->roster, entry));
    }
    if (!loses_a_copy)
        return true;
    if (count_in_sync_without(state, marked) < MIN(state->min_isr, remaining))
        return false;
    return state->leader != NO_BROKER && (has_successor || !leader_is_marked(state, marked));
}

static void remove_replicas(const struct review *review, enum replica_move marked)
{
    CHECK(!leader_is_marked(review->state, marked));
    if (partition_count_move(review->state, marked) > 0)
        fence_removed(review->state);
    remove_marked(review->state, marked);
    update_min_isr(review);
}

void finish_move(const struct review *review)
{
    VECTOR_EACH(entry, review->state)
        if (entry->move == REPLICA_ADDING && entry->status != REPLICA_IN_SYNC)
            return;
    if (!partition_is_moving(review->state) || !may_remove(review, REPLICA_REMOVING))
        return;
    if (leader_is_marked(review->state, REPLICA_REMOVING))
        partition_set_successor(review->state, find_successor(review, false));
    else
        remove_replicas(review, REPLICA_REMOVING);
}

/* Turns the move into one back to the old replicas. */
static void reverse_move(struct partition_state *state)
{
    int32_t ids[ENTRIES_MAX], goal = state->goal;
    size_t count = 0;

    VECTOR_EACH(entry, state)
        if (entry->move != REPLICA_ADDING)
            ids[count++] = entry->id;
    controller_move(state, ids, count);
    state->goal = goal;
}

enum kafka_error controller_cancel_move(const struct roster *roster, const struct topic *topic,
                                        struct partition_state *state)
{
    struct review review = {.roster = roster, .topic = topic, .state = state};

    if (!partition_is_moving(state))
        return KAFKA_NO_REASSIGNMENT_IN_PROGRESS;
    if (!may_remove(&review, REPLICA_ADDING))
        return KAFKA_INVALID_REPLICA_ASSIGNMENT;
    /* A new replica that already leads must hand over before it is dropped. */
    if (leader_is_marked(state, REPLICA_ADDING))
        reverse_move(state);
    else
        remove_replicas(&review, REPLICA_ADDING);
    return KAFKA_NONE;
}

static bool is_among(int32_t id, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return false;
}

/*
 * A replica that an earlier move was adding, and that is neither in sync nor eligible, is dropped
 * at once. Any other that is not among `ids` is marked for removal.
 */
void controller_move(struct partition_state *state, const int32_t *ids, size_t count)
{
    struct partition_draft before;
    const struct partition_state *old = partition_draft(&before, state);

    CHECK(count > 0 && count <= ENTRIES_MAX);
    state->count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct replica_entry *found = partition_entry(old, ids[i]);
        struct replica_entry *entry = &state->items[state->count++];

        *entry = found ? *found : (struct replica_entry){.id = ids[i], .move = REPLICA_ADDING};
        if (entry->move == REPLICA_REMOVING)
            entry->move = REPLICA_STAYING;
    }
    VECTOR_EACH(entry, old) {
        if (is_among(entry->id, ids, count))
            continue;
        if (entry->move == REPLICA_ADDING && entry->status == REPLICA_OUT) {
            fence_removed(state);
            continue;
        }
        CHECK(state->count < ENTRIES_MAX);
        state->items[state->count] = *entry;
        state->items[state->count++].move = REPLICA_REMOVING;
    }
    /* An operator who asks for fewer replicas does not want the partition to grow back. */
    if ((int32_t)count <
        MIN(state->goal, (int32_t)old->count - partition_count_move(old, REPLICA_REMOVING)))
        state->goal = 0;
}

static bool is_leaving(const struct roster *roster, int32_t id)
{
    const struct cluster_member *member = roster_find(roster, id);

    return member == NULL || member->leaving;
}

/* Reserves the broker in the draft, so that the next choice takes account of it. */
static int32_t reserve_broker(const struct review *choosing)
{
    int32_t id = choose_broker(choosing, true);

    if (id != NO_BROKER)
        choosing->state->items[choosing->state->count++] = (struct replica_entry){.id = id};
    return id;
}

static bool needs_move(const struct review *review)
{
    const struct partition_state *state = review->state;

    VECTOR_EACH(entry, state)
        if (entry->move != REPLICA_REMOVING && is_leaving(review->roster, entry->id))
            return true;
    return !partition_is_moving(state) &&
           state->count < MIN((size_t)state->goal, review->roster->count);
}

void start_move(const struct review *review)
{
    struct partition_state *state = review->state;
    struct partition_draft draft;
    struct review choosing = *review;
    int32_t ids[REPLICAS_MAX], goal = state->goal, id;
    size_t count = 0;

    if (!needs_move(review) || state->count > REPLICAS_MAX)
        return;
    choosing.state = partition_draft(&draft, state);
    VECTOR_EACH(entry, state) {
        if (entry->move == REPLICA_REMOVING)
            continue;
        id = is_leaving(review->roster, entry->id) ? reserve_broker(&choosing) : entry->id;
        if (id != NO_BROKER)
            ids[count++] = id;
    }
    while ((int32_t)count < goal && (id = reserve_broker(&choosing)) != NO_BROKER)
        ids[count++] = id;

    /*
     * A partition with a fixed count of replicas never shrinks. Another does only if too few
     * brokers stay.
     */
    int32_t needed = (int32_t)state->count - partition_count_move(state, REPLICA_REMOVING);

    if (goal > 0)
        needed = MIN(needed, roster_count_staying(review->roster));
    if (count > 0 && (int32_t)count >= needed)
        controller_move(state, ids, count);
    state->goal = goal;
}
