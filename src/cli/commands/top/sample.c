/*
 * Asks each broker with DescribeActivity, which is Millrace's own API, and adds their answers up.
 */
#include "millrace/record/batch.h"
#include "top.h"

enum { TIMEOUT_MS = 3000 };

struct sampled_broker {
    int32_t id;
    struct sync_client client;
    json_t *counters; /* as they last were, by name */
    int64_t monotonic_ns;
};

/* The state of adding one broker's answer to the view. */
struct broker_sample {
    struct top_sampler *sampler;
    const struct sampled_broker *broker;
    json_t *view;
    json_t *counters;
    double seconds; /* since its last answer; 0 if there was none */
};

static struct arena *arena_of(const struct broker_sample *sample)
{
    return &sample->sampler->admin->client.arena;
}

/*
 * Records a counter, and returns how much it grew since the broker's last answer. A counter that is
 * new or has fallen is taken to have started from 0.
 */
static int64_t growth(const struct broker_sample *sample, struct slice row, const char *column,
                      int64_t now)
{
    const char *key =
        (const char *)arena_format(arena_of(sample), "%.*s %s", SLICE_PRINT(row), column).data;
    int64_t before = number_at(sample->broker->counters, key);

    json_object_set_new_nocheck(sample->counters, key, json_integer(now));
    if (sample->seconds == 0)
        return 0;
    return now >= before ? now - before : now;
}

static void add(json_t *row, const char *column, int64_t amount)
{
    json_object_set_new(row, column, json_integer(number_at(row, column) + amount));
}

static void add_rate(const struct broker_sample *sample, json_t *row, struct slice key,
                     const char *column, int64_t counter)
{
    int64_t grown = growth(sample, key, column, counter);

    add(row, column, grown > 0 ? (int64_t)((double)grown / sample->seconds + 0.5) : 0);
}

/*
 * Finds or adds the row of a table that `names` identifies, so that all brokers add to the same
 * one. It takes ownership of `names`.
 */
static json_t *find_row(const struct broker_sample *sample, const char *table, json_t *names)
{
    json_t *rows = json_object_get(sample->view, table);
    char *key = json_dumps(names, 0);

    if (json_object_get(rows, key) == NULL)
        json_object_set(rows, key, names);

    json_t *row = json_object_get(rows, key);

    free(key);
    json_decref(names);
    return row;
}

static json_t *name(const struct broker_sample *sample, struct slice text)
{
    return admin_client_json_name(sample->sampler->admin, text);
}

static void add_shard(const struct broker_sample *sample, int index,
                      const struct describe_activity_response_shard *shard)
{
    json_t *row = find_row(sample, "shards",
                           json_pack("{s:i, s:i}", "broker", sample->broker->id, "shard", index));
    struct slice key = arena_format(arena_of(sample), "shard %d", index);

    add_rate(sample, row, key, "cpu_percent", shard->cpu_ns / (10 * NS_PER_MS));
    add_rate(sample, row, key, "requests/s", shard->requests);
    add(row, "connections", shard->connections);
    add(row, "partitions", shard->partitions);
}

static void add_topic(const struct broker_sample *sample,
                      const struct describe_activity_response_topic *topic)
{
    json_t *row =
        find_row(sample, "topics", json_pack("{s:o}", "topic", name(sample, topic->name)));
    struct slice key = arena_format(arena_of(sample), "topic %.*s", SLICE_PRINT(topic->name));

    add(row, "partitions", topic->led_partitions);
    add_rate(sample, row, key, "records/s", topic->produced_records);
    add_rate(sample, row, key, "bytes_in/s", topic->produced_bytes);
    add_rate(sample, row, key, "bytes_out/s", topic->fetched_bytes);
    add(row, "bytes_stored", topic->size_bytes);
}

static void add_group(const struct broker_sample *sample,
                      const struct describe_activity_response_group *group)
{
    json_t *row = find_row(sample, "groups",
                           json_pack("{s:o, s:o}", "group", name(sample, group->name), "topic",
                                     name(sample, group->topic)));

    add(row, "lag", group->lag_records);
    add(row, "lag_seconds", MAX(group->lag_ms / 1000 - number_at(row, "lag_seconds"), 0));
    add(row, "expired_unread", group->expired_records);
}

static void add_client(const struct broker_sample *sample,
                       const struct describe_activity_response_client *client)
{
    json_t *row =
        find_row(sample, "clients",
                 json_pack("{s:o, s:o, s:o}", "client_id", name(sample, client->client_id), "user",
                           name(sample, client->user), "host", name(sample, client->host)));
    struct slice key = arena_format(arena_of(sample), "client %" PRId64, client->serial);

    if (client->software.size > 0)
        json_object_set_new(row, "software", name(sample, client->software));
    if (client->batches > 0 && client->codec >= CODEC_NONE && client->codec <= CODEC_ZSTD)
        json_object_set_new(row, "codec", json_string(batch_codec_name(client->codec)));
    add_rate(sample, row, key, "requests/s", client->requests);
    add_rate(sample, row, key, "bytes_in/s", client->produced_bytes);
    add_rate(sample, row, key, "bytes_out/s", client->fetched_bytes);
    add_rate(sample, row, key, "throttled_ms/s", client->throttled_ms);
    add(row, "batches", growth(sample, key, "batches", client->batches));
    add(row, "bytes", growth(sample, key, "bytes", client->produced_bytes));
    if (number_at(row, "batches") > 0)
        json_object_set_new(row, "batch_bytes",
                            json_integer(number_at(row, "bytes") / number_at(row, "batches")));
}

