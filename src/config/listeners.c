/*
 * Resolves which listeners to open, and the address that each one advertises. The metrics listener
 * and the limits for single hosts are here too, since they share the syntax of addresses.
 */
#include "loader.h"
#include "value.h"

#include <ctype.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._"

enum { HOST_MAX_BYTES = 255, HOST_LIMITS_MAX = 1024 };

struct listener_address {
    const char *name, *host;
    int port;
};

struct listener_addresses {
    struct listener_address items[CONFIG_MAX_LISTENERS];
    size_t count;
};

static bool consists_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

static bool parse_host(char *text, struct listener_address *endpoint, struct error *error)
{
    size_t length = strlen(text);

    if (length > 2 && text[0] == '[' && text[length - 1] == ']') {
        text[length - 1] = '\0';
        text++;
    }
    endpoint->host = text;
    if (length > HOST_MAX_BYTES || !consists_of(text, NAME_CHARACTERS ":%"))
        return error_set(error, "has an invalid host; give a name or an address, or leave it "
                                "empty for every interface");
    return true;
}

static bool parse_address(char *text, struct listener_address *endpoint, struct error *error)
{
    char *colon = strrchr(text, ':');

    if (colon == NULL || colon[1] == '\0' || !consists_of(colon + 1, DIGITS) ||
        strtoll(colon + 1, NULL, 10) > UINT16_MAX)
        return error_set(error, "needs a port from 0 to 65535 at its end, like :9092");
    *colon = '\0';
    endpoint->port = (int)strtol(colon + 1, NULL, 10);
    return parse_host(text, endpoint, error);
}

/* Parses NAME://host:port. It writes into `text`, and the result points into that. */
static bool parse_endpoint(char *text, struct listener_address *endpoint, struct error *error)
{
    size_t name_length = strspn(text, NAME_CHARACTERS);

    if (name_length == 0 || strncmp(text + name_length, "://", 3) != 0)
        return error_set(error,
                         "is not NAME://host:port; write it like PLAINTEXT://localhost:9092");

    char *address = text + name_length + 3;

    if (strstr(address, "://"))
        return error_set(error, "holds several listeners; put commas between them");
    text[name_length] = '\0';
    for (size_t i = 0; i < name_length; i++)
        text[i] = (char)toupper((uint8_t)text[i]);
    endpoint->name = text;
    return parse_address(address, endpoint, error);
}

static const struct listener_address *find_endpoint(const struct listener_addresses *endpoints,
                                                    const char *name)
{
    for (size_t i = 0; i < endpoints->count; i++)
        if (strcmp(endpoints->items[i].name, name) == 0)
            return &endpoints->items[i];
    return NULL;
}

static bool is_controller(struct loader *loader, const char *name)
{
    struct text_list names = loader_split(loader, loader_text(loader, "controller.listener.names"));

    for (size_t i = 0; i < names.count; i++)
        if (strcasecmp(names.items[i], name) == 0)
            return true;
    return false;
}

bool loader_is_controller_key(struct loader *loader, const char *key)
{
    struct loader_entry *names = loader_find(loader, "controller.listener.names");

    if (strncmp(key, LISTENER_PREFIX, strlen(LISTENER_PREFIX)) != 0 || names == NULL ||
        !loader_expand(loader, names))
        return false;
    key += strlen(LISTENER_PREFIX);
    return is_controller(loader,
                         (char *)arena_copy(&loader->arena, slice_of(key, strcspn(key, "."))).data);
}

/*
 * Reads a list of listeners, and leaves out the controller's. Returns false if the key is rejected.
 */
static bool read_endpoints(struct loader *loader, const char *key,
                           struct listener_addresses *endpoints)
{
    struct text_list list = loader_split(loader, loader_text(loader, key));
    const struct loader_entry *entry = loader_find(loader, key);

