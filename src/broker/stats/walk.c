/*
 * Each subject has a function that can stop at the end of a time slice and resume in the next.
 */
#include "walk.h"

#include "broker/coordinators.h"
#include "internal.h"

/* Roughly the time that it takes to pass over an item, and to add one to a table. */
enum { STEP_NS = 30, ITEM_NS = 200 };

/*
 * What one row counts for against metrics.max.series, which is about the number of series that
 * it gives. A group's row gives only one, but takes as much memory as any other.
 */
static const int64_t series_per_row[STATS_SUBJECTS] = {
    [STATS_REPLICAS] = 6, [STATS_STATES] = 6, [STATS_GROUPS] = 4, [STATS_OFFSETS] = 4};

static struct stats_table *table_of(const struct stats_walk *walk)
{
    return &walk->snapshot->tables[walk->subject];
}

/* Call it once for each step, since it also reports that step's work to the scheduler. */
static bool slice_is_over(struct stats_walk *walk)
{
    int64_t work_ns = walk->work_ns + STEP_NS;

    walk->work_ns = 0;
    return scheduler_slice_is_over(loop_scheduler(walk->shard->loop), work_ns);
}

static void add_item(struct stats_walk *walk, struct stats_item item)
{
    walk->work_ns += ITEM_NS * (1 + (int64_t)item.group.size / STATS_NAME_BYTES);
    stats_table_add(table_of(walk), item);
}

static void count_replica(struct stats_walk *walk, const struct topic *topic, int32_t index)
{
    if (shard_owner_of(walk->shard, topic, index) != walk->shard->index)
        return;

    const struct partition *partition =
        partition_find(walk->shard, (struct log_id){topic->id, index});

    if (partition == NULL)
        return;

    struct partition_counters counters = partition->counters;
    int64_t start = log_offsets(partition->log).start;
    bool is_led = partition->leader != NULL;

    add_item(walk,
             (struct stats_item){
                 .topic = topic->name,
                 .partition = index,
                 .rank = counters.produced_bytes + counters.fetched_bytes,
                 .values = {
                     [REPLICAS_LED] = is_led,
                     [REPLICAS_HIGH_WATERMARK] = is_led ? MAX(partition->high_watermark, start) : 0,
                     [REPLICAS_START_OFFSET] = is_led ? start : 0,
                     [REPLICAS_SIZE_BYTES] = log_usage(partition->log).size_bytes,
                     [REPLICAS_PRODUCED_BYTES] = counters.produced_bytes,
                     [REPLICAS_PRODUCED_RECORDS] = counters.produced_records,
                     [REPLICAS_FETCHED_BYTES] = counters.fetched_bytes,
                 }});
}

static void count_state(struct stats_walk *walk, const struct topic *topic, int32_t index)
{
    const struct partition_state *state = topic->partitions[index].state;

    if (state == NULL)
        return;

    const struct cluster_member *leader = roster_find(walk->shard->image->roster, state->leader);
    int64_t in_sync = partition_count_status(state, REPLICA_IN_SYNC);
    bool is_offline = leader == NULL || !leader->alive;
    bool is_under_replicated = in_sync < (int64_t)state->count;
    bool is_under_min_isr = partition_is_below_minimum(state);

    add_item(walk, (struct stats_item){
                       .topic = topic->name,
                       .partition = index,
                       .rank = 4 * is_offline + 2 * is_under_min_isr + is_under_replicated,
                       .values = {
                           [STATES_LEADER] = is_offline ? NO_BROKER : leader->id,
                           [STATES_OFFLINE] = is_offline,
                           [STATES_PREFERRED_LEADER] = state->leader == state->items[0].id,
                           [STATES_REPLICAS] = (int64_t)state->count,
                           [STATES_IN_SYNC] = in_sync,
                           [STATES_UNDER_REPLICATED] = is_under_replicated,
                           [STATES_UNDER_MIN_ISR] = is_under_min_isr,
                           [STATES_TOPIC_PARTITIONS] = topic->partition_count,
                       }});
}

/* This and the other walk_ functions return false if the time slice ended before they did. */
static bool walk_partitions(struct stats_walk *walk,
                            void (*count)(struct stats_walk *, const struct topic *, int32_t))
{
    const struct image *image = walk->shard->image;
    struct stats_place *place = &walk->place;
    struct slice name = slice_of_text(place->topic);
    size_t next =
        FIRST_WHERE(i, image->topic_count, slice_compare(image->by_name[i]->name, name) >= 0);

    /* The topic at which it stopped has been deleted, so it goes on with the next. */
    if (next < image->topic_count && !slice_equal(image->by_name[next]->name, name))
        place->partition = 0;
    for (; next < image->topic_count; next++, place->partition = 0) {
        const struct topic *topic = image->by_name[next];

        while (place->partition < topic->partition_count) {
            count(walk, topic, place->partition++);
            if (slice_is_over(walk)) {
                memcpy(place->topic, topic->name.data, topic->name.size + 1);
                return false;
            }
        }
    }
    return true;
}

static bool walk_groups(struct stats_walk *walk)
{
    const struct topic *offsets = image_find(walk->shard->image, slice_of_text(OFFSETS_TOPIC));
    struct stats_place *place = &walk->place;

    do {
        const struct group_entry *entry = place->next;

        if (entry != NULL) {
            struct group_entry_stats group = group_entry_stats(entry);

            place->next = group.next;
            add_item(walk, (struct stats_item){.group = group.id,
                                               .rank = group.member_count,
                                               .values = {[GROUPS_MEMBERS] = group.member_count}});
        } else if (topic_has_partition(offsets, place->partition)) {
            place->next = coordinator_first_group(walk->shard, place->partition++);
        } else {
            return true;
        }
    } while (!slice_is_over(walk));
    return false;
}

