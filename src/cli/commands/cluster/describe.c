/*
 * Shows the cluster. Each broker is asked for its own problems and for the log end offsets of its
 * replicas, from which the followers' lag is computed.
 */
#include "cluster.h"
#include "millrace/record/batch.h"

struct cluster_report {
    struct cluster_snapshot *snapshot;
    json_t *brokers; /* rows, by id */
    json_t *ends;    /* log end offsets, by "topic partition broker" */
    json_t *partitions;
    json_t *refusing; /* the brokers that take no writes or do not answer, by id */
};

static const char *id_key(const struct cluster_report *report, int32_t id)
{
    return (const char *)arena_format(&report->snapshot->admin->client.arena, "%d", id).data;
}

static const char *end_key(const struct cluster_report *report, struct slice topic,
                           int32_t partition, int32_t id)
{
    return (const char *)arena_format(&report->snapshot->admin->client.arena, "%.*s %d %d",
                                      (int)topic.size, topic.data, partition, id)
        .data;
}

static json_t *text_of(const struct cluster_report *report, struct slice text)
{
    return output_name((const char *)arena_copy(&report->snapshot->admin->client.arena, text).data);
}

/*
 * Finds or adds a broker's row. It starts as "down", since such a broker appears only in the lists
 * of replicas.
 */
static json_t *broker_row(const struct cluster_report *report, int32_t id)
{
    const char *key = id_key(report, id);

    if (json_object_get(report->brokers, key) == NULL)
        json_object_set_new(report->brokers, key,
                            json_pack("{s:i,s:n,s:n,s:s,s:b,s:i,s:i,s:i,s:i,s:[]}", "broker", id,
                                      "address", "rack", "state", "down", "controller",
                                      id == report->snapshot->metadata.controller_id, "leaders", 0,
                                      "replicas", 0, "in_sync", 0, "lag", 0, "problems"));
    return json_object_get(report->brokers, key);
}

static void add_to(json_t *row, const char *key, int64_t amount)
{
    json_object_set_new(row, key, json_integer(wrapping_add(number_at(row, key), amount)));
}

static struct list_offsets_request request_ends(struct cluster_snapshot *snapshot, int32_t id)
{
    struct arena *arena = &snapshot->admin->client.arena;
    struct list_offsets_request request = {
        .replica_id = ANY_REPLICA,
        .topics = list_offsets_request_topic_array_create(arena, snapshot->metadata.topics.count)};

    request.topics.count = 0;
    VECTOR_EACH(topic, &snapshot->metadata.topics) {
        struct list_offsets_request_partition_array held =
            list_offsets_request_partition_array_create(arena, topic->partitions.count);

        held.count = 0;
        VECTOR_EACH(partition, &topic->partitions) {
            if (!ids_contain(&partition->replica_nodes, id))
                continue;
            held.items[held.count].partition_index = partition->partition_index;
            held.items[held.count++].timestamp = OFFSET_LATEST;
        }
        if (held.count > 0)
            request.topics.items[request.topics.count++] =
                (struct list_offsets_request_topic){.name = topic->name, .partitions = held};
    }
    return request;
}

/* Asks the broker itself, since one that has lost etcd has no other way to say so. */
static bool find_problems(const struct cluster_report *report, int32_t id, struct slice host,
                          int32_t port, struct remote *remote, struct error *error)
{
    struct sync_client *client = &report->snapshot->admin->client;
    struct describe_cluster_response response;

    if (!cluster_snapshot_ask_broker(report->snapshot, host, port, remote, &response, error))
        return false;
    if (response.refuses_writes)
        json_object_set_new(report->refusing, id_key(report, id), json_true());

    char *lines = (char *)arena_copy(&client->arena, response.problems).data, *line;

    while ((line = strsep(&lines, "\n")) != NULL)
        if (line[0] != '\0')
            json_array_append_new(json_object_get(broker_row(report, id), "problems"),
                                  output_name(line));
    return true;
}

static bool find_ends(const struct cluster_report *report,
                      const struct metadata_response_broker *broker, const struct remote *remote,
                      struct error *error)
{
    struct list_offsets_request request = request_ends(report->snapshot, broker->node_id);
    struct list_offsets_response response;

    if (!sync_client_request(&report->snapshot->admin->client, remote, API_LIST_OFFSETS, &request,
                             &response, error))
        return false;
    VECTOR_EACH(topic, &response.topics)
        VECTOR_EACH(answer, &topic->partitions)
            if (answer->error_code == KAFKA_NONE && answer->offset >= 0)
                json_object_set_new_nocheck(
                    report->ends,
                    end_key(report, topic->name, answer->partition_index, broker->node_id),
                    json_integer(answer->offset));
    return true;
}

static void visit_broker(const struct cluster_report *report,
                         const struct metadata_response_broker *broker)
{
    json_t *row = broker_row(report, broker->node_id);
    struct slice address = arena_format(&report->snapshot->admin->client.arena, "%.*s:%d",
                                        (int)broker->host.size, broker->host.data, broker->port);
    const char *state = broker->is_leaving ? "leaving" : "up";
    struct remote remote;
    struct error error;

    if (!find_problems(report, broker->node_id, broker->host, broker->port, &remote, &error) ||
        !find_ends(report, broker, &remote, &error)) {
        output_note("broker %d: %s", broker->node_id, error.text);
        state = "unreachable";
        json_object_set_new(report->refusing, id_key(report, broker->node_id), json_true());
    } else if (json_array_size(json_object_get(row, "problems")) > 0) {
        state = "sick";
    }
    json_object_set_new(row, "address", text_of(report, address));
    json_object_set_new(row, "rack",
                        broker->rack.data != NULL ? text_of(report, broker->rack) : json_null());
    json_object_set_new(row, "state", json_string(state));
}

