/*
 * Only the form of an edit is checked here. The control thread validates its name and value,
 * against the latest settings.
 */
#include "resources.h"

#include "access.h"
#include "topic_rules.h"

#include <stdio.h>

static void find_topic(const struct request *request, struct setting_scope *scope,
                       struct metadata_change *change)
{
    const struct topic *topic = image_find(request->shard->image, change->name);
    const char *problem = topic_name_problem(change->name);

    if (topic == NULL) {
        change_refuse(change,
                      problem ? KAFKA_INVALID_TOPIC_EXCEPTION : KAFKA_UNKNOWN_TOPIC_OR_PARTITION,
                      problem ? problem : "there is no such topic");
        return;
    }
    scope->topic = topic->overrides;
    scope->replica_count = replica_count_of(topic->partitions[0].state);
    change->id = topic->id;
}

struct setting_scope resource_find(const struct request *request, enum operation operation,
                                   int8_t type, struct slice name, struct metadata_change *change)
{
    const struct node *node = request->shard->node;
    struct setting_scope scope = {.layer = LAYER_TOPIC,
                                  .config = node->config,
                                  .live = request->shard->image->settings,
                                  .node_id = node->id,
                                  .replica_count =
                                      roster_count_staying(request->shard->image->roster)};
    char own_name[16];

    *change = (struct metadata_change){.error = type == RESOURCE_TOPIC
                                                    ? check_topic(request, operation, name)
                                                    : check_cluster(request, operation),
                                       .name = name};
    if (change->error != KAFKA_NONE)
        return scope;
    if (type == RESOURCE_TOPIC) {
        find_topic(request, &scope, change);
        return scope;
    }
    snprintf(own_name, sizeof(own_name), "%d", node->id);
    scope.layer = name.size > 0 ? LAYER_BROKER : LAYER_CLUSTER;
    if (type != RESOURCE_BROKER)
        change_refuse(change, KAFKA_INVALID_REQUEST, "only topics and brokers have settings here");
    else if (name.size > 0 && !slice_equal(name, slice_of_text(own_name)))
        change_refuse(change, KAFKA_INVALID_REQUEST,
                      "name this broker by its id, or every broker by an empty name");
    return scope;
}

static void check_edits(struct arena *arena, struct setting_edits edits,
                        struct metadata_change *change)
{
    enum repeat *repeats = REPEATS_FIND(arena, &edits, repeats_compare_names);

    for (size_t i = 0; i < edits.count; i++) {
        if (repeats[i] != REPEAT_NONE)
            change_refuse(change, KAFKA_INVALID_REQUEST, "a setting is named more than once");
        else if ((unsigned)edits.items[i].action > EDIT_SUBTRACT)
            change_refuse(change, KAFKA_INVALID_REQUEST, "an operation is unknown");
        else if (edits.items[i].value.data == NULL && edits.items[i].action != EDIT_DELETE)
            change_refuse(change, KAFKA_INVALID_REQUEST, "a setting's value is null");
    }
}

static int compare_resources(const void *left, const void *right)
{
    const struct alteration *a = left, *b = right;

    return a->type != b->type ? a->type - b->type : slice_compare(a->name, b->name);
}

static void prepare_change(struct request *request, const struct alteration *alteration,
                           bool repeated)
{
    struct metadata_change *change = alteration->change, found;

    resource_find(request, OPERATION_ALTER_CONFIGS, alteration->type, alteration->name, &found);
    *change = (struct metadata_change){
        .id = found.id,
        .name = found.name,
        .configs = {.edits = alteration->edits,
                    .is_cluster_default =
                        alteration->type == RESOURCE_BROKER && alteration->name.size == 0}};
    if (repeated)
        change_refuse(change, KAFKA_INVALID_REQUEST,
                      "the request names the resource more than once");
    check_edits(&request->arena, alteration->edits, change);
    /* A change keeps its first error, so a malformed request is reported before a failed lookup. */
    change_refuse(change, found.error, found.message);
}

static void propose(struct request *request, enum proposal_kind kind,
                    struct metadata_changes changes, bool validate_only)
{
    if (changes.count > 0)
        request_propose(
            request,
            (struct proposal){.kind = kind, .changes = changes, .validate_only = validate_only});
}

void alterations_propose_topics(struct request *request, struct alterations *all)
{
    enum repeat *repeats = REPEATS_FIND(&request->arena, all, compare_resources);

    /*
     * The two proposals share one array. Topics fill it from the front, and brokers from the back.
     */
    all->topics = changes_create(&request->arena, all->count);
    all->topics.count = 0;
    all->brokers = (struct metadata_changes){.items = all->topics.items + all->count};
    for (size_t i = 0; i < all->count; i++) {
        if (all->items[i].type == RESOURCE_TOPIC) {
            all->items[i].change = &all->topics.items[all->topics.count++];
        } else {
            all->items[i].change = --all->brokers.items;
            all->brokers.count++;
        }
        prepare_change(request, &all->items[i], repeats[i] != REPEAT_NONE);
    }
    propose(request, PROPOSE_TOPIC_CONFIGS, all->topics, all->validate_only);
}

void alterations_propose_brokers(struct request *request, const struct alterations *all)
{
    propose(request, PROPOSE_BROKER_CONFIGS, all->brokers, all->validate_only);
}
