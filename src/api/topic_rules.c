#include "topic_rules.h"

/* A client that created one of these would fix its partitions and settings wrongly for good. */
static const char *const reserved_names[] = {"__consumer_offsets", "__transaction_state",
                                             "__cluster_metadata"};

void change_refuse(struct topic_change *change, enum kafka_error error, const char *message)
{
    if (change->error != KAFKA_NONE)
        return;
    change->error = error;
    change->message = message;
}

struct topic_change change_for_creation(const struct config *config, struct slice name,
                                        int64_t partition_count, int64_t replication_factor)
{
    struct topic_change change = {.name = name, .config = config->topic};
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

static int compare_topics(const struct topic_change *a, const struct topic_change *b)
{
    int order = slice_compare(a->name, b->name);

    return order ? order : memcmp(&a->id, &b->id, sizeof(a->id));
}

static int compare_changes(const void *left, const void *right)
{
    const struct topic_change *a = *(const struct topic_change *const *)left,
                              *b = *(const struct topic_change *const *)right;
    int order = compare_topics(a, b);

    return order ? order : (a > b) - (a < b);
}

enum repeat *changes_find_repeats(struct arena *arena, const struct topic_change *changes,
                                  size_t count)
{
    const struct topic_change **sorted = ARENA_NEW(arena, const struct topic_change *, count);
    enum repeat *repeats = ARENA_NEW(arena, enum repeat, count);

    for (size_t i = 0; i < count; i++)
        sorted[i] = &changes[i];
    qsort(sorted, count, sizeof(const struct topic_change *), compare_changes);
    for (size_t i = 1; i < count; i++) {
        if (compare_topics(sorted[i - 1], sorted[i]) != 0)
            continue;
        repeats[sorted[i] - changes] = REPEAT_LATER;
        if (repeats[sorted[i - 1] - changes] == REPEAT_NONE)
            repeats[sorted[i - 1] - changes] = REPEAT_FIRST;
    }
    return repeats;
}

enum repeat *changes_refuse_repeats(struct arena *arena, struct topic_change *changes, size_t count)
{
    enum repeat *repeats = changes_find_repeats(arena, changes, count);

    for (size_t i = 0; i < count; i++) {
        if (repeats[i] != REPEAT_NONE) {
            changes[i].error = KAFKA_INVALID_REQUEST;
            changes[i].message = "the request names the topic more than once";
        }
    }
    return repeats;
}