static struct sampled_broker *find_broker(struct top_sampler *sampler, int32_t id)
{
    const struct client_context *context = &sampler->admin->client.context;

    VECTOR_EACH(broker, &sampler->brokers)
        if ((*broker)->id == id)
            return *broker;

    struct sampled_broker *broker = NEW(struct sampled_broker);

    broker->id = id;
    sync_client_init(&broker->client,
                     (struct client_context){.loop = context->loop,
                                             .timeout_ms = TIMEOUT_MS,
                                             .credentials = context->credentials,
                                             .client_id = context->client_id},
                     NULL);
    VECTOR_PUSH(&sampler->brokers, broker);
    return broker;
}

static bool read_broker(struct top_sampler *sampler, const struct metadata_response_broker *listed,
                        json_t *view, struct error *error)
{
    struct sampled_broker *broker = find_broker(sampler, listed->node_id);
    struct describe_activity_response answer;
    struct remote remote;

    arena_free(&broker->client.arena);
    if (!sync_client_resolve(&broker->client, listed->host, listed->port, &remote, error) ||
        !sync_client_request(&broker->client, &remote, API_DESCRIBE_ACTIVITY,
                             &(struct describe_activity_request){.with_clients = true}, &answer,
                             error) ||
        !sync_client_check_code(&broker->client, answer.error_code, (struct slice){0}, error))
        return error_wrap(error, "broker %d", broker->id);

    int64_t passed_ns =
        broker->counters != NULL ? MAX(answer.monotonic_ns - broker->monotonic_ns, 0) : 0;
    struct broker_sample sample = {.sampler = sampler,
                                   .broker = broker,
                                   .view = view,
                                   .counters = json_object(),
                                   .seconds = (double)passed_ns / 1e9};

    VECTOR_EACH(shard, &answer.shards)
        add_shard(&sample, (int)(shard - answer.shards.items), shard);
    VECTOR_EACH(topic, &answer.topics)
        add_topic(&sample, topic);
    VECTOR_EACH(group, &answer.groups)
        add_group(&sample, group);
    VECTOR_EACH(client, &answer.clients)
        add_client(&sample, client);
    json_decref(broker->counters);
    broker->counters = sample.counters;
    broker->monotonic_ns = answer.monotonic_ns;
    return true;
}

/*
 * Turns a table into an array, sorted by the sum of two columns with the greatest first, and then
 * by name. It removes the columns that were only for computing others.
 */
static void rank(json_t *view, const char *table, const char *first, const char *second)
{
    json_t *rows = json_array(), *row;
    const char *key;

    json_object_foreach(json_object_get(view, table), key, row) {
        add(row, "rank", -number_at(row, first) - number_at(row, second));
        json_object_set_new(row, "key", json_string(key));
        json_array_append(rows, row);
    }
    output_sort(rows, "rank", "key");
    EACH_JSON(ranked, rows)
        for (const char *const *scratch = (const char *[]){"rank", "key", "batches", "bytes", NULL};
             *scratch != NULL; scratch++)
            json_object_del(ranked, *scratch);
    json_object_set_new(view, table, rows);
}

json_t *top_sample(struct top_sampler *sampler)
{
    json_t *view = json_pack("{s:{}, s:{}, s:{}, s:{}, s:[]}", "shards", "topics", "groups",
                             "clients", "problems");
    json_t *problems = json_object_get(view, "problems");
    struct metadata_response cluster;
    struct error error;

    arena_free(&sampler->admin->client.arena);
    if (!admin_client_connect(sampler->admin, &cluster, &error)) {
        json_array_append_new(problems, output_name(error.text));
        cluster.brokers.count = 0;
    }
    VECTOR_EACH(broker, &cluster.brokers)
        if (!read_broker(sampler, broker, view, &error))
            json_array_append_new(problems, output_name(error.text));
    rank(view, "shards", "cpu_percent", "");
    rank(view, "topics", "bytes_in/s", "bytes_out/s");
    rank(view, "groups", "lag", "");
    rank(view, "clients", "bytes_in/s", "bytes_out/s");
    return view;
}

void top_sampler_free(struct top_sampler *sampler)
{
    VECTOR_EACH(broker, &sampler->brokers) {
        sync_client_free(&(*broker)->client);
        json_decref((*broker)->counters);
        free(*broker);
    }
    VECTOR_FREE(&sampler->brokers);
}
