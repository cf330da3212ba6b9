/*
 * What operators have said about clients: ACLs, users' credentials and quotas, in one sorted table.
 * A table never changes once it is made, so any thread may read it.
 */
#pragma once

#include "millrace/security/acl.h"
#include "millrace/security/sasl.h"

enum { RULES_MAX = 200 * 1000, RULE_NAME_MAX_BYTES = 1024 };

enum quota_kind { QUOTA_PRODUCE, QUOTA_FETCH, QUOTA_KINDS };
extern const char *const quota_kind_names[QUOTA_KINDS + 1];

/* From the most particular to the least. */
enum quota_scope { SCOPE_NAMED, SCOPE_DEFAULT, SCOPE_ABSENT };

struct quota_party {
    enum quota_scope scope;
    struct slice name; /* empty unless it is named */
};

struct quota {
    struct quota_party user;
    struct quota_party client;
    enum quota_kind kind;
    int64_t bytes_per_second;
};

#define QUOTA_USER "user"
#define QUOTA_CLIENT "client-id"

/* The party of that type of entity, or NULL. */
struct quota_party *quota_party_of(struct quota *quota, struct slice type);

enum rule_kind { RULE_ACL, RULE_USER, RULE_QUOTA };

struct rule {
    enum rule_kind kind;
    union {
        struct acl acl;
        struct credential user;
        struct quota quota;
    };
};

/* Rules that compare equal replace each other. */
int rule_compare(const struct rule *a, const struct rule *b);
/* With its text. Release it with free(). */
struct rule *rule_copy(const struct rule *rule);

/* It owns none of them. */
struct rules {
    const struct rule **items;
    size_t count;
    int64_t version; /* differs from that of the table that it was made from */
};

/* Sorts both lists. `old` may be NULL. Release the result with free(). */
struct rules *rules_change(const struct rules *old, struct rule **removed, size_t removed_count,
                           struct rule **added, size_t added_count);

/* The place of the first that does not come before the rule. */
size_t rules_seek(const struct rules *rules, const struct rule *rule);
/* A view of those of one kind. */
struct rules rules_of_kind(const struct rules *rules, enum rule_kind kind);

/* Each is NULL if there is none. */
const struct rule *rules_find(const struct rules *rules, const struct rule *rule);
const struct credential *rules_find_credential(const struct rules *rules, struct slice user,
                                               enum mechanism mechanism);
/* The most particular one that applies, in Kafka's order. */
const struct quota *rules_find_quota(const struct rules *rules, struct slice user,
                                     struct slice client, enum quota_kind kind);
