/* Answers DescribeConfigs: each setting's value, the layer that it comes from, and its synonyms. */
#include "layers.h"
#include "millrace/base/packing.h"
#include "value.h"

#include <inttypes.h>

/* The default of the two settings that follow the number of replicas, or NULL for any other. */
static const char *default_for_replicas(const struct setting_scope *scope,
                                        const struct setting *setting)
{
    static const char *const factors[] = {[1] = "1", [2] = "2", [3] = "3"};

    if (setting->size > 0 && setting->offset == offsetof(struct config, topic.min_insync_replicas))
        return scope->replica_count >= 3 ? "2" : "1";
    if (setting->size > 0 && setting->offset == offsetof(struct config, default_replication_factor))
        return factors[clamp(scope->replica_count, 1, 3)];
    return NULL;
}

static struct slice value_in(const struct setting_scope *scope, enum setting_layer layer,
                             const struct setting *setting)
{
    if (layer == LAYER_DEFAULT)
        return slice_of_text(setting->default_value ?: default_for_replicas(scope, setting));
    return overrides_find(scope_overrides(scope, layer), setting_name(setting, level_of(layer)));
}

size_t scope_sources(const struct setting_scope *scope, enum setting_layer strongest,
                     const struct setting *setting,
                     struct setting_source sources[SETTING_MAX_SOURCES])
{
    size_t count = 0;

    for (enum setting_layer layer = strongest; layer <= LAYER_DEFAULT; layer++) {
        for (const struct setting *synonym = setting;
             synonym < settings + setting_count &&
             setting_primary(synonym) == setting_primary(setting);
             synonym++) {
            const char *name = setting_name(synonym, level_of(layer));
            struct slice value = value_in(scope, layer, synonym);

            if (value.data == NULL)
                continue;
            CHECK(count < SETTING_MAX_SOURCES);
            sources[count++] = (struct setting_source){
                .name = name ? name : synonym->topic_name, .value = value, .layer = layer};
        }
    }
    return count;
}

static enum setting_kind kind_of(const struct setting *setting)
{
    static const enum setting_kind kinds[] = {
        [SETTING_BOOLEAN] = KIND_BOOLEAN, [SETTING_CHOICE] = KIND_STRING,
        [SETTING_FLAGS] = KIND_LIST,      [SETTING_RATIO] = KIND_DOUBLE,
        [SETTING_RATE] = KIND_DOUBLE,     [SETTING_REPLICAS] = KIND_LIST,
        [SETTING_NAMES] = KIND_LIST,      [SETTING_TEXT] = KIND_STRING,
    };

    if (setting->type == SETTING_INTEGER)
        return setting->max > INT32_MAX ? KIND_LONG : KIND_INT;
    return kinds[setting->type];
}

/*
 * Java's clients parse a reported value strictly. So a list loses its spaces, and a choice gets the
 * capitals that the table gives it.
 */
static struct slice tidy_list(const struct setting *setting, struct slice list, struct arena *arena)
{
    uint8_t *text = arena_allocate(arena, list.size), *end = text;
    struct slice item;
    int64_t choice;

    while (list_take_item(&list, &item)) {
        if (setting->choices != NULL && value_find_choice(setting->choices, item, &choice))
            item.data = (const uint8_t *)setting->choices[choice];
        if (end > text)
            *end++ = ',';
        end = mempcpy(end, item.data, item.size);
    }
    return slice_of(text, (size_t)(end - text));
}

/*
 * Converts a source's value into the setting's own form and unit. For example, a topic's
 * retention.ms may come from the broker's log.retention.hours.
 */
static struct slice tidy(const struct setting *setting, struct setting_source source,
                         struct arena *arena)
{
    const struct setting *given = setting;
    struct error error;
    int64_t value;

    if (setting->choices != NULL || setting_is_list(setting))
        return tidy_list(setting, source.value, arena);
    if (setting->type != SETTING_INTEGER && setting->type != SETTING_BOOLEAN)
        return source.value;
    while (source.name != given->name && source.name != given->topic_name)
        given++;
    CHECK(value_parse(given, (const char *)arena_copy(arena, source.value).data, &value, &error));
    if (setting->type == SETTING_BOOLEAN)
        return slice_of_text(value ? "true" : "false");
    return arena_format(arena, "%" PRId64, value < 0 ? value : value / value_scale(setting));
}

static struct slice list_log_dirs(const struct config *config, struct arena *arena)
{
    byte_vector joined = {0};

