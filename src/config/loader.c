/*
 * Holds the keys of one load in a hash table, and collects the problems with them. Every message
 * about a key names its file and line, or its variable, or says that it was an override.
 */
#include "loader.h"

#include "value.h"

#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_PROBLEMS_LOGGED = 100, UNUSED_LINE_BYTES = 3500 };

struct loader_entry *loader_find(const struct loader *loader, const char *key)
{
    struct loader_entry *entry;

    HASH_FIND_STR(loader->entries, key, entry);
    return entry;
}

const char *loader_text(const struct loader *loader, const char *key)
{
    const struct loader_entry *entry = loader_find(loader, key);

    if (entry != NULL)
        return entry->rejected ? NULL : entry->property.value;
    return setting_find(slice_of_text(key), LEVEL_BROKER)->default_value;
}

static char *copy_trimmed(struct arena *arena, const char *text, size_t length)
{
    return (char *)arena_copy(arena, properties_trim(slice_of(text, length))).data;
}

struct text_list loader_split(struct loader *loader, const char *text)
{
    struct text_list list = {0};

    if (text == NULL)
        return list;
    list.items = ARENA_NEW(&loader->arena, char *, strlen(text) / 2 + 1);
    while (text[0] != '\0') {
        size_t length = strcspn(text, ",");
        char *item = copy_trimmed(&loader->arena, text, length);

        if (item[0] != '\0')
            list.items[list.count++] = item;
        text += length + (text[length] == ',');
    }
    return list;
}

const char *loader_keep(struct loader *loader, const char *text)
{
    return (const char *)arena_copy(&loader->config->arena, slice_of_text(text)).data;
}

const char *loader_keep_value(struct loader *loader, const char *key)
{
    const char *text = loader_text(loader, key);

    return text != NULL && text[0] != '\0' ? loader_keep(loader, text) : NULL;
}

__attribute__((format(printf, 3, 0))) static const char *
describe(struct loader *loader, const char *key, const char *format, va_list arguments)
{
    const struct loader_entry *entry = loader_find(loader, key);
    struct value_text shown = value_show(slice_of_text(key));
    char message[768];
    struct slice text;

    vsnprintf(message, sizeof(message), format, arguments);
    if (entry == NULL)
        text = arena_format(&loader->arena, "%s: %s", shown.text, message);
    else if (entry->origin == ORIGIN_VARIABLE)
        text = arena_format(&loader->arena, "%s: %s: %s",
                            value_show(slice_of_text(entry->variable)).text, shown.text, message);
    else if (entry->origin == ORIGIN_OVERRIDE)
        text = arena_format(&loader->arena, "--override %s: %s", shown.text, message);
    else
        text = arena_format(&loader->arena, "%s, line %d: %s: %s", loader->path,
                            entry->property.line, shown.text, message);
    return (const char *)text.data;
}

void loader_reject(struct loader *loader, const char *key, const char *format, ...)
{
    struct loader_entry *entry = loader_find(loader, key);
    va_list arguments;

    if (entry != NULL) {
        if (entry->rejected)
            return;
        entry->rejected = true;
    }
    va_start(arguments, format);
    VECTOR_PUSH(&loader->problems, describe(loader, key, format, arguments));
    va_end(arguments);
}

void loader_warn(struct loader *loader, const char *key, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    logger_warn("%s", describe(loader, key, format, arguments));
    va_end(arguments);
}

void loader_add(struct loader *loader, struct property property, enum origin origin,
                const char *variable)
{
    struct loader_entry *entry = loader_find(loader, property.key);

    if (entry == NULL) {
        entry = ARENA_NEW(&loader->arena, struct loader_entry, 1);
        HASH_ADD_KEYPTR(hh, loader->entries, property.key, strlen(property.key), entry);
    } else if (origin == ORIGIN_FILE) {
        loader_warn(loader, property.key, "set again on line %d, which wins", property.line);
    }
    entry->property = property;
    entry->origin = origin;
    entry->variable = variable;
    entry->is_expanded = false;
}

