/*
 * CreateAcls stores ACLs, and answers once they are in force on this broker. Unlike in Kafka, an
 * ACL's host must be an IP address or `*`.
 */
#include "api/support/rule_changes.h"
#include "handlers.h"

enum { CREATIONS_MAX = 10000 }; /* Kafka's limit too */

struct create_acls {
    struct create_acls_request in;
    struct create_acls_response out;
    struct rule_changes changes;
};

static enum step propose(struct request *request)
{
    struct create_acls *create = request_state(request);
    struct outcome common = check_acl_call(request, OPERATION_ALTER);

    if (common.error == KAFKA_NONE && create->in.creations.count > CREATIONS_MAX)
        common = (struct outcome){.error = KAFKA_POLICY_VIOLATION,
                                  .message = "a request may create at most 10000 ACLs"};
    create->out.results =
        create_acls_response_result_array_create(&request->arena, create->in.creations.count);
    for (size_t i = 0; i < create->in.creations.count; i++) {
        struct rule rule = {.kind = RULE_ACL, .acl = ACL_OF(&create->in.creations.items[i])};
        const char *problem = common.error == KAFKA_NONE ? acl_problem(&rule.acl) : NULL;
        struct outcome outcome =
            problem != NULL ? (struct outcome){.error = KAFKA_INVALID_REQUEST, .message = problem}
                            : common;

        create->out.results.items[i] = (struct create_acls_response_result){
            .error_code = (int16_t)outcome.error, .error_message = slice_of_text(outcome.message)};
        if (outcome.error == KAFKA_NONE)
            rule_changes_add(request, &create->changes, &rule, false);
    }
    rule_changes_propose(request, &create->changes, false);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct create_acls *create = request_state(request);
    size_t next = 0;

    VECTOR_EACH(result, &create->out.results) {
        /* Only the valid ACLs were proposed, with one change each. */
        if (result->error_code != KAFKA_NONE)
            continue;

        struct outcome outcome = rule_changes_outcome(&create->changes, next, next + 1);

        *result = (struct create_acls_response_result){
            .error_code = (int16_t)outcome.error, .error_message = slice_of_text(outcome.message)};
        next++;
    }
    return STEP_REPLY;
}

const struct handler create_acls_handler = {HANDLER(create_acls, propose, answer)};
