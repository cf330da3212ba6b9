/*
 * Describes what a run measures: the brokers, the topic as they report it, and the generator's
 * host. A broker that refuses to say something does not stop the run.
 */
#include "bench.h"

#include <sched.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

enum { CONFIG_RESOURCE_TOPIC = 2 };

/*
 * Apache Kafka never tells a client its version. It does tell the highest metadata.version that it
 * supports, and each minor release has raised that.
 */
static const struct {
    int highest_level;
    const char *release;
} kafka_releases[] = {
    {7, "3.3"},  {8, "3.4"},  {11, "3.5"}, {14, "3.6"}, {19, "3.7"}, {20, "3.8"},
    {21, "3.9"}, {25, "4.0"}, {27, "4.1"}, {29, "4.2"}, {30, "4.3"}, {33, "4.4"},
};

/* The topic settings that bear on a result, beside those that --topic-config names. */
static const char *const recorded_configs[] = {
    "durability",       "flush.messages", "flush.ms",      "min.insync.replicas",
    "compression.type", "cleanup.policy", "segment.bytes", "retention.bytes",
};

static json_t *name_of(struct sync_client *client, struct slice text)
{
    return output_name(text.data != NULL ? (char *)arena_copy(&client->arena, text).data : NULL);
}

bool bench_ask_activity(struct sync_client *client, const struct remote *broker,
                        struct describe_activity_response *response, struct error *error)
{
    struct describe_activity_request request = {0};

    return sync_client_request(client, broker, API_DESCRIBE_ACTIVITY, &request, response, error) &&
           sync_client_check_code(client, response->error_code, (struct slice){0}, error);
}

static void name_millrace(json_t *broker, const struct client_topic *topic,
                          struct sync_client *client)
{
    struct describe_activity_response activity;
    struct error ignored;

    json_object_set_new(broker, "name", json_string("Millrace"));
    if (!bench_ask_activity(client, &topic->bootstrap, &activity, &ignored))
        return;
    json_object_set_new(broker, "version", name_of(client, activity.version));
    json_object_set_new(broker, "shards", json_integer((json_int_t)activity.shards.count));
}

static void name_kafka(json_t *broker, int level)
{
    size_t count = COUNT_OF(kafka_releases);
    size_t found = FIRST_WHERE(i, count, kafka_releases[i].highest_level >= level);

    json_object_set_new(broker, "name", json_string("Apache Kafka"));
    json_object_set_new(broker, "version",
                        found < count
                            ? json_sprintf("%s.x", kafka_releases[found].release)
                            : json_sprintf("after %s", kafka_releases[count - 1].release));
    json_object_set_new(broker, "inferred_from",
                        json_sprintf("its highest metadata.version, %d", level));
}

static void name_broker(json_t *broker, const struct client_topic *topic,
                        struct sync_client *client)
{
    struct api_versions_request request = {.client_software_name = slice_of_text("millrace-bench"),
                                           .client_software_version =
                                               slice_of_text(MILLRACE_VERSION)};
    struct api_versions_response response;
    struct error ignored;

    if (!sync_client_request(client, &topic->bootstrap, API_API_VERSIONS, &request, &response,
                             &ignored))
        return;
    VECTOR_EACH(api, &response.api_keys) {
        if (api->api_key == API_DESCRIBE_ACTIVITY) {
            name_millrace(broker, topic, client);
            return;
        }
    }
    VECTOR_EACH(feature, &response.supported_features)
        if (slice_equal(feature->name, slice_of_text("metadata.version")))
            name_kafka(broker, feature->max_version);
}

static json_t *describe_broker(const struct client_topic *topic, struct sync_client *client)
{
    const struct client_config *security = client->context.credentials->config;
    json_t *addresses = json_array();

    VECTOR_EACH(remote, &topic->brokers)
        json_array_append_new(addresses, json_string(address_format(remote->address).text));

    json_t *broker =
        json_pack("{sn sn sn sn sI so so}", "name", "version", "inferred_from", "shards", "count",
                  (json_int_t)topic->brokers.count, "addresses", addresses, "security_protocol",
                  json_sprintf("%s%s", security->mechanism != MECHANISM_NONE ? "SASL_" : "",
                               security->uses_tls ? "SSL" : "PLAINTEXT"));

    name_broker(broker, topic, client);
    return broker;
}

static bool is_recorded(const struct load_plan *plan, struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(recorded_configs); i++)
        if (slice_equal(name, slice_of_text(recorded_configs[i])))
            return true;
    for (size_t i = 0; i < plan->setting_count; i++)
        if (slice_equal(name, plan->settings[i].name))
            return true;
    return false;
}