    for (size_t i = 0; i < config->log_dir_count; i++) {
        pack_bytes(&joined, slice_of_text(i > 0 ? "," : ""));
        pack_bytes(&joined, slice_of_text(config->log_dirs[i]));
    }

    struct slice copy = arena_copy(arena, packed(&joined));

    VECTOR_FREE(&joined);
    return copy;
}

/* The value of a setting whose default the broker computes at its start, or else the null slice. */
static struct slice computed_value(const struct setting_scope *scope, const struct setting *setting,
                                   struct arena *arena)
{
    if (strcmp(setting_primary(setting)->name, "node.id") == 0)
        return arena_format(arena, "%d", scope->node_id);
    if (strcmp(setting->name, "log.dirs") == 0)
        return list_log_dirs(scope->config, arena);
    if (setting->default_doc != NULL && setting->size > 0 &&
        default_for_replicas(scope, setting) == NULL)
        return arena_format(arena, "%" PRId64, setting_fetch(setting, scope->config));
    return slice_of(NULL, 0);
}

static void find_in_force(const struct setting_scope *scope, const struct setting *setting,
                          struct arena *arena, struct setting_report *report)
{
    const char *name = setting_name(setting, level_of(scope->layer));
    const struct setting_source *source = report->sources, *end = source + report->source_count;

    /* A broker reports each synonym under its own name. */
    while (scope->layer != LAYER_TOPIC && source < end && strcmp(source->name, name) != 0)
        source++;
    report->in_force = (struct setting_source){
        .name = name, .layer = source < end ? source->layer : LAYER_DEFAULT};
    if (scope->layer == LAYER_BROKER && report->in_force.layer == LAYER_DEFAULT)
        report->in_force.value = computed_value(scope, setting, arena);
    if (report->in_force.value.data == NULL && source < end)
        report->in_force.value = tidy(setting, *source, arena);
}

/*
 * A flush interval turns `written` into `sync`, so the durability in force may differ from what its
 * layers say.
 */
static struct slice durability_in_force(const struct setting_scope *scope,
                                        const struct setting *setting)
{
    struct topic_config topic = scope->live->topic;
    struct error error;

    CHECK(topic_config_apply(&topic, scope->topic, &error));
    return slice_of_text(setting->choices[topic.durability]);
}

static bool is_in_scope(const struct setting_scope *scope, const struct setting *setting)
{
    /* As in Kafka, the default for every broker has only what was set on it. */
    if (scope->layer == LAYER_CLUSTER)
        return value_in(scope, LAYER_CLUSTER, setting).data != NULL;
    return setting_name(setting, level_of(scope->layer)) != NULL;
}

size_t scope_setting_count(const struct setting_scope *scope)
{
    size_t count = 0;

    for (size_t i = 0; i < setting_count; i++)
        count += is_in_scope(scope, &settings[i]);
    return count;
}

static const char *doc_of(const struct setting *setting)
{
    return setting->doc ?: setting_primary(setting)->doc;
}

size_t settings_doc_bytes(enum setting_layer layer)
{
    size_t total = 0;

    for (const struct setting *setting = settings; setting < settings + setting_count; setting++)
        if (setting_name(setting, level_of(layer)) != NULL)
            total += slice_of_text(doc_of(setting)).size;
    return total;
}

bool scope_report(const struct setting_scope *scope, size_t *cursor, struct arena *arena,
                  struct setting_report *report)
{
    while (*cursor < setting_count && !is_in_scope(scope, &settings[*cursor]))
        ++*cursor;
    if (*cursor == setting_count)
        return false;

    const struct setting *setting = &settings[(*cursor)++];

    report->source_count = scope_sources(scope, scope->layer, setting, report->sources);
    if (scope->layer == LAYER_CLUSTER)
        report->source_count = 1;
    for (size_t i = 0; i < report->source_count; i++)
        if (report->sources[i].layer < LAYER_FILE)
            report->sources[i].value = arena_copy(arena, report->sources[i].value);
    find_in_force(scope, setting, arena, report);
    if (scope->layer != LAYER_CLUSTER && strcmp(report->in_force.name, "durability") == 0)
        report->in_force.value = durability_in_force(scope, setting);
    report->kind = kind_of(setting);
    report->is_secret = setting->secret;
    report->read_only = !setting_is_live(setting);
    report->doc = doc_of(setting);
    return true;
}
