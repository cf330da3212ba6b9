/* The parts of `millrace acls`. */
#pragma once

#include "cli/common/admin_client.h"

enum { ACLS_LIST = 1, ACLS_ADD = 2, ACLS_REMOVE = 4 };

struct acls_options {
    struct common_options common;
    text_vector topics, groups, transactional_ids;
    text_vector allowed, allowed_hosts, denied, denied_hosts, principals, operations;
    const char *pattern_type;
    bool cluster, producer, consumer, idempotent, force;
};

typedef VECTOR(struct acl) acl_vector;

/*
 * Turns the options into the ACLs to add, or into the filters by which to list or remove. The
 * caller frees `acls`, whatever the result.
 */
MUST_CHECK bool acls_plan(const struct acls_options *options, acl_vector *acls,
                          struct error *error);
