/* A request's changes to ACLs, users and quotas. Several may belong to one of its items. */
#pragma once

#include "access.h"

/* All zeroes is none. */
struct rule_changes {
    VECTOR(struct metadata_change) all;
    size_t *winners; /* for each, the last with the same key, which is the one that is made */
};

/* Returns its number. The rule is valid, and need not last. */
size_t rule_changes_add(struct request *request, struct rule_changes *changes,
                        const struct rule *rule, bool removes);

void rule_changes_propose(struct request *request, struct rule_changes *changes,
                          bool validate_only);

struct outcome {
    enum kafka_error error;
    const char *message;
};

/* Afterwards: the first failure among the changes from `first` up to `end`. */
struct outcome rule_changes_outcome(const struct rule_changes *changes, size_t first, size_t end);

/* Whether a request may read or change ACLs. */
struct outcome check_acl_call(const struct request *request, enum operation operation);

/* For the requests of the three ACL calls, whose fields have the same names. */
#define ACL_OF(in)                                                                               \
    ((struct acl){(in)->resource_type, (in)->resource_name, (in)->pattern_type, (in)->principal, \
                  (in)->host, (in)->operation, (in)->permission_type})
