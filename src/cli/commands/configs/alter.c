/*
 * `millrace configs --alter`. It sends IncrementalAlterConfigs itself, since librdkafka 2.0 can
 * only replace all of an entity's settings, and that would undo a change that someone else makes
 * meanwhile.
 */
#include "cli/common/admin_client.h"
#include "configs.h"
#include "millrace/config/live.h"
#include "millrace/config/properties.h"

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

/* Splits --add-config at the commas that are outside brackets. */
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

/* Collects the changes by name. A setting that is to be deleted maps to null. */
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

/* The default for every broker has the empty name. */
static struct slice entity_name(const struct configs_options *options)
{
    return slice_of_text(options->name ?: "");
}

/* A broker's own settings are changed through that broker, and any will do for the others. */
static bool choose_broker(struct admin_client *admin, const struct configs_options *options,
                          struct remote *remote, struct error *error)
{
    struct metadata_response cluster;

    if (!admin_client_connect(admin, &cluster, error))
        return false;
    *remote = admin->servers.items[0];
    if (options->resource != RD_KAFKA_RESOURCE_BROKER || options->name == NULL)
        return true;
    VECTOR_EACH(broker, &cluster.brokers)
        if (broker->node_id == strtol(options->name, NULL, 10))
            return sync_client_resolve(&admin->client, broker->host, broker->port, remote, error);
    return error_set(error, "broker \"%s\" does not exist", options->name);
}

static bool accept_result(struct admin_client *admin, const struct configs_options *options,
                          int code, struct slice message, struct error *error)
{
    if (code == KAFKA_UNKNOWN_TOPIC_OR_PARTITION)
        return error_set(error, "topic \"%s\" does not exist", options->name);
    return sync_client_check_code(&admin->client, code, message, error);
}

static bool is_listed(const struct describe_configs_response_result *settings, const char *name)
{
    VECTOR_EACH(setting, &settings->configs)
        if (slice_equal(setting->name, slice_of_text(name)))
            return true;
    return false;
}

/* Brokers accept the deletion of any name, so a misspelt one would seem to have worked. */
static bool check_deletions(struct admin_client *admin, const struct configs_options *options,
                            const struct remote *remote, json_t *changes, struct error *error)
{
    struct describe_configs_request_resource resource = {
        .resource_type = (int8_t)options->resource,
        .resource_name = entity_name(options),
    };
    struct describe_configs_response response;
    const char *name;
    json_t *value;

    if (options->deleted.count == 0)
        return true;
    if (!sync_client_request(&admin->client, remote, API_DESCRIBE_CONFIGS,
                             &(struct describe_configs_request){.resources = {&resource, 1}},
                             &response, error))
        return false;
    VECTOR_EACH(result, &response.results) {
        if (!accept_result(admin, options, result->error_code, result->error_message, error))
            return false;
        json_object_foreach(changes, name, value)
            if (json_is_null(value) && !is_listed(result, name))
                return error_set(error, "there is no setting \"%s\" to delete", name);
    }
    return true;
}

static bool send_changes(struct admin_client *admin, const struct configs_options *options,
                         const struct remote *remote, json_t *changes, struct error *error)
{
    struct incremental_alter_configs_request_resource resource = {
        .resource_type = (int8_t)options->resource,
        .resource_name = entity_name(options),
        .configs = incremental_alter_configs_request_config_array_create(&admin->client.arena,
                                                                         json_object_size(changes)),
    };
    struct incremental_alter_configs_request_config *next = resource.configs.items;
    struct incremental_alter_configs_response response;
    const char *name;
    json_t *value;

    json_object_foreach(changes, name, value)
        *next++ = (struct incremental_alter_configs_request_config){
            .name = slice_of_text(name),
            .config_operation = json_is_null(value) ? EDIT_DELETE : EDIT_SET,
            .value = slice_of_text(json_string_value(value)),
        };
    if (!sync_client_request(
            &admin->client, remote, API_INCREMENTAL_ALTER_CONFIGS,
            &(struct incremental_alter_configs_request){.resources = {&resource, 1}}, &response,
            error))
        return false;
    if (response.responses.count != 1)
        return error_set(error, "the broker gave no result");
    return accept_result(admin, options, response.responses.items[0].error_code,
                         response.responses.items[0].error_message, error);
}

static bool alter(struct admin_client *admin, const struct common_options *common,
                  struct error *error)
{
    const struct configs_options *options = (const struct configs_options *)common;
    const char *name = options->name ?: "default";
    json_t *changes = json_object();
    json_t *rows = json_pack("[{s:o, s:s}]", options->noun, output_name(name), "result", "altered");
    struct remote remote;
    bool ok =
        read_changes(changes, options, error) && choose_broker(admin, options, &remote, error);

    if (ok && !(check_deletions(admin, options, &remote, changes, error) &&
                send_changes(admin, options, &remote, changes, error)))
        ok = error_wrap(error, "cannot alter %s \"%s\"", options->noun, name);
    if (ok && options->common.json)
        output_json(rows);
    else if (ok && options->entity_default)
        output_line("Completed updating default config for brokers in the cluster.");
    else if (ok)
        output_line("Completed updating config for %s %s.", options->noun, name);
    json_decref(rows);
    json_decref(changes);
    return ok;
}

bool configs_run_alter(const struct configs_options *options, struct error *error)
{
    return admin_client_run(&options->common, alter, error);
}
