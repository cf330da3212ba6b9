/*
 * DescribeConfigs lists the settings of topics, of this broker, or the defaults for all brokers,
 * with the source of each value. The settings are Millrace's own set, which is smaller than
 * Kafka's. Other types of resource, such as loggers, are refused.
 */
#include "api/support/repeats.h"
#include "api/support/resources.h"
#include "handlers.h"

#include <stdlib.h>

struct describe_configs {
    struct describe_configs_request in;
    struct describe_configs_response out;
    size_t described; /* resources so far, since the step may yield */
};

/* `keys` must be sorted. An empty or null list asks for every setting. */
static bool is_wanted(struct wire_string_array keys, const char *name)
{
    struct slice key = slice_of_text(name);

    return keys.count == 0 ||
           bsearch(&key, keys.items, keys.count, sizeof(key), repeats_compare_names) != NULL;
}

static struct describe_configs_response_config describe_setting(struct request *request,
                                                                const struct setting_report *report)
{
    const struct describe_configs *describe = request_state(request);
    struct describe_configs_response_config out = {
        .name = slice_of_text(report->in_force.name),
        .value = report->in_force.value,
        .read_only = report->read_only,
        .is_sensitive = report->is_secret,
        .is_default = report->in_force.layer == LAYER_DEFAULT,
        .config_source = (int8_t)report->in_force.layer,
        .synonyms = describe_configs_response_synonym_array_create(
            &request->arena, describe->in.include_synonyms ? report->source_count : 0),
        .config_type = (int8_t)report->kind,
        .documentation = slice_of_text(describe->in.include_documentation ? report->doc : NULL),
    };

    for (size_t i = 0; i < out.synonyms.count; i++)
        out.synonyms.items[i] = (struct describe_configs_response_synonym){
            .name = slice_of_text(report->sources[i].name),
            .value = report->sources[i].value,
            .source = (int8_t)report->sources[i].layer};
    return out;
}

static void describe_resource(struct request *request,
                              const struct describe_configs_request_resource *in,
                              struct describe_configs_response_result *out)
{
    struct wire_string_array keys = in->configuration_keys;
    struct metadata_change found;
    struct setting_scope scope = resource_find(request, OPERATION_DESCRIBE_CONFIGS,
                                               in->resource_type, in->resource_name, &found);
    struct setting_report report;

    *out = (struct describe_configs_response_result){
        .error_code = (int16_t)found.error,
        .error_message = slice_of_text(found.message ? found.message : ""),
        .resource_type = in->resource_type,
        .resource_name = in->resource_name};
    if (found.error != KAFKA_NONE)
        return;
    if (keys.count > 0)
        qsort(keys.items, keys.count, sizeof(struct slice), repeats_compare_names);
    out->configs.items = ARENA_NEW(&request->arena, struct describe_configs_response_config,
                                   scope_setting_count(&scope));
    for (size_t cursor = 0; scope_report(&scope, &cursor, &request->arena, &report);)
        if (is_wanted(keys, report.in_force.name))
            out->configs.items[out->configs.count++] = describe_setting(request, &report);
}

static enum step answer(struct request *request)
{
    struct describe_configs *describe = request_state(request);
    size_t count = describe->in.resources.count;

    if (describe->described == 0)
        describe->out.results =
            describe_configs_response_result_array_create(&request->arena, count);
    while (describe->described < count) {
        size_t i = describe->described++;

        describe_resource(request, &describe->in.resources.items[i],
                          &describe->out.results.items[i]);
        if (request_yields(request, RESOURCE_NS))
            return STEP_AGAIN;
    }
    return STEP_REPLY;
}

const struct handler describe_configs_handler = {HANDLER(describe_configs, answer)};
