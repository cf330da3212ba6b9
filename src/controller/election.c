/*
 * Chooses a leader. The first choice is a trusted replica in the ISR, and the second a trusted
 * eligible one. If none can be trusted, or an unclean election is allowed, the replicas report
 * where their logs end and the longest wins.
 *
 * The controller elects only for a partition with no leader. A leader that is still there may have
 * acknowledged records that no follower has yet, so it is asked to hand over, and makes the change
 * itself.
 */
#include "internal.h"

bool entry_is_trusted(const struct replica_entry *entry, const struct cluster_member *member)
{
    if (entry->status == REPLICA_OUT || entry->disowned || member == NULL ||
        entry->earned_by.disk != member->identity.disk)
        return false;
    /* Records that were not flushed survive only if the broker has not crashed since. */
    return entry->synced || entry->earned_by.run >= member->clean_since_run;
}

bool entry_may_take_over(const struct roster *roster, const struct replica_entry *entry)
{
    const struct cluster_member *member = find_alive(roster, entry->id);

    return entry->status == REPLICA_IN_SYNC && entry_is_trusted(entry, member) &&
           entry->earned_by.run == member->identity.run && !member->stopping;
}

struct replica_entry *find_successor(const struct review *review, bool includes_removed)
{
    struct replica_entry *best = NULL;
    int best_cost = INT32_MAX;

    VECTOR_EACH(entry, review->state) {
        bool is_removed = entry->move == REPLICA_REMOVING;
        int cost = 2 * is_sick(review->roster, entry->id) + is_removed;

        if (cost < best_cost && (includes_removed || !is_removed) &&
            entry_may_take_over(review->roster, entry)) {
            best = entry;
            best_cost = cost;
        }
    }
    return best;
}

static void make_leader(const struct review *review, struct replica_entry *entry)
{
    const struct cluster_member *member = roster_find(review->roster, entry->id);
    struct partition_state *state = review->state;

    CHECK(member != NULL && member->alive);
    partition_add_to_isr(state, entry, member->identity, topic_is_synced_on(review->topic, member));
    state->leader = entry->id;
    state->leader_epoch++;
    state->wants_reports = state->allows_loss = false;
    partition_set_successor(state, NULL);
    VECTOR_EACH(each, state)
        each->report = (struct log_report){0};
}

/*
 * The first trusted replica with the status that is alive. It prefers one that is neither stopping
 * nor sick.
 */
static struct replica_entry *find_trusted(const struct review *review, enum replica_status status)
{
    struct replica_entry *found = NULL;

    VECTOR_EACH(entry, review->state) {
        const struct cluster_member *member = find_alive(review->roster, entry->id);

        if (entry->status != status || !entry_is_trusted(entry, member))
            continue;
        if (!member->stopping && !member_is_sick(member))
            return entry;
        found = found ?: entry;
    }
    return found;
}

static bool may_trust_anyone(const struct review *review)
{
    VECTOR_EACH(entry, review->state)
        if (entry_is_trusted(entry, roster_find(review->roster, entry->id)))
            return true;
    return false;
}

/*
 * Whether some replica that was last in sync or eligible still has the disk that it had then. If
 * none has, what is left of the records is with the other replicas.
 */
static bool last_known_have_disks(const struct review *review)
{
    VECTOR_EACH(entry, review->state) {
        const struct cluster_member *member = roster_find(review->roster, entry->id);

        if (entry->status != REPLICA_OUT && member != NULL &&
            entry->earned_by.disk == member->identity.disk)
            return true;
    }
    return false;
}

static bool is_longer(struct log_report a, struct log_report b)
{
    return a.epoch != b.epoch ? a.epoch > b.epoch : a.offset > b.offset;
}

/*
 * NULL while a replica that is alive has yet to report, or while one that may have the longest log
 * is down. An unclean election does not wait for those that are down.
 */
static struct replica_entry *find_longest(const struct review *review, bool allows_loss)
{
    bool needs_all = !last_known_have_disks(review);
    struct replica_entry *longest = NULL;

    VECTOR_EACH(entry, review->state) {
        const struct cluster_member *member = find_alive(review->roster, entry->id);

        if (member == NULL && (allows_loss || (entry->status == REPLICA_OUT && !needs_all)))
            continue;
        if (member == NULL || entry->report.run != member->identity.run)
            return NULL;
        if (longest == NULL || is_longer(entry->report, longest->report))
            longest = entry;
    }
    return longest;
}

static void elect_by_reports(const struct review *review)
{
    struct partition_state *state = review->state;
    bool allows_loss = state->allows_loss || review->topic->config.unclean_election;

    state->wants_reports = allows_loss || !may_trust_anyone(review);

    struct replica_entry *longest = state->wants_reports ? find_longest(review, allows_loss) : NULL;

    if (longest == NULL)
        return;
    /* The other replicas earned their status in a history that the new leader may not share. */
    VECTOR_EACH(entry, state)
        *entry =
            (struct replica_entry){.id = entry->id, .status = REPLICA_OUT, .move = entry->move};
    make_leader(review, longest);
}

void elect(const struct review *review)
{
    struct partition_state *state = review->state;
    bool has_isr = partition_count_status(state, REPLICA_IN_SYNC) > 0;

    CHECK(state->leader == NO_BROKER);

    struct replica_entry *chosen =
        find_successor(review, true)
            ?: find_trusted(review, has_isr ? REPLICA_IN_SYNC : REPLICA_ELIGIBLE);

    /* An only replica leads even if it is not trusted, since no other can have more. */
    if (chosen == NULL && state->count == 1 && find_alive(review->roster, state->items[0].id))
        chosen = &state->items[0];
    if (chosen != NULL)
        make_leader(review, chosen);
    else if (!has_isr && state->count > 1)
        elect_by_reports(review);
}

enum kafka_error controller_elect_preferred(const struct roster *roster, const struct topic *topic,
                                            struct partition_state *state)
{
    if (state->leader == state->items[0].id && find_alive(roster, state->leader) != NULL)
        return KAFKA_ELECTION_NOT_NEEDED;
    if (!entry_may_take_over(roster, &state->items[0]) || is_sick(roster, state->items[0].id))
        return KAFKA_PREFERRED_LEADER_NOT_AVAILABLE;
    if (state->leader == NO_BROKER)
        make_leader(&(struct review){.roster = roster, .topic = topic, .state = state},
                    &state->items[0]);
    else
        partition_set_successor(state, &state->items[0]);
    return KAFKA_NONE;
}

/*
 * This ignores the grace period: at an operator's request, a broker without a lease counts as dead.
 */
enum kafka_error controller_allow_loss(const struct roster *roster, struct partition_state *state)
{
    bool has_candidate = false;

    if (find_alive(roster, state->leader) != NULL)
        return KAFKA_ELECTION_NOT_NEEDED;
    VECTOR_EACH(entry, state)
        has_candidate = has_candidate || find_alive(roster, entry->id) != NULL;
    if (!has_candidate)
        return KAFKA_ELIGIBLE_LEADERS_NOT_AVAILABLE;
    VECTOR_EACH(entry, state)
        if (entry->status == REPLICA_IN_SYNC && find_alive(roster, entry->id) == NULL)
            partition_remove_from_isr(state, entry);
    partition_prune_eligible(state);
    state->allows_loss = true;
    return KAFKA_NONE;
}
