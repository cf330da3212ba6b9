/*
 * AlterClientQuotas sets and removes quotas for users, client ids or both (KIP-546). Unlike in
 * Kafka, the only quotas are producer_byte_rate and consumer_byte_rate, and IP addresses have none.
 */
#include "api/support/rule_changes.h"
#include "handlers.h"
#include "millrace/base/logger.h"

enum { ENTRIES_PER_REQUEST = 10000 };

struct alter_quotas {
    struct alter_client_quotas_request in;
    struct alter_client_quotas_response out;
    struct rule_changes changes;
    size_t *change_ends; /* for each entry, the index after its last change */
};

/* Fills in whom the quota is for. It returns what is wrong with the entry's entity, or NULL. */
static const char *read_entity(const struct alter_client_quotas_request_entry *in,
                               struct quota *quota)
{
    *quota = (struct quota){.user = {.scope = SCOPE_ABSENT}, .client = {.scope = SCOPE_ABSENT}};
    VECTOR_EACH(each, &in->entity) {
        struct quota_entity *entity = quota_entity_of(quota, each->entity_type);
        struct slice name = each->entity_name;

        if (entity == NULL)
            return "only a user and a client-id have quotas; for an address, set "
                   "max.connections.per.ip";
        if (entity->scope != SCOPE_ABSENT)
            return "the entity names a type twice";
        if (name.size > RULE_NAME_MAX_BYTES || !text_is_printable(name))
            return "a name is up to 1024 bytes of printable UTF-8";
        *entity = (struct quota_entity){.scope = name.data != NULL ? SCOPE_NAMED : SCOPE_DEFAULT,
                                        .name = name};
    }
    return in->entity.count > 0 ? NULL : "the entity is empty";
}

/* Returns QUOTA_KINDS for an unknown name. */
static enum quota_kind kind_named(struct slice name)
{
    enum quota_kind kind = 0;

    while (kind < QUOTA_KINDS && !slice_equal(name, slice_of_text(quota_kind_names[kind])))
        kind++;
    return kind;
}

static const char *check_ops(const struct alter_client_quotas_request_entry *in)
{
    unsigned seen = 0;

    VECTOR_EACH(op, &in->ops) {
        enum quota_kind kind = kind_named(op->key);

        if (kind == QUOTA_KINDS)
            return "the quotas are producer_byte_rate and consumer_byte_rate";
        if (seen & 1U << kind)
            return "a quota is named twice";
        /* The test is negated so that it also refuses NaN. */
        if (!op->remove && !(op->value >= 1 && op->value <= 0x1p63))
            return "a quota is 1 or more bytes a second";
        seen |= 1U << kind;
    }
    return NULL;
}

static struct outcome add_changes_for_entry(struct request *request,
                                            const struct alter_client_quotas_request_entry *in)
{
    struct alter_quotas *alter = request_state(request);
    struct rule rule = {.kind = RULE_QUOTA};
    const char *problem = read_entity(in, &rule.quota) ?: check_ops(in);

    if (problem != NULL)
        return (struct outcome){.error = KAFKA_INVALID_REQUEST, .message = problem};
    VECTOR_EACH(op, &in->ops) {
        rule.quota.kind = kind_named(op->key);
        rule.quota.bytes_per_second =
            op->remove || op->value >= 0x1p63 ? INT64_MAX : (int64_t)op->value;
        rule_changes_add(request, &alter->changes, &rule, op->remove);
    }
    return (struct outcome){.error = KAFKA_NONE};
}

static enum step propose(struct request *request)
{
    struct alter_quotas *alter = request_state(request);
    struct outcome common = {.error = check_cluster(request, OPERATION_ALTER_CONFIGS)};
    size_t count = alter->in.entries.count;

    if (common.error == KAFKA_NONE && count > ENTRIES_PER_REQUEST)
        common = (struct outcome){.error = KAFKA_POLICY_VIOLATION,
                                  .message = "a request may change at most 10000 entities"};
    alter->out.entries = alter_client_quotas_response_entry_array_create(&request->arena, count);
    alter->change_ends = ARENA_NEW(&request->arena, size_t, count);
    for (size_t i = 0; i < count; i++) {
        const struct alter_client_quotas_request_entry *in = &alter->in.entries.items[i];
        struct alter_client_quotas_response_entry *out = &alter->out.entries.items[i];
        struct outcome outcome =
            common.error != KAFKA_NONE ? common : add_changes_for_entry(request, in);

        *out = (struct alter_client_quotas_response_entry){
            .error_code = (int16_t)outcome.error,
            .error_message = slice_of_text(outcome.message),
            .entity =
                alter_client_quotas_response_party_array_create(&request->arena, in->entity.count)};
        for (size_t j = 0; j < in->entity.count; j++)
            out->entity.items[j] = (struct alter_client_quotas_response_party){
                .entity_type = in->entity.items[j].entity_type,
                .entity_name = in->entity.items[j].entity_name};
        alter->change_ends[i] = alter->changes.all.count;
    }
    rule_changes_propose(request, &alter->changes, alter->in.validate_only);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct alter_quotas *alter = request_state(request);

    for (size_t i = 0; i < alter->out.entries.count; i++) {
        struct outcome outcome = rule_changes_outcome(
            &alter->changes, i > 0 ? alter->change_ends[i - 1] : 0, alter->change_ends[i]);

        if (outcome.error != KAFKA_NONE) {
            alter->out.entries.items[i].error_code = (int16_t)outcome.error;
            alter->out.entries.items[i].error_message = slice_of_text(outcome.message);
        }
    }
    return STEP_REPLY;
}

const struct handler alter_client_quotas_handler = {HANDLER(alter_quotas, propose, answer)};
