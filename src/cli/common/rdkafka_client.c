/*
 * librdkafka retries a connection for ever and reports each failure through a callback. This file
 * turns that into one clear error within a few seconds.
 */
#include "rdkafka_client.h"

enum {
    DEFAULT_TIMEOUT_MS = 30000,
    FIRST_CONNECT_WAIT_MS = 1500,  /* long enough to try each address of a host */
    SECOND_CONNECT_WAIT_MS = 6500, /* follows only if no connection was refused */
    POLL_MS = 100,
};

/* This is a property of Java's clients. librdkafka lacks it, so it is applied here. */
static const char timeout_property[] = "default.api.timeout.ms";

static void on_error(rd_kafka_t *handle, int code, const char *reason, void *opaque)
{
    struct rdkafka_client *client = opaque;

    (void)handle;
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        client->all_down = true;
        return;
    }

    /* The text from "(after" on describes only librdkafka's internal states. */
    const char *end = strstr(reason, " (after ") ?: strchr(reason, '\0');

    snprintf(client->last_failure, sizeof(client->last_failure), "%.*s", (int)(end - reason),
             reason);
    if (client->reached)
        output_note("warning: %s", client->last_failure);
}

static bool configure(struct rdkafka_client *client, rd_kafka_conf_t *conf, json_t *properties,
                      struct error *error)
{
    int64_t timeout_ms = DEFAULT_TIMEOUT_MS;
    char reason[512];
    const char *name;
    json_t *value;

    json_object_foreach(properties, name, value) {
        const char *text = json_string_value(value);
        bool ok =
            strcmp(name, timeout_property) == 0
                ? options_parse_number(text, 1, 3600000, &timeout_ms, error)
                : rd_kafka_conf_set(conf, name, text, reason, sizeof(reason)) == RD_KAFKA_CONF_OK ||
                      error_set(error, "%s", reason);

        if (!ok)
            return error_wrap(error, "client property %s", name);
    }
    client->timeout_ms = (int)timeout_ms;
    rd_kafka_conf_set_opaque(conf, client);
    rd_kafka_conf_set_error_cb(conf, on_error);
    /* The library's log repeats what on_error is told. */
    if (text_at(properties, "debug") == NULL)
        rd_kafka_conf_set_log_cb(conf, NULL);
    return true;
}

static bool answers_within(struct rdkafka_client *client, int timeout_ms)
{
    const rd_kafka_metadata_t *metadata;

    client->reached = !rd_kafka_metadata(client->handle, 0, NULL, &metadata, timeout_ms);
    if (client->reached)
        rd_kafka_metadata_destroy(metadata);
    return client->reached;
}

static bool reach(struct rdkafka_client *client, const char *servers, struct error *error)
{
    bool reached = answers_within(client, FIRST_CONNECT_WAIT_MS);

    if (!reached)
        rd_kafka_poll(client->handle, 0);
    if (!reached && !client->all_down)
        reached = answers_within(client, SECOND_CONNECT_WAIT_MS);
    /*
     * Errors that are still queued are from addresses that were tried on the way. Clearing
     * `reached` for this poll keeps on_error from warning of them.
     */
    client->reached = false;
    rd_kafka_poll(client->handle, 0);
    client->reached = reached;

    const char *cause = strstr(client->last_failure, "/bootstrap: ");

    cause = cause != NULL ? cause + strlen("/bootstrap: ") : client->last_failure;
    return reached || error_set(error, "cannot reach a broker at %s: %s", servers,
                                *cause != '\0' ? cause : "nothing answered in time");
}

/* librdkafka would truncate a port that is out of range, and connect to some other one. */
static bool check_ports(const char *servers, struct error *error)
{
    json_t *addresses = tool_split(servers, ',');
    int64_t port;
    bool ok = true;

    EACH_JSON(address, addresses) {
        const char *colon = strrchr(json_string_value(address), ':');

        if (ok && colon != NULL && strpbrk(colon, "]/") == NULL)
            ok = options_parse_number(colon + 1, 1, UINT16_MAX, &port, error) ||
                 error_wrap(error, "the port of %s", json_string_value(address));
    }
    json_decref(addresses);
    return ok;
}

bool rdkafka_open(struct rdkafka_client *client, rd_kafka_type_t type, rd_kafka_conf_t *conf,
                  json_t *properties, struct error *error)
{
    char reason[512];

    client_properties_default(properties, "bootstrap.servers", "localhost:9092");
    client_properties_default(properties, "client.id", "millrace");
    client_properties_default(properties, "socket.nagle.disable", "true");
    client_properties_default(properties, "reconnect.backoff.ms", "50");
    client_properties_default(properties, "isolation.level", "read_uncommitted");

    const char *servers = text_at(properties, "bootstrap.servers");

    if (check_ports(servers, error) && configure(client, conf, properties, error)) {
        client->handle = rd_kafka_new(type, conf, reason, sizeof(reason));
        if (client->handle == NULL)
            error_describe(error, 0, "client properties: %s", reason);
    }
    if (client->handle == NULL) {
        rd_kafka_conf_destroy(conf);
        return false;
    }
    return reach(client, servers, error);
}

