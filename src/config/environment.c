/*
 * Turns KAFKA_* variables into settings, by the rules of Apache Kafka's container image. They take
 * precedence over the file, and an override takes precedence over them.
 */
#include "millrace/config/environment.h"

#include "loader.h"
#include "millrace/base/logger.h"
#include "millrace/base/packing.h"
#include "value.h"

#include <ctype.h>
#include <fnmatch.h>
#include <unistd.h>

#define PREFIX "KAFKA_"
#define SECRETS "/etc/kafka/secrets"
#define JAAS_OPTION "-Djava.security.auth.login.config="

/* These are for the JVM, its logging and Kafka's scripts. */
static const char *const unused_variables[] = {
    "KAFKA_*_OPTS", "KAFKA_*_OPTIONS", "KAFKA_DEBUG",   "KAFKA_HOME",    "KAFKA_JMX_*",
    "KAFKA_OPTS",   "KAFKA_LOG4J_*",   "KAFKA_TOOLS_*", "KAFKA_VERSION",
};

/*
 * Kubernetes describes every service whose name starts with `kafka` in variables like these, and so
 * did Docker's links. The patterns match NAME=VALUE.
 */
static const char *const service_variables[] = {
    "*_SERVICE_HOST=*", "*_SERVICE_PORT=*", "*_SERVICE_PORT_*=*", "*_PORT_[0-9]*=*",
    "*_PORT=tcp://*",   "*_PORT=udp://*",   "*_PORT=sctp://*",
};

/* Each of these names a file in the image's folder of secrets. */
static const struct {
    const char *variable, *key;
    bool holds_value; /* the setting is the file's text, and not its path */
} secret_files[] = {
    {"KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location", false},
    {"KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password", true},
    {"KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password", true},
    {"KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location", false},
    {"KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password", true},
};

#define TEXT(loader, ...) ((const char *)arena_format(&(loader)->arena, __VA_ARGS__).data)

static bool is_ours(const char *assignment)
{
    return strncmp(assignment, PREFIX, strlen(PREFIX)) == 0 && strchr(assignment, '=') != NULL;
}

static bool matches_any(const char *text, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return false;
}

const char *environment_jaas_file(struct arena *arena)
{
    const char *path = NULL;

    /* As in the JVM, the last one counts. */
    for (const char *next = getenv("KAFKA_OPTS") ?: ""; (next = strstr(next, JAAS_OPTION)) != NULL;)
        path = next += strlen(JAAS_OPTION);
    if (path == NULL)
        return NULL;
    /* A second equals sign tells the JVM to read no other file, and a URL is allowed. */
    path += strspn(path, "=\"'");
    if (strncmp(path, "file:", strlen("file:")) == 0)
        path += strlen("file:");
    return (const char *)arena_copy(arena, slice_of(path, strcspn(path, " \t\r\n\"'"))).data;
}

void environment_forget(void)
{
    for (size_t i = 0; environ[i] != NULL;) {
        if (!is_ours(environ[i])) {
            i++;
            continue;
        }

        char *name = memory_format("%.*s", (int)strcspn(environ[i], "="), environ[i]);

        CHECK(unsetenv(name) == 0);
        free(name);
        i = 0;
    }
}

/* One underscore stands for a dot, two for an underscore, and three for a hyphen. */
static const char *key_of(struct loader *loader, const char *variable)
{
    char *key = arena_allocate(&loader->arena, strlen(variable)), *out = key;

    /* Bitnami's image has a longer prefix for the same keys. */
    const char *prefix = strstr(variable, PREFIX "CFG_") == variable ? PREFIX "CFG_" : PREFIX;

    for (const char *next = variable + strlen(prefix); *next != '\0';) {
        size_t underscores = MIN(strspn(next, "_"), 3U);

        *out++ = (char)(underscores > 0 ? "._-"[underscores - 1] : tolower((uint8_t)*next));
        next += MAX(underscores, 1U);
    }
    return key;
}

/*
 * The image copies a value into a properties file, so that file's escapes and continued lines
 * apply. A line break without a backslash would cut the value short there. Here it is kept.
 */
static struct property read_value(struct loader *loader, const char *text)
{
    byte_vector line = {0};
    struct properties properties;
    struct property property;
    struct error error;

    pack_bytes(&line, slice_of_text("key="));
    while (*text != '\0') {
        size_t size = 1;

        if (text[0] == '\\' && text[1] != '\0')
            size = strncmp(text + 1, "\r\n", 2) == 0 ? 3 : 2;
        pack_bytes(&line, strchr("\r\n", *text) ? slice_of_text("\\n") : slice_of(text, size));
        text += size;
    }
    /* Any bytes other than zero are text in one of the encodings. */
    CHECK(properties_init(&properties, packed(&line), &loader->arena, &error));
    CHECK(properties_next(&properties, &property));
    VECTOR_FREE(&line);
    return property;
}

static void set(struct loader *loader, const char *variable, const char *key, const char *value)
{
    loader_add(loader, (struct property){.key = key, .value = value}, ORIGIN_VARIABLE, variable);
}

static bool names_secret_file(const char *variable)
{
    for (size_t i = 0; i < COUNT_OF(secret_files); i++)
        if (strcmp(variable, secret_files[i].variable) == 0)
            return true;
    return false;
}

