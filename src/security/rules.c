/*
 * A table is an array of pointers, sorted by kind and then by key. A change makes a new array that
 * shares the unchanged rules with the old one.
 */
#include "millrace/security/rules.h"

#include "millrace/base/vector.h"

const char *const quota_kind_names[] = {"producer_byte_rate", "consumer_byte_rate", NULL};

struct quota_entity *quota_entity_of(struct quota *quota, struct slice type)
{
    if (slice_equal(type, slice_of_text(QUOTA_USER)))
        return &quota->user;
    if (slice_equal(type, slice_of_text(QUOTA_CLIENT)))
        return &quota->client;
    return NULL;
}

/* The authorizer's searches in acl.c depend on this order. */
static int compare_acls(const struct acl *a, const struct acl *b)
{
    int order;

    if (a->resource_type != b->resource_type)
        return a->resource_type - b->resource_type;
    if (a->pattern_type != b->pattern_type)
        return a->pattern_type - b->pattern_type;
    if ((order = slice_compare(a->resource, b->resource)) != 0)
        return order;
    if ((order = slice_compare(a->principal, b->principal)) != 0)
        return order;
    if ((order = slice_compare(a->host, b->host)) != 0)
        return order;
    if (a->operation != b->operation)
        return a->operation - b->operation;
    return a->permission - b->permission;
}

static int compare_entities(struct quota_entity a, struct quota_entity b)
{
    return (int)a.scope - (int)b.scope ?: slice_compare(a.name, b.name);
}

static int compare_quotas(const struct quota *a, const struct quota *b)
{
    int order = compare_entities(a->user, b->user);

    if (order == 0)
        order = compare_entities(a->client, b->client);
    return order != 0 ? order : (int)a->kind - (int)b->kind;
}

int rule_compare(const struct rule *a, const struct rule *b)
{
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    if (a->kind == RULE_ACL)
        return compare_acls(&a->acl, &b->acl);
    if (a->kind == RULE_USER)
        return slice_compare(a->user.user, b->user.user)
                   ?: (int)a->user.mechanism - (int)b->user.mechanism;
    return compare_quotas(&a->quota, &b->quota);
}

/* The strings that a rule points to. */
struct rule_strings {
    struct slice *items[3];
    size_t count;
};

static struct rule_strings strings_of(struct rule *rule)
{
    if (rule->kind == RULE_ACL)
        return (struct rule_strings){
            .items = {&rule->acl.resource, &rule->acl.principal, &rule->acl.host}, .count = 3};
    if (rule->kind == RULE_USER)
        return (struct rule_strings){.items = {&rule->user.user, &rule->user.salt}, .count = 2};
    return (struct rule_strings){.items = {&rule->quota.user.name, &rule->quota.client.name},
                                 .count = 2};
}

struct rule *rule_copy(const struct rule *rule)
{
    struct rule moved = *rule;
    struct rule_strings strings = strings_of(&moved);
    size_t size = sizeof(moved);

    for (size_t i = 0; i < strings.count; i++)
        size += strings.items[i]->size + 1;

    struct rule *copy = memory_zeroed(1, size);
    uint8_t *next = (uint8_t *)(copy + 1);

    for (size_t i = 0; i < strings.count; next += strings.items[i++]->size + 1) {
        if (strings.items[i]->size > 0)
            memcpy(next, strings.items[i]->data, strings.items[i]->size);
        strings.items[i]->data = next;
    }
    *copy = moved;
    return copy;
}

size_t rules_seek(const struct rules *rules, const struct rule *rule)
{
    return FIRST_WHERE(i, rules->count, rule_compare(rules->items[i], rule) >= 0);
}

static int compare_pointers(const void *a, const void *b)
{
    return rule_compare(*(struct rule *const *)a, *(struct rule *const *)b);
}

static void sort(struct rule **rules, size_t count)
{
    if (count > 0)
        qsort(rules, count, sizeof(*rules), compare_pointers);
}

struct rules *rules_change(const struct rules *old, struct rule **removed, size_t removed_count,
                           struct rule **added, size_t added_count)
{
    struct rules before = old != NULL ? *old : (struct rules){0};
    struct rules *rules =
        memory_allocate(sizeof(*rules) + (before.count + added_count) * sizeof(*added));

    *rules =
        (struct rules){.items = (const struct rule **)(rules + 1), .version = before.version + 1};
    sort(removed, removed_count);
    sort(added, added_count);
    /*
     * Merge: before each added rule, copy the old ones that sort ahead of it and are not removed.
     */
    for (size_t a = 0, r = 0, from = 0; a <= added_count; a++) {
        size_t to = a < added_count ? rules_seek(&before, added[a]) : before.count;

        for (; from < to && from < before.count; from++) {
            if (r < removed_count && before.items[from] == removed[r])
                r++;
            else
                rules->items[rules->count++] = before.items[from];
        }
        if (a < added_count)
            rules->items[rules->count++] = added[a];
    }
    CHECK(rules->count == before.count - removed_count + added_count);
    return rules;
}

struct rules rules_of_kind(const struct rules *rules, enum rule_kind kind)
{
    size_t first = FIRST_WHERE(i, rules->count, rules->items[i]->kind >= kind);
    size_t end = FIRST_WHERE(i, rules->count, rules->items[i]->kind > kind);

    return (struct rules){.items = rules->items + first, .count = end - first};
}

const struct rule *rules_find(const struct rules *rules, const struct rule *rule)
{
    size_t index = rules_seek(rules, rule);

    return index < rules->count && rule_compare(rules->items[index], rule) == 0
               ? rules->items[index]
               : NULL;
}

const struct credential *rules_find_credential(const struct rules *rules, struct slice user,
                                               enum mechanism mechanism)
{
    const struct rule *rule = rules_find(
        rules, &(struct rule){.kind = RULE_USER, .user = {.user = user, .mechanism = mechanism}});

    return rule != NULL ? &rule->user : NULL;
}

static struct quota_entity make_entity(enum quota_scope scope, struct slice name)
{
    return (struct quota_entity){.scope = scope,
                                 .name = scope == SCOPE_NAMED ? name : slice_of(NULL, 0)};
}

const struct quota *rules_find_quota(const struct rules *rules, struct slice user,
                                     struct slice client, enum quota_kind kind)
{
    for (enum quota_scope of_user = SCOPE_NAMED; of_user <= SCOPE_ABSENT; of_user++) {
        for (enum quota_scope of_client = SCOPE_NAMED; of_client <= SCOPE_ABSENT; of_client++) {
            struct rule key = {.kind = RULE_QUOTA,
                               .quota = {.user = make_entity(of_user, user),
                                         .client = make_entity(of_client, client),
                                         .kind = kind}};
            const struct rule *rule = rules_find(rules, &key);

            if (rule != NULL)
                return &rule->quota;
        }
    }
    return NULL;
}
