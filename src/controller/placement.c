/*
 * Chooses brokers for replicas. A topic's partitions take the brokers in rotation, from a start
 * that the topic's id gives, so no load needs counting. Healthy brokers are preferred, and then
 * those in the rack that has the fewest of the partition's replicas.
 */
#include "internal.h"
#include "millrace/base/bytes.h"

static int32_t count_in_rack(const struct review *review, struct slice rack)
{
    int32_t count = 0;

    VECTOR_EACH(entry, review->state) {
        const struct cluster_member *member = roster_find(review->roster, entry->id);

        count += rack.data != NULL && member != NULL && !member->leaving &&
                 entry->move != REPLICA_REMOVING && slice_equal(member->rack, rack);
    }
    return count;
}

/* How suitable a broker is for a new replica, from the best to the worst. */
enum fitness { FIT, SICK, DOWN, LEAVING };

static enum fitness fitness_of(const struct cluster_member *member)
{
    if (member->leaving)
        return LEAVING;
    if (!member->alive || member->stopping)
        return DOWN;
    return member_is_sick(member) ? SICK : FIT;
}

/* The place in the roster of the broker whose turn it is to lead, among the fittest. */
static size_t find_first(const struct review *review)
{
    const struct roster *roster = review->roster;
    size_t count = 0, turn = (uint16_t)load_i16(review->topic->id.bytes) + (size_t)review->index;
    enum fitness best = LEAVING;

    VECTOR_EACH(member, roster)
        best = MIN(best, fitness_of(member));
    VECTOR_EACH(member, roster)
        count += fitness_of(member) == best;
    turn %= MAX(count, 1U);
    for (size_t i = 0; i < roster->count; i++)
        if (fitness_of(&roster->items[i]) == best && turn-- == 0)
            return i;
    return 0;
}

int32_t choose_broker(const struct review *review, bool must_be_fit)
{
    const struct roster *roster = review->roster;
    /*
     * Each time round the brokers, the followers shift by one against the leaders. So the
     * partitions that a dead broker led are spread over all of the others.
     */
    size_t shift = review->state->count > 0 ? (size_t)review->index / MAX(roster->count, 1U) : 0;
    size_t first = find_first(review), others = MAX(roster->count, 2U) - 1;
    int32_t best = NO_BROKER, best_cost = INT32_MAX;

    for (size_t i = 0; i < roster->count; i++) {
        size_t step = i == 0 ? 0 : 1 + (i - 1 + shift) % others;
        const struct cluster_member *member = &roster->items[(first + step) % roster->count];
        int32_t cost =
            count_in_rack(review, member->rack) + (int32_t)fitness_of(member) * ENTRIES_MAX;

        if (fitness_of(member) > (must_be_fit ? FIT : DOWN) ||
            partition_entry(review->state, member->id) != NULL || cost >= best_cost)
            continue;
        best = member->id;
        best_cost = cost;
    }
    return best;
}

static void add_replicas(const struct review *review)
{
    const struct placement *placement = &review->topic->placement;
    struct partition_state *state = review->state;
    int64_t at = ((int64_t)review->index - placement->first) * placement->factor;
    bool is_assigned = at >= 0 && at + placement->factor <= (int64_t)placement->id_count;

    for (int32_t i = 0; i < placement->factor; i++) {
        int32_t id = is_assigned ? placement->ids[at + i] : choose_broker(review, false);

        if (id >= 0 && partition_entry(state, id) == NULL)
            state->items[state->count++] = (struct replica_entry){.id = id};
    }
    /* A partition that could not get all of its replicas now gains them as brokers join. */
    state->goal =
        placement->grows || (int32_t)state->count < placement->factor ? placement->factor : 0;
}

bool controller_place(const struct roster *roster, const struct topic *topic, int32_t index,
                      struct partition_draft *draft)
{
    struct partition_state *state =
        partition_draft(draft, &(struct partition_state){.leader = NO_BROKER, .leader_epoch = -1});
    struct review review = {.roster = roster, .topic = topic, .index = index, .state = state};

    add_replicas(&review);
    if (state->count == 0)
        return false;
    /* Every log is empty, so all are in sync, and the minimum is that of a full ISR. */
    VECTOR_EACH(entry, state) {
        const struct cluster_member *member = roster_find(roster, entry->id);

        if (member != NULL)
            partition_add_to_isr(state, entry, member->identity, topic_is_synced_on(topic, member));
    }
    update_min_isr(&review);
    VECTOR_EACH(entry, state)
        if (entry->status == REPLICA_IN_SYNC && find_alive(roster, entry->id) == NULL)
            partition_remove_from_isr(state, entry);
    partition_prune_eligible(state);
    elect(&review);
    state->leader_epoch = 0;
    return true;
}

const char *replicas_problem(const struct roster *roster, const int32_t *ids, size_t count)
{
    if (count < 1 || count > REPLICAS_MAX)
        return "a partition has from 1 to 16 replicas";
    for (size_t i = 0; i < count; i++) {
        const struct cluster_member *member = roster_find(roster, ids[i]);

        if (member == NULL)
            return "a replica is assigned to a broker that the cluster does not have";
        if (member->leaving)
            return "a replica is assigned to a broker that is being decommissioned";
        for (size_t j = 0; j < i; j++)
            if (ids[j] == ids[i])
                return "a partition names one broker twice";
    }
    return NULL;
}
