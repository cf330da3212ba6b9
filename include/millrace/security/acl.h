/* Kafka's access control entries. The numbers are those of its protocol. */
#pragma once

#include "millrace/base/slice.h"

#define CLUSTER_RESOURCE "kafka-cluster"
#define USER_PREFIX "User:"

/* In a filter, each field may be ACL_ANY, or null if it is text. */
enum { ACL_ANY = 1 };

enum resource_type {
    RESOURCE_TOPIC = 2,
    RESOURCE_GROUP,
    RESOURCE_CLUSTER,
    RESOURCE_TRANSACTIONAL_ID,
    RESOURCE_DELEGATION_TOKEN,
    RESOURCE_USER,
};

enum pattern_type { PATTERN_MATCH = 2 /* only in a filter */, PATTERN_LITERAL, PATTERN_PREFIXED };

enum operation {
    OPERATION_ALL = 2,
    OPERATION_READ,
    OPERATION_WRITE,
    OPERATION_CREATE,
    OPERATION_DELETE,
    OPERATION_ALTER,
    OPERATION_DESCRIBE,
    OPERATION_CLUSTER_ACTION,
    OPERATION_DESCRIBE_CONFIGS,
    OPERATION_ALTER_CONFIGS,
    OPERATION_IDEMPOTENT_WRITE,
    OPERATION_CREATE_TOKENS,
    OPERATION_DESCRIBE_TOKENS,
    OPERATION_TWO_PHASE_COMMIT,
};

enum permission { PERMISSION_DENY = 2, PERMISSION_ALLOW };

struct acl {
    int8_t resource_type;
    struct slice resource;
    int8_t pattern_type;
    struct slice principal;
    struct slice host;
    int8_t operation;
    int8_t permission;
};

/* Kafka's names, by number. Each list ends with NULL. */
extern const char *const resource_type_names[];
extern const char *const pattern_type_names[];
extern const char *const operation_names[];
extern const char *const permission_names[];

/* Why it cannot be stored, or used to search, or NULL. */
const char *acl_problem(const struct acl *acl);
const char *acl_filter_problem(const struct acl *filter);
bool acl_matches_filter(const struct acl *acl, const struct acl *filter);

/*
 * The other names of a certificate's user, which come from other spellings of its subject. Deny
 * ACLs and quotas apply under each of them.
 */
struct aliases {
    struct alias {
        struct slice principal;
        bool grants;        /* Allow ACLs and super.users apply under it too */
        bool used_to_grant; /* they do not, but did in earlier versions of Millrace */
    } items[2];
    size_t count;
};

/* Who is asking. */
struct subject {
    struct slice principal; /* User:NAME */
    const struct aliases *aliases;
    struct slice address; /* 4 or 16 bytes */
};

/* Whether the subject has the rights that are given to that principal. */
bool subject_is_granted_as(const struct subject *subject, struct slice principal);

struct rules;

enum acl_verdict { ACL_NONE_FOUND, ACL_NOT_ALLOWED, ACL_ALLOWED, ACL_DENIED };

/* Its cost is logarithmic in the number of ACLs. */
enum acl_verdict acls_judge(const struct rules *rules, const struct subject *subject,
                            enum operation operation, enum resource_type type, struct slice name);
/* Whether the subject may do it to some resource of the type. */
bool acls_allow_any(const struct rules *rules, const struct subject *subject,
                    enum operation operation, enum resource_type type);
/* Whether any Allow ACL names the principal. It reads every ACL. */
bool acls_allow_principal(const struct rules *rules, struct slice principal);
