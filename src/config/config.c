/*
 * Loads the settings at the start, on the main thread. resolve() lists the steps in order. The
 * table's defaults come first, then each key that was given, and then the settings that depend on
 * one another or on the machine.
 */
#include "loader.h"
#include "value.h"

#define DEFAULT_REQUEST_MAX_BYTES (100 * MIB)
#define RACK_MAX_BYTES 1024

static void apply_defaults(struct config *config)
{
    for (const struct setting *setting = settings; setting < settings + setting_count; setting++) {
        struct error error;
        int64_t value;

        if (setting->default_value != NULL) {
            CHECK(value_parse(setting, setting->default_value, &value, &error));
            setting_store(setting, config, value);
        }
    }
}

/* The synonym that was given too and takes precedence, or NULL. */
static const struct loader_entry *find_stronger(const struct loader *loader,
                                                const struct setting *setting)
{
    for (const struct setting *other = setting_primary(setting); other < setting; other++) {
        const struct loader_entry *entry = loader_find(loader, other->name);

        if (entry != NULL)
            return entry;
    }
    return NULL;
}

static void accept_setting(struct loader *loader, const struct setting *setting,
                           const struct loader_entry *entry, int64_t value)
{
    const struct property *property = &entry->property;
    const struct loader_entry *stronger = find_stronger(loader, setting);
    struct overrides *given = &loader->config->given;

    if (strcmp(property->key, setting->name) != 0)
        return; /* it has a listener's prefix, and security.c reads it */
    if (!setting->secret)
        given->items[given->count++] =
            (struct override){.name = slice_of_text(setting->name),
                              .value = slice_of_text(loader_keep(loader, property->value))};
    if (setting->unused)
        VECTOR_PUSH(&loader->unused_keys, property->key);
    else if (stronger == NULL)
        setting_store(setting, loader->config, value);
    else if (entry->origin > stronger->origin)
        loader_warn(loader, property->key, "has no effect, as %s is set", stronger->property.key);
}

static void apply_setting(struct loader *loader, const struct setting *setting,
                          struct loader_entry *entry)
{
    const struct property *property = &entry->property;
    struct error error;
    int64_t value;

    if (!loader_expand(loader, entry))
        return;
    if (property->spaces_after_backslash)
        loader_reject(loader, property->key,
                      "spaces follow the backslash, so the line is not continued; remove them");
    else if (!value_parse(setting, property->value, &value, &error) ||
             !value_check_served(setting, property->value, &error))
        loader_reject(loader, property->key, "%s", error.text);
    else
        accept_setting(loader, setting, entry, value);
}

static void apply_entries(struct loader *loader)
{
    loader->config->given.items = ARENA_NEW(&loader->config->arena, struct override, setting_count);
    for (struct loader_entry *entry = loader->entries; entry != NULL; entry = entry->hh.next) {
        const struct property *property = &entry->property;
        const struct setting *setting = setting_find(slice_of_text(property->key), LEVEL_BROKER)
                                            ?: listener_setting_find(property->key);

        if (loader_is_controller_key(loader, property->key)) {
            entry->is_taken = true;
            VECTOR_PUSH(&loader->unused_keys, property->key);
        }
        if (entry->is_taken)
            continue;
        if (property->bad_escape)
            loader_reject(loader, property->key,
                          "\\u needs four hex digits that name a character; for a backslash, "
                          "write \\\\");
        else if (setting != NULL)
            apply_setting(loader, setting, entry);
        else
            loader_check_unserved_key(loader, entry);
    }
}

static void resolve_identity(struct loader *loader)
{
    struct config *config = loader->config;
    const char *old_name = loader_text(loader, "broker.id");
    const char *rack = loader_text(loader, "broker.rack");
    int64_t broker_id = old_name ? strtoll(old_name, NULL, 10) : -1;

    if (broker_id >= 0 && config->node_id < 0)
        config->node_id = broker_id;
    else if (broker_id >= 0 && config->node_id != broker_id)
        loader_reject(loader, "broker.id",
                      "differs from node.id, which is %" PRId64 "; remove one of them",
                      config->node_id);

    if (rack != NULL && strlen(rack) > RACK_MAX_BYTES)
        loader_reject(loader, "broker.rack", "is longer than %d bytes", RACK_MAX_BYTES);
    else if (rack != NULL && rack[0] != '\0')
        config->rack = loader_keep(loader, rack);
}

/*
 * A settings file whose process.roles names only the broker or only the controller is for one node
 * of a KRaft cluster, which Millrace cannot join.
 */
static void check_roles(struct loader *loader)
{
    struct text_list roles = loader_split(loader, loader_text(loader, "process.roles"));
    bool broker = false, controller = false;

    for (size_t i = 0; i < roles.count; i++) {
        broker |= strcmp(roles.items[i], "broker") == 0;
        controller |= strcmp(roles.items[i], "controller") == 0;
    }
    if (roles.count > 0 && !(broker && controller && roles.count == 2))
        loader_reject(loader, "process.roles",
                      "any Millrace broker may be the controller, and none can join a Kafka "
                      "cluster; use broker,controller");
}

/*
 * Refuses the file of one member of a KRaft cluster. Each member would otherwise start as a cluster
 * of its own, and the data would be split among them.
 */
