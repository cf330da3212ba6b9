/* Topics are described in batches, and brokers one at a time. */
#include "describe_configs.h"

/* This keeps each reply far below any limit on its size. */
enum { TOPICS_PER_CALL = 500 };

static json_t *entry_of(const rd_kafka_ConfigEntry_t *entry)
{
    return json_pack("{s:o, s:o, s:s}", "name", output_name(rd_kafka_ConfigEntry_name(entry)),
                     "value", output_name(rd_kafka_ConfigEntry_value(entry)), "source",
                     rd_kafka_ConfigSource_name(rd_kafka_ConfigEntry_source(entry)));
}

static json_t *settings_of(const rd_kafka_ConfigResource_t *resource)
{
    size_t count, synonym_count;
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &count);
    json_t *settings = json_array();

    for (size_t i = 0; i < count; i++) {
        const rd_kafka_ConfigEntry_t **synonyms =
            rd_kafka_ConfigEntry_synonyms(entries[i], &synonym_count);
        json_t *setting = entry_of(entries[i]), *list = json_array();

        for (size_t j = 0; j < synonym_count; j++)
            json_array_append_new(list, entry_of(synonyms[j]));
        json_object_update_new(
            setting,
            json_pack("{s:b, s:b, s:o}", "sensitive",
                      rd_kafka_ConfigEntry_is_sensitive(entries[i]) == 1, "read_only",
                      rd_kafka_ConfigEntry_is_read_only(entries[i]) == 1, "synonyms", list));
        json_array_append_new(settings, setting);
    }
    output_sort(settings, "name", NULL);
    return settings;
}

static void take_results(json_t *described, rd_kafka_event_t *event)
{
    size_t count;
    const rd_kafka_ConfigResource_t **results =
        rd_kafka_DescribeConfigs_result_resources(event, &count);

    for (size_t i = 0; i < count; i++) {
        const char *name = rd_kafka_ConfigResource_name(results[i]);
        rd_kafka_resp_err_t code = rd_kafka_ConfigResource_error(results[i]);

        if (code)
            output_problem(
                "cannot read the settings of \"%s\": %s", name,
                rdkafka_error_text(code, rd_kafka_ConfigResource_error_string(results[i])));
        else
            json_object_set_new(described, name, settings_of(results[i]));
    }
    rd_kafka_event_destroy(event);
}

json_t *rdkafka_describe_configs(struct rdkafka_client *client, rd_kafka_ResourceType_t type,
                                 const json_t *names, struct error *error)
{
    /* Only a broker itself can describe its settings, so each needs a call of its own. */
    size_t step = type == RD_KAFKA_RESOURCE_BROKER ? 1 : TOPICS_PER_CALL;
    json_t *described = json_object();

    for (size_t first = 0; first < json_array_size(names); first += step) {
        rd_kafka_ConfigResource_t *resources[TOPICS_PER_CALL];
        size_t count = MIN(step, json_array_size(names) - first);

        for (size_t i = 0; i < count; i++)
            resources[i] = rd_kafka_ConfigResource_new(
                type, json_string_value(json_array_get(names, first + i)));
        rd_kafka_DescribeConfigs(client->handle, resources, count, client->admin, client->results);
        rd_kafka_ConfigResource_destroy_array(resources, count);

        rd_kafka_event_t *event = rdkafka_await(client, error);

        if (event == NULL) {
            error_prefix(error, "cannot read the settings");
            json_decref(described);
            return NULL;
        }
        take_results(described, event);
    }
    return described;
}

static void take_if_from(json_t *values, const json_t *entry, rd_kafka_ConfigSource_t source)
{
    if (strcmp(text_at(entry, "source"), rd_kafka_ConfigSource_name(source)) == 0)
        json_object_set(values, text_at(entry, "name"), json_object_get(entry, "value"));
}

/*
 * A setting's own source may be that of a synonym: log.retention.hours shows the source of
 * log.retention.ms. So the synonyms are used wherever there are any.
 */
json_t *configs_set_at_source(const json_t *settings, rd_kafka_ConfigSource_t source)
{
    json_t *values = json_object();

    EACH_JSON(setting, settings) {
        const json_t *synonyms = json_object_get(setting, "synonyms");

        if (json_array_size(synonyms) == 0)
            take_if_from(values, setting, source);
        EACH_JSON(synonym, synonyms)
            take_if_from(values, synonym, source);
    }
    return values;
}
