/*
 * DeleteAcls deletes the ACLs that match any of the request's filters, and lists them. The filters
 * are matched against the shard's image, and the control thread is given only the matches.
 */
#include "api/support/rule_changes.h"
#include "handlers.h"

enum { MATCHES_MAX = 10000 }; /* Kafka's limit too */

struct delete_acls {
    struct delete_acls_request in;
    struct delete_acls_response out;
    struct outcome common; /* an error here applies to every filter */
    size_t filters_done;
    struct rule_changes changes;
};

static enum step prepare(struct request *request)
{
    struct delete_acls *deletion = request_state(request);

    deletion->common = check_acl_call(request, OPERATION_ALTER);
    deletion->out.filter_results =
        delete_acls_response_result_array_create(&request->arena, deletion->in.filters.count);
    return STEP_NEXT;
}

/* The matches are copied, since the image may be replaced before the reply is encoded. */
static struct outcome delete_matches(struct request *request, const struct acl *filter,
                                     struct delete_acls_response_acl_array *matches)
{
    struct delete_acls *deletion = request_state(request);
    struct rules acls = rules_of_kind(request->shard->image->rules, RULE_ACL);
    struct arena *arena = &request->arena;
    size_t count = 0;

    if (acl_filter_problem(filter) != NULL)
        return (struct outcome){.error = KAFKA_INVALID_REQUEST,
                                .message = acl_filter_problem(filter)};
    VECTOR_EACH(rule, &acls)
        count += acl_matches_filter(&(*rule)->acl, filter);
    if (deletion->changes.all.count + count > MATCHES_MAX)
        return (struct outcome){.error = KAFKA_POLICY_VIOLATION,
                                .message = "a request may delete at most 10000 ACLs"};
    matches->items = ARENA_NEW(arena, struct delete_acls_response_acl, count);
    VECTOR_EACH(rule, &acls) {
        const struct acl *acl = &(*rule)->acl;

        if (!acl_matches_filter(acl, filter))
            continue;
        rule_changes_add(request, &deletion->changes, *rule, true);
        matches->items[matches->count++] =
            (struct delete_acls_response_acl){.resource_type = acl->resource_type,
                                              .resource_name = arena_copy(arena, acl->resource),
                                              .pattern_type = acl->pattern_type,
                                              .principal = arena_copy(arena, acl->principal),
                                              .host = arena_copy(arena, acl->host),
                                              .operation = acl->operation,
                                              .permission_type = acl->permission};
    }
    return (struct outcome){.error = KAFKA_NONE};
}

static enum step find_matches(struct request *request)
{
    struct delete_acls *deletion = request_state(request);

    while (deletion->filters_done < deletion->in.filters.count) {
        struct delete_acls_response_result *out =
            &deletion->out.filter_results.items[deletion->filters_done];
        struct acl filter = ACL_OF(&deletion->in.filters.items[deletion->filters_done]);
        struct outcome outcome = deletion->common.error != KAFKA_NONE
                                     ? deletion->common
                                     : delete_matches(request, &filter, &out->matching_acls);

        out->error_code = (int16_t)outcome.error;
        out->error_message = slice_of_text(outcome.message);
        deletion->filters_done++;
        /* Each filter reads every ACL, so the time slice is checked after each. */
        if (request_yields(request, TIME_CHECK_NS))
            return STEP_AGAIN;
    }
    rule_changes_propose(request, &deletion->changes, false);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct delete_acls *deletion = request_state(request);
    size_t next = 0;

    VECTOR_EACH(result, &deletion->out.filter_results) {
        VECTOR_EACH(match, &result->matching_acls) {
            struct outcome outcome = rule_changes_outcome(&deletion->changes, next, next + 1);

            match->error_code = (int16_t)outcome.error;
            match->error_message = slice_of_text(outcome.message);
            next++;
        }
    }
    return STEP_REPLY;
}

const struct handler delete_acls_handler = {HANDLER(delete_acls, prepare, find_matches, answer)};
