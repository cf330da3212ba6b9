/* Creates, grows and deletes topics. */
#include "topics.h"

#include <unistd.h>

enum { PAUSE_US = 20000, MAX_PAUSES = 150 };

typedef VECTOR(int32_t) broker_vector;
typedef const rd_kafka_topic_result_t **result_reader(const rd_kafka_event_t *event, size_t *count);

/* What differs among the three operations, once their request has been sent. */
struct topic_operation {
    const char *verb, *past, *result;
    result_reader *read;
    rd_kafka_resp_err_t tolerated; /* the error that --if-exists or --if-not-exists ignores */
    /*
     * The change shows once a topic has this many partitions. With 0, it shows once the topic is
     * gone.
     */
    size_t least_partitions;
};

json_t *topics_parse_assignment(const char *text, struct error *error)
{
    json_t *partitions = tool_split(text, ',');
    bool ok = true;

    EACH_JSON(partition, partitions) {
        json_t *brokers = tool_split(json_string_value(partition), ':');
        int64_t id = 0;

        EACH_JSON(broker, brokers) {
            ok = ok && options_parse_number(json_string_value(broker), 0, INT32_MAX, &id, error);
            json_array_set_new(brokers, broker_index, json_integer(id));
        }
        json_array_set_new(partitions, partition_index, brokers);
    }
    if (!ok)
        json_decref(partitions);
    return ok ? partitions : NULL;
}

static void fill_brokers(broker_vector *ids, const json_t *brokers)
{
    ids->count = 0;
    EACH_JSON(broker, brokers)
        VECTOR_PUSH(ids, (int32_t)json_integer_value(broker));
}

/*
 * A broker of Apache Kafka learns of a change a moment after the controller has accepted it. This
 * waits up to a few seconds for that, so that a script's next command sees the change.
 */
static void wait_until_shown(struct rdkafka_client *client, const json_t *rows,
                             const struct topic_operation *change)
{
    struct error ignored;

    for (int pauses = 0; pauses < MAX_PAUSES; pauses++) {
        json_t *topics = rdkafka_fetch_leaders(client, &ignored);
        bool shown = true;

        if (topics == NULL)
            return;
        EACH_JSON(row, rows) {
            size_t count = json_array_size(json_object_get(topics, text_at(row, "topic")));

            shown &= change->least_partitions > 0 ? count >= change->least_partitions : count == 0;
        }
        json_decref(topics);
        if (shown)
            return;
        usleep(PAUSE_US);
    }
}

static bool finish(struct rdkafka_client *client, const struct topics_options *options,
                   const struct topic_operation *change, struct error *error)
{
    rd_kafka_event_t *event = rdkafka_await(client, error);
    size_t count;

    if (event == NULL)
        return error_wrap(error, "cannot %s \"%s\"", change->verb, options->topic);

    const rd_kafka_topic_result_t **results = change->read(event, &count);
    json_t *rows = json_array();

    for (size_t i = 0; i < count; i++) {
        rd_kafka_resp_err_t code = rd_kafka_topic_result_error(results[i]);
        const char *name = rd_kafka_topic_result_name(results[i]);

        if (!code)
            json_array_append_new(rows, json_pack("{s:o, s:s}", "topic", output_name(name),
                                                  "result", change->result));
        else if (code != change->tolerated || !(options->if_exists || options->if_not_exists))
            output_problem(
                "cannot %s \"%s\": %s", change->verb, name,
                rdkafka_error_text(code, rd_kafka_topic_result_error_string(results[i])));
    }
    rd_kafka_event_destroy(event);
    wait_until_shown(client, rows, change);
    if (options->common.json)
        output_json(rows);
    else
        EACH_JSON(row, rows)
            output_line("%s %s.", change->past, text_at(row, "topic"));
    json_decref(rows);
    return true;
}

static rd_kafka_NewTopic_t *new_topic(const struct topics_options *options, struct error *error)
{
    json_t *assignment = topics_parse_assignment(options->assignment, error);
    /* -1 leaves the number to the broker. */
    int64_t assigned = options->assignment != NULL ? (int64_t)json_array_size(assignment) : -1;
    int64_t partitions = options->partitions.given ? options->partitions.value : assigned;
    broker_vector ids = {0};
    rd_kafka_NewTopic_t *topic = rd_kafka_NewTopic_new(
        options->topic, partitions,
        options->replication_factor.given ? options->replication_factor.value : -1, error->text,
        sizeof(error->text));

    EACH_JSON(brokers, assignment) {
        fill_brokers(&ids, brokers);
        if (topic != NULL &&
            rd_kafka_NewTopic_set_replica_assignment(topic, brokers_index, ids.items, ids.count,
                                                     error->text, sizeof(error->text))) {
            rd_kafka_NewTopic_destroy(topic);
            topic = NULL;
        }
    }
    VECTOR_FREE(&ids);
    json_decref(assignment);
    return topic;
}

