/*
 * ACLs are sorted by resource type, pattern type, resource name and principal (see rules.c). So the
 * authorizer finds those that concern a request by binary search.
 */
#include "millrace/base/logger.h"
#include "millrace/base/vector.h"
#include "millrace/security/rules.h"

#include <arpa/inet.h>

const char *const resource_type_names[] = {"Unknown",         "Any",     "Topic",
                                           "Group",           "Cluster", "TransactionalId",
                                           "DelegationToken", "User",    NULL};
const char *const pattern_type_names[] = {"unknown", "any", "match", "literal", "prefixed", NULL};
const char *const operation_names[] = {"Unknown",
                                       "Any",
                                       "All",
                                       "Read",
                                       "Write",
                                       "Create",
                                       "Delete",
                                       "Alter",
                                       "Describe",
                                       "ClusterAction",
                                       "DescribeConfigs",
                                       "AlterConfigs",
                                       "IdempotentWrite",
                                       "CreateTokens",
                                       "DescribeTokens",
                                       "TwoPhaseCommit",
                                       NULL};
const char *const permission_names[] = {"Unknown", "Any", "Deny", "Allow", NULL};

static bool is_text(struct slice text, const char *expected)
{
    return slice_equal(text, slice_of_text(expected));
}

/*
 * Returns the size of the binary address, or 0 if the text is not an IP address. Hosts are compared
 * in binary because one IPv6 address can be written in many ways.
 */
static size_t parse_address(struct slice text, struct in6_addr *address)
{
    char copy[INET6_ADDRSTRLEN] = "";

    if (text.size == 0 || text.size >= sizeof(copy))
        return 0;
    memcpy(copy, text.data, text.size);
    if (inet_pton(AF_INET, copy, address) == 1)
        return sizeof(struct in_addr);
    return inet_pton(AF_INET6, copy, address) == 1 ? sizeof(*address) : 0;
}

const char *acl_filter_problem(const struct acl *filter)
{
    if (filter->resource_type < ACL_ANY || filter->resource_type > RESOURCE_USER)
        return "the resource type is unknown";
    if (filter->pattern_type < ACL_ANY || filter->pattern_type > PATTERN_PREFIXED)
        return "the pattern type is unknown";
    if (filter->operation < ACL_ANY || filter->operation > OPERATION_TWO_PHASE_COMMIT)
        return "the operation is unknown";
    if (filter->permission < ACL_ANY || filter->permission > PERMISSION_ALLOW)
        return "the permission is unknown";
    return NULL;
}

static bool is_name(struct slice text)
{
    return text.size > 0 && text.size <= RULE_NAME_MAX_BYTES && text_is_printable(text);
}

const char *acl_problem(const struct acl *acl)
{
    struct in6_addr address;

    if (acl->resource_type == ACL_ANY || acl->pattern_type == ACL_ANY ||
        acl->pattern_type == PATTERN_MATCH || acl->operation == ACL_ANY ||
        acl->permission == ACL_ANY)
        return "`any` and `match` are only for finding ACLs";
    if (!is_name(acl->resource) || !is_name(acl->principal))
        return "a resource and a principal are 1 to 1024 bytes of printable UTF-8";
    if (acl->resource_type == RESOURCE_CLUSTER && !is_text(acl->resource, CLUSTER_RESOURCE))
        return "the cluster's name is " CLUSTER_RESOURCE;
    if (memchr(acl->principal.data, ':', acl->principal.size) == NULL)
        return "a principal is written User:NAME";
    /* Kafka also accepts a host name or a subnet, but such an ACL never matches, even to deny. */
    if (!is_text(acl->host, "*") && parse_address(acl->host, &address) == 0)
        return "a host is an IP address, or *";
    return acl_filter_problem(acl);
}

static bool starts_with(struct slice text, struct slice prefix)
{
    return text.size >= prefix.size && slice_equal(slice_of(text.data, prefix.size), prefix);
}

