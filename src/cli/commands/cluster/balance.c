/*
 * Plans by single steps, each of which must make things more even: first a partition's racks, then
 * its topic's share of each broker, then the brokers' totals. So it ends, and an even cluster is
 * left alone.
 */
#include "cluster.h"

struct balancer {
    struct cluster_snapshot *snapshot;
    size_t counted;    /* how many of each partition's replicas: 1 counts leaders */
    int64_t *of_topic; /* by the broker's place */
    int64_t *of_all;
};

/* What a step would add to each unevenness, the gravest first. */
struct imbalance_change {
    int64_t racks, topic, all;
};

static bool is_less(struct imbalance_change a, struct imbalance_change b)
{
    return a.racks != b.racks   ? a.racks < b.racks
           : a.topic != b.topic ? a.topic < b.topic
                                : a.all < b.all;
}

static const struct metadata_response_broker *broker_at(const struct balancer *balancer, int place)
{
    return &balancer->snapshot->metadata.brokers.items[place];
}

static void count_topic(const struct balancer *balancer,
                        const struct metadata_response_topic *topic, int64_t *counts)
{
    VECTOR_EACH(partition, &topic->partitions) {
        for (size_t i = 0; i < MIN(balancer->counted, partition->replica_nodes.count); i++) {
            int place =
                cluster_snapshot_find_broker(balancer->snapshot, partition->replica_nodes.items[i]);

            if (place >= 0)
                counts[place]++;
        }
    }
}

static int64_t count_rack_mates(const struct balancer *balancer,
                                const struct wire_int32_array *replicas, const int32_t *except,
                                int place)
{
    struct slice rack = broker_at(balancer, place)->rack;
    int64_t count = 0;

    VECTOR_EACH(id, replicas) {
        int other = id != except && rack.data != NULL
                        ? cluster_snapshot_find_broker(balancer->snapshot, *id)
                        : -1;

        count += other >= 0 && slice_equal(broker_at(balancer, other)->rack, rack);
    }
    return count;
}

static struct imbalance_change change_of(const struct balancer *balancer, int from, int to)
{
    return (struct imbalance_change){0, balancer->of_topic[to] + 1 - balancer->of_topic[from],
                                     balancer->of_all[to] + 1 - balancer->of_all[from]};
}

static void shift(const struct balancer *balancer, int from, int to)
{
    balancer->of_topic[from]--;
    balancer->of_all[from]--;
    balancer->of_topic[to]++;
    balancer->of_all[to]++;
}

static bool may_take_more(const struct balancer *balancer, int place)
{
    return !broker_at(balancer, place)->is_leaving && !broker_at(balancer, place)->is_sick;
}

static bool move_replica(const struct balancer *balancer, struct wire_int32_array *replicas,
                         int32_t *id)
{
    int from = cluster_snapshot_find_broker(balancer->snapshot, *id), best = -1;
    struct imbalance_change least = {0};

    for (int to = 0; from >= 0 && to < (int)balancer->snapshot->metadata.brokers.count; to++) {
        if (!may_take_more(balancer, to) || ids_contain(replicas, broker_at(balancer, to)->node_id))
            continue;

        struct imbalance_change change = change_of(balancer, from, to);

        change.racks = count_rack_mates(balancer, replicas, id, to) -
                       count_rack_mates(balancer, replicas, id, from);
        if (is_less(change, least)) {
            least = change;
            best = to;
        }
    }
    if (best < 0)
        return false;
    shift(balancer, from, best);
    *id = broker_at(balancer, best)->node_id;
    return true;
}

static bool promote_replica(const struct balancer *balancer, struct wire_int32_array *replicas,
                            int32_t *id)
{
    int from = cluster_snapshot_find_broker(balancer->snapshot, replicas->items[0]);
    int to = cluster_snapshot_find_broker(balancer->snapshot, *id);

    if (from < 0 || to < 0 || !may_take_more(balancer, to) ||
        !is_less(change_of(balancer, from, to), (struct imbalance_change){0}))
        return false;
    shift(balancer, from, to);
    *id = replicas->items[0];
    replicas->items[0] = broker_at(balancer, to)->node_id;
    return true;
}

typedef bool step(const struct balancer *balancer, struct wire_int32_array *replicas, int32_t *id);

static bool pass_over_topic(const struct balancer *balancer, struct metadata_response_topic *topic,
                            step *take_step)
{
    bool changed = false;

    memset(balancer->of_topic, 0, balancer->snapshot->metadata.brokers.count * sizeof(int64_t));
    count_topic(balancer, topic, balancer->of_topic);
    VECTOR_EACH(partition, &topic->partitions)
        VECTOR_EACH(id, &partition->replica_nodes)
            changed = take_step(balancer, &partition->replica_nodes, id) || changed;
    return changed;
}

static void even_out(struct cluster_snapshot *snapshot, size_t counted, step *take_step)
{
    struct balancer balancer = {snapshot, counted, cluster_snapshot_counters(snapshot),
                                cluster_snapshot_counters(snapshot)};

    VECTOR_EACH(topic, &snapshot->metadata.topics)
        count_topic(&balancer, topic, balancer.of_all);
    for (bool changed = true; changed;) {
        changed = false;
        VECTOR_EACH(topic, &snapshot->metadata.topics)
            changed = pass_over_topic(&balancer, topic, take_step) || changed;
    }
}

void balance_replicas(struct cluster_snapshot *snapshot)
{
    even_out(snapshot, SIZE_MAX, move_replica);
    even_out(snapshot, 1, promote_replica);
}
