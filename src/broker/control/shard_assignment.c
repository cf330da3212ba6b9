/* Deals this broker's replicas to its shards, so that their weights add up evenly. */
#include "broker/control/internal.h"

/* An idle replica still costs memory and checkpoints. A new one is taken to be average. */
enum { AVERAGE_WEIGHT = 64, IDLE_WEIGHT = 4 };

/* So much a shard is spread over all, or a trickle into one log would win it a shard to itself. */
enum { NOISE_BYTES_PER_MS = 100, SHORTEST_SPAN_MS = 10 * 1000 };

struct weighed {
    struct recovered_log *log;
    struct topic_partition *partition;
    double bytes_per_ms;
};

static void place(struct control *control, struct topic_partition *partition, int32_t weight)
{
    int32_t shard_count = (int32_t)control->broker->options.config->shard_count;
    int64_t *loads = control->weights_by_shard;

    partition->shard = 0;
    partition->weight = weight;
    for (int32_t shard = 1; shard < shard_count; shard++)
        if (loads[shard] < loads[partition->shard])
            partition->shard = shard;
    loads[partition->shard] += weight;
}

void placement_add(struct control *control, struct topic_partition *partition)
{
    place(control, partition, AVERAGE_WEIGHT);
}

void placement_remove(struct control *control, const struct topic_partition *partition)
{
    if (partition->shard != NO_SHARD)
        control->weights_by_shard[partition->shard] -= partition->weight;
}

static int compare_rates(const void *left, const void *right)
{
    const struct weighed *a = left, *b = right;

    return (a->bytes_per_ms < b->bytes_per_ms) - (a->bytes_per_ms > b->bytes_per_ms)
               ?: (a->log > b->log) - (a->log < b->log);
}

/* Rates run up to the broker's last append, so a log that fell quiet counts for little. */
static double rate_of(const struct recovered_log *log, int64_t end_ms)
{
    return (double)log->recent.size_bytes /
           (double)MAX(end_ms - log->recent.first_ms, SHORTEST_SPAN_MS);
}

/* The heaviest go first, and the light ones then level the shards. No other thread has the image.
 */
void placement_deal_recovered(void *argument, const struct recovery *recovery)
{
    struct control *control = ((struct broker *)argument)->control;
    struct weighed *all = NEW_ARRAY(struct weighed, recovery->log_count + 1), *end = all;
    int64_t end_ms = 0;
    double total = 0;

    for (struct recovered_log *log = recovery->logs; log < recovery->logs + recovery->log_count;
         log++) {
        struct topic *topic =
            log->deleted ? NULL : (struct topic *)image_find_id(control->image, log->id.topic_id);
        struct topic_partition *partition =
            topic != NULL ? &topic->partitions[log->id.partition] : NULL;

        if (partition != NULL &&
            (log->folder >= 0 ||
             partition_entry(partition->state, control->broker->node.id) != NULL))
            *end++ = (struct weighed){log, partition};
        end_ms = MAX(end_ms, log->recent.last_ms);
    }
    for (struct weighed *each = all; each < end; each++)
        total += each->bytes_per_ms = rate_of(each->log, end_ms) + (double)NOISE_BYTES_PER_MS *
                                                                       recovery->shard_count /
                                                                       (double)(end - all);
    qsort(all, end - all, sizeof(*all), compare_rates);
    for (struct weighed *each = all; each < end; each++) {
        double to_average = each->bytes_per_ms * (double)(end - all) / total;

        place(control, each->partition,
              IDLE_WEIGHT + (int32_t)((AVERAGE_WEIGHT - IDLE_WEIGHT) * to_average));
        each->log->shard = each->partition->shard;
    }
    free(all);
}