static void read_variable(struct loader *loader, const char *assignment)
{
    const char *value = strchr(assignment, '=') + 1;
    const char *variable = TEXT(loader, "%.*s", (int)(value - 1 - assignment), assignment);
    const char *jaas_file =
        strcmp(variable, "KAFKA_OPTS") == 0 ? environment_jaas_file(&loader->arena) : NULL;
    /* Only the start of the value, so that no pattern can match in the middle of it. */
    const char *start = TEXT(loader, "%s=%.7s", variable, value);

    if (jaas_file != NULL) {
        set(loader, variable, "sasl.jaas.file", jaas_file);
    } else if (matches_any(variable, unused_variables, COUNT_OF(unused_variables))) {
        VECTOR_PUSH(&loader->unused_keys, variable);
    } else if (!matches_any(start, service_variables, COUNT_OF(service_variables)) &&
               !names_secret_file(variable)) {
        struct property property = read_value(loader, value);

        property.key = key_of(loader, variable);
        loader_add(loader, property, ORIGIN_VARIABLE, variable);
    }
}

void loader_read_environment(struct loader *loader)
{
    for (char **assignment = environ; *assignment != NULL; assignment++)
        if (is_ours(*assignment))
            read_variable(loader, *assignment);
    /* These come last, since the image lets them replace the variables of the same settings. */
    for (size_t i = 0; i < COUNT_OF(secret_files); i++) {
        const char *name = getenv(secret_files[i].variable);

        if (name != NULL && name[0] != '\0')
            set(loader, secret_files[i].variable, secret_files[i].key,
                secret_files[i].holds_value ? TEXT(loader, "${directory:" SECRETS ":%s}", name)
                                            : TEXT(loader, SECRETS "/%s", name));
    }
}

/* The entry, with its references expanded, if a variable gave it a value. */
static struct loader_entry *from_variable(struct loader *loader, const char *key)
{
    struct loader_entry *entry = loader_find(loader, key);

    return entry != NULL && entry->origin == ORIGIN_VARIABLE && loader_expand(loader, entry) &&
                   entry->property.value[0] != '\0'
               ? entry
               : NULL;
}

static const char *take(struct loader_entry *entry, const char *otherwise)
{
    if (entry == NULL)
        return otherwise;
    entry->is_taken = true;
    return entry->property.value;
}

static bool has_plaintext_listener(struct loader *loader, struct loader_entry *listeners)
{
    struct text_list list =
        loader_split(loader, loader_expand(loader, listeners) ? listeners->property.value : NULL);

    for (size_t i = 0; i < list.count; i++)
        if (strncasecmp(list.items[i], "PLAINTEXT://", strlen("PLAINTEXT://")) == 0)
            return true;
    return false;
}

/* Before Kafka had listeners, it had one host and one port. They describe the listener PLAINTEXT.
 */
static void apply_host_and_port(struct loader *loader)
{
    struct loader_entry *host = from_variable(loader, "advertised.host.name");
    struct loader_entry *port = from_variable(loader, "advertised.port");
    struct loader_entry *listeners = loader_find(loader, "listeners");

    if (host == NULL && port == NULL)
        return;

    const char *variable = (host ?: port)->variable;
    /* A port of 0 advertises the one that was bound. */
    const char *address = TEXT(loader, "PLAINTEXT://%s:%s", take(host, ""), take(port, "0"));

    if (loader_find(loader, "advertised.listeners") != NULL ||
        (listeners != NULL && !has_plaintext_listener(loader, listeners))) {
        VECTOR_PUSH(&loader->unused_keys, variable);
        return;
    }
    set(loader, variable, "advertised.listeners", address);
    if (listeners == NULL)
        set(loader, variable, "listeners",
            TEXT(loader, "PLAINTEXT://:%s", take(from_variable(loader, "port"), "9092")));
}

/* A container cannot bind the address that clients know it by, so it listens on every interface. */
static void listen_where_advertised(struct loader *loader)
{
    const struct loader_entry *advertised = from_variable(loader, "advertised.listeners");
    const struct loader_entry *listeners = loader_find(loader, "listeners");

    if (advertised == NULL || (listeners != NULL && listeners->property.value[0] != '\0'))
        return;

    struct text_list list = loader_split(loader, advertised->property.value);
    const char *bound = "";

    for (size_t i = 0; i < MIN(list.count, CONFIG_MAX_LISTENERS + 1U); i++) {
        const char *item = list.items[i];

        bound = TEXT(loader, "%s%s%.*s://%s", bound, i > 0 ? "," : "", (int)strcspn(item, ":"),
                     item, strrchr(item, ':') ?: "");
    }
    set(loader, advertised->variable, "listeners", bound);
}

void loader_derive_listeners(struct loader *loader)
{
    bool was_given = loader_find(loader, "listeners") != NULL;

    apply_host_and_port(loader);
    listen_where_advertised(loader);

    const struct loader_entry *derived = was_given ? NULL : loader_find(loader, "listeners");

    if (derived != NULL)
        logger_info("%s is set and listeners is not, so the broker listens on every interface: %s",
                    derived->variable, value_show(slice_of_text(derived->property.value)).text);
}
