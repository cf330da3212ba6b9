#include "millrace/security/rules.h"

#include "millrace/base/vector.h"

const char *const quota_kind_names[] = {"producer_byte_rate", "consumer_byte_rate", NULL};

struct quota_party *quota_party_of(struct quota *quota, struct slice type)
{
    return slice_equal(type, slice_of_text(QUOTA_USER))     ? &quota->user
           : slice_equal(type, slice_of_text(QUOTA_CLIENT)) ? &quota->client
                                                            : NULL;
}

static int compare_acls(const struct acl *a, const struct acl *b)
{
    return a->resource_type - b->resource_type ?: a->pattern_type - b->pattern_type ?:
           slice_compare(a->resource, b->resource) ?: slice_compare(a->principal, b->principal) ?:
           slice_compare(a->host, b->host) ?: a->operation - b->operation ?: a->permission - b->permission;
}

static int compare_parties(struct quota_party a, struct quota_party b)
{
    return (int)a.scope - (int)b.scope ?: slice_compare(a.name, b.name);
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
    return compare_parties(a->quota.user, b->quota.user) ?: compare_parties(a->quota.client, b->quota.client) ?:
           (int)a->quota.kind - (int)b->quota.kind;
}

struct texts {
    struct slice *items[3];
    size_t count;
};

static struct texts texts_of(struct rule *rule)
{
    if (rule->kind == RULE_ACL)
        return (struct texts){{&rule->acl.resource, &rule->acl.principal, &rule->acl.host}, 3};
    if (rule->kind == RULE_USER)
        return (struct texts){{&rule->user.user, &rule->user.salt}, 2};
    return (struct texts){{&rule->quota.user.name, &rule->quota.client.name}, 2};
}

struct rule *rule_copy(const struct rule *rule)
{
    struct rule moved = *rule;
    struct texts texts = texts_of(&moved);
    size_t size = sizeof(moved);

    for (size_t i = 0; i < texts.count; i++)
        size += texts.items[i]->size + 1;

    struct rule *copy = memory_zeroed(1, size);
    uint8_t *next = (uint8_t *)(copy + 1);

    for (size_t i = 0; i < texts.count; next += texts.items[i++]->size + 1) {
        if (texts.items[i]->size > 0)
            memcpy(next, texts.items[i]->data, texts.items[i]->size);
        texts.items[i]->data = next;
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

    *rules = (struct rules){(const struct rule **)(rules + 1), .version = before.version + 1};
    sort(removed, removed_count);
    sort(added, added_count);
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

    return (struct rules){rules->items + first, end - first};
}

const struct rule *rules_find(const struct rules *rules, const struct rule *rule)
{
    size_t place = rules_seek(rules, rule);

    return place < rules->count && rule_compare(rules->items[place], rule) == 0
               ? rules->items[place]
               : NULL;
}

const struct credential *rules_find_credential(const struct rules *rules, struct slice user,
                                               enum mechanism mechanism)
{
    const struct rule *rule =
        rules_find(rules, &(struct rule){RULE_USER, .user = {user, .mechanism = mechanism}});

    return rule != NULL ? &rule->user : NULL;
}

static struct quota_party party_of(enum quota_scope scope, struct slice name)
{
    return (struct quota_party){scope, scope == SCOPE_NAMED ? name : slice_of(NULL, 0)};
}

const struct quota *rules_find_quota(const struct rules *rules, struct slice user,
                                     struct slice client, enum quota_kind kind)
{
    for (enum quota_scope of_user = SCOPE_NAMED; of_user <= SCOPE_ABSENT; of_user++) {
        for (enum quota_scope of_client = SCOPE_NAMED; of_client <= SCOPE_ABSENT; of_client++) {
            const struct rule *rule = rules_find(
                rules, &(struct rule){RULE_QUOTA, .quota = {party_of(of_user, user),
                                                            party_of(of_client, client), kind}});

            if (rule != NULL)
                return &rule->quota;
        }
    }
    return NULL;
}
