/*
 * DescribeClientQuotas lists the quotas whose entities match a filter, from the shard's image
 * (KIP-546). Only users and client ids have quotas, so a filter on any other type matches nothing.
 */
#include "api/support/access.h"
#include "handlers.h"

/* A component's match_type. The last matches any name, and the default too. */
enum { MATCH_NAME, MATCH_DEFAULT, MATCH_EITHER };

struct describe_quotas {
    struct describe_client_quotas_request in;
    struct describe_client_quotas_response out;
};

static bool matches(const struct describe_client_quotas_request *in, struct quota quota)
{
    size_t entity_count = (quota.user.scope != SCOPE_ABSENT) + (quota.client.scope != SCOPE_ABSENT);

    VECTOR_EACH(component, &in->components) {
        const struct quota_entity *entity = quota_entity_of(&quota, component->entity_type);

        if (entity == NULL || entity->scope == SCOPE_ABSENT ||
            (component->match_type == MATCH_DEFAULT && entity->scope != SCOPE_DEFAULT) ||
            (component->match_type == MATCH_NAME &&
             (entity->scope != SCOPE_NAMED || !slice_equal(entity->name, component->match))))
            return false;
    }
    return !in->strict || entity_count == in->components.count;
}

static bool is_valid(const struct describe_client_quotas_request_component_array *components)
{
    VECTOR_EACH(component, components)
        if (component->match_type < MATCH_NAME || component->match_type > MATCH_EITHER ||
            (component > components->items &&
             slice_equal(component[-1].entity_type, component->entity_type)))
            return false;
    return components->count <= 2;
}

static void add_entity(struct describe_client_quotas_response_party_array *entities,
                       const char *type, struct quota_entity entity)
{
    if (entity.scope != SCOPE_ABSENT)
        entities->items[entities->count++] = (struct describe_client_quotas_response_party){
            .entity_type = slice_of_text(type),
            .entity_name = entity.scope == SCOPE_NAMED ? entity.name : slice_of(NULL, 0)};
}

static struct describe_client_quotas_response_entry begin_entry(struct arena *arena,
                                                                const struct quota *quota)
{
    struct describe_client_quotas_response_entry entry = {
        .entity = {.items = ARENA_NEW(arena, struct describe_client_quotas_response_party, 2)},
        .values = {
            .items = ARENA_NEW(arena, struct describe_client_quotas_response_value, QUOTA_KINDS)}};

    add_entity(&entry.entity, QUOTA_USER, quota->user);
    add_entity(&entry.entity, QUOTA_CLIENT, quota->client);
    return entry;
}

/* An entity's quotas are neighbours in the table, and share one entry of the reply. */
static void list_matches(struct request *request, struct describe_quotas *describe)
{
    struct rules quotas = rules_of_kind(request->shard->image->rules, RULE_QUOTA);
    struct describe_client_quotas_response_entry_array *out = &describe->out.entries;
    struct rule last = {.kind = RULE_QUOTA};

    out->items =
        ARENA_NEW(&request->arena, struct describe_client_quotas_response_entry, quotas.count);
    VECTOR_EACH(rule, &quotas) {
        const struct quota *quota = &(*rule)->quota;

        if (!matches(&describe->in, *quota))
            continue;
        /* With the kinds made equal, the comparison says whether the entity is the same. */
        last.quota.kind = quota->kind;
        if (out->count == 0 || rule_compare(&last, *rule) != 0)
            out->items[out->count++] = begin_entry(&request->arena, quota);
        last = **rule;

        struct describe_client_quotas_response_value_array *values = &VECTOR_LAST(out).values;

        values->items[values->count++] = (struct describe_client_quotas_response_value){
            .key = slice_of_text(quota_kind_names[quota->kind]),
            .value = (double)quota->bytes_per_second};
    }
}

static enum step answer(struct request *request)
{
    struct describe_quotas *describe = request_state(request);

    describe->out = (struct describe_client_quotas_response){
        .error_code = (int16_t)check_cluster(request, OPERATION_DESCRIBE_CONFIGS)};
    if (describe->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    if (is_valid(&describe->in.components)) {
        list_matches(request, describe);
    } else {
        describe->out.error_code = KAFKA_INVALID_REQUEST;
        describe->out.error_message =
            slice_of_text("the filter repeats a type, or its kind of match is unknown");
    }
    return STEP_REPLY;
}

const struct handler describe_client_quotas_handler = {HANDLER(describe_quotas, answer)};
