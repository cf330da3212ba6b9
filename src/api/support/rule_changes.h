/*
 * Collects a request's changes to ACLs, SCRAM credentials and quotas, which are together called
 * rules, and proposes them to the control thread. One item of a request may lead to several
 * changes. Only the request's shard may call these.
 */
#pragma once

#include "access.h"

/* A zeroed struct is empty. */
struct rule_changes {
    VECTOR(struct metadata_change) all;
    /* For each change, the index of the last one with the same key. Only that one is applied. */
    size_t *applied;
};

/* Adds a change that stores or removes a valid rule, and returns its index. The rule is copied. */
size_t rule_changes_add(struct request *request, struct rule_changes *changes,
                        const struct rule *rule, bool removes);

/* Proposes the changes, if there are any. The request is pending until they are decided. */
void rule_changes_propose(struct request *request, struct rule_changes *changes,
                          bool validate_only);

struct outcome {
    enum kafka_error error;
    const char *message;
};

/* For a step after the proposal. Returns the first failure among the changes in [first, end). */
struct outcome rule_changes_outcome(const struct rule_changes *changes, size_t first, size_t end);

/* Checks that an authorizer is configured, and that the client has the operation on the cluster. */
struct outcome check_acl_call(const struct request *request, enum operation operation);

/* Converts an ACL or a filter from a request. All three ACL APIs give the fields the same names. */
#define ACL_OF(in)                                      \
    ((struct acl){.resource_type = (in)->resource_type, \
                  .resource = (in)->resource_name,      \
                  .pattern_type = (in)->pattern_type,   \
                  .principal = (in)->principal,         \
                  .host = (in)->host,                   \
                  .operation = (in)->operation,         \
                  .permission = (in)->permission_type})
