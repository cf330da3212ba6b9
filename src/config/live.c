/*
 * Parses the dynamic layers of settings, and lays them over the file to give the values in force.
 */
#include "layers.h"
#include "millrace/base/memory.h"
#include "millrace/config/properties.h"
#include "spelling.h"
#include "value.h"

#include <ctype.h>
#include <stdio.h>

static void describe_unknown(struct slice name, enum setting_level level, struct error *error)
{
    struct spelling spelling = spelling_start(name);

    spelling_offer_settings(&spelling, level);
    error_describe(error, 0, "unknown %s setting \"%s\"%s%s%s",
                   level == LEVEL_TOPIC ? "topic" : "broker", value_show(name).text,
                   spelling.suggestion ? "; did you mean " : "",
                   spelling.suggestion ? spelling.suggestion : "", spelling.suggestion ? "?" : "");
}

static bool check_printable(struct slice text, struct error *error)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isascii(text.data[i]) || !isprint(text.data[i]))
            return error_set(error, "\"%s\" is not plain text", value_show(text).text);
    return true;
}

static bool parse_text(const struct setting *setting, struct slice text, int64_t *value,
                       struct error *error)
{
    if (text.data == NULL)
        return error_set(error, "a value is needed");

    struct slice trimmed = properties_trim(text);
    struct value_text copy = value_show(trimmed);

    *value = 0;
    if (setting->type == SETTING_NAMES)
        return value_check_names(trimmed, error);
    if (!check_printable(trimmed, error))
        return false;
    if (setting->type == SETTING_REPLICAS)
        return value_check_replicas(trimmed, error);
    if (strlen(copy.text) < trimmed.size)
        return error_set(error, "the value is too long; use %s", value_describe(setting).text);
    return value_parse(setting, copy.text, value, error) &&
           value_check_served(setting, copy.text, error);
}

const struct setting *override_parse(struct override override, enum setting_level level,
                                     int64_t *value, struct error *error)
{
    const struct setting *setting = setting_find(override.name, level);

    if (setting == NULL)
        describe_unknown(override.name, level, error);
    else if (parse_text(setting, override.value, value, error))
        return setting;
    else
        error_prefix(error, "%s", setting_name(setting, level));
    return NULL;
}

/* Stores each override in `config`. Sets `flushes` if one of them is a finite flush interval. */
static bool apply(struct config *config, struct overrides overrides, enum setting_level level,
                  bool *flushes, struct error *error)
{
    for (size_t i = 0; i < overrides.count; i++) {
        int64_t value;
        const struct setting *setting = override_parse(overrides.items[i], level, &value, error);

        if (setting == NULL)
            return false;
        setting_store(setting, config, value);
        if (setting->topic_name && strstr(setting->topic_name, "flush.") && value != INT64_MAX)
            *flushes = true;
    }
    return true;
}

bool topic_config_apply(struct topic_config *topic, struct overrides overrides, struct error *error)
{
    struct config changed = {.topic = *topic};
    bool flushes = false;

    if (!apply(&changed, overrides, LEVEL_TOPIC, &flushes, error))
        return false;
    if (flushes && changed.topic.durability == DURABILITY_WRITTEN &&
        overrides_find(overrides, "durability").data != NULL)
        return error_set(error, "flush.messages and flush.ms need durability=sync; remove them, "
                                "or durability=written");
    /* A flush before every acknowledgement meets any interval. */
    if (flushes)
        changed.topic.durability = DURABILITY_SYNC;
    *topic = changed.topic;
    return true;
}

static bool apply_layers(struct config *config, struct overrides broker, struct overrides cluster,
                         struct error *error)
{
    bool flushes = false;

    if (!apply(config, cluster, LEVEL_BROKER, &flushes, error) ||
        !apply(config, broker, LEVEL_BROKER, &flushes, error))
        return false;
    if (config->topic.retention_ms == 0)
        return error_set(error, "log.retention.ms: " ZERO_RETENTION_ADVICE);
    /*
     * In the file, a flush interval with durability=written is refused. Here it is not, because an
     * edit to the file could then conflict with a stored setting and leave the broker unable to
     * start.
     */
    if (flushes)
        config->topic.durability = DURABILITY_SYNC;
    return true;
}

struct live_settings *live_settings_create(const struct config *config, struct overrides broker,
                                           struct overrides cluster, struct error *error)
{
    struct config changed = *config;

    if (!apply_layers(&changed, broker, cluster, error))
        return NULL;

    struct live_settings *live =
        memory_allocate(sizeof(*live) + overrides_size(broker) + overrides_size(cluster));

    *live = (struct live_settings){
        .broker = overrides_copy(live + 1, broker),
        .cluster = overrides_copy((char *)(live + 1) + overrides_size(broker), cluster),
        .topic = changed.topic,
        .max_connections = changed.max_connections,
        .max_connections_per_host = changed.max_connections_per_host,
        .disk_budget_bytes = changed.disk_budget_bytes,
        .leader_throttle_rate = changed.leader_throttle_rate,
        .follower_throttle_rate = changed.follower_throttle_rate,
    };
    return live;
}

bool replica_list_has(struct slice list, int32_t partition, int32_t broker_id)
{
    char wanted[32];
    struct slice item;

    if (list.size == 0)
        return false;
    snprintf(wanted, sizeof(wanted), "%d:%d", partition, broker_id);
    while (list_take_item(&list, &item))
        if (slice_equal(item, slice_of_text(wanted)) || slice_equal(item, slice_of_text("*")))
            return true;
    return false;
}

struct overrides scope_overrides(const struct setting_scope *scope, enum setting_layer layer)
{
    const struct overrides layers[LAYER_DEFAULT + 1] = {
        [LAYER_TOPIC] = scope->topic,
        [LAYER_BROKER] = scope->live->broker,
        [LAYER_CLUSTER] = scope->live->cluster,
        [LAYER_FILE] = scope->config->given,
    };

    return layers[layer];
}
