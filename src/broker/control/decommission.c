/*
 * Validates a request to decommission a broker, on the control thread, by forecasting what would
 * become of each partition. If it passes, the broker is marked as leaving, and the controller then
 * moves its replicas away.
 */
#include "millrace/broker/decommission.h"

#include "millrace/controller/decommission.h"
#include "proposal_plan.h"

/* For each cause, a refusal names topics up to this length, and only counts the others. */
enum { NAMES_BYTES = 120 };

#define FLAG "`millrace cluster --decommission` with --allow-fewer-replicas"

static const struct {
    const char *word; /* The effect's name in the response. */
    const char *problem;
    const char *remedy;
} effects[EFFECT_COUNT] = {
    [EFFECT_MOVES] = {.word = "moves"},
    [EFFECT_SHRINKS] = {.word = "shrinks",
                        .problem = "there would be too few brokers for the replicas of",
                        .remedy = "add a broker first, or use " FLAG},
    [EFFECT_WAITS] = {.word = "waits",
                      .problem = "too few brokers are up and healthy for the replicas of",
                      .remedy = "mend those that are down or sick, add one, or use " FLAG},
    [EFFECT_BELOW_MINIMUM] = {.word = "blocks",
                              .problem =
                                  "there would be fewer brokers than the min.insync.replicas of",
                              .remedy = "add a broker first, or lower that setting"},
    [EFFECT_BELOW_FACTOR] =
        {.word = "blocks",
         .problem = "there would be fewer brokers than the replication factor named by",
         .remedy = "add a broker first, or reassign to fewer replicas"},
    [EFFECT_NO_COPY] = {.word = "blocks",
                        .problem = "no broker that is up has all the records of",
                        .remedy =
                            "start the one that has them or, to give them up, delete the topic or "
                            "hold an unclean election"},
};

/* The topics that have a partition with one effect. */
struct affected_topics {
    const char *names;
    const struct topic *last;
    size_t unnamed;
};

static void add_topic(struct affected_topics *affected, const struct topic *topic,
                      struct arena *arena)
{
    const char *name = (const char *)topic->name.data;

    if (affected->last == topic)
        return;
    affected->last = topic;
    if (affected->names == NULL)
        affected->names = name;
    else if (strlen(affected->names) + topic->name.size <= NAMES_BYTES)
        affected->names = (const char *)arena_format(arena, "%s, %s", affected->names, name).data;
    else
        affected->unnamed++;
}

static struct wire_int32_array copy_ids(struct arena *arena, const int32_t *ids, size_t count)
{
    return (struct wire_int32_array){
        .items = (int32_t *)arena_copy(arena, slice_of(ids, count * sizeof(*ids))).data,
        .count = count};
}

static struct decommission_broker_response_partition
describe_forecast(const struct topic *topic, int32_t index,
                  const struct partition_forecast *forecast, struct arena *arena)
{
    const struct partition_state *state = topic->partitions[index].state;
    int32_t ids[ENTRIES_MAX];

    for (size_t i = 0; i < state->count; i++)
        ids[i] = state->items[i].id;
    return (struct decommission_broker_response_partition){
        .topic = arena_copy(arena, topic->name),
        .index = index,
        .old_replicas = copy_ids(arena, ids, state->count),
        .new_replicas = copy_ids(arena, forecast->replicas, forecast->replica_count),
        .effect = slice_of_text(effects[forecast->effect].word),
    };
}

/* Fills in the request's plan and `affected`, as they would be with the broker leaving. */
static void forecast_partitions(const struct image *image, struct decommission *request,
                                struct affected_topics *affected, struct arena *arena)
{
    VECTOR(struct decommission_broker_response_partition) rows = {0};
    struct roster roster = {.items = ARENA_NEW(arena, struct cluster_member, image->roster->count)};
    struct partition_forecast forecast;

    VECTOR_EACH(member, image->roster) {
        roster.items[roster.count] = *member;
        roster.items[roster.count++].leaving = member->leaving || member->id == request->broker_id;
    }
    for (size_t t = 0; t < image->topic_count; t++) {
        const struct topic *topic = image->by_name[t];

        for (int32_t i = 0; i < topic->partition_count; i++) {
            if (!controller_forecast(&roster, topic, i, &forecast))
                continue;
            VECTOR_PUSH(&rows, describe_forecast(topic, i, &forecast, arena));
            add_topic(&affected[forecast.effect], topic, arena);
        }
    }
    request->plan = decommission_broker_response_partition_array_create(arena, rows.count);
    for (size_t i = 0; i < rows.count; i++)
        request->plan.items[i] = rows.items[i];
    VECTOR_FREE(&rows);
}

/* A sentence for each effect from `first` to `last` that some topic has, or NULL. */
static const char *explain(const struct affected_topics *affected, enum decommission_effect first,
                           enum decommission_effect last, struct arena *arena)
{
    const char *text = NULL;

    for (enum decommission_effect effect = first; effect <= last; effect++) {
        const struct affected_topics *topics = &affected[effect];

        if (topics->names == NULL)
            continue;

        struct slice others = topics->unnamed > 0
                                  ? arena_format(arena, " and %zu more topics", topics->unnamed)
                                  : slice_of_text("");

        text = (const char *)arena_format(arena, "%s%s%s %s%s; %s", text ?: "",
                                          text != NULL ? ". Also, " : "", effects[effect].problem,
                                          topics->names, others.data, effects[effect].remedy)
                   .data;
    }
    return text;
}

/*
 * The forecast counted on the other brokers staying, so the commit checks that none has been
 * decommissioned meanwhile. No partition needs more than REPLICAS_MAX of them, and that many checks
 * always fit in one commit.
 */
static void require_others_to_stay(const struct roster *roster, int32_t leaving_id,
                                   struct store_batch *batch)
{
    int count = 0;

    VECTOR_EACH(other, roster)
        if (other->id != leaving_id && !other->leaving && count++ < REPLICAS_MAX)
            store_batch_put(batch, key_format(MEMBERS_PREFIX "%d", other->id), slice_of(NULL, 0),
                            other->revision)
                ->only_checks = true;
}

void plan_decommission(struct plan_context *context, struct metadata_change *change)
{
    const struct image *image = context->control->image;
    struct decommission *request = change->decommission;
    struct arena *arena = &context->proposal->arena;
    const struct cluster_member *member = roster_find(image->roster, request->broker_id);
    struct affected_topics affected[EFFECT_COUNT] = {0};

    if (member == NULL) {
        change_refuse(change, KAFKA_BROKER_ID_NOT_REGISTERED, "the cluster has no such broker");
        return;
    }
    if (!member->leaving && roster_count_staying(image->roster) == 1) {
        change_refuse(change, KAFKA_INVALID_REQUEST, "it is the cluster's last broker");
        return;
    }
    forecast_partitions(image, request, affected, arena);
    /* Repeating the request changes nothing, and shows what is left to move. */
    if (member->leaving)
        return;

    const char *refusal = explain(affected, EFFECT_BELOW_MINIMUM, EFFECT_NO_COPY, arena);

    if (refusal == NULL && !request->allows_fewer_replicas)
        refusal = explain(affected, EFFECT_SHRINKS, EFFECT_WAITS, arena);
    if (refusal != NULL) {
        change_refuse(change, KAFKA_INVALID_REPLICATION_FACTOR, refusal);
        return;
    }

    struct cluster_member leaving = *member;

    leaving.leaving = true;
    require_others_to_stay(image->roster, member->id, context->batch);
    store_batch_put(context->batch, key_format(MEMBERS_PREFIX "%d", member->id),
                    encode_member(&context->batch->arena, &leaving), member->revision);
}