static void check_quorum(struct loader *loader, const char *key)
{
    struct text_list members = loader_split(loader, loader_text(loader, key));
    int64_t node_id = loader->config->node_id;

    if (members.count > 1)
        loader_reject(loader, key,
                      "names %zu controllers, but Millrace forms a cluster through etcd; "
                      "remove the key, and set etcd.endpoints unless one broker will do",
                      members.count);
    else if (members.count == 1 && strchr(members.items[0], '@') && node_id >= 0 &&
             strtoll(members.items[0], NULL, 10) != node_id)
        loader_reject(loader, key,
                      "names another node as the controller, but Millrace cannot join a Kafka "
                      "cluster; remove the key if one broker will do");
}

static void check_flush_interval(struct loader *loader, const char *key)
{
    const struct loader_entry *entry = loader_find(loader, key);

    if (entry != NULL && loader->config->topic.durability == DURABILITY_WRITTEN &&
        strtoll(entry->property.value, NULL, 10) != INT64_MAX)
        loader_reject(loader, key,
                      "durability=written does not flush at intervals; remove this key, or use "
                      "durability=sync, which flushes before every acknowledgement");
}

static void check_combinations(struct loader *loader)
{
    struct config *config = loader->config;

    if (config->topic.retention_ms == 0)
        loader_reject(loader, "log.retention.ms", ZERO_RETENTION_ADVICE);
    if (config->num_partitions > config->max_partitions)
        loader_reject(loader, "num.partitions",
                      "is above max.partitions, which is %" PRId64 "; raise that too",
                      config->max_partitions);
    if (config->socket_request_max_bytes == 0)
        config->socket_request_max_bytes = DEFAULT_REQUEST_MAX_BYTES;
    if (config->queued_max_request_bytes > 0 &&
        config->queued_max_request_bytes < config->socket_request_max_bytes)
        loader_reject(loader, "queued.max.request.bytes",
                      "leaves no room for the largest request; raise it to %" PRId64
                      ", or lower socket.request.max.bytes",
                      config->socket_request_max_bytes);
    if (config->default_replication_factor > 1 && config->etcd.endpoint_count == 0)
        loader_warn(loader, "default.replication.factor",
                    "there is one broker, so only topics that ask for 1 replica can be created");
}

static void resolve(struct loader *loader)
{
    apply_defaults(loader->config);
    loader_derive_listeners(loader);
    apply_entries(loader);
    resolve_identity(loader);
    loader_resolve_etcd(loader);
    check_roles(loader);
    check_quorum(loader, "controller.quorum.voters");
    check_quorum(loader, "controller.quorum.bootstrap.servers");
    check_flush_interval(loader, "log.flush.interval.messages");
    check_flush_interval(loader, "log.flush.interval.ms");
    check_combinations(loader);
    loader_resolve_dpdk(loader);
    loader_resolve_listeners(loader);
    loader_resolve_peer_listener(loader);
    loader_resolve_security(loader);
    loader_resolve_metrics(loader);
    loader_resolve_host_limits(loader);
    loader_resolve_folders(loader);
    loader_resolve_shards(loader);
}

static void resolve_client(struct loader *loader)
{
    apply_defaults(loader->config);
    for (const struct loader_entry *entry = loader->entries; entry != NULL; entry = entry->hh.next)
        if (strncmp(entry->property.key, "dpdk.", strlen("dpdk.")) != 0)
            loader_reject(loader, entry->property.key, "only dpdk.* settings apply here");
    apply_entries(loader);
    loader_resolve_dpdk(loader);
}

static bool load(struct loader *loader, void (*resolve_all)(struct loader *),
                 const char *const *overrides, size_t override_count, struct error *error)
{
    bool loaded = loader->path == NULL || loader_read_file(loader, error);
    struct config *config = loader->config;

    *config = (struct config){0};
    if (loaded) {
        if (loader->reads_environment)
            loader_read_environment(loader);
        for (size_t i = 0; i < override_count; i++)
            loader_read_override(loader, overrides[i]);
        resolve_all(loader);
        loaded = loader_report(loader, error);
    }
    loader_free(loader);
    if (!loaded)
        config_free(config);
    return loaded;
}

bool config_load_for(const struct machine *machine, const char *path, const char *const *overrides,
                     size_t override_count, struct config *config, struct error *error)
{
    struct loader loader = {
        .machine = machine, .path = path, .reads_environment = true, .config = config};

    return load(&loader, resolve, overrides, override_count, error);
}

bool config_load_dpdk(const char *const *overrides, size_t override_count, struct config *config,
                      struct error *error)
{
    return load(&(struct loader){.config = config}, resolve_client, overrides, override_count,
                error);
}

bool config_load(const char *path, const char *const *overrides, size_t override_count,
                 struct config *config, struct error *error)
{
    struct arena arena = {0};
    struct machine machine;
    bool loaded = machine_probe(&machine, &arena, error) &&
                  config_load_for(&machine, path, overrides, override_count, config, error);

    arena_free(&arena);
    return loaded;
}

void config_free(struct config *config)
{
    arena_free(&config->arena);
    *config = (struct config){0};
}