/*
 * Metadata leaves out fenced brokers, which the cluster counts as down. One may still be running,
 * and able to say what is wrong.
 */
static void visit_fenced_brokers(const struct cluster_report *report)
{
    struct client_context *context = &report->snapshot->admin->client.context;
    int64_t timeout_ms = context->timeout_ms;
    struct remote remote;
    struct error ignored;

    context->timeout_ms = FENCED_TIMEOUT_MS;
    VECTOR_EACH(broker, &report->snapshot->registered.brokers)
        if (broker->is_fenced)
            (void)find_problems(report, broker->broker_id, broker->host, broker->port, &remote,
                                &ignored);
    context->timeout_ms = timeout_ms;
}

/* Brokers are asked one after another, so a follower may seem to be ahead. That is no lag. */
static json_t *lag_of(const struct cluster_report *report, struct slice topic,
                      const struct metadata_response_partition *partition, int32_t id)
{
    int32_t index = partition->partition_index;
    json_t *own = json_object_get(report->ends, end_key(report, topic, index, id));
    json_t *goal =
        json_object_get(report->ends, end_key(report, topic, index, partition->leader_id));

    if (own == NULL || goal == NULL)
        return json_null();
    return json_integer(MAX(json_integer_value(goal) - json_integer_value(own), 0));
}

static json_t *tally_replicas(const struct cluster_report *report, struct slice topic,
                              const struct metadata_response_partition *partition)
{
    json_t *lags = json_object();

    VECTOR_EACH(id, &partition->replica_nodes) {
        json_t *row = broker_row(report, *id), *lag = lag_of(report, topic, partition, *id);

        add_to(row, "leaders", *id == partition->leader_id);
        add_to(row, "replicas", 1);
        add_to(row, "in_sync", ids_contain(&partition->isr_nodes, *id));
        if (json_is_null(lag))
            json_object_set(row, "lag", lag);
        else if (!json_is_null(json_object_get(row, "lag")))
            add_to(row, "lag", json_integer_value(lag));
        json_object_set_new(lags, id_key(report, *id), lag);
    }
    return lags;
}

static bool has_refusing_replica(const struct cluster_report *report,
                                 const struct metadata_response_partition *partition)
{
    VECTOR_EACH(id, &partition->replica_nodes)
        if (json_object_get(report->refusing, id_key(report, *id)) != NULL)
            return true;
    return false;
}

static void visit_topic(const struct cluster_report *report,
                        const struct metadata_response_topic *topic,
                        const struct cluster_options *options)
{
    bool named = options->topic != NULL && slice_equal(topic->name, slice_of_text(options->topic));

    VECTOR_EACH(partition, &topic->partitions) {
        json_t *lags = tally_replicas(report, topic->name, partition);
        bool is_unhealthy = partition->leader_id < 0 ||
                            partition->isr_nodes.count < partition->replica_nodes.count ||
                            has_refusing_replica(report, partition);

        if (options->topic != NULL ? named : options->partitions || is_unhealthy)
            json_array_append_new(report->partitions,
                                  json_pack("{s:o,s:i,s:o,s:o,s:o,s:O}", "topic",
                                            text_of(report, topic->name), "partition",
                                            partition->partition_index, "leader",
                                            output_number(partition->leader_id), "replicas",
                                            ids_to_json(&partition->replica_nodes), "isr",
                                            ids_to_json(&partition->isr_nodes), "lag", lags));
        json_decref(lags);
    }
}

static void print_problems(const json_t *brokers)
{
    bool any = false;

    EACH_JSON(row, brokers) {
        EACH_JSON(problem, json_object_get(row, "problems")) {
            output_line("Broker %" PRId64 ": %s", number_at(row, "broker"),
                        json_string_value(problem));
            any = true;
        }
    }
    if (any)
        putchar('\n');
}

static void print_report(const struct cluster_report *report, bool as_json)
{
    json_t *brokers = json_array(), *row;
    const char *key;

    json_object_foreach(report->brokers, key, row)
        json_array_append(brokers, row);
    output_sort(brokers, "broker", NULL);
    output_sort(report->partitions, "topic", "partition");

    json_t *whole = json_pack("{s:o,s:o,s:O}", "cluster_id",
                              text_of(report, report->snapshot->metadata.cluster_id), "brokers",
                              brokers, "partitions", report->partitions);

    if (as_json) {
        output_json(whole);
    } else {
        output_table(brokers, "broker address rack state controller leaders replicas in_sync lag");
        putchar('\n');
        print_problems(brokers);
        if (json_array_size(report->partitions) > 0)
            output_table(report->partitions, "topic partition leader replicas isr lag");
        else
            puts("Every partition has a leader, and all of its replicas in sync.");
    }
    json_decref(whole);
}

bool cluster_describe(struct cluster_snapshot *snapshot, const struct cluster_options *options,
                      struct error *error)
{
    struct cluster_report report = {.snapshot = snapshot,
                                    .brokers = json_object(),
                                    .ends = json_object(),
                                    .partitions = json_array(),
                                    .refusing = json_object()};

    visit_fenced_brokers(&report);
    VECTOR_EACH(broker, &snapshot->metadata.brokers)
        visit_broker(&report, broker);
    VECTOR_EACH(topic, &snapshot->metadata.topics)
        visit_topic(&report, topic, options);

    bool ok = options->topic == NULL || json_array_size(report.partitions) > 0 ||
              error_set(error, "topic \"%s\" does not exist", options->topic);

    if (ok)
        print_report(&report, options->common.json);
    json_decref(report.brokers);
    json_decref(report.ends);
    json_decref(report.refusing);
    json_decref(report.partitions);
    return ok;
}
