/*
 * Finds the partitions that the options name, a group's offsets in them, and their logs' offsets.
 */
#include "groups.h"

/* librdkafka's cost grows with the square of a list's length. */
enum { PARTITIONS_PER_CALL = 1000 };

bool partitions_check(const json_t *leaders, const char *topic, int64_t partition,
                      struct error *error)
{
    const json_t *partitions = json_object_get(leaders, topic);

    if (partitions == NULL)
        return error_set(error, "topic \"%s\" does not exist", topic);
    return json_array_get(partitions, partition) != NULL ||
           error_set(error, "topic \"%s\" has no partition %" PRId64, topic, partition);
}

static bool add_topic(json_t *set, const char *topic, const char *numbers, const json_t *leaders,
                      struct error *error)
{
    json_t *pieces = tool_split(numbers, ',');
    bool ok = partitions_check(leaders, topic, 0, error);
    int64_t partition;

    EACH_JSON(piece, pieces) {
        ok = ok &&
             options_parse_number(json_string_value(piece), 0, INT32_MAX, &partition, error) &&
             partitions_check(leaders, topic, partition, error);
        if (ok)
            partitions_row(set, topic, partition);
    }
    for (size_t i = 0; numbers == NULL && i < json_array_size(json_object_get(leaders, topic)); i++)
        partitions_row(set, topic, (int64_t)i);
    json_decref(pieces);
    return ok;
}

bool partitions_add_named(json_t *set, const text_vector *named, const json_t *leaders,
                          struct error *error)
{
    bool ok = true;

    VECTOR_EACH(text, named) {
        const char *colon = strchr(*text, ':');
        char *topic = memory_format("%.*s", (int)strcspn(*text, ":"), *text);

        ok = ok && add_topic(set, topic, colon != NULL ? colon + 1 : NULL, leaders, error);
        free(topic);
    }
    return ok;
}

rd_kafka_topic_partition_list_t *partitions_to_list(const json_t *rows, const char *key)
{
    rd_kafka_topic_partition_list_t *list =
        rd_kafka_topic_partition_list_new((int)json_array_size(rows));

    EACH_JSON(row, rows) {
        rd_kafka_topic_partition_t *item = rd_kafka_topic_partition_list_add(
            list, text_at(row, "topic"), (int32_t)number_at(row, "partition"));

        if (key != NULL)
            item->offset = number_at(row, key);
    }
    return list;
}

rd_kafka_topic_partition_list_t *partitions_await(struct rdkafka_client *client,
                                                  group_result_reader *read, struct error *error)
{
    rd_kafka_event_t *event = rdkafka_await(client, error);
    rd_kafka_topic_partition_list_t *list = NULL;
    size_t count;

    if (event == NULL)
        return NULL;

    const rd_kafka_group_result_t **results = read(event, &count);
    const rd_kafka_error_t *failure = count == 1 ? rd_kafka_group_result_error(results[0]) : NULL;

    if (failure != NULL)
        error_describe(
            error, 0, "%s",
            rdkafka_error_text(rd_kafka_error_code(failure), rd_kafka_error_string(failure)));
    else if (count == 1 && rd_kafka_group_result_partitions(results[0]) != NULL)
        list = rd_kafka_topic_partition_list_copy(rd_kafka_group_result_partitions(results[0]));
    else
        list = rd_kafka_topic_partition_list_new(0);
    rd_kafka_event_destroy(event);
    return list;
}

json_t *partitions_committed(struct rdkafka_client *client, const char *group, struct error *error)
{
    rd_kafka_ListConsumerGroupOffsets_t *request =
        rd_kafka_ListConsumerGroupOffsets_new(group, NULL);

    rd_kafka_ListConsumerGroupOffsets(client->handle, &request, 1, client->admin, client->results);
    rd_kafka_ListConsumerGroupOffsets_destroy(request);

    rd_kafka_topic_partition_list_t *list =
        partitions_await(client, rd_kafka_ListConsumerGroupOffsets_result_groups, error);
    json_t *set = json_object();
    bool ok = list != NULL;

    for (int i = 0; ok && i < list->cnt; i++) {
        const rd_kafka_topic_partition_t *item = &list->elems[i];

        if (item->err)
            ok = error_set(error, "%s", rdkafka_error_text(item->err, NULL));
        else if (item->offset >= 0)
            json_object_set_new(partitions_row(set, item->topic, item->partition), "current_offset",
                                json_integer(item->offset));
    }
    if (list != NULL)
        rd_kafka_topic_partition_list_destroy(list);
    if (ok)
        return set;
    error_prefix(error, "cannot read the offsets of group \"%s\"", group);
    json_decref(set);
    return NULL;
}

/* Looks up the partitions in `asked`, stores their offsets in `found`, and empties `asked`. */
static bool ask(struct rdkafka_client *client, json_t *asked, json_t *found, struct error *error)
{
    rd_kafka_topic_partition_list_t *list = partitions_to_list(asked, "offset");
    rd_kafka_resp_err_t code =
        list->cnt > 0 ? rd_kafka_offsets_for_times(client->handle, list, client->timeout_ms) : 0;

    for (int i = 0; !code && i < list->cnt; i++) {
        const rd_kafka_topic_partition_t *item = &list->elems[i];

        code = item->err;
        json_object_set_new(partitions_row(found, item->topic, item->partition), "offset",
                            output_number(item->offset));
    }
    rd_kafka_topic_partition_list_destroy(list);
    json_array_clear(asked);
    return !code || error_set(error, "cannot look up offsets: %s", rdkafka_error_text(code, NULL));
}

bool partitions_look_up(struct rdkafka_client *client, const json_t *leaders, json_t *rows,
                        int64_t time_ms, const char *key, struct error *error)
{
    json_t *found = json_object(), *asked = json_array();
    bool ok = true;

    EACH_JSON(row, rows) {
        const char *topic = text_at(row, "topic");
        int64_t partition = number_at(row, "partition");
        const json_t *leader = json_array_get(json_object_get(leaders, topic), partition);

        if (!ok || leader == NULL || json_integer_value(leader) < 0 ||
            partitions_find(found, topic, partition) != NULL)
            continue;

        json_t *question = partitions_row(found, topic, partition);

        json_object_set_new(question, "offset", json_integer(time_ms));
        json_array_append(asked, question);
        ok = json_array_size(asked) < PARTITIONS_PER_CALL || ask(client, asked, found, error);
    }
    ok = ok && ask(client, asked, found, error);
    EACH_JSON(row, rows) {
        json_t *answer = partitions_find(found, text_at(row, "topic"), number_at(row, "partition"));

        json_object_set(row, key, answer != NULL ? json_object_get(answer, "offset") : json_null());
    }
    json_decref(asked);
    json_decref(found);
    return ok;
}
