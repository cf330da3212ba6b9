/*
 * Kafka's access control lists (ACLs), and the authorizer that applies them. The values of the
 * enums are those of Kafka's protocol. Every function is pure, so any thread may call it.
 */
#pragma once

#include "millrace/base/slice.h"

#define CLUSTER_RESOURCE "kafka-cluster"
#define USER_PREFIX "User:"

/* In a filter, a number matches everything if it is ACL_ANY, and text does if it is null. */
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

/* These return the reason why an ACL or a filter is invalid, or NULL if it is valid. */
const char *acl_problem(const struct acl *acl);
const char *acl_filter_problem(const struct acl *filter);
bool acl_matches_filter(const struct acl *acl, const struct acl *filter);

/*
 * Java and OpenSSL format a certificate's subject differently, so one certificate can map to
 * several principals. Those other than the main one are its aliases. Deny ACLs and quotas apply
 * under every alias.
 */
struct aliases {
    struct alias {
        struct slice principal;
        bool grants;        /* Allow ACLs and super.users apply under it too */
        bool used_to_grant; /* they do not, but did in earlier versions of Millrace */
    } items[2];
    size_t count;
};

/* The client whose request is being authorized. */
struct requester {
    struct slice principal; /* User:NAME */
    const struct aliases *aliases;
    struct slice address; /* 4 or 16 bytes */
};

/* Whether the requester has the rights of that principal, as itself or through an alias. */
bool requester_is_granted_as(const struct requester *requester, struct slice principal);

struct rules;

/*
 * ACL_NONE_FOUND means that the resource has no ACL at all, and ACL_NOT_ALLOWED that it has some
 * but none applies. When several ACLs match, the highest value wins.
 */
enum acl_verdict { ACL_NONE_FOUND, ACL_NOT_ALLOWED, ACL_ALLOWED, ACL_DENIED };

/*
 * Applies the literal, wildcard and prefixed ACLs of a resource. The caller deals with super.users
 * and allow.everyone.if.no.acl.found. The cost is logarithmic in the number of ACLs.
 */
enum acl_verdict acls_authorize(const struct rules *rules, const struct requester *requester,
                                enum operation operation, enum resource_type type,
                                struct slice name);
/* Whether the operation is allowed on at least one resource of the type. It reads every ACL. */
bool acls_allow_any(const struct rules *rules, const struct requester *requester,
                    enum operation operation, enum resource_type type);
/* Whether any Allow ACL names the principal. It reads every ACL. */
bool acls_allow_principal(const struct rules *rules, struct slice principal);
