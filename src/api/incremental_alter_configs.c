/*
 * IncrementalAlterConfigs sets, deletes, appends to or subtracts from single settings of topics or
 * brokers (KIP-339). Unlike in Kafka, an unknown broker setting is refused, and so is deleting one
 * that cannot change at run time. support/resources.c does the work.
 */
#include "api/support/resources.h"
#include "handlers.h"

struct incremental_alter_configs {
    struct incremental_alter_configs_request in;
    struct incremental_alter_configs_response out;
    struct alterations all;
};

static struct setting_edits edits_of(struct arena *arena,
                                     const struct incremental_alter_configs_request_resource *in)
{
    struct setting_edits edits = {.items = ARENA_NEW(arena, struct setting_edit, in->configs.count),
                                  .replace_all = false};

    VECTOR_EACH(config, &in->configs)
        edits.items[edits.count++] =
            (struct setting_edit){.name = config->name,
                                  .value = config->value,
                                  .action = (enum edit_action)config->config_operation};
    return edits;
}

static enum step alter_topics(struct request *request)
{
    struct incremental_alter_configs *alter = request_state(request);

    alter->all.items = ARENA_NEW(&request->arena, struct alteration, alter->in.resources.count);
    alter->all.validate_only = alter->in.validate_only;
    VECTOR_EACH(in, &alter->in.resources)
        alter->all.items[alter->all.count++] =
            (struct alteration){.type = in->resource_type,
                                .name = in->resource_name,
                                .edits = edits_of(&request->arena, in)};
    alterations_propose_topics(request, &alter->all);
    return STEP_NEXT;
}

static enum step alter_brokers(struct request *request)
{
    const struct incremental_alter_configs *alter = request_state(request);

    alterations_propose_brokers(request, &alter->all);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct incremental_alter_configs *alter = request_state(request);

    alter->out.responses =
        incremental_alter_configs_response_result_array_create(&request->arena, alter->all.count);
    for (size_t i = 0; i < alter->all.count; i++) {
        const struct alteration *each = &alter->all.items[i];

        alter->out.responses.items[i] = (struct incremental_alter_configs_response_result){
            .error_code = (int16_t)each->change->error,
            .error_message = slice_of_text(each->change->message),
            .resource_type = each->type,
            .resource_name = each->name};
    }
    return STEP_REPLY;
}

const struct handler incremental_alter_configs_handler = {
    HANDLER(incremental_alter_configs, alter_topics, alter_brokers, answer)};
