/*
 * A key reaches the trials only if it is listed here as one to use. So a new setting that names a
 * folder, a port or a device is set aside without anyone having to remember this file.
 */
#include "tune.h"

#include "millrace/base/logger.h"
#include "millrace/config/machine.h"

#include <fnmatch.h>
#include <strings.h>

/* The patterns are those of fnmatch, with FNM_EXTMATCH. */
static const char used_keys[] =
    "@(durability|compression.*|memory.bytes|cache.bytes|queued.max.*.bytes|*.max.memory.bytes"
    "|max.producer.states|log.cleaner.dedupe.buffer.size|socket.@(send|receive).buffer.bytes"
    "|socket.request.max.bytes|fetch.max.bytes|produce.gather.us|log.preallocate|log.index.*"
    "|log.roll.*|log.message.timestamp.type|log.scrub.*|log.dir.io.timeout.ms)";

/* The first row that matches a key says why it is set aside. */
static const struct {
    const char *keys, *reason;
} reasons[] = {
    {"shard.*", "The trials choose these"},
    {"@(log.dir|log.dirs|metadata.log.dir|log.dir.min.free.bytes)",
     "The trials write only to scratch folders"},
    {"@(listeners|advertised.*|listener.security.protocol.map|metrics.*)",
     "The trials listen only on a free port of loopback"},
    {"dpdk.*", "The trials leave the NIC alone, and use the kernel's TCP"},
    {"@(etcd.*|node.id|broker.*|process.roles|controller.*|*inter.broker.*|replica.*"
     "|*.replication.*|min.insync.replicas|*leader.*)",
     "The trials run one broker outside any cluster, so replication is not measured"},
    {"?(listener.name.*.)ssl.@(cipher.suites|enabled.protocols)",
     "These do not apply to the listener that is measured"},
    {"?(listener.name.*.)@(ssl.*|sasl.*|authorizer.*|super.users|allow.everyone.*)",
     "The trials have no logins or ACLs, and for TLS they make their own certificate"},
    {"log.@(retention.*|segment.*|cleanup.*|cleaner.*|disk.budget.*)",
     "The trials keep about 2 GiB of records, without compaction"},
    {"*", "The trials do not measure these"},
};

static bool matches(const char *pattern, const char *key)
{
    return fnmatch(pattern, key, FNM_EXTMATCH) == 0;
}

/* Without a name it is the first with TLS, since that costs the most, and otherwise the first. */
static const struct listener_config *find_listener(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct listener_config *listener = &config->listeners[i];

        if (name != NULL ? strcasecmp(name, listener->name) == 0 : listener->security.uses_tls)
            return listener;
    }
    return name == NULL ? config->listeners : NULL;
}

/* Passes the setting to the trials as `name`, and reports it under the key that was given. */
static void use(struct trial_settings *settings, const char *key, const char *name,
                const char *value)
{
    VECTOR_PUSH(&settings->used, WORD(&settings->config.arena, "%s=%s", name, value));
    json_object_set_new(json_object_get(settings->report, "used"), key, output_name(value));
}

/*
 * As in the broker, a listener's own key takes precedence over the plain one. Returns the value, or
 * NULL if there is none.
 */
static const char *use_tls_key(struct trial_settings *settings, json_t *given, const char *name)
{
    const char *own =
        WORD(&settings->config.arena, "listener.name.%s.%s", settings->listener->name, name);
    const char *key, *found = json_object_get(given, name) != NULL ? name : NULL;
    json_t *value;

    json_object_foreach(given, key, value)
        if (strcasecmp(key, own) == 0)
            found = key;
    if (found == NULL || *text_at(given, found) == '\0')
        return NULL;
    use(settings, found, name, text_at(given, found));
    return WORD(&settings->config.arena, "%s", text_at(given, found));
}

static void divide(struct trial_settings *settings, json_t *given)
{
    json_t *groups[COUNT_OF(reasons)] = {0}, *value;
    const char *key;

    /* Only the keys that the broker knows are here, so a plugin's cannot match by accident. */
    VECTOR_EACH(setting, &settings->config.given) {
        const char *name = (const char *)setting->name.data;

        if (matches(used_keys, name))
            use(settings, name, name, (const char *)setting->value.data);
    }
    if (settings->uses_tls) {
        settings->cipher_suites = use_tls_key(settings, given, "ssl.cipher.suites");
        use_tls_key(settings, given, "ssl.enabled.protocols");
    }

    json_object_foreach(given, key, value) {
        size_t row = 0;

        if (json_object_get(json_object_get(settings->report, "used"), key) != NULL)
            continue;
        while (row + 1 < COUNT_OF(reasons) && !matches(reasons[row].keys, key))
            row++;
        groups[row] = groups[row] ?: json_array();
        json_array_append_new(groups[row], output_name(key));
    }
    for (size_t row = 0; row < COUNT_OF(reasons); row++)
        if (groups[row] != NULL)
            json_array_append_new(
                json_object_get(settings->report, "set_aside"),
                json_pack("{ss so}", "reason", reasons[row].reason, "keys", groups[row]));
}

/*
 * The file is checked as the broker would check it, which opens no folder or port. Its shards
 * are replaced, since it may name CPUs that this process has been kept away from.
 */
static bool load_config(struct config *config, const struct settings_request *request,
                        struct error *error)
{
    text_vector overrides = {0};
    struct arena arena = {0};
    struct machine machine;

    VECTOR_EACH(override, request->overrides)
        VECTOR_PUSH(&overrides, *override);
    VECTOR_PUSH(&overrides, "shard.cpus=");
    VECTOR_PUSH(&overrides, "shard.count=1");
    logger_set_level(LOGGER_WARN);

    bool ok = machine_probe(&machine, &arena, error);

    /* Without a file the default log folder is not used, so the user needs no home. */
    if (request->path == NULL)
        machine.data_home = "/";
    ok = ok &&
         config_load_for(&machine, request->path, overrides.items, overrides.count, config, error);
    arena_free(&arena);
    VECTOR_FREE(&overrides);
    return ok;
}

bool trial_settings_load(struct trial_settings *settings, const struct settings_request *request,
                         struct error *error)
{
    *settings = (struct trial_settings){.report = json_pack("{s{} s[]}", "used", "set_aside")};
    if (!load_config(&settings->config, request, error))
        return false;
    settings->listener = find_listener(&settings->config, request->listener);
    if (settings->listener == NULL)
        return error_set(error, "the settings have no listener named \"%s\"", request->listener);
    settings->uses_tls = request->needs_tls || settings->listener->security.uses_tls;

    json_t *given = json_object();
    bool ok = tool_read_properties(given, request->path, request->overrides, error);

    if (ok)
        divide(settings, given);
    json_decref(given);
    return ok;
}

void trial_settings_free(struct trial_settings *settings)
{
    config_free(&settings->config);
    VECTOR_FREE(&settings->used);
    json_decref(settings->report);
}
