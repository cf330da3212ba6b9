/* The forecast runs the controller's own start_move on a draft, so that the two cannot disagree. */
#include "millrace/controller/decommission.h"

#include "internal.h"

static bool is_staying(const struct roster *roster, int32_t id)
{
    const struct cluster_member *member = roster_find(roster, id);

    return member != NULL && !member->leaving;
}

/* Whether a broker that leaves has the records, and no broker that is up is known to. */
static bool lacks_live_copy(const struct roster *roster, const struct partition_state *state)
{
    bool leaver_has_copy = false;

    VECTOR_EACH(entry, state) {
        if (entry->status == REPLICA_OUT && state->count > 1)
            continue;
        if (find_alive(roster, entry->id) != NULL)
            return false;
        leaver_has_copy = leaver_has_copy || !is_staying(roster, entry->id);
    }
    return leaver_has_copy;
}

/* Whether the move in a draft cannot begin, or cannot end, with the brokers that are up. */
static bool needs_dead_broker(const struct roster *roster, const struct partition_state *draft)
{
    int32_t kept = 0, kept_alive = 0;
    bool drops_copy = false, adds = false, has_source = false;

    VECTOR_EACH(entry, draft) {
        bool is_alive = find_alive(roster, entry->id) != NULL;

        has_source = has_source || (is_alive && entry->status != REPLICA_OUT);
        if (entry->move == REPLICA_REMOVING) {
            drops_copy = drops_copy || entry->status != REPLICA_OUT;
            continue;
        }
        /* The controller lets a longer list of replicas finish its present move first. */
        if (!is_staying(roster, entry->id) && draft->count <= REPLICAS_MAX)
            return true;
        if (entry->move == REPLICA_ADDING && !is_alive)
            return true;
        adds = adds || entry->move == REPLICA_ADDING;
        kept++;
        kept_alive += is_alive;
    }
    return (adds && !has_source) || (drops_copy && kept_alive < MIN(draft->min_isr, kept));
}

bool controller_forecast(const struct roster *roster, const struct topic *topic, int32_t index,
                         struct partition_forecast *forecast)
{
    const struct partition_state *state = topic->partitions[index].state;
    struct partition_draft draft;
    bool is_affected = false;

    if (state == NULL)
        return false;
    VECTOR_EACH(entry, state)
        is_affected = is_affected || !is_staying(roster, entry->id);
    if (!is_affected)
        return false;
    start_move(&(struct review){
        .roster = roster, .topic = topic, .index = index, .state = partition_draft(&draft, state)});
    *forecast = (struct partition_forecast){.effect = EFFECT_MOVES};
    VECTOR_EACH(entry, &draft.state)
        if (entry->move != REPLICA_REMOVING)
            forecast->replicas[forecast->replica_count++] = entry->id;

    int32_t brokers = roster_count_staying(roster);
    bool shrinks = (int32_t)state->count - partition_count_move(state, REPLICA_REMOVING) > brokers;

    if (lacks_live_copy(roster, state))
        forecast->effect = EFFECT_NO_COPY;
    else if (shrinks && state->goal == 0)
        forecast->effect = EFFECT_BELOW_FACTOR;
    else if (shrinks && topic->config.min_insync_replicas > brokers)
        forecast->effect = EFFECT_BELOW_MINIMUM;
    else if (needs_dead_broker(roster, &draft.state))
        forecast->effect = EFFECT_WAITS;
    else if (shrinks)
        forecast->effect = EFFECT_SHRINKS;
    return true;
}
