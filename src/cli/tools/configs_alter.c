/*
 * This librdkafka has only AlterConfigs, which replaces all of an entity's settings. So they are
 * read, changed here, and written back.
 */
#include "configs.h"
#include "properties.h"

static bool add_pair(json_t *changes, struct slice pair, struct error *error)
{
    const uint8_t *equals = memchr(pair.data, '=', pair.size);
    struct slice name = properties_trim(slice_of(pair.data, equals ? equals - pair.data : 0));

    if (equals == NULL || name.size == 0)
        return error_set(error, "\"%.*s\" is not KEY=VALUE; write a list as KEY=[a,b]",
                         SLICE_PRINT(pair));

    struct slice value = properties_trim(slice_skip(pair, equals + 1 - pair.data));

    if (value.size >= 2 && value.data[0] == '[' && value.data[value.size - 1] == ']')
        value = properties_trim(slice_of(value.data + 1, value.size - 2));
    json_object_setn_new_nocheck(changes, (char *)name.data, name.size,
                                 json_stringn_nocheck((char *)value.data, value.size));
    return true;
}

static bool add_pairs(json_t *changes, const char *text, struct error *error)
{
    const char *start = text;
    int depth = 0;

    for (const char *next = text;; next++) {
        depth += (*next == '[') - (*next == ']');
        if (depth < 0 || (*next == '\0' && depth > 0))
            return error_set(error, "the brackets in \"%s\" do not match", text);
        if (depth > 0 || (*next != ',' && *next != '\0'))
            continue;
        if (!add_pair(changes, slice_of(start, next - start), error))
            return false;
        if (*next == '\0')
            return true;
        start = next + 1;
    }
}

/* A setting that is to be deleted maps to null. */
static bool read_changes(json_t *changes, const struct configs_options *options,
                         struct error *error)
{
    bool ok = tool_read_properties(changes, options->added_file, &(text_vector){0}, error);

    VECTOR_EACH(text, &options->added)
        ok = ok && (add_pairs(changes, *text, error) || error_wrap(error, "--add-config"));
    VECTOR_EACH(text, &options->deleted) {
        json_t *names = tool_split(*text, ',');

        EACH_JSON(item, names) {
            const char *name = json_string_value(item);

            if (ok && text_at(changes, name) != NULL)
                ok = error_set(error, "%s is both added and deleted", name);
            json_object_set_new_nocheck(changes, name, json_null());
        }
        json_decref(names);
    }
    return ok;
}

static bool is_known(const json_t *settings, const char *name)
{
    EACH_JSON(setting, settings)
        if (strcmp(text_at(setting, "name"), name) == 0)
            return true;
    return false;
}

static bool merge(json_t *wanted, json_t *changes, const json_t *settings, struct error *error)
{
    const char *name;
    json_t *value;

    json_object_foreach(changes, name, value) {
        if (!json_is_null(value))
            json_object_set_nocheck(wanted, name, value);
        else if (json_object_del(wanted, name) != 0 && !is_known(settings, name))
            return error_set(error, "there is no setting \"%s\" to delete", name);
    }
    json_object_foreach(wanted, name, value)
        if (json_is_null(value))
            return error_set(error,
                             "%s is secret, so it cannot be read and would be lost; give it "
                             "again with --add-config",
                             name);
    return true;
}

static bool replace(struct client *client, const struct configs_options *options, json_t *wanted,
                    struct error *error)
{
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(options->resource, options->name);
    const char *name;
    json_t *value;
    size_t count;
    bool ok = true;

    json_object_foreach(wanted, name, value)
        ok = ok && (!rd_kafka_ConfigResource_set_config(resource, name, json_string_value(value)) ||
                    error_set(error, "a setting has no name"));
    if (ok)
        rd_kafka_AlterConfigs(client->handle, &resource, 1, client->admin, client->results);
    rd_kafka_ConfigResource_destroy(resource);

    rd_kafka_event_t *event = ok ? client_await(client, error) : NULL;

    if (event == NULL)
        return false;

    const rd_kafka_ConfigResource_t **results =
        rd_kafka_AlterConfigs_result_resources(event, &count);

    if (count != 1)
        ok = error_set(error, "the broker gave no result");
    else if (rd_kafka_ConfigResource_error(results[0]))
        ok = error_set(error, "%s",
                       client_reason(rd_kafka_ConfigResource_error(results[0]),
                                     rd_kafka_ConfigResource_error_string(results[0])));
    rd_kafka_event_destroy(event);
    return ok;
}

/* Otherwise a script's next change could read the old settings, and undo this one. */
static void wait_until_changed(struct client *client, const struct configs_options *options,
                               const json_t *names, const json_t *before)
{
    struct error ignored;
    int pauses = 0;
    bool same;

    do {
        json_t *described = resources_describe(client, options->resource, names, &ignored);
        json_t *settings = json_object_get(described, options->name);
        json_t *now = resources_set_at(settings, options->level);

        same = settings != NULL && json_equal(now, before);
        json_decref(now);
        json_decref(described);
    } while (same && client_pause(&pauses));
}

static bool change(struct client *client, const struct configs_options *options,
                   const json_t *names, json_t *changes, struct error *error)
{
    json_t *described = resources_describe(client, options->resource, names, error);
    json_t *settings = json_object_get(described, options->name);
    json_t *before = resources_set_at(settings, options->level), *wanted = json_copy(before);
    bool ok = described != NULL && (settings != NULL || error_set(error, "nothing was changed")) &&
              merge(wanted, changes, settings, error) && replace(client, options, wanted, error);

    if (ok && !json_equal(before, wanted))
        wait_until_changed(client, options, names, before);
    json_decref(wanted);
    json_decref(before);
    json_decref(described);
    return ok || error_wrap(error, "cannot alter %s \"%s\"", options->noun, options->name);
}

bool configs_run_alter(struct client *client, const struct configs_options *options,
                       const json_t *names, struct error *error)
{
    json_t *changes = json_object();
    json_t *rows = json_pack("[{s:s, s:s}]", options->noun, options->name, "result", "altered");
    bool ok =
        read_changes(changes, options, error) && change(client, options, names, changes, error);

    if (ok && options->common.json)
        output_json(rows);
    else if (ok)
        output_line("Completed updating config for %s %s.", options->noun, options->name);
    json_decref(rows);
    json_decref(changes);
    return ok;
}
