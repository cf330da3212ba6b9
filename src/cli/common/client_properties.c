/*
 * Translates the properties of Kafka's Java clients into librdkafka's. Most have the same name in
 * both, and pass through unchanged.
 */
#include "client_properties.h"

#include "millrace/config/environment.h"
#include "millrace/config/jaas.h"
#include "millrace/config/providers.h"
#include "millrace/security/keystore.h"

#include <errno.h>
#include <fnmatch.h>
#include <openssl/bio.h>
#include <strings.h>
#include <sys/mman.h>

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
    "ssl.protocol",          "value.deserializer",
    "value.serializer",
};

/* These only say how to read other properties. */
static const char read_with_others[] =
    "@(ssl.@(key|trust)store.@(type|password)|config.providers*)";

static void set(json_t *properties, const char *name, const char *value)
{
    json_object_set_new_nocheck(properties, name, json_string_nocheck(value));
}

void client_properties_default(json_t *properties, const char *name, const char *value)
{
    if (json_object_get(properties, name) == NULL)
        set(properties, name, value);
}

/* Reads the entry in `text` or, if that is NULL, the section KafkaClient of the file. */
static bool set_login(json_t *properties, const char *text, const char *path, struct error *error)
{
    struct arena arena = {0};
    struct jaas jaas = {0};
    struct jaas_section section = {.name = "KafkaClient", .mechanisms = ~0U};
    bool ok =
        (text != NULL ? jaas_parse(text, &arena, &jaas, error)
                      : jaas_read_section(path, &section, &arena, &jaas, error)) &&
        (jaas.own.user != NULL ||
         error_set(error, text != NULL
                              ? "it has neither"
                              : "it has no section KafkaClient with a username and a password"));

    if (ok) {
        set(properties, "sasl.username", jaas.own.user);
        set(properties, "sasl.password", jaas.own.password);
    }
    VECTOR_FREE(&jaas.users);
    arena_free(&arena);
    if (text == NULL)
        return ok;
    return ok || error_wrap(error, "only a login with a username and a password can be read");
}

/* As with Kafka's tools, the JAAS file of KAFKA_OPTS gives the login if no property does. */
static bool set_login_from_file(json_t *properties, struct error *error)
{
    const char *mechanism =
        text_at(properties, "sasl.mechanism") ?: text_at(properties, "sasl.mechanisms");

    if (strncasecmp(text_at(properties, "security.protocol") ?: "", "SASL_", 5) != 0 ||
        mechanism_named(slice_of_text(mechanism ?: "")) == MECHANISM_NONE ||
        text_at(properties, "sasl.username") != NULL)
        return true;

    struct arena arena = {0};
    const char *path = environment_jaas_file(&arena);
    bool ok = path == NULL || set_login(properties, NULL, path, error) ||
              error_wrap(error, "the JAAS file of KAFKA_OPTS");

    arena_free(&arena);
    return ok;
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
 * Puts PEM into a file that exists only in this process's memory, until it exits. Given as text,
 * librdkafka would leave out a chain's intermediate certificates.
 */
static bool keep_in_memory(BIO *pem, char *path, size_t path_bytes, struct error *error)
{
    int file = memfd_create("keystore", MFD_CLOEXEC);
    char *text;
    int size = (int)BIO_get_mem_data(pem, &text);

    if (file < 0 || dprintf(file, "%.*s", size, text) != size)
        return error_system(error, errno, "cannot keep it in memory");
    snprintf(path, path_bytes, "/proc/self/fd/%d", file);
    return true;
}

/* Translates a Java keystore or truststore. A keystore holds both the certificate and its key. */
static bool set_store(json_t *properties, const json_t *given, const char *name, const char *path,
                      struct error *error)
{
    bool trusted = strcmp(name, "ssl.truststore.location") == 0;
    const char *password =
        text_at(given, trusted ? "ssl.truststore.password" : "ssl.keystore.password");
    const char *key_password = trusted ? NULL : text_at(given, "ssl.key.password");
    struct keystore store = {.path = path,
                             .password = password && password[0] ? password : NULL,
                             .key_password = key_password && key_password[0] ? key_password : NULL,
                             .is_truststore = trusted};
    char converted[32];
    BIO *pem = NULL;

    if (path[0] == '\0')
        return true;

    bool ok = keystore_to_pem(store, &pem, error) &&
              (pem == NULL || keep_in_memory(pem, converted, sizeof(converted), error));

    if (ok && pem != NULL)
        path = converted;
    set(properties, trusted ? "ssl.ca.location" : "ssl.certificate.location", path);
    if (!trusted && (pem != NULL || text_at(given, "ssl.key.location") == NULL))
        set(properties, "ssl.key.location", path);
    BIO_free(pem);
    return ok;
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
        return set_login(properties, value, NULL, error);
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
    else if (fnmatch(read_with_others, name, FNM_EXTMATCH) != 0)
        set(properties, name, value);
    return true;
#undef IS
}

static const char *find_property(const void *given, const char *name)
{
    return text_at(given, name);
}

static bool expand_references(json_t *given, struct error *error)
{
    struct providers providers = {
        .find_property = find_property, .properties = given, .keeps_other_text = true};
    struct arena arena = {0};
    const char *name, *expanded = "";
    json_t *value;

    json_object_foreach(given, name, value) {
        expanded = providers_expand(&providers, json_string_value(value), &arena, error);
        if (expanded == NULL) {
            error_prefix(error, "client property %s", name);
            break;
        }
        json_string_set_nocheck(value, expanded);
    }
    arena_free(&arena);
    return expanded != NULL;
}

bool client_properties_read(json_t *properties, const struct common_options *options,
                            struct error *error)
{
    json_t *given = json_object(), *value;
    bool ok =
        tool_read_properties(given, options->client_file, &options->client_properties, error) &&
        expand_references(given, error);
    const char *name;

    json_object_foreach(given, name, value)
        ok = ok && (translate(properties, given, name, json_string_value(value), error) ||
                    error_wrap(error, "client property %s", name));
    if (options->servers != NULL)
        set(properties, "bootstrap.servers", options->servers);
    json_decref(given);
    return ok && set_login_from_file(properties, error);
}
