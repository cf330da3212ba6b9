/*
 * Finds the partitions to read. A member of a group subscribes as soon as a topic exists. Without a
 * group, the consumer assigns the partitions to itself, so it starts at once and leaves no group
 * behind.
 */
#include "consume.h"

enum { LATER_TIMEOUT_MS = 2000, WHILE_MISSING_MS = 500, WHILE_READING_MS = 5000 };

static bool subscribe(const struct partition_finder *finder, struct error *error)
{
    const struct consume_options *options = finder->options;
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    char *pattern = options->include != NULL ? topic_pattern_expand(options->include) : NULL;

    rd_kafka_topic_partition_list_add(topics, pattern != NULL ? pattern : options->topic,
                                      RD_KAFKA_PARTITION_UA);

    rd_kafka_resp_err_t code = rd_kafka_subscribe(finder->client->handle, topics);

    rd_kafka_topic_partition_list_destroy(topics);
    free(pattern);
    return !code || error_set(error, "cannot subscribe: %s", rdkafka_error_text(code, NULL));
}

static bool assign(const struct partition_finder *finder, rd_kafka_topic_partition_list_t *added,
                   struct error *error)
{
    rd_kafka_error_t *failure = rd_kafka_incremental_assign(finder->client->handle, added);

    if (failure == NULL)
        return true;
    error_describe(error, 0, "cannot start reading: %s", rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    return false;
}

/*
 * Adds the topic's partitions that are not yet being read. One that appeared after the start holds
 * only new records, so it is read from its beginning.
 */
static bool add_new_partitions(const struct partition_finder *finder,
                               const rd_kafka_metadata_topic_t *topic, bool at_start,
                               rd_kafka_topic_partition_list_t *added, struct error *error)
{
    const struct consume_options *options = finder->options;
    int64_t start = at_start || options->start >= 0 ? options->start : RD_KAFKA_OFFSET_BEGINNING;
    int64_t known = number_at(finder->followed, topic->topic);

    if (options->include != NULL && (topic_name_is_internal(topic->topic) ||
                                     regexec(&options->pattern, topic->topic, 0, NULL, 0) != 0))
        return true;
    if (topic->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
        topic->err == RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE)
        return true;
    if (topic->err)
        return error_set(error, "topic \"%s\": %s", topic->topic,
                         rdkafka_error_text(topic->err, NULL));
    if (options->partition.given && options->partition.value >= topic->partition_cnt)
        return error_set(error, "topic \"%s\" has no partition %" PRId64, topic->topic,
                         options->partition.value);
    for (int64_t i = known; i < topic->partition_cnt; i++)
        if (!options->partition.given || i == options->partition.value)
            rd_kafka_topic_partition_list_add(added, topic->topic, (int32_t)i)->offset = start;
    json_object_set_new(finder->followed, topic->topic,
                        json_integer(MAX(known, topic->partition_cnt)));
    return true;
}

enum lookup_result partition_finder_update(struct partition_finder *finder, struct error *error)
{
    bool at_start = finder->followed == NULL, ok = true;
    const rd_kafka_metadata_t *metadata =
        rdkafka_fetch_metadata(finder->client, finder->options->topic,
                               at_start ? finder->client->timeout_ms : LATER_TIMEOUT_MS, error);

    finder->next_ms = tool_monotonic_ms() + WHILE_READING_MS;
    if (metadata == NULL)
        return LOOKUP_NO_ANSWER;
    if (at_start)
        finder->followed = json_object();

    rd_kafka_topic_partition_list_t *added = rd_kafka_topic_partition_list_new(0);

    for (int i = 0; ok && i < metadata->topic_cnt; i++)
        ok = add_new_partitions(finder, &metadata->topics[i], at_start, added, error);
    if (ok && added->cnt > 0 && !(finder->in_group && finder->found))
        ok = finder->in_group ? subscribe(finder, error) : assign(finder, added, error);
    finder->found |= added->cnt > 0;
    if (!finder->found)
        finder->next_ms = tool_monotonic_ms() + WHILE_MISSING_MS;
    else if (finder->in_group || finder->options->partition.given)
        /* librdkafka tracks a subscription itself, and a single partition needs no more lookups. */
        finder->next_ms = INT64_MAX;
    rd_kafka_topic_partition_list_destroy(added);
    rd_kafka_metadata_destroy(metadata);
    return ok ? LOOKUP_DONE : LOOKUP_REFUSED;
}