    if (list.count > CONFIG_MAX_LISTENERS) {
        loader_reject(loader, key, "has more than %d listeners", CONFIG_MAX_LISTENERS);
        return false;
    }
    for (size_t i = 0; i < list.count; i++) {
        struct value_text shown = value_show(slice_of_text(list.items[i]));
        struct listener_address endpoint;
        struct error error;

        if (!parse_endpoint(list.items[i], &endpoint, &error))
            loader_reject(loader, key, "\"%s\" %s", shown.text, error.text);
        else if (find_endpoint(endpoints, endpoint.name))
            loader_reject(loader, key,
                          "two listeners are named %s; give each its own name, and "
                          "add it to listener.security.protocol.map",
                          endpoint.name);
        else if (!is_controller(loader, endpoint.name))
            endpoints->items[endpoints->count++] = endpoint;
    }
    return entry == NULL || !entry->rejected;
}

static bool is_protocol(const char *name)
{
    return strcasecmp(name, "PLAINTEXT") == 0 || strcasecmp(name, "SSL") == 0 ||
           strcasecmp(name, "SASL_PLAINTEXT") == 0 || strcasecmp(name, "SASL_SSL") == 0;
}

static const char *find_protocol(struct loader *loader, const char *name)
{
    static const char key[] = "listener.security.protocol.map";
    struct text_list pairs = loader_split(loader, loader_text(loader, key));
    const struct loader_entry *map = loader_find(loader, key);
    const char *protocol = NULL;

    for (size_t i = 0; i < pairs.count; i++) {
        char *rest = NULL;
        const char *left = strtok_r(pairs.items[i], ": \t", &rest);
        const char *right = strtok_r(NULL, ": \t", &rest);

        if (right == NULL || !is_protocol(right) || rest[0] != '\0')
            loader_reject(loader, key,
                          "item %zu is not NAME:PROTOCOL; write it like "
                          "INTERNAL:PLAINTEXT",
                          i + 1);
        else if (strcasecmp(left, name) == 0 && protocol != NULL)
            loader_reject(loader, key, "names %s twice; remove one", name);
        else if (strcasecmp(left, name) == 0)
            protocol = right;
    }
    if (protocol == NULL && !is_protocol(name) && !(map != NULL && map->rejected))
        loader_reject(loader, "listeners",
                      "%s has no protocol; name it PLAINTEXT, or add "
                      "%s:PLAINTEXT to %s",
                      name, name, key);
    if (protocol != NULL)
        return protocol;
    /* For any other name the load is going to fail, and this only lets it go on. */
    return is_protocol(name) ? name : "PLAINTEXT";
}

static void check_ports(struct loader *loader, const struct listener_addresses *bound)
{
    for (const struct listener_address *a = bound->items; a < bound->items + bound->count; a++)
        for (const struct listener_address *b = bound->items; b < a; b++)
            if (a->port != 0 && a->port == b->port &&
                (!a->host[0] || !b->host[0] || strcasecmp(a->host, b->host) == 0))
                loader_reject(loader, "listeners", "%s and %s share port %d; give each its own",
                              b->name, a->name, a->port);
}

static struct listener_config resolve_listener(struct loader *loader,
                                               const struct listener_address *bound,
                                               const struct listener_address *advertised)
{
    const struct listener_address *given = advertised ? advertised : bound;
    bool everywhere = given->host[0] == '\0' || strcmp(given->host, "::") == 0;
    const char *protocol = find_protocol(loader, bound->name);

    if (strcmp(given->host, "0.0.0.0") == 0)
        loader_reject(loader, advertised ? "advertised.listeners" : "listeners",
                      "clients cannot be sent to 0.0.0.0; set advertised.listeners=%s://HOST:%d "
                      "with a name by which they reach this machine",
                      given->name, given->port);
    return (struct listener_config){
        .name = loader_keep(loader, bound->name),
        .host = loader_keep(loader, bound->host),
        .port = bound->port,
        .advertised_host =
            loader_keep(loader, everywhere ? loader->machine->host_name : given->host),
        .advertised_port = given->port ? given->port : bound->port,
        /* Any bit marks SASL here. security.c then narrows them to the enabled mechanisms. */
        .security = {.uses_tls = strcasestr(protocol, "SSL") != NULL,
                     .mechanisms = strcasestr(protocol, "SASL") != NULL ? ~0U : 0},
    };
}

