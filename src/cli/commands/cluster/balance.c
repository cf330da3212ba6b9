/*
 * Plans a rebalance, without any I/O. It moves one replica at a time, and only if that makes the
 * cluster more even. So it always ends, and it leaves an even cluster alone.
 *
 * Three things count, in this order: a partition's replicas should be on different racks, each
 * topic should be spread evenly over the brokers, and the brokers' totals should be equal.
 * Preferred leaders are then spread in the same way, by reordering each partition's replicas.
 */
#include "cluster.h"

struct balancer {
    struct cluster_snapshot *snapshot;
    /*
     * How many of each partition's first replicas are counted. With 1, only preferred leaders are.
     */
    size_t counted;
    int64_t *of_topic; /* the current topic's count on each broker */
    int64_t *of_all;   /* the same for all topics */
};

/* How a step would change each kind of imbalance, in order of importance. Negative is better. */
struct imbalance_change {
    int64_t racks, topic, all;
};

static bool is_less(struct imbalance_change a, struct imbalance_change b)
{
    if (a.racks != b.racks)
        return a.racks < b.racks;
    if (a.topic != b.topic)
        return a.topic < b.topic;
    return a.all < b.all;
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

/* How many of the replicas, other than `except`, are on the same rack as the broker at `place`. */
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

/* A move helps only if its source has at least two more than its target, hence the 1. */
static struct imbalance_change change_of(const struct balancer *balancer, int from, int to)
{
    return (struct imbalance_change){.racks = 0,
                                     .topic = balancer->of_topic[to] + 1 - balancer->of_topic[from],
                                     .all = balancer->of_all[to] + 1 - balancer->of_all[from]};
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

/* Makes the replica `id` the preferred leader, if that spreads the leaders more evenly. */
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
    struct balancer balancer = {.snapshot = snapshot,
                                .counted = counted,
                                .of_topic = cluster_snapshot_counters(snapshot),
                                .of_all = cluster_snapshot_counters(snapshot)};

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
