/*
 * Rules are encoded here, on the shard, so the control thread gets only the store's keys and
 * values.
 */
#include "rule_changes.h"

#include "millrace/metadata/entries.h"

enum { RULE_ENCODING_NS = 5000 };

/* The list grows in the arena, so that it is charged to the request and freed with it. */
static void make_room(struct arena *arena, struct rule_changes *changes)
{
    struct metadata_change *old = changes->all.items;

    if (changes->all.count < changes->all.capacity)
        return;
    changes->all.capacity = 2 * changes->all.capacity + 1;
    changes->all.items = ARENA_NEW(arena, struct metadata_change, changes->all.capacity);
    if (old != NULL)
        progress_copy(changes->all.items, old, changes->all.count * sizeof(*old));
}

size_t rule_changes_add(struct request *request, struct rule_changes *changes,
                        const struct rule *rule, bool removes)
{
    struct arena *arena = &request->arena;
    struct key key = key_of_rule(rule);

    progress_report(RULE_ENCODING_NS);
    make_room(arena, changes);
    changes->all.items[changes->all.count] = (struct metadata_change){
        .rule = {.key = arena_copy(arena, slice_of_text(key.text)),
                 .value = removes ? slice_of(NULL, 0) : encode_rule(arena, rule)}};
    return changes->all.count++;
}

/* Orders changes by key and, for one key, the last in the request first. */
static int compare_indexes(const void *left, const void *right, void *items)
{
    const struct metadata_change *changes = items;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;

    progress_report_item();
    return slice_compare(changes[a].rule.key, changes[b].rule.key) ?: (a < b) - (a > b);
}

void rule_changes_propose(struct request *request, struct rule_changes *changes, bool validate_only)
{
    struct metadata_change *items = changes->all.items;
    size_t count = changes->all.count, *order = ARENA_NEW(&request->arena, size_t, count);

    changes->applied = ARENA_NEW(&request->arena, size_t, count);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof(*order), compare_indexes, items);
    for (size_t i = 0; i < count; i++) {
        bool is_repeat =
            i > 0 && slice_equal(items[order[i]].rule.key, items[order[i - 1]].rule.key);

        changes->applied[order[i]] = is_repeat ? changes->applied[order[i - 1]] : order[i];
        /*
         * The store accepts a key only once in a commit. This error only makes the control thread
         * skip the change; the client gets the outcome of the one that is applied.
         */
        if (is_repeat)
            change_refuse(&items[order[i]], KAFKA_DUPLICATE_RESOURCE, NULL);
    }
    if (count > 0)
        request_propose(request, (struct proposal){.kind = PROPOSE_RULES,
                                                   .changes = {.items = items, .count = count},
                                                   .validate_only = validate_only});
}

struct outcome rule_changes_outcome(const struct rule_changes *changes, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        const struct metadata_change *change = &changes->all.items[changes->applied[i]];

        if (change->error != KAFKA_NONE)
            return (struct outcome){.error = change->error, .message = change->message};
    }
    return (struct outcome){.error = KAFKA_NONE};
}

struct outcome check_acl_call(const struct request *request, enum operation operation)
{
    if (!request->shard->node->config->authorizer.enabled)
        return (struct outcome){.error = KAFKA_SECURITY_DISABLED,
                                .message =
                                    "No Authorizer is configured: set authorizer.class.name"};
    return (struct outcome){.error = check_cluster(request, operation)};
}
