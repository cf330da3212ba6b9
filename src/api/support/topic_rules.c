/* The checks use the shard's image, which may be a little behind the control thread's. */
#include "topic_rules.h"

#include "millrace/controller/controller.h"

#include <inttypes.h>

/* Clients may not create these, since a wrong partition count could never be corrected. */
static const char *const reserved_names[] = {OFFSETS_TOPIC, TRANSACTIONS_TOPIC,
                                             "__cluster_metadata"};

struct metadata_changes changes_create(struct arena *arena, size_t count)
{
    return (struct metadata_changes){.items = ARENA_NEW(arena, struct metadata_change, count),
                                     .count = count};
}

static void choose_factor(struct metadata_change *change, const struct shard *shard, int64_t asked)
{
    int64_t factor = asked == -1 ? shard->node->config->default_replication_factor : asked;
    int32_t brokers = roster_count_staying(shard->image->roster);

    change->creation.placement =
        (struct placement){.factor = (int32_t)clamp(factor, 1, REPLICAS_MAX)};
    /* With no factor from the client or the settings, the topic gains replicas as brokers join. */
    if (asked == -1 && factor == 0)
        change->creation.placement = (struct placement){.factor = DEFAULT_REPLICAS, .grows = true};
    else if (factor > brokers)
        change_refuse(change, KAFKA_INVALID_REPLICATION_FACTOR,
                      asked == -1 ? "default.replication.factor is above the number of brokers"
                                  : "the replication factor is above the number of brokers");
    else if (factor > REPLICAS_MAX)
        change_refuse(change, KAFKA_INVALID_REPLICATION_FACTOR,
                      "the replication factor is above 16");
}

struct metadata_change change_for_creation(const struct shard *shard, struct slice name,
                                           int64_t partition_count, int64_t replication_factor)
{
    struct metadata_change change = {.name = name};
    const char *problem = topic_name_problem(name);
    int64_t partitions =
        partition_count == -1 ? shard->node->config->num_partitions : partition_count;

    if (problem != NULL)
        change_refuse(&change, KAFKA_INVALID_TOPIC_EXCEPTION, problem);
    for (size_t i = 0; i < COUNT_OF(reserved_names); i++)
        if (slice_equal(name, slice_of_text(reserved_names[i])))
            change_refuse(&change, KAFKA_INVALID_REQUEST,
                          "the name is reserved for the broker's own use");
    if (replication_factor < 1 && replication_factor != -1)
        change_refuse(&change, KAFKA_INVALID_REPLICATION_FACTOR,
                      "the replication factor must be at least 1, or -1 for the default");
    if (partitions < 1 || partitions > TOPIC_MAX_PARTITIONS)
        change_refuse(&change, KAFKA_INVALID_PARTITIONS,
                      "a topic has from 1 to 100000 partitions, or -1 for the default");
    choose_factor(&change, shard, replication_factor);
    change.creation.partition_count = (int32_t)partitions;
    return change;
}

struct metadata_change change_for_internal_topic(const struct shard *shard, struct slice name,
                                                 struct arena *arena)
{
    const struct config *config = shard->node->config;
    bool is_offsets = slice_equal(name, slice_of_text(OFFSETS_TOPIC));
    const struct setting_edit edits[] = {
        {slice_of_text("cleanup.policy"), slice_of_text("compact")},
        {slice_of_text("compression.type"), slice_of_text("producer")},
        {slice_of_text("durability"), slice_of_text("sync")},
        {slice_of_text("segment.bytes"),
         arena_format(arena, "%" PRId64,
                      is_offsets ? config->offsets_topic_segment_bytes
                                 : config->transaction_topic_segment_bytes)},
    };

    return (struct metadata_change){
        .name = name,
        .creation.partition_count = (int32_t)(is_offsets ? config->offsets_topic_partitions
                                                         : config->transaction_topic_partitions),
        .creation.edits = {memcpy(arena_allocate(arena, sizeof(edits)), edits, sizeof(edits)),
                           COUNT_OF(edits)},
        .creation.placement = {(int32_t)MIN(config->default_replication_factor ?: DEFAULT_REPLICAS,
                                            REPLICAS_MAX),
                               .grows = true},
    };
}

struct placement placement_for_assignments(struct arena *arena, int32_t first, size_t count,
                                           size_t factor)
{
    factor = (size_t)clamp((int64_t)factor, 1, REPLICAS_MAX);
    return (struct placement){.factor = (int32_t)factor,
                              .first = first,
                              .ids = ARENA_NEW(arena, int32_t, count * factor),
                              .id_count = count * factor};
}

void change_assign(struct metadata_change *change, const struct placement *placement,
                   const struct roster *roster, size_t number, struct wire_int32_array broker_ids)
{
    const char *problem = replicas_problem(roster, broker_ids.items, broker_ids.count);

    if (problem == NULL && broker_ids.count != (size_t)placement->factor)
        problem = "every partition must have the same number of replicas";
    if (problem != NULL)
        change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT, problem);
    else
        memcpy(placement->ids + number * broker_ids.count, broker_ids.items,
               broker_ids.count * sizeof(int32_t));
}

int32_t replica_count_of(const struct partition_state *state)
{
    return state != NULL ? (int32_t)state->count - partition_count_move(state, REPLICA_REMOVING)
                         : 0;
}

struct metadata_change change_for_partition(const struct image *image, struct slice name,
                                            int32_t partition)
{
    const struct topic *topic = image_find(image, name);
    struct metadata_change change = {.name = name, .partition = partition};

    progress_report_item();
    if (topic_has_partition(topic, partition))
        change.id = topic->id;
    else
        change_refuse(&change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION,
                      topic != NULL ? "the topic has no such partition" : "there is no such topic");
    return change;
}

static int compare_changes(const void *left, const void *right)
{
    const struct metadata_change *a = left, *b = right;
    int order = slice_compare(a->name, b->name);

    if (order == 0)
        order = memcmp(&a->id, &b->id, sizeof(a->id));
    if (order == 0)
        order = (a->partition > b->partition) - (a->partition < b->partition);
    return order;
}

enum repeat *changes_find_repeats(struct arena *arena, struct metadata_changes changes)
{
    return REPEATS_FIND(arena, &changes, compare_changes);
}

enum repeat *changes_refuse_repeats(struct arena *arena, struct metadata_changes changes)
{
    enum repeat *repeats = changes_find_repeats(arena, changes);

    for (size_t i = 0; i < changes.count; i++) {
        if (repeats[i] != REPEAT_NONE) {
            changes.items[i].error = KAFKA_INVALID_REQUEST;
            changes.items[i].message = "the request names it more than once";
        }
    }
    return repeats;
}
