/*
 * Turns the flags of kafka-acls.sh into ACLs: one for each combination of resource, operation,
 * principal and host.
 */
#include "acls.h"

#include <ctype.h>

#define BIT(operation) (1U << OPERATION_##operation)

enum { MOST_ACLS = 10000 };

struct acl_plan {
    const struct acls_options *options;
    acl_vector *acls;
    int8_t pattern_type;
    unsigned operations; /* those named by --operation */
};

/*
 * Compares without case or underscores, since Kafka takes both DescribeConfigs and
 * DESCRIBE_CONFIGS.
 */
static bool is_spelled(const char *name, const char *text)
{
    for (; *name != '\0'; name++, text++) {
        text += *text == '_';
        if (tolower((unsigned char)*text) != tolower(*name))
            return false;
    }
    return *text == '\0';
}

/* Returns the index of a name, or 0, which stands for "unknown". */
static int8_t number_of(const char *const *names, const char *text)
{
    for (int8_t i = 1; names[i] != NULL; i++)
        if (is_spelled(names[i], text))
            return i;
    return 0;
}

static unsigned operations_of_roles(const struct acls_options *options, enum resource_type type)
{
    switch (type) {
    case RESOURCE_TOPIC:
        return (options->producer ? BIT(WRITE) | BIT(DESCRIBE) | BIT(CREATE) : 0) |
               (options->consumer ? BIT(READ) | BIT(DESCRIBE) : 0);
    case RESOURCE_GROUP:
        return options->consumer ? BIT(READ) : 0;
    case RESOURCE_TRANSACTIONAL_ID:
        return options->producer ? BIT(WRITE) | BIT(DESCRIBE) : 0;
    default:
        return options->idempotent ? BIT(IDEMPOTENT_WRITE) : 0;
    }
}

static unsigned operations_that_suit(enum resource_type type)
{
    unsigned common = BIT(ALL) | BIT(DESCRIBE),
             configs = BIT(DESCRIBE_CONFIGS) | BIT(ALTER_CONFIGS);

    switch (type) {
    case RESOURCE_TOPIC:
        return common | configs | BIT(READ) | BIT(WRITE) | BIT(CREATE) | BIT(DELETE) | BIT(ALTER);
    case RESOURCE_GROUP:
        return common | configs | BIT(READ) | BIT(DELETE);
    case RESOURCE_TRANSACTIONAL_ID:
        return common | BIT(WRITE) | BIT(TWO_PHASE_COMMIT);
    default:
        return common | configs | BIT(CREATE) | BIT(CLUSTER_ACTION) | BIT(IDEMPOTENT_WRITE) |
               BIT(ALTER);
    }
}

static void add_grants(const struct acl_plan *plan, struct acl acl, const text_vector *principals,
                       const text_vector *hosts)
{
    VECTOR_EACH(principal, principals) {
        acl.principal = slice_of_text(*principal);
        for (size_t i = 0; i < MAX(hosts->count, 1U) && plan->acls->count <= MOST_ACLS; i++) {
            acl.host = slice_of_text(hosts->count > 0 ? hosts->items[i] : "*");
            VECTOR_PUSH(plan->acls, acl);
        }
    }
}

static void add_filters(const struct acl_plan *plan, struct acl filter)
{
    filter.operation = filter.permission = ACL_ANY;
    if (plan->options->principals.count == 0)
        VECTOR_PUSH(plan->acls, filter);
    VECTOR_EACH(principal, &plan->options->principals) {
        filter.principal = slice_of_text(*principal);
        VECTOR_PUSH(plan->acls, filter);
    }
}

static bool add_resource(const struct acl_plan *plan, enum resource_type type, const char *name,
                         struct error *error)
{
    const struct acls_options *options = plan->options;
    bool has_role = options->producer || options->consumer;
    unsigned named = plan->operations != 0 ? plan->operations : BIT(ALL);
    unsigned operations = has_role ? operations_of_roles(options, type) : named;
    struct acl acl = {.resource_type = (int8_t)type,
                      .resource = slice_of_text(name),
                      .pattern_type =
                          type == RESOURCE_CLUSTER ? PATTERN_LITERAL : plan->pattern_type};

    if (options->allowed.count + options->denied.count == 0)
        add_filters(plan, acl);
    for (acl.operation = OPERATION_ALL; operation_names[acl.operation] != NULL; acl.operation++) {
        if (!(operations & 1U << acl.operation))
            continue;
        if (!(operations_that_suit(type) & 1U << acl.operation))
            return error_set(error, "a %s has no operation %s", resource_type_names[type],
                             operation_names[acl.operation]);
        acl.permission = PERMISSION_ALLOW;
        add_grants(plan, acl, &options->allowed, &options->allowed_hosts);
        acl.permission = PERMISSION_DENY;
        add_grants(plan, acl, &options->denied, &options->denied_hosts);
    }
    return plan->acls->count <= MOST_ACLS ||
           error_set(error, "one command may name at most %d ACLs", MOST_ACLS);
}

static bool add_resources(const struct acl_plan *plan, enum resource_type type,
                          const text_vector *names, struct error *error)
{
    VECTOR_EACH(name, names)
        if (!add_resource(plan, type, *name, error))
            return false;
    return true;
}

static bool read_names(struct acl_plan *plan, struct error *error)
{
    plan->pattern_type = number_of(pattern_type_names, plan->options->pattern_type ?: "literal");
    if (plan->pattern_type == 0)
        return error_set(error, "--resource-pattern-type is literal, prefixed, any or match");
    VECTOR_EACH(name, &plan->options->operations) {
        int8_t operation = number_of(operation_names, *name);

        if (operation < OPERATION_ALL)
            return error_set(error, "there is no operation \"%s\"", *name);
        plan->operations |= 1U << operation;
    }
    return true;
}

bool acls_plan(const struct acls_options *options, acl_vector *acls, struct error *error)
{
    struct acl_plan plan = {.options = options, .acls = acls};

    if (!read_names(&plan, error) ||
        !add_resources(&plan, RESOURCE_TOPIC, &options->topics, error) ||
        !add_resources(&plan, RESOURCE_GROUP, &options->groups, error) ||
        !add_resources(&plan, RESOURCE_TRANSACTIONAL_ID, &options->transactional_ids, error) ||
        ((options->cluster || options->idempotent) &&
         !add_resource(&plan, RESOURCE_CLUSTER, CLUSTER_RESOURCE, error)))
        return false;
    if (acls->count == 0 && options->common.action == ACLS_LIST)
        add_filters(&plan, (struct acl){.resource_type = ACL_ANY, .pattern_type = ACL_ANY});
    VECTOR_EACH(acl, acls)
        if (options->common.action == ACLS_ADD && acl_problem(acl) != NULL)
            return error_set(error, "%s", acl_problem(acl));
    return acls->count > 0 ||
           error_set(error, "give --topic, --group, --transactional-id or --cluster");
}
