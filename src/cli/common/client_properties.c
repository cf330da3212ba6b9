/*
 * Translates the properties of Kafka's Java clients into librdkafka's. Most have the same name in
 * both, and pass through unchanged.
 */
#include "client_properties.h"

#include "millrace/config/jaas.h"

#include <strings.h>

static const struct {
    const char *java, *native;
} renamed[] = {
    {"fetch.max.wait.ms", "fetch.wait.max.ms"},
    {"max.block.ms", "topic.metadata.propagation.max.ms"},
    {"max.request.size", "message.max.bytes"},
    {"receive.buffer.bytes", "socket.receive.buffer.bytes"},
    {"send.buffer.bytes", "socket.send.buffer.bytes"},
    {"ssl.keystore.certificate.chain", "ssl.certificate.pem"},
    {"ssl.keystore.key", "ssl.key.pem"},
    {"ssl.truststore.certificates", "ssl.ca.pem"},
    /* These are librdkafka's aliases. With them replaced, a command need look for only one name. */
    {"compression.codec", "compression.type"},
    {"max.in.flight", "max.in.flight.requests.per.connection"},
    {"message.send.max.retries", "retries"},
    {"message.timeout.ms", "delivery.timeout.ms"},
    {"metadata.broker.list", "bootstrap.servers"},
    {"request.required.acks", "acks"},
};

/*
 * A file that is shared with Java programs may have these. They are ignored with a warning, since
 * none changes which records are read or written.
 */
static const char *const needless[] = {
    "client.dns.lookup",     "enable.metrics.push",
    "key.deserializer",      "key.serializer",
    "max.poll.records",      "metadata.max.idle.ms",
    "metric.reporters",      "retry.backoff.max.ms",
    "ssl.enabled.protocols", "socket.connection.setup.timeout.max.ms",
    "ssl.protocol",          "ssl.truststore.password",
    "value.deserializer",    "value.serializer",
};

static void set(json_t *properties, const char *name, const char *value)
{
    json_object_set_new_nocheck(properties, name, json_string_nocheck(value));
}

void client_properties_default(json_t *properties, const char *name, const char *value)
{
    if (json_object_get(properties, name) == NULL)
        set(properties, name, value);
}

static bool set_login(json_t *properties, const char *text, struct error *error)
{
    struct arena arena = {0};
    struct jaas jaas = {0};
    bool ok = jaas_parse(text, &arena, &jaas, error) &&
              (jaas.own.user != NULL || error_set(error, "it has neither"));

    if (ok) {
        set(properties, "sasl.username", jaas.own.user);
        set(properties, "sasl.password", jaas.own.password);
    }
    VECTOR_FREE(&jaas.users);
    arena_free(&arena);
    return ok || error_wrap(error, "only a login with a username and a password can be read");
}

static void set_assignors(json_t *properties, const char *name, const char *classes)
{
    static const char *const names[][2] = {{"RangeAssignor", "range"},
                                           {"RoundRobinAssignor", "roundrobin"},
                                           {"CooperativeStickyAssignor", "cooperative-sticky"}};
    json_t *assignors = tool_split(classes, ',');
    byte_vector list = {0};

    EACH_JSON(assignor, assignors) {
        const char *dot = strrchr(json_string_value(assignor), '.');

        for (size_t i = 0; dot != NULL && i < COUNT_OF(names); i++) {
            if (strcmp(dot + 1, names[i][0]) == 0) {
                json_string_set(assignor, names[i][1]);
                break; /* `dot` pointed into the text that was just replaced */
            }
        }
    }
    output_format(&list, assignors, "");
    VECTOR_PUSH(&list, '\0');
    set(properties, name, (char *)list.items);
    VECTOR_FREE(&list);
    json_decref(assignors);
}

/*
 * Translates a Java keystore or truststore. A PEM keystore holds both the certificate and its key.
 */
static bool set_store(json_t *properties, const json_t *given, const char *name, const char *path,
                      struct error *error)
{
    bool trusted = strcmp(name, "ssl.truststore.location") == 0;
    const char *type = text_at(given, trusted ? "ssl.truststore.type" : "ssl.keystore.type");

    if (type != NULL && strcasecmp(type, "PEM") == 0) {
        set(properties, trusted ? "ssl.ca.location" : "ssl.certificate.location", path);
        if (!trusted)
            set(properties, "ssl.key.location", path);
        return true;
    }
    if (trusted)
        return error_set(error, "only a PEM file can be read; set ssl.truststore.type=PEM");
    set(properties, name, path);
    return type == NULL || strcasecmp(type, "PKCS12") == 0 ||
           error_set(error, "only a PEM or PKCS12 file can be read");
}

static bool set_buffer_memory(json_t *properties, const char *value, struct error *error)
{
    char kibibytes[24];
    int64_t bytes;

    if (!options_parse_number(value, KIB, INT32_MAX * KIB, &bytes, error))
        return false;
    snprintf(kibibytes, sizeof(kibibytes), "%" PRId64, bytes / KIB);
    set(properties, "queue.buffering.max.kbytes", kibibytes);
    return true;
}

static bool translate(json_t *properties, const json_t *given, const char *name, const char *value,
                      struct error *error)
{
#define IS(text) (strcmp(name, text) == 0)
    for (size_t i = 0; i < COUNT_OF(needless); i++) {
        if (IS(needless[i])) {
            output_note("warning: client property %s has no effect here", name);
            return true;
        }
    }
    /* To leave a buffer's size to the system, Java takes -1 and librdkafka takes 0. */
    if ((IS("send.buffer.bytes") || IS("receive.buffer.bytes")) && strcmp(value, "-1") == 0)
        value = "0";
    for (size_t i = 0; i < COUNT_OF(renamed); i++)
        if (IS(renamed[i].java))
            name = renamed[i].native;
    if (IS("sasl.jaas.config"))
        return set_login(properties, value, error);
    if (IS("ssl.truststore.location") || IS("ssl.keystore.location"))
        return set_store(properties, given, name, value, error);
    if (IS("buffer.memory"))
        return set_buffer_memory(properties, value, error);
    if (IS("group.protocol"))
        return strcasecmp(value, "classic") == 0 || error_set(error, "only classic is supported");
    if (IS("partition.assignment.strategy"))
        set_assignors(properties, name, value);
    else if (IS("ssl.endpoint.identification.algorithm") && *value == '\0')
        set(properties, name, "none");
    else if (IS("auto.offset.reset") && strcmp(value, "none") == 0)
        set(properties, name, "error");
    else if (!IS("ssl.truststore.type") && !IS("ssl.keystore.type"))
        set(properties, name, value);
    return true;
#undef IS
}

bool client_properties_read(json_t *properties, const struct common_options *options,
                            struct error *error)
{
    json_t *given = json_object(), *value;
    bool ok = tool_read_properties(given, options->client_file, &options->client_properties, error);
    const char *name;

    json_object_foreach(given, name, value)
        ok = ok && (translate(properties, given, name, json_string_value(value), error) ||
                    error_wrap(error, "client property %s", name));
    if (options->servers != NULL)
        set(properties, "bootstrap.servers", options->servers);
    json_decref(given);
    return ok;
}