bool rdkafka_open_admin(struct rdkafka_client *client, const struct common_options *options,
                        struct error *error)
{
    json_t *properties = json_pack("{s:s}", "allow.auto.create.topics", "false");
    bool ok = client_properties_read(properties, options, error);

    if (ok && text_at(properties, "request.timeout.ms") != NULL)
        client_properties_default(properties, timeout_property,
                                  text_at(properties, "request.timeout.ms"));
    ok = ok && rdkafka_open(client, RD_KAFKA_PRODUCER, rd_kafka_conf_new(), properties, error);
    json_decref(properties);
    if (!ok)
        return false;
    client->results = rd_kafka_queue_new(client->handle);
    client->admin = rd_kafka_AdminOptions_new(client->handle, RD_KAFKA_ADMIN_OP_ANY);
    CHECK(!rd_kafka_AdminOptions_set_request_timeout(client->admin, client->timeout_ms, NULL, 0));
    CHECK(!rd_kafka_AdminOptions_set_operation_timeout(client->admin, client->timeout_ms, NULL, 0));
    return true;
}

void rdkafka_close(struct rdkafka_client *client)
{
    if (client->admin != NULL) {
        rd_kafka_AdminOptions_destroy(client->admin);
        rd_kafka_queue_destroy(client->results);
    }
    if (client->handle != NULL)
        rd_kafka_destroy_flags(client->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
}

rd_kafka_event_t *rdkafka_await(struct rdkafka_client *client, struct error *error)
{
    rd_kafka_event_t *event;

    /* The library itself ends the call when its time is up. */
    while ((event = rd_kafka_queue_poll(client->results, POLL_MS)) == NULL)
        rd_kafka_poll(client->handle, 0);
    if (!rd_kafka_event_error(event))
        return event;
    error_describe(
        error, 0, "%s",
        rdkafka_error_text(rd_kafka_event_error(event), rd_kafka_event_error_string(event)));
    rd_kafka_event_destroy(event);
    return NULL;
}

const char *rdkafka_error_text(rd_kafka_resp_err_t code, const char *message)
{
    const char *reason = message != NULL && *message != '\0' ? message : rd_kafka_err2str(code);

    if (strncmp(reason, "Broker: ", strlen("Broker: ")) == 0)
        return reason + strlen("Broker: ");
    return strncmp(reason, "Local: ", strlen("Local: ")) == 0 ? reason + strlen("Local: ") : reason;
}

const rd_kafka_metadata_t *rdkafka_fetch_metadata(struct rdkafka_client *client, const char *topic,
                                                  int timeout_ms, struct error *error)
{
    rd_kafka_topic_t *only = topic != NULL ? rd_kafka_topic_new(client->handle, topic, NULL) : NULL;
    const rd_kafka_metadata_t *metadata = NULL;
    rd_kafka_resp_err_t code =
        topic != NULL && only == NULL
            ? RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION
            : rd_kafka_metadata(client->handle, topic == NULL, only, &metadata, timeout_ms);

    if (only != NULL)
        rd_kafka_topic_destroy(only);
    client->all_down &= code != RD_KAFKA_RESP_ERR_NO_ERROR;
    if (client->all_down)
        error_describe(error, 0, "lost the broker: %s", client->last_failure);
    else if (code)
        error_describe(error, 0, "cannot look up the topics: %s", rdkafka_error_text(code, NULL));
    return code ? NULL : metadata;
}

json_t *rdkafka_fetch_leaders(struct rdkafka_client *client, struct error *error)
{
    const rd_kafka_metadata_t *metadata =
        rdkafka_fetch_metadata(client, NULL, client->timeout_ms, error);

    if (metadata == NULL)
        return NULL;

    json_t *topics = json_object();

    for (int i = 0; i < metadata->topic_cnt; i++) {
        const rd_kafka_metadata_topic_t *topic = &metadata->topics[i];
        json_t *leaders = json_array();

        for (int j = 0; j < topic->partition_cnt; j++)
            json_array_append_new(leaders, json_integer(-1));
        for (int j = 0; j < topic->partition_cnt; j++)
            json_integer_set(json_array_get(leaders, topic->partitions[j].id),
                             topic->partitions[j].leader);
        json_object_set_new(topics, topic->topic, leaders);
    }
    rd_kafka_metadata_destroy(metadata);
    return topics;
}
