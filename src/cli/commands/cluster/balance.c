/*
 * Plans by single steps, each of which must make things more even: first a partition's racks, then
 * its topic's share of each broker, then the brokers' totals. So it ends, and an even cluster is
 * left alone.
 */
#include "cluster.h"

struct balance {
    struct survey *survey;
    size_t counted;    /* how many of each partition's replicas: 1 counts leaders */
    int64_t *of_topic; /* by the broker's place */
    int64_t *of_all;
};

/* What a step would add to each unevenness, the gravest first. */
struct cost {
    int64_t racks, topic, all;
};

static bool is_less(struct cost a, struct cost b)
{
    return a.racks != b.racks   ? a.racks < b.racks
           : a.topic != b.topic ? a.topic < b.topic
                                : a.all < b.all;
}

static const struct metadata_response_broker *broker_at(const struct balance *balance, int place)
{
    return &balance->survey->metadata.brokers.items[place];
}

static void count_topic(const struct balance *balance, const struct metadata_response_topic *topic,
                        int64_t *counts)
{
    VECTOR_EACH(partition, &topic->partitions) {
        for (size_t i = 0; i < MIN(balance->counted, partition->replica_nodes.count); i++) {
            int place = survey_find_broker(balance->survey, partition->replica_nodes.items[i]);

            if (place >= 0)
                counts[place]++;
        }
    }
}

static int64_t count_rack_mates(const struct balance *balance,
                                const struct wire_int32_array *replicas, const int32_t *except,
                                int place)
{
    struct slice rack = broker_at(balance, place)->rack;
    int64_t count = 0;

    VECTOR_EACH(id, replicas) {
        int other =
            id != except && rack.data != NULL ? survey_find_broker(balance->survey, *id) : -1;

        count += other >= 0 && slice_equal(broker_at(balance, other)->rack, rack);
    }
    return count;
}

static struct cost cost_of(const struct balance *balance, int from, int to)
{
    return (struct cost){0, balance->of_topic[to] + 1 - balance->of_topic[from],
                         balance->of_all[to] + 1 - balance->of_all[from]};
}

static void shift(const struct balance *balance, int from, int to)
{
    balance->of_topic[from]--;
    balance->of_all[from]--;
    balance->of_topic[to]++;
    balance->of_all[to]++;
}

static bool may_take_more(const struct balance *balance, int place)
{
    return !broker_at(balance, place)->is_leaving && !broker_at(balance, place)->is_sick;
}

static bool move_replica(const struct balance *balance, struct wire_int32_array *replicas,
                         int32_t *id)
{
    int from = survey_find_broker(balance->survey, *id), best = -1;
    struct cost least = {0};

    for (int to = 0; from >= 0 && to < (int)balance->survey->metadata.brokers.count; to++) {
        if (!may_take_more(balance, to) || ids_contain(replicas, broker_at(balance, to)->node_id))
            continue;

        struct cost cost = cost_of(balance, from, to);

        cost.racks = count_rack_mates(balance, replicas, id, to) -
                     count_rack_mates(balance, replicas, id, from);
        if (is_less(cost, least)) {
            least = cost;
            best = to;
        }
    }
    if (best < 0)
        return false;
    shift(balance, from, best);
    *id = broker_at(balance, best)->node_id;
    return true;
}

static bool promote_replica(const struct balance *balance, struct wire_int32_array *replicas,
                            int32_t *id)
{
    int from = survey_find_broker(balance->survey, replicas->items[0]);
    int to = survey_find_broker(balance->survey, *id);

    if (from < 0 || to < 0 || !may_take_more(balance, to) ||
        !is_less(cost_of(balance, from, to), (struct cost){0}))
        return false;
    shift(balance, from, to);
    *id = replicas->items[0];
    replicas->items[0] = broker_at(balance, to)->node_id;
    return true;
}

typedef bool step(const struct balance *balance, struct wire_int32_array *replicas, int32_t *id);

static bool pass_over_topic(const struct balance *balance, struct metadata_response_topic *topic,
                            step *take_step)
{
    bool changed = false;

    memset(balance->of_topic, 0, balance->survey->metadata.brokers.count * sizeof(int64_t));
    count_topic(balance, topic, balance->of_topic);
    VECTOR_EACH(partition, &topic->partitions)
        VECTOR_EACH(id, &partition->replica_nodes)
            changed = take_step(balance, &partition->replica_nodes, id) || changed;
    return changed;
}

static void even_out(struct survey *survey, size_t counted, step *take_step)
{
    struct balance balance = {survey, counted, survey_counters(survey), survey_counters(survey)};

    VECTOR_EACH(topic, &survey->metadata.topics)
        count_topic(&balance, topic, balance.of_all);
    for (bool changed = true; changed;) {
        changed = false;
        VECTOR_EACH(topic, &survey->metadata.topics)
            changed = pass_over_topic(&balance, topic, take_step) || changed;
    }
}

void balance_replicas(struct survey *survey)
{
    even_out(survey, SIZE_MAX, move_replica);
    even_out(survey, 1, promote_replica);
}