static bool resource_matches(const struct acl *acl, const struct acl *filter)
{
    if (filter->pattern_type > PATTERN_MATCH && filter->pattern_type != acl->pattern_type)
        return false;
    if (filter->resource.data == NULL || slice_equal(filter->resource, acl->resource))
        return true;
    return filter->pattern_type == PATTERN_MATCH &&
           (acl->pattern_type == PATTERN_LITERAL ? is_text(acl->resource, "*")
                                                 : starts_with(filter->resource, acl->resource));
}

bool acl_matches_filter(const struct acl *acl, const struct acl *filter)
{
    return (filter->resource_type == ACL_ANY || filter->resource_type == acl->resource_type) &&
           (filter->operation == ACL_ANY || filter->operation == acl->operation) &&
           (filter->permission == ACL_ANY || filter->permission == acl->permission) &&
           (filter->principal.data == NULL || slice_equal(filter->principal, acl->principal)) &&
           (filter->host.data == NULL || slice_equal(filter->host, acl->host)) &&
           resource_matches(acl, filter);
}

struct acl_query {
    const struct rules *rules;
    const struct requester *requester;
    enum operation operation;
    enum resource_type type;
};

/*
 * As in Kafka, allowing Read, Write, Delete or Alter implies Describe, and allowing AlterConfigs
 * implies DescribeConfigs. Denying an operation implies nothing about others.
 */
static bool covers_operation(const struct acl *acl, enum operation operation)
{
    if (acl->operation == OPERATION_ALL || acl->operation == (int)operation)
        return true;
    if (acl->permission != PERMISSION_ALLOW)
        return false;
    if (operation == OPERATION_DESCRIBE)
        return acl->operation == OPERATION_READ || acl->operation == OPERATION_WRITE ||
               acl->operation == OPERATION_DELETE || acl->operation == OPERATION_ALTER;
    return operation == OPERATION_DESCRIBE_CONFIGS && acl->operation == OPERATION_ALTER_CONFIGS;
}

static bool applies(const struct acl *acl, const struct acl_query *query)
{
    struct in6_addr address;

    return covers_operation(acl, query->operation) &&
           (is_text(acl->host, "*") ||
            slice_equal(slice_of(&address, parse_address(acl->host, &address)),
                        query->requester->address));
}

/* The ACL at an index, or NULL if there is none there with that resource type and pattern type. */
static const struct acl *acl_at(const struct acl_query *query, size_t index,
                                enum pattern_type pattern)
{
    const struct rule *rule = index < query->rules->count ? query->rules->items[index] : NULL;

    return rule != NULL && rule->kind == RULE_ACL && rule->acl.resource_type == (int)query->type &&
                   rule->acl.pattern_type == (int)pattern
               ? &rule->acl
               : NULL;
}

static size_t seek(const struct acl_query *query, enum pattern_type pattern, struct slice name,
                   struct slice principal)
{
    return rules_seek(query->rules, &(struct rule){.kind = RULE_ACL,
                                                   .acl = {.resource_type = query->type,
                                                           .resource = name,
                                                           .pattern_type = pattern,
                                                           .principal = principal}});
}

static enum acl_verdict verdict_for_principal(const struct acl_query *query,
                                              enum pattern_type pattern, struct slice name,
                                              struct slice principal)
{
    enum acl_verdict verdict = ACL_NOT_ALLOWED;
    const struct acl *acl;

    for (size_t index = seek(query, pattern, name, principal);
         (acl = acl_at(query, index, pattern)) != NULL && slice_equal(acl->resource, name) &&
         slice_equal(acl->principal, principal);
         index++)
        if (applies(acl, query))
            verdict = acl->permission == PERMISSION_DENY || verdict == ACL_DENIED ? ACL_DENIED
                                                                                  : ACL_ALLOWED;
    return verdict;
}

