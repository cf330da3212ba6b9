/* DescribeAcls lists the ACLs that match a filter, by resource, from the shard's image. */
#include "api/support/rule_changes.h"
#include "handlers.h"

struct describe_acls {
    struct describe_acls_request in;
    struct describe_acls_response out;
};

static bool is_same_resource(const struct describe_acls_response_resource *resource,
                             const struct acl *acl)
{
    return resource->resource_type == acl->resource_type &&
           resource->pattern_type == acl->pattern_type &&
           slice_equal(resource->resource_name, acl->resource);
}

/* The table of rules is sorted, so each resource's ACLs are neighbours. */
static void list_matches(struct request *request, const struct acl *filter,
                         struct describe_acls_response_resource_array *out)
{
    struct rules acls = rules_of_kind(request->shard->image->rules, RULE_ACL);
    size_t count = 0;

    VECTOR_EACH(rule, &acls)
        count += acl_matches_filter(&(*rule)->acl, filter);

    struct describe_acls_response_acl *next =
        ARENA_NEW(&request->arena, struct describe_acls_response_acl, count);

    out->items = ARENA_NEW(&request->arena, struct describe_acls_response_resource, count);
    VECTOR_EACH(rule, &acls) {
        const struct acl *acl = &(*rule)->acl;

        progress_report_item();
        if (!acl_matches_filter(acl, filter))
            continue;
        if (out->count == 0 || !is_same_resource(&VECTOR_LAST(out), acl))
            out->items[out->count++] =
                (struct describe_acls_response_resource){.resource_type = acl->resource_type,
                                                         .resource_name = acl->resource,
                                                         .pattern_type = acl->pattern_type,
                                                         .acls = {.items = next}};
        *next++ = (struct describe_acls_response_acl){.principal = acl->principal,
                                                      .host = acl->host,
                                                      .operation = acl->operation,
                                                      .permission_type = acl->permission};
        VECTOR_LAST(out).acls.count++;
    }
}

static enum step answer(struct request *request)
{
    struct describe_acls *describe = request_state(request);
    struct outcome outcome = check_acl_call(request, OPERATION_DESCRIBE);
    struct acl filter = ACL_OF(&describe->in);

    if (outcome.error == KAFKA_NONE && acl_filter_problem(&filter) != NULL)
        outcome = (struct outcome){.error = KAFKA_INVALID_REQUEST,
                                   .message = acl_filter_problem(&filter)};
    describe->out.error_code = (int16_t)outcome.error;
    describe->out.error_message = slice_of_text(outcome.message);
    if (outcome.error == KAFKA_NONE)
        list_matches(request, &filter, &describe->out.resources);
    return STEP_REPLY;
}

const struct handler describe_acls_handler = {HANDLER(describe_acls, answer)};
