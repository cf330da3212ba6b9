/*
 * Assigns this broker's replicas to its shards, and keeps the result in a shard map. Each replica
 * has a weight, and goes to the shard whose weights add up to the least. It then stays there until
 * the broker stops, so the write rates that recovery finds are the only measure of load.
 *
 * The control thread runs this, except for control_assign_shards, which is part of start-up.
 */
#include "internal.h"

/* An idle replica still costs memory and checkpoints. A new one is taken to be average. */
enum { AVERAGE_WEIGHT = 64, IDLE_WEIGHT = 4 };

enum {
    /*
     * This rate for each shard is shared out among all replicas as a base rate. Otherwise, on a
     * quiet broker, one with a little traffic would outweigh all the idle ones and get a shard to
     * itself.
     */
    BASE_BYTES_PER_MS = 100,
    /* A rate is measured over at least this long, so that one short burst does not look heavy. */
    SHORTEST_SPAN_MS = 10 * 1000,
};

struct rated_log {
    struct recovered_log *log;
    struct replica_assignment *replica;
    double bytes_per_ms;
};

struct shard_map *shard_map_create(const struct shard_map *old, const struct image_change *change)
{
    size_t slot_count = change->image->slot_count;
    struct shard_map *map =
        memory_zeroed(1, sizeof(*map) + slot_count * sizeof(struct topic_assignment *));

    map->slot_count = slot_count;
    if (old != NULL) {
        CHECK(old->slot_count <= slot_count);
        memcpy(map->by_slot, old->by_slot, old->slot_count * sizeof(struct topic_assignment *));
    }
    VECTOR_EACH(topic, &change->deleted)
        map->by_slot[(*topic)->slot] = NULL;
    VECTOR_EACH(each, &change->topics) {
        const struct topic *topic = *each;
        const struct topic_assignment *before = map->by_slot[topic->slot];
        struct topic_assignment *after = memory_allocate(
            sizeof(*after) + topic->partition_count * sizeof(struct replica_assignment));

        CHECK(before == NULL || uuid_equal(before->topic->id, topic->id));
        after->topic = topic;
        for (int32_t i = 0; i < topic->partition_count; i++) {
            if (before != NULL && i < before->topic->partition_count)
                after->partitions[i] = before->partitions[i];
            else
                after->partitions[i] = (struct replica_assignment){.shard = NO_SHARD};
        }
        map->by_slot[topic->slot] = after;
    }
    return map;
}

void shard_map_free(struct shard_map *map, const struct shard_map *successor)
{
    for (size_t slot = 0; map != NULL && slot < map->slot_count; slot++)
        if (successor == NULL || successor->by_slot[slot] != map->by_slot[slot])
            free(map->by_slot[slot]);
    free(map);
}

static void assign(struct control *control, struct replica_assignment *replica, int32_t weight)
{
    int64_t *loads = control->weights_by_shard;
    int32_t lightest = 0;

    CHECK(replica->shard == NO_SHARD);
    for (int32_t shard = 1; shard < control->broker->options.config->shard_count; shard++)
        if (loads[shard] < loads[lightest])
            lightest = shard;
    loads[lightest] += weight;
    *replica = (struct replica_assignment){.shard = lightest, .weight = weight};
}

void shard_assignment_add(struct control *control, struct replica_assignment *replica)
{
    assign(control, replica, AVERAGE_WEIGHT);
}

void shard_assignment_release(struct control *control, const struct replica_assignment *replica)
{
    control->weights_by_shard[replica->shard] -= replica->weight;
    CHECK(control->weights_by_shard[replica->shard] >= 0);
}

/* The highest rate comes first. Logs with the same rate keep their order. */
static int compare_rates(const void *left, const void *right)
{
    const struct rated_log *a = left, *b = right;

    if (a->bytes_per_ms != b->bytes_per_ms)
        return a->bytes_per_ms < b->bytes_per_ms ? 1 : -1;
    return (a->log > b->log) - (a->log < b->log);
}

/* `end_ms` is the broker's last append to any log, so a log that fell quiet counts for little. */
static double rate_of(const struct recovered_log *log, int64_t end_ms)
{
    return (double)log->recent.size_bytes /
           (double)MAX(end_ms - log->recent.first_ms, SHORTEST_SPAN_MS);
}

/*
 * The heaviest logs are assigned first, and the light ones then even the shards out. No shard
 * exists yet, so the first map can still be changed.
 */
void control_assign_shards(void *argument, const struct recovery *recovery)
{
    struct control *control = argument;
    struct rated_log *all = NEW_ARRAY(struct rated_log, recovery->log_count + 1);
    size_t count = 0;
    int64_t end_ms = 0;
    double total = 0;

    for (size_t i = 0; i < recovery->log_count; i++) {
        struct recovered_log *log = &recovery->logs[i];

        end_ms = MAX(end_ms, log->recent.last_ms);
        if (log->deleted)
            continue;

        const struct topic *topic = image_find_id(control->image, log->id.topic_id);
        const struct partition_state *state = topic->partitions[log->id.partition].state;
        struct topic_assignment *assignment = control->shard_map->by_slot[topic->slot];

        /* A log that has files needs an owner even if it has been reassigned, to remove them. */
        if (log->folder >= 0 || partition_entry(state, control->broker->node.id) != NULL)
            all[count++] = (struct rated_log){
                .log = log, .replica = &assignment->partitions[log->id.partition]};
    }
    for (size_t i = 0; i < count; i++) {
        double base = (double)BASE_BYTES_PER_MS * recovery->shard_count / (double)count;

        all[i].bytes_per_ms = rate_of(all[i].log, end_ms) + base;
        total += all[i].bytes_per_ms;
    }
    qsort(all, count, sizeof(*all), compare_rates);
    for (size_t i = 0; i < count; i++) {
        double times_average = all[i].bytes_per_ms * (double)count / total;

        assign(control, all[i].replica,
               IDLE_WEIGHT + (int32_t)((AVERAGE_WEIGHT - IDLE_WEIGHT) * times_average));
        all[i].log->shard = all[i].replica->shard;
    }
    free(all);
}
