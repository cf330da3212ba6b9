#include "topic_rules.h"

#include <inttypes.h>

/* A client that created one of these would fix its partitions and settings wrongly for good. */
static const char *const reserved_names[] = {OFFSETS_TOPIC, "__transaction_state",
                                             "__cluster_metadata"};

struct topic_changes changes_create(struct arena *arena, size_t count)
{
    return (struct topic_changes){ARENA_NEW(arena, struct topic_change, count), count};
}

struct topic_change change_for_creation(const struct config *config, struct slice name,
                                        int64_t partition_count, int64_t replication_factor)
{
    struct topic_change change = {.name = name};
    const char *problem = topic_name_problem(name);
    int64_t partitions = partition_count == -1 ? config->num_partitions : partition_count;
    int64_t replicas =
        replication_factor == -1 ? config->default_replication_factor : replication_factor;

    if (problem != NULL)
        change_refuse(&change, KAFKA_INVALID_TOPIC_EXCEPTION, problem);
    for (size_t i = 0; i < COUNT_OF(reserved_names); i++)
        if (slice_equal(name, slice_of_text(reserved_names[i])))
            change_refuse(&change, KAFKA_INVALID_REQUEST,
                          "the name is reserved for the broker's own use");
    if (replicas < 1)
        change_refuse(&change, KAFKA_INVALID_REPLICATION_FACTOR,
                      "the replication factor must be at least 1, or -1 for the default");
    if (partitions < 1 || partitions > TOPIC_MAX_PARTITIONS)
        change_refuse(&change, KAFKA_INVALID_PARTITIONS,
                      "a topic has from 1 to 100000 partitions, or -1 for the default");
    if (replicas > 1)
        change_refuse(&change, KAFKA_INVALID_REPLICATION_FACTOR,
                      replication_factor == -1
                          ? "default.replication.factor is above 1, and there is only one broker"
                          : "the replication factor is above 1, and there is only one broker");
    change.partition_count = (int32_t)partitions;
    return change;
}

struct topic_change change_for_offsets_topic(const struct config *config, struct arena *arena)
{
    const struct setting_edit edits[] = {
        {slice_of_text("cleanup.policy"), slice_of_text("compact")},
        {slice_of_text("compression.type"), slice_of_text("producer")},
        {slice_of_text("durability"), slice_of_text("sync")},
        {slice_of_text("segment.bytes"),
         arena_format(arena, "%" PRId64, config->offsets_topic_segment_bytes)},
    };

    return (struct topic_change){
        .name = slice_of_text(OFFSETS_TOPIC),
        .partition_count = (int32_t)config->offsets_topic_partitions,
        .edits = {memcpy(arena_allocate(arena, sizeof(edits)), edits, sizeof(edits)),
                  COUNT_OF(edits)},
    };
}

void change_check_replicas(struct topic_change *change, struct wire_int32_array broker_ids,
                           int32_t node_id)
{
    if (broker_ids.count != 1 || broker_ids.items[0] != node_id)
        change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT,
                      "each partition must be assigned to this broker alone");
}

static int compare_changes(const void *left, const void *right)
{
    const struct topic_change *a = left, *b = right;
    int order = slice_compare(a->name, b->name);

    return order ? order : memcmp(&a->id, &b->id, sizeof(a->id));
}

enum repeat *changes_find_repeats(struct arena *arena, struct topic_changes changes)
{
    return REPEATS_FIND(arena, &changes, compare_changes);
}

enum repeat *changes_refuse_repeats(struct arena *arena, struct topic_changes changes)
{
    enum repeat *repeats = changes_find_repeats(arena, changes);

    for (size_t i = 0; i < changes.count; i++) {
        if (repeats[i] != REPEAT_NONE) {
            changes.items[i].error = KAFKA_INVALID_REQUEST;
            changes.items[i].message = "the request names the topic more than once";
        }
    }
    return repeats;
}