static const char *find_property(const void *loader, const char *key)
{
    const struct loader_entry *entry = loader_find(loader, key);

    return entry != NULL ? entry->property.value : NULL;
}

bool loader_expand(struct loader *loader, struct loader_entry *entry)
{
    struct error error;

    if (entry->is_expanded)
        return !entry->rejected;
    entry->is_expanded = true;
    loader->providers.find_property = find_property;
    loader->providers.properties = loader;

    const char *value =
        providers_expand(&loader->providers, entry->property.value, &loader->arena, &error);

    if (value == NULL)
        loader_reject(loader, entry->property.key, "%s", error.text);
    else
        entry->property.value = value;
    return !entry->rejected;
}

bool loader_read_file(struct loader *loader, struct error *error)
{
    struct properties properties;
    struct property property;

    if (!properties_open(&properties, loader->path, &loader->arena, error))
        return false;
    for (int count = 0; properties_next(&properties, &property); count++) {
        if (count == LOADER_MAX_KEYS)
            return error_set(error, "%s: too long for a settings file: the limit is %d keys",
                             loader->path, LOADER_MAX_KEYS);
        /*
         * If PEM text is not continued with backslashes, each line of a private key would be taken
         * for an unknown setting, and written to the log.
         */
        if (strstr(property.value, "-----BEGIN") && !strstr(property.value, "-----END"))
            return error_set(
                error, "%s, line %d: end each line of the PEM text but its last with a backslash",
                loader->path, property.line);
        loader_add(loader, property, ORIGIN_FILE, NULL);
    }
    if (loader->entries == NULL)
        logger_warn("%s has no settings", loader->path);
    return true;
}

void loader_read_override(struct loader *loader, const char *override)
{
    const char *equals = strchr(override, '=');

    if (equals == NULL || equals == override) {
        struct slice problem = arena_format(&loader->arena, "--override %s: write it as key=value",
                                            value_show(slice_of_text(override)).text);

        VECTOR_PUSH(&loader->problems, (const char *)problem.data);
        return;
    }

    struct property property = {
        .key = copy_trimmed(&loader->arena, override, (size_t)(equals - override)),
        .value = copy_trimmed(&loader->arena, equals + 1, strlen(equals + 1)),
    };

    loader_add(loader, property, ORIGIN_OVERRIDE, NULL);
}

/*
 * Lists the unused keys on one line, or on several if they would exceed the log's limit for a line.
 */
static void log_unused_keys(const struct loader *loader)
{
    for (size_t next = 0; next < loader->unused_keys.count;) {
        char line[UNUSED_LINE_BYTES + sizeof(", ") + sizeof(struct value_text)];
        size_t used = 0;

        while (next < loader->unused_keys.count && used < UNUSED_LINE_BYTES) {
            struct slice key = slice_of_text(loader->unused_keys.items[next++]);

            used += (size_t)snprintf(line + used, sizeof(line) - used, "%s%s", used ? ", " : "",
                                     value_show(key).text);
        }
        logger_info("unused settings, which only Apache Kafka needs: %s", line);
    }
}

bool loader_report(struct loader *loader, struct error *error)
{
    size_t count = loader->problems.count;

    if (count == 0) {
        log_unused_keys(loader);
        return true;
    }
    if (count == 1)
        return error_set(error, "%s", loader->problems.items[0]);
    for (size_t i = 0; i < MIN(count, (size_t)MAX_PROBLEMS_LOGGED); i++)
        logger_error("%s", loader->problems.items[i]);
    return error_set(error, "%zu settings need fixing", count);
}

void loader_free(struct loader *loader)
{
    HASH_CLEAR(hh, loader->entries);
    VECTOR_FREE(&loader->problems);
    VECTOR_FREE(&loader->unused_keys);
    arena_free(&loader->arena);
}

void loader_check_needs(struct loader *loader, const char *key, const char *needed)
{
    const struct loader_entry *other = loader_find(loader, needed);

    if (loader_find(loader, key) != NULL && (loader_text(loader, key) ?: "")[0] != '\0' &&
        (other == NULL || other->property.value[0] == '\0'))
        loader_reject(loader, key, "needs %s too", needed);
}
