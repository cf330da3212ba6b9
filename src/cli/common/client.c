#include "client.h"

#include <unistd.h>

enum {
    DEFAULT_TIMEOUT_MS = 30000,
    REFUSED_PATIENCE_MS = 1500, /* enough to try each address of a host */
    SILENT_PATIENCE_MS = 6500,  /* more, while a connection may yet succeed */
    POLL_MS = 100,
    PAUSE_US = 20000,
    MAX_PAUSES = 150,
};

/* Java's, and not one of librdkafka's. */
static const char timeout_property[] = "default.api.timeout.ms";

static void on_error(rd_kafka_t *handle, int code, const char *reason, void *opaque)
{
    struct client *client = opaque;

    (void)handle;
    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        client->all_down = true;
        return;
    }

    /* The rest is about the library's own states. */
    const char *end = strstr(reason, " (after ") ?: strchr(reason, '\0');

    snprintf(client->trouble, sizeof(client->trouble), "%.*s", (int)(end - reason), reason);
    if (client->reached)
        output_note("warning: %s", client->trouble);
}

static bool configure(struct client *client, rd_kafka_conf_t *conf, json_t *properties,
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
                ? tool_parse_number(text, 1, 3600000, &timeout_ms, error)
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

static bool answers_within(struct client *client, int timeout_ms)
{
    const rd_kafka_metadata_t *metadata;

    client->reached = !rd_kafka_metadata(client->handle, 0, NULL, &metadata, timeout_ms);
    if (client->reached)
        rd_kafka_metadata_destroy(metadata);
    return client->reached;
}

static bool reach(struct client *client, const char *servers, struct error *error)
{
    bool reached = answers_within(client, REFUSED_PATIENCE_MS);

    if (!reached)
        rd_kafka_poll(client->handle, 0);
    if (!reached && !client->all_down)
        reached = answers_within(client, SILENT_PATIENCE_MS);
    /* An address that failed on the way is not worth a warning. */
    client->reached = false;
    rd_kafka_poll(client->handle, 0);
    client->reached = reached;

    const char *cause = strstr(client->trouble, "/bootstrap: ");

    cause = cause != NULL ? cause + strlen("/bootstrap: ") : client->trouble;
    return reached || error_set(error, "cannot reach a broker at %s: %s", servers,
                                *cause != '\0' ? cause : "nothing answered in time");
}

/* librdkafka would cut a bad port down to some other port. */
static bool check_ports(const char *servers, struct error *error)
{
    json_t *addresses = tool_split(servers, ',');
    int64_t port;
    bool ok = true;

    EACH_JSON(address, addresses) {
        const char *colon = strrchr(json_string_value(address), ':');

        if (ok && colon != NULL && strpbrk(colon, "]/") == NULL)
            ok = tool_parse_number(colon + 1, 1, UINT16_MAX, &port, error) ||
                 error_wrap(error, "the port of %s", json_string_value(address));
    }
    json_decref(addresses);
    return ok;
}

bool client_open(struct client *client, rd_kafka_type_t type, rd_kafka_conf_t *conf,
                 json_t *properties, struct error *error)
{
    char reason[512];

    client_default(properties, "bootstrap.servers", "localhost:9092");
    client_default(properties, "client.id", "millrace");
    client_default(properties, "socket.nagle.disable", "true");
    client_default(properties, "reconnect.backoff.ms", "50");
    client_default(properties, "isolation.level", "read_uncommitted");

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

bool client_open_admin(struct client *client, const struct common_options *options,
                       struct error *error)
{
    json_t *properties = json_pack("{s:s}", "allow.auto.create.topics", "false");
    bool ok = client_read_properties(properties, options, error);

    if (ok && text_at(properties, "request.timeout.ms") != NULL)
        client_default(properties, timeout_property, text_at(properties, "request.timeout.ms"));
    ok = ok && client_open(client, RD_KAFKA_PRODUCER, rd_kafka_conf_new(), properties, error);
    json_decref(properties);
    if (!ok)
        return false;
    client->results = rd_kafka_queue_new(client->handle);
    client->admin = rd_kafka_AdminOptions_new(client->handle, RD_KAFKA_ADMIN_OP_ANY);
    CHECK(!rd_kafka_AdminOptions_set_request_timeout(client->admin, client->timeout_ms, NULL, 0));
    CHECK(!rd_kafka_AdminOptions_set_operation_timeout(client->admin, client->timeout_ms, NULL, 0));
    return true;
}

void client_close(struct client *client)
{
    if (client->admin != NULL) {
        rd_kafka_AdminOptions_destroy(client->admin);
        rd_kafka_queue_destroy(client->results);
    }
    if (client->handle != NULL)
        rd_kafka_destroy_flags(client->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
}

rd_kafka_event_t *client_await(struct client *client, struct error *error)
{
    rd_kafka_event_t *event;

    /* The library itself ends the call when its time is up. */
    while ((event = rd_kafka_queue_poll(client->results, POLL_MS)) == NULL)
        rd_kafka_poll(client->handle, 0);
    if (!rd_kafka_event_error(event))
        return event;
    error_describe(error, 0, "%s",
                   client_reason(rd_kafka_event_error(event), rd_kafka_event_error_string(event)));
    rd_kafka_event_destroy(event);
    return NULL;
}

const char *client_reason(rd_kafka_resp_err_t code, const char *message)
{
    const char *reason = message != NULL && *message != '\0' ? message : rd_kafka_err2str(code);

    if (strncmp(reason, "Broker: ", strlen("Broker: ")) == 0)
        return reason + strlen("Broker: ");
    return strncmp(reason, "Local: ", strlen("Local: ")) == 0 ? reason + strlen("Local: ") : reason;
}

bool client_pause(int *pauses)
{
    usleep(PAUSE_US);
    return ++*pauses < MAX_PAUSES;
}