static void check_advertised(struct loader *loader, const struct listener_addresses *bound,
                             const struct listener_addresses *advertised)
{
    for (size_t i = 0; i < advertised->count; i++) {
        const struct listener_address *endpoint = &advertised->items[i];

        if (find_endpoint(bound, endpoint->name) == NULL)
            loader_reject(loader, "advertised.listeners",
                          "%s is not among the listeners; add it there, or remove it here",
                          endpoint->name);
        /* Kafka's default is every interface, so its files often leave `listeners` out. */
        else if (!loader_find(loader, "listeners") && strcmp(endpoint->host, "localhost") != 0 &&
                 strcmp(endpoint->host, "127.0.0.1") != 0)
            loader_warn(loader, "advertised.listeners",
                        "other machines cannot connect, as the default listener is on localhost; "
                        "to let them, set listeners=PLAINTEXT://:9092");
    }
}

void loader_resolve_listeners(struct loader *loader)
{
    struct config *config = loader->config;
    struct listener_addresses bound = {0}, advertised = {0};
    bool bound_valid = read_endpoints(loader, "listeners", &bound);

    if (!read_endpoints(loader, "advertised.listeners", &advertised) || !bound_valid)
        return;
    if (bound.count == 0) {
        loader_reject(loader, "listeners",
                      "has none for clients; add one like PLAINTEXT://localhost:9092");
        return;
    }
    check_ports(loader, &bound);
    check_advertised(loader, &bound, &advertised);
    config->listeners = ARENA_NEW(&config->arena, struct listener_config, bound.count);
    config->listener_count = bound.count;
    for (size_t i = 0; i < bound.count; i++)
        config->listeners[i] = resolve_listener(loader, &bound.items[i],
                                                find_endpoint(&advertised, bound.items[i].name));
}

void loader_resolve_metrics(struct loader *loader)
{
    static const char key[] = "metrics.listener";
    char *text = (char *)loader_keep_value(loader, key);
    struct listener_address endpoint;
    struct error error;

    if (text == NULL)
        return;
    if (strstr(text, "://"))
        loader_reject(loader, key, "is not host:port; write it like localhost:9404");
    else if (!parse_address(text, &endpoint, &error))
        loader_reject(loader, key, "%s", error.text);
    else
        loader->config->metrics =
            (struct metrics_config){.host = endpoint.host,
                                    .port = endpoint.port,
                                    .is_default = loader_find(loader, key) == NULL};
}

void loader_resolve_host_limits(struct loader *loader)
{
    static const char key[] = "max.connections.per.ip.overrides";
    struct text_list items = loader_split(loader, loader_text(loader, key));
    struct config *config = loader->config;

    if (items.count > HOST_LIMITS_MAX)
        loader_reject(loader, key, "has more than %d items", HOST_LIMITS_MAX);
    config->host_limits = ARENA_NEW(&config->arena, struct host_limit, items.count);
    for (size_t i = 0; i < items.count; i++) {
        char *count = strrchr(items.items[i], ':');
        struct listener_address endpoint;
        struct error error;

        if (count != NULL)
            *count++ = '\0';
        if (count == NULL || *count == '\0' || !consists_of(count, DIGITS) ||
            !parse_host(items.items[i], &endpoint, &error) || endpoint.host[0] == '\0')
            loader_reject(loader, key, "item %zu is not host:count; write it like 10.0.0.7:200",
                          i + 1);
        else
            config->host_limits[config->host_limit_count++] =
                (struct host_limit){.host = loader_keep(loader, endpoint.host),
                                    .max_connections = strtoll(count, NULL, 10)};
    }
}