static void count_lag_entry(struct stats_walk *walk, const struct lag_entry *entry)
{
    const struct partition *partition = partition_find(walk->shard, entry->partition->id);

    if (partition == NULL)
        return;

    struct stats_item item = {.group = entry->group,
                              .topic = partition->topic,
                              .partition = partition->id.partition,
                              .values = {[OFFSETS_EXPIRED_RECORDS] = entry->expired_records}};

    if (partition->leader != NULL) {
        struct lag lag = lag_measure(entry, partition);

        item.values[OFFSETS_COMMITTED] = entry->offset;
        item.values[OFFSETS_LAG_RECORDS] = lag.records;
        item.values[OFFSETS_LAG_MS] = lag.ms;
        /* Rows rank by their lag in seconds, and then in records. */
        item.rank = MIN(lag.ms / 1000, INT32_MAX) << 32 | MIN(lag.records, UINT32_MAX);
    }
    /*
     * Only the leader reports an offset. But a former leader keeps its expired records in a sum,
     * because a counter must not fall when another broker takes one partition over.
     */
    if (partition->leader != NULL || (table_of(walk)->is_summed && entry->expired_records > 0))
        add_item(walk, item);
}

static bool walk_lag_table(struct stats_walk *walk)
{
    struct stats_place *place = &walk->place;

    if (!place->has_begun)
        place->next = lag_table_of(walk->shard)->entries;
    place->has_begun = true;
    while (place->next != NULL) {
        const struct lag_entry *entry = place->next;

        place->next = entry->hh.next;
        count_lag_entry(walk, entry);
        if (slice_is_over(walk))
            return false;
    }
    return true;
}

void stats_note_removal(struct shard *shard, const void *item, const void *next)
{
    struct stats_walk *walk;

    LIST_FOREACH(walk, &stats_of(shard)->walks, link)
        if (walk->place.next == item)
            walk->place.next = next;
}

static bool walk_subject(struct stats_walk *walk)
{
    const struct shard *shard = walk->shard;
    bool is_controller = shard->image->roster->controller_id == shard->node->id;

    if (!stats_table_wants_items(table_of(walk)))
        return true;
    switch (walk->subject) {
    case STATS_REPLICAS:
        return walk_partitions(walk, count_replica);
    case STATS_STATES:
        /* Every image has all the states, so only one shard in the cluster reports them. */
        return !(walk->parts & STATS_CLUSTER) || shard->index > 0 || !is_controller ||
               walk_partitions(walk, count_state);
    case STATS_GROUPS:
        return !(walk->parts & STATS_CLUSTER) || walk_groups(walk);
    default:
        return walk_lag_table(walk);
    }
}

static bool end_pass(struct stats_snapshot *snapshot)
{
    bool is_complete = true;

    for (size_t i = 0; i < STATS_SUBJECTS; i++)
        is_complete = stats_table_end_pass(&snapshot->tables[i]) && is_complete;
    return is_complete;
}

static void walk_slice(struct sliced_task *task)
{
    struct stats_walk *walk = CONTAINER_OF(task, struct stats_walk, task);
    struct stats_snapshot *snapshot = walk->snapshot;
    struct loop *loop = walk->shard->loop;

    for (; walk->subject < STATS_SUBJECTS; walk->subject++) {
        if (!walk_subject(walk)) {
            scheduler_queue(loop_scheduler(loop), task);
            return;
        }
        walk->place = (struct stats_place){0};
    }
    LIST_REMOVE(walk, link);

    size_t next = ((size_t)walk->shard->index + 1) % snapshot->count;

    if (next == 0 && end_pass(snapshot)) {
        walk->done(walk, loop);
        return;
    }
    walk->shard = snapshot->node->shards[next];
    loop_send(loop, walk->shard->loop, &walk->message);
}

static void enter_shard(struct message *message, struct loop *loop)
{
    struct stats_walk *walk = CONTAINER_OF(message, struct stats_walk, message);

    LIST_INSERT_HEAD(&stats_of(walk->shard)->walks, walk, link);
    walk->subject = 0;
    walk->task = (struct sliced_task){.run = walk_slice, .share = &stats_of(walk->shard)->share};
    scheduler_queue(loop_scheduler(loop), &walk->task);
}

void stats_walk_start(struct stats_walk *walk)
{
    struct stats_snapshot *snapshot = walk->snapshot;

    CHECK(loop_is_current(snapshot->node->shards[0]->loop));
    for (size_t i = 0; i < STATS_SUBJECTS; i++) {
        snapshot->tables[i].max_rows =
            snapshot->node->config->metrics_max_series / series_per_row[i];
        snapshot->tables[i].is_summed = i == STATS_GROUPS || (walk->parts & STATS_SUMS);
    }
    snapshot->tables[STATS_STATES].maximum_values = 1U << STATES_TOPIC_PARTITIONS;
    snapshot->tables[STATS_OFFSETS].maximum_values = 1U << OFFSETS_LAG_MS;
    walk->shard = snapshot->node->shards[0];
    walk->message.run = enter_shard;
    enter_shard(&walk->message, walk->shard->loop);
}
