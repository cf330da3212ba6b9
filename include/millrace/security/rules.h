/*
 * The cluster's ACLs, SCRAM credentials and client quotas, in one sorted table. An entry of any of
 * the three kinds is called a rule. A table never changes once it is made, so any thread may read
 * it.
 */
#pragma once

#include "millrace/security/acl.h"
#include "millrace/security/sasl.h"

enum { RULES_MAX = 200 * 1000, RULE_NAME_MAX_BYTES = 1024 };

enum quota_kind { QUOTA_PRODUCE, QUOTA_FETCH, QUOTA_KINDS };
extern const char *const quota_kind_names[QUOTA_KINDS + 1];

/*
 * Whether a quota is for one name, is the default for all names, or ignores that type of entity.
 * The values are in order of precedence.
 */
enum quota_scope { SCOPE_NAMED, SCOPE_DEFAULT, SCOPE_ABSENT };

struct quota_entity {
    enum quota_scope scope;
    struct slice name; /* empty unless it is named */
};

struct quota {
    struct quota_entity user;
    struct quota_entity client;
    enum quota_kind kind;
    int64_t bytes_per_second;
};

#define QUOTA_USER "user"
#define QUOTA_CLIENT "client-id"

/* The quota's user or client entity, for QUOTA_USER or QUOTA_CLIENT. NULL for any other type. */
struct quota_entity *quota_entity_of(struct quota *quota, struct slice type);

enum rule_kind { RULE_ACL, RULE_USER, RULE_QUOTA };

struct rule {
    enum rule_kind kind;
    union {
        struct acl acl;
        struct credential user;
        struct quota quota;
    };
};

/* Orders rules by their keys, leaving out values such as a quota's rate or a user's password. */
int rule_compare(const struct rule *a, const struct rule *b);
/* Copies a rule and its strings into one allocation. Release it with free(). */
struct rule *rule_copy(const struct rule *rule);

/* A sorted table. It does not own the rules that it points to. */
struct rules {
    const struct rule **items;
    size_t count;
    int64_t version; /* differs from that of the table that it was made from */
};

/*
 * Makes a new table from `old`, which may be NULL. `removed` must hold pointers that are in `old`.
 * Both lists are sorted in place. Release the result with free().
 */
struct rules *rules_change(const struct rules *old, struct rule **removed, size_t removed_count,
                           struct rule **added, size_t added_count);

/* The index of the first entry that does not sort before `rule`. */
size_t rules_seek(const struct rules *rules, const struct rule *rule);
/* The part of the table that holds one kind of rule. It borrows the table's array. */
struct rules rules_of_kind(const struct rules *rules, enum rule_kind kind);

/* These three return NULL if there is no match. */
const struct rule *rules_find(const struct rules *rules, const struct rule *rule);
const struct credential *rules_find_credential(const struct rules *rules, struct slice user,
                                               enum mechanism mechanism);
/*
 * The most specific quota that applies to the user and client id, in Kafka's order of precedence.
 */
const struct quota *rules_find_quota(const struct rules *rules, struct slice user,
                                     struct slice client, enum quota_kind kind);
