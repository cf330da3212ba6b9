/* Deletes groups, or some of a group's offsets. */
#include "groups.h"

static const char *explain(rd_kafka_resp_err_t code)
{
    if (code == RD_KAFKA_RESP_ERR_NON_EMPTY_GROUP)
        return "it has members; stop its consumers first";
    return code == RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND ? "it does not exist"
                                                        : rdkafka_error_text(code, NULL);
}

static bool delete_group(struct rdkafka_client *client, const char *name, struct error *error)
{
    rd_kafka_DeleteGroup_t *request = rd_kafka_DeleteGroup_new(name);
    size_t count;

    rd_kafka_DeleteGroups(client->handle, &request, 1, client->admin, client->results);
    rd_kafka_DeleteGroup_destroy(request);

    rd_kafka_event_t *event = rdkafka_await(client, error);

    if (event == NULL)
        return false;

    const rd_kafka_group_result_t **results = rd_kafka_DeleteGroups_result_groups(event, &count);
    rd_kafka_resp_err_t code = count == 1
                                   ? rd_kafka_error_code(rd_kafka_group_result_error(results[0]))
                                   : RD_KAFKA_RESP_ERR__BAD_MSG;

    rd_kafka_event_destroy(event);
    return !code || error_set(error, "%s", explain(code));
}

bool groups_run_delete(struct rdkafka_client *client, const struct groups_options *options,
                       json_t *names, struct error *error)
{
    json_t *rows = json_array(), *unused;
    const char *name;

    json_object_foreach(names, name, unused) {
        if (!delete_group(client, name, error))
            output_problem("cannot delete group \"%s\": %s", name, error->text);
        else if (options->common.json)
            json_array_append_new(
                rows, json_pack("{s:o, s:s}", "group", output_name(name), "result", "deleted"));
        else
            output_line("Deleted group %s.", name);
    }
    if (options->common.json)
        output_json(rows);
    json_decref(rows);
    return true;
}

static rd_kafka_topic_partition_list_t *delete_offsets(struct rdkafka_client *client,
                                                       const char *group, const json_t *partitions,
                                                       struct error *error)
{
    rd_kafka_topic_partition_list_t *list = partitions_to_list(partitions, NULL);
    rd_kafka_DeleteConsumerGroupOffsets_t *request =
        rd_kafka_DeleteConsumerGroupOffsets_new(group, list);

    rd_kafka_DeleteConsumerGroupOffsets(client->handle, &request, 1, client->admin,
                                        client->results);
    rd_kafka_DeleteConsumerGroupOffsets_destroy(request);
    rd_kafka_topic_partition_list_destroy(list);
    return partitions_await(client, rd_kafka_DeleteConsumerGroupOffsets_result_groups, error);
}

static void report(const struct groups_options *options,
                   const rd_kafka_topic_partition_list_t *list)
{
    json_t *rows = json_array();

    for (int i = 0; i < list->cnt; i++) {
        const rd_kafka_topic_partition_t *item = &list->elems[i];

        if (item->err)
            output_problem("cannot delete the offset of %s-%d: %s", item->topic, item->partition,
                           rdkafka_error_text(item->err, NULL));
        else
            json_array_append_new(rows, json_pack("{s:o, s:o, s:i, s:s}", "group",
                                                  output_name(options->groups.items[0]), "topic",
                                                  output_name(item->topic), "partition",
                                                  item->partition, "result", "deleted"));
    }
    output_sort(rows, "topic", "partition");
    output_rows(rows, "group topic partition result", options->common.json);
    json_decref(rows);
}

bool groups_run_delete_offsets(struct rdkafka_client *client, const struct groups_options *options,
                               struct error *error)
{
    const char *group = options->groups.items[0];
    json_t *leaders = rdkafka_fetch_leaders(client, error), *set = json_object();
    bool ok = leaders != NULL && partitions_add_named(set, &options->topics, leaders, error);
    json_t *partitions = partitions_sorted(set);
    rd_kafka_topic_partition_list_t *list =
        ok ? delete_offsets(client, group, partitions, error) : NULL;

    json_decref(partitions);
    json_decref(leaders);
    if (list == NULL)
        return error_wrap(error, "cannot delete offsets of group \"%s\"", group);
    report(options, list);
    rd_kafka_topic_partition_list_destroy(list);
    return true;
}