bool topics_run_create(struct rdkafka_client *client, const struct topics_options *options,
                       struct error *error)
{
    static const struct topic_operation change = {.verb = "create topic",
                                                  .past = "Created topic",
                                                  .result = "created",
                                                  .read = rd_kafka_CreateTopics_result_topics,
                                                  .tolerated =
                                                      RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS,
                                                  .least_partitions = 1};
    rd_kafka_NewTopic_t *topic = new_topic(options, error);
    json_t *settings, *value;
    const char *name;

    if (topic == NULL)
        return false;
    settings = json_object();
    CHECK(tool_read_properties(settings, NULL, &options->settings, error));
    json_object_foreach(settings, name, value)
        rd_kafka_NewTopic_set_config(topic, name, json_string_value(value));
    json_decref(settings);
    rd_kafka_CreateTopics(client->handle, &topic, 1, client->admin, client->results);
    rd_kafka_NewTopic_destroy(topic);
    return finish(client, options, &change, error);
}

/* The assignment lists the old partitions too, and the request takes only the new. */
static bool assign_new(rd_kafka_NewPartitions_t *growth, const json_t *assignment, size_t old_count,
                       struct error *error)
{
    broker_vector ids = {0};
    bool ok = true;

    for (size_t i = old_count; ok && i < json_array_size(assignment); i++) {
        fill_brokers(&ids, json_array_get(assignment, i));
        ok = !rd_kafka_NewPartitions_set_replica_assignment(
            growth, i - old_count, ids.items, ids.count, error->text, sizeof(error->text));
    }
    VECTOR_FREE(&ids);
    return ok;
}

bool topics_run_alter(struct rdkafka_client *client, const struct topics_options *options,
                      const json_t *names, struct error *error)
{
    const struct topic_operation change = {.verb = "add partitions to",
                                           .past = "Added partitions to topic",
                                           .result = "altered",
                                           .read = rd_kafka_CreatePartitions_result_topics,
                                           .tolerated = RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART,
                                           .least_partitions = options->partitions.value};
    size_t count = json_array_size(names);
    rd_kafka_NewPartitions_t **growths = NEW_ARRAY(rd_kafka_NewPartitions_t *, count);
    json_t *assignment = topics_parse_assignment(options->assignment, error);
    json_t *topics = rdkafka_fetch_leaders(client, error);
    bool ok = topics != NULL;

    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(names, i));

        growths[i] = rd_kafka_NewPartitions_new(name, options->partitions.value, NULL, 0);
        CHECK(growths[i] != NULL);
        ok = ok && assign_new(growths[i], assignment,
                              json_array_size(json_object_get(topics, name)), error);
    }
    if (ok)
        rd_kafka_CreatePartitions(client->handle, growths, count, client->admin, client->results);
    rd_kafka_NewPartitions_destroy_array(growths, count);
    free(growths);
    json_decref(assignment);
    json_decref(topics);
    return ok && finish(client, options, &change, error);
}

bool topics_run_delete(struct rdkafka_client *client, const struct topics_options *options,
                       const json_t *names, struct error *error)
{
    static const struct topic_operation change = {.verb = "delete topic",
                                                  .past = "Deleted topic",
                                                  .result = "deleted",
                                                  .read = rd_kafka_DeleteTopics_result_topics,
                                                  .tolerated =
                                                      RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART};
    size_t count = json_array_size(names);
    rd_kafka_DeleteTopic_t **topics = NEW_ARRAY(rd_kafka_DeleteTopic_t *, count);

    EACH_JSON(name, names)
        topics[name_index] = rd_kafka_DeleteTopic_new(json_string_value(name));
    rd_kafka_DeleteTopics(client->handle, topics, count, client->admin, client->results);
    rd_kafka_DeleteTopic_destroy_array(topics, count);
    free(topics);
    return finish(client, options, &change, error);
}