static enum acl_verdict verdict_for_pattern(const struct acl_query *query,
                                            enum pattern_type pattern, struct slice name)
{
    const struct acl *first = acl_at(query, seek(query, pattern, name, slice_of(NULL, 0)), pattern);

    if (first == NULL || !slice_equal(first->resource, name))
        return ACL_NONE_FOUND;

    enum acl_verdict verdict =
        MAX(verdict_for_principal(query, pattern, name, query->requester->principal),
            verdict_for_principal(query, pattern, name, slice_of_text("User:*")));

    VECTOR_EACH(alias, query->requester->aliases) {
        enum acl_verdict of_alias = verdict_for_principal(query, pattern, name, alias->principal);

        if (alias->grants || of_alias == ACL_DENIED)
            verdict = MAX(verdict, of_alias);
    }
    return verdict;
}

/*
 * Applies every prefixed ACL that matches the name, from the longest prefix to the shortest. It
 * need not try each length: a shorter prefix that has ACLs sorts before the name, so it is also a
 * prefix of the entry just before the name. The search skips to what those two have in common.
 */
static enum acl_verdict verdict_for_prefixes(const struct acl_query *query, struct slice name)
{
    enum acl_verdict verdict = ACL_NONE_FOUND;

    while (name.size > 0) {
        size_t index = seek(query, PATTERN_PREFIXED, name, slice_of(NULL, 0)), shared = 0;
        const struct acl *before = acl_at(query, index - 1, PATTERN_PREFIXED);

        verdict = MAX(verdict, verdict_for_pattern(query, PATTERN_PREFIXED, name));
        while (before != NULL && shared < MIN(before->resource.size, name.size - 1) &&
               before->resource.data[shared] == name.data[shared])
            shared++;
        name.size = shared;
    }
    return verdict;
}

enum acl_verdict acls_authorize(const struct rules *rules, const struct requester *requester,
                                enum operation operation, enum resource_type type,
                                struct slice name)
{
    struct acl_query query = {
        .rules = rules, .requester = requester, .operation = operation, .type = type};

    return MAX(MAX(verdict_for_pattern(&query, PATTERN_LITERAL, name),
                   verdict_for_pattern(&query, PATTERN_LITERAL, slice_of_text("*"))),
               verdict_for_prefixes(&query, name));
}

bool requester_is_granted_as(const struct requester *requester, struct slice principal)
{
    VECTOR_EACH(alias, requester->aliases)
        if (alias->grants && slice_equal(alias->principal, principal))
            return true;
    return slice_equal(requester->principal, principal);
}

bool acls_allow_any(const struct rules *rules, const struct requester *requester,
                    enum operation operation, enum resource_type type)
{
    struct acl_query query = {
        .rules = rules, .requester = requester, .operation = operation, .type = type};
    struct rules acls = rules_of_kind(rules, RULE_ACL);

    if (verdict_for_pattern(&query, PATTERN_LITERAL, slice_of_text("*")) == ACL_DENIED)
        return false;
    /* Look for an Allow ACL whose resources no Deny ACL covers. */
    VECTOR_EACH(rule, &acls) {
        const struct acl *acl = &(*rule)->acl;

        if (acl->resource_type == (int)type && acl->permission == PERMISSION_ALLOW &&
            (requester_is_granted_as(requester, acl->principal) ||
             is_text(acl->principal, "User:*")) &&
            applies(acl, &query) &&
            (acl->pattern_type == PATTERN_PREFIXED
                 ? verdict_for_prefixes(&query, acl->resource)
                 : acls_authorize(rules, requester, operation, type, acl->resource)) == ACL_ALLOWED)
            return true;
    }
    return false;
}

bool acls_allow_principal(const struct rules *rules, struct slice principal)
{
    struct rules acls = rules_of_kind(rules, RULE_ACL);

    VECTOR_EACH(rule, &acls)
        if ((*rule)->acl.permission == PERMISSION_ALLOW &&
            slice_equal((*rule)->acl.principal, principal))
            return true;
    return false;
}
