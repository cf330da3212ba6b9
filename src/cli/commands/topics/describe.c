/* `millrace topics --describe`, which joins the topics' metadata with their settings. */
#include "cli/common/describe_configs.h"
#include "topics.h"

static bool filters_partitions(const struct topics_options *options)
{
    return options->unavailable || options->under_replicated || options->under_min_isr ||
           options->at_min_isr;
}

static bool is_wanted(const struct topics_options *options,
                      const rd_kafka_metadata_partition_t *partition, long min_isr)
{
    return !filters_partitions(options) || (options->unavailable && partition->leader < 0) ||
           (options->under_replicated && partition->isr_cnt < partition->replica_cnt) ||
           (options->under_min_isr && (partition->leader < 0 || partition->isr_cnt < min_isr)) ||
           (options->at_min_isr && partition->isr_cnt == min_isr);
}

static long min_isr_of(const json_t *settings)
{
    EACH_JSON(setting, settings)
        if (strcmp(text_at(setting, "name"), "min.insync.replicas") == 0 &&
            text_at(setting, "value") != NULL)
            return strtol(text_at(setting, "value"), NULL, 10);
    return 1;
}

static json_t *list_of(const int32_t *ids, int count)
{
    json_t *list = json_array();

    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

/* NULL if the options leave the topic out. */
static json_t *row_of(const struct topics_options *options, const rd_kafka_metadata_topic_t *topic,
                      const json_t *settings)
{
    json_t *own = configs_set_at_source(settings, RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG);
    json_t *partitions = json_array();
    long min_isr = min_isr_of(settings);

    for (int i = 0; i < topic->partition_cnt; i++) {
        const rd_kafka_metadata_partition_t *each = &topic->partitions[i];

        if (is_wanted(options, each, min_isr))
            json_array_append_new(
                partitions, json_pack("{s:s, s:i, s:o, s:o, s:o}", "topic", topic->topic,
                                      "partition", each->id, "leader", output_number(each->leader),
                                      "replicas", list_of(each->replicas, each->replica_cnt), "isr",
                                      list_of(each->isrs, each->isr_cnt)));
    }
    output_sort(partitions, "partition", NULL);
    if (json_array_size(partitions) == 0 ||
        (options->with_overrides && json_object_size(own) == 0)) {
        json_decref(own);
        json_decref(partitions);
        return NULL;
    }
    return json_pack("{s:s, s:b, s:i, s:i, s:o, s:o}", "topic", topic->topic, "internal",
                     topic_name_is_internal(topic->topic), "partition_count", topic->partition_cnt,
                     "replication_factor", topic->partitions[0].replica_cnt, "configs", own,
                     "partitions", partitions);
}

static void print_tables(const struct topics_options *options, const json_t *rows)
{
    json_t *partitions = json_array();

    EACH_JSON(row, rows)
        json_array_extend(partitions, json_object_get(row, "partitions"));
    if (!filters_partitions(options))
        output_table(rows, "topic partition_count replication_factor configs");
    if (!filters_partitions(options) && !options->with_overrides)
        putchar('\n');
    if (filters_partitions(options) || !options->with_overrides)
        output_table(partitions, "topic partition leader replicas isr");
    json_decref(partitions);
}

bool topics_run_describe(struct rdkafka_client *client, const struct topics_options *options,
                         const json_t *names, struct error *error)
{
    json_t *described = rdkafka_describe_configs(client, RD_KAFKA_RESOURCE_TOPIC, names, error);
    const rd_kafka_metadata_t *metadata =
        described != NULL ? rdkafka_fetch_metadata(client, NULL, client->timeout_ms, error) : NULL;

    if (metadata == NULL) {
        json_decref(described);
        return false;
    }

    json_t *rows = json_array();

    for (int i = 0; i < metadata->topic_cnt; i++) {
        const json_t *settings = json_object_get(described, metadata->topics[i].topic);
        json_t *row = settings != NULL ? row_of(options, &metadata->topics[i], settings) : NULL;

        if (row != NULL)
            json_array_append_new(rows, row);
    }
    output_sort(rows, "topic", NULL);
    if (options->common.json)
        output_json(rows);
    else if (json_array_size(rows) > 0)
        print_tables(options, rows);
    rd_kafka_metadata_destroy(metadata);
    json_decref(described);
    json_decref(rows);
    return true;
}