static json_t *describe_configs(const struct load_plan *plan, const struct client_topic *topic,
                                struct sync_client *client)
{
    struct describe_configs_request_resource resource = {.resource_type = CONFIG_RESOURCE_TOPIC,
                                                         .resource_name = topic->name};
    struct describe_configs_request request = {.resources = {&resource, 1}};
    struct describe_configs_response response;
    struct error ignored;
    json_t *configs = json_object();

    /* A leader is sure to know a topic that has only just been created. */
    if (!sync_client_request(client, &topic->leaders.items[0].remote, API_DESCRIBE_CONFIGS,
                             &request, &response, &ignored))
        return configs;
    VECTOR_EACH(result, &response.results)
        VECTOR_EACH(config, &result->configs)
            if (is_recorded(plan, config->name))
                json_object_setn_new(configs, (const char *)config->name.data, config->name.size,
                                     name_of(client, config->value));
    return configs;
}

/* Only Millrace's and Apache Kafka's settings are understood. Other brokers may ignore Kafka's. */
static json_t *describe_durability(const json_t *configs, bool is_known_broker)
{
    const char *name = text_at(configs, "durability") != NULL ? "durability" : "flush.messages";
    const char *value = text_at(configs, name);

    if (value == NULL)
        return json_pack("{sn sn}", "flushes_before_ack", "setting");

    bool flushes = strcmp(value, "sync") == 0 || strcmp(value, "1") == 0;

    if (text_at(configs, "durability") == NULL &&
        strcmp(text_at(configs, "flush.ms") ?: "", "0") == 0)
        return json_pack("{so ss}", "flushes_before_ack",
                         is_known_broker ? json_true() : json_null(), "setting", "flush.ms=0");
    return json_pack("{so so}", "flushes_before_ack",
                     is_known_broker ? json_boolean(flushes) : json_null(), "setting",
                     json_sprintf("%s=%s", name, value));
}

static json_t *describe_topic(const struct load_plan *plan, const struct client_topic *topic,
                              struct sync_client *client, bool is_known_broker)
{
    json_t *configs = describe_configs(plan, topic, client);
    int64_t replicas = INT64_MAX, in_sync = INT64_MAX, min_insync;
    struct error ignored;

    VECTOR_EACH(partition, &topic->partitions) {
        replicas = MIN(replicas, (int64_t)partition->replica_count);
        in_sync = MIN(in_sync, (int64_t)partition->in_sync_count);
    }
    if (!options_parse_number(text_at(configs, "min.insync.replicas") ?: "", 1, INT32_MAX,
                              &min_insync, &ignored))
        min_insync = -1;
    return json_pack("{sI sI so so so}", "replicas", (json_int_t)replicas, "in_sync_replicas",
                     (json_int_t)in_sync, "min_insync_replicas", output_number(min_insync),
                     "durability", describe_durability(configs, is_known_broker), "configs",
                     configs);
}

static json_t *describe_cpu(void)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[256], model[sizeof(line)];
    bool is_found = false;

    if (file == NULL)
        return json_null();
    while (!is_found && fgets(line, sizeof(line), file) != NULL)
        is_found = sscanf(line, "model name : %255[^\n]", model) == 1;
    fclose(file);
    return output_name(is_found ? model : NULL);
}

static json_t *describe_host(void)
{
    struct utsname system;
    cpu_set_t cpus;

    CHECK(uname(&system) == 0);
    return json_pack(
        "{so so so sI so}", "name", output_name(system.nodename), "cpu", describe_cpu(), "cpus",
        output_number(sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : -1),
        "memory_bytes", (json_int_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), "kernel",
        output_name(system.release));
}

json_t *bench_describe_setup(const struct bench_options *options, const struct client_topic *topic,
                             struct sync_client *client)
{
    json_t *broker = describe_broker(topic, client);
    json_t *settings =
        describe_topic(&options->plan, topic, client, text_at(broker, "name") != NULL);
    char date[sizeof("2000-01-01T00:00:00Z")];
    time_t now = time(NULL);
    struct tm parts;

    arena_free(&client->arena);
    CHECK(strftime(date, sizeof(date), "%FT%TZ", gmtime_r(&now, &parts)) > 0);
    return json_pack("{ss so so so}", "date", date, "host", describe_host(), "broker", broker,
                     "topic_settings", settings);
}
