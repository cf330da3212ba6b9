/*
 * Plans the creation of topics and partitions, and changes to settings, ACLs, credentials and
 * quotas. The handlers have checked what depends only on the request. The checks here depend on the
 * metadata, so they are made on the control thread, against the image that the commit is planned
 * from.
 */
#include "proposal_plan.h"

/*
 * The most replicas that a topic's manual assignment may list. The assignment is stored in the
 * topic's entry, which must fit in one request to etcd even if the topic has the largest settings.
 */
enum { ASSIGNED_REPLICAS_MAX = 100000 };

static void refuse_settings(struct plan_context *context, struct metadata_change *change,
                            enum kafka_error code, const struct error *error)
{
    change_refuse(
        change, code,
        (const char *)arena_copy(&context->proposal->arena, slice_of_text(error->text)).data);
}

/* Works out what the edits make of the scope's layer of settings, or refuses the change. */
static bool edit_layer(struct plan_context *context, struct metadata_change *change,
                       struct setting_scope scope, struct setting_edits edits,
                       struct overrides *edited)
{
    struct error error;

    scope.config = context->control->broker->options.config;

    enum edit_result verdict = scope_edit(&scope, edits, &context->proposal->arena, edited, &error);

    if (verdict != EDIT_MADE)
        refuse_settings(context, change,
                        verdict == EDIT_INVALID ? KAFKA_INVALID_CONFIG : KAFKA_INVALID_REQUEST,
                        &error);
    return verdict == EDIT_MADE;
}

/* Applies the edits to the definition and, if the result is valid, adds it to the batch. */
static bool put_topic(struct plan_context *context, struct metadata_change *change,
                      struct topic_definition *topic, struct setting_edits edits)
{
    const struct live_settings *live = context->control->image->settings;
    struct store_batch *batch = context->batch;
    struct topic_config config = live->topic;
    struct error error;

    if (topic->placement.id_count > ASSIGNED_REPLICAS_MAX)
        change_refuse(change, KAFKA_POLICY_VIOLATION,
                      "at most 100000 replicas can be assigned at once");
    if (change->error != KAFKA_NONE ||
        !edit_layer(
            context, change,
            (struct setting_scope){.layer = LAYER_TOPIC, .live = live, .topic = topic->overrides},
            edits, &topic->overrides))
        return false;

    if (!topic_config_apply(&config, topic->overrides, &error))
        refuse_settings(context, change, KAFKA_INVALID_CONFIG, &error);
    else if (topic_name_is_internal(topic->name) &&
             (config.cleanup_policy != CLEANUP_COMPACT ||
              overrides_find(topic->overrides, "cleanup.policy").data == NULL))
        change_refuse(
            change, KAFKA_INVALID_CONFIG,
            "groups and transactions would lose their state without cleanup.policy=compact");
    else
        store_batch_put(batch, key_format(TOPICS_PREFIX "%.*s", SLICE_PRINT(topic->name)),
                        encode_topic(&batch->arena, topic), topic->revision);
    return change->error == KAFKA_NONE;
}

/* Internal topics are exempt, since groups must work in a cluster that is at its limit. */
static void check_room(const struct plan_context *context, struct metadata_change *change,
                       int64_t added)
{
    const struct control *control = context->control;

    if (!topic_name_is_internal(change->name) &&
        control->partition_count + context->added_partitions + added >
            control->broker->options.config->max_partitions)
        change_refuse(change, KAFKA_POLICY_VIOLATION,
                      "there would be more partitions than max.partitions");
}

/* A deletion in progress is no obstacle: the new replicas open once the old files are gone. */
static void check_name(const struct control *control, struct metadata_change *change)
{
    const struct replica_removal *removal = replica_removal_find(control, change->name);

    if (image_find(control->image, change->name) != NULL)
        change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, NULL);
    else if (removal != NULL && removal->has_failed)
        change_refuse(
            change, KAFKA_TOPIC_ALREADY_EXISTS,
            "the deleted topic's files could not be removed; the broker's log has the cause");
    else if (catalog_get(&control->catalog,
                         key_format(TOPICS_PREFIX "%.*s", SLICE_PRINT(change->name)).text)
                 .revision != STORE_ABSENT)
        change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS,
                      "the topic's entry in the metadata is damaged");
    else if (!topic_name_is_internal(change->name) &&
             image_find_alike(control->image, change->name) != NULL)
        change_refuse(change, KAFKA_INVALID_TOPIC_EXCEPTION, /* As in Kafka. */
                      "the name collides with a topic that differs only in '.' and '_'");
}

void plan_create_topic(struct plan_context *context, struct metadata_change *change)
{
    struct topic_creation *creation = &change->creation;
    struct topic_definition topic = {
        .name = change->name,
        .id = control_random_uuid(context->control),
        .partition_count = creation->partition_count,
        .placement = creation->placement,
        .is_recreated = name_may_have_been_deleted(&context->control->catalog, change->name),
    };

    check_name(context->control, change);
    check_room(context, change, creation->partition_count);
    if (!put_topic(context, change, &topic, creation->edits))
        return;
    context->added_partitions += creation->partition_count;
    creation->overrides = topic.overrides;
    if (!context->proposal->validate_only)
        change->id = topic.id;
}

void plan_create_partitions(struct plan_context *context, struct metadata_change *change)
{
    const struct new_partitions *wanted = &change->new_partitions;
    const struct topic *old = plan_find_topic(context, change);

    if (old == NULL)
        return;

    struct topic_definition topic = topic_definition(old);
    int32_t added = wanted->total_count - old->partition_count;

    /* Another request may have added partitions since the handler looked. */
    if (added <= 0 ||
        (wanted->placement.id_count > 0 && wanted->placement.first != old->partition_count))
        change_refuse(change, KAFKA_INVALID_PARTITIONS,
                      "the topic has just been given that many partitions");
    else if (old->partitions[old->partition_count - 1].state == NULL)
        change_refuse(change, KAFKA_LEADER_NOT_AVAILABLE,
                      "the topic's last partitions are still being placed");
    check_room(context, change, added);
    topic.partition_count = wanted->total_count;
    topic.placement = wanted->placement;
    if (put_topic(context, change, &topic, (struct setting_edits){0}))
        context->added_partitions += added;
}

void plan_topic_configs(struct plan_context *context, struct metadata_change *change)
{
    const struct topic *old = plan_find_topic(context, change);

    if (old == NULL)
        return;

    struct topic_definition topic = topic_definition(old);

    put_topic(context, change, &topic, change->configs.edits);
}

void plan_broker_configs(struct plan_context *context, struct metadata_change *change)
{
    const struct control *control = context->control;
    const struct live_settings *live = context->settings ?: control->image->settings;
    bool own = !change->configs.is_cluster_default;
    struct overrides overrides;
    struct key key = own ? key_format(BROKER_SETTINGS_PREFIX "%d", control->broker->node.id)
                         : key_format(SETTINGS_KEY);
    struct error error;

    if (!edit_layer(
            context, change,
            (struct setting_scope){.layer = own ? LAYER_BROKER : LAYER_CLUSTER, .live = live},
            change->configs.edits, &overrides))
        return;

    /* Each value has been checked by itself. This checks that they are valid together. */
    struct live_settings *edited =
        live_settings_create(control->broker->options.config, own ? overrides : live->broker,
                             own ? live->cluster : overrides, &error);

    if (edited == NULL) {
        refuse_settings(context, change, KAFKA_INVALID_CONFIG, &error);
        return;
    }
    store_batch_put(context->batch, key,
                    encode_settings(&context->batch->arena, own ? "broker" : "cluster", overrides),
                    catalog_get(&control->catalog, key.text).revision);
    free(context->settings);
    context->settings = edited;
}

void plan_rule(struct plan_context *context, struct metadata_change *change)
{
    const struct control *control = context->control;
    struct key key = key_format("%.*s", SLICE_PRINT(change->rule.key));
    struct store_entry old = catalog_get(&control->catalog, key.text);
    int64_t growth = (change->rule.value.data != NULL) - (old.value.data != NULL);

    if (growth > 0 && (int64_t)control->image->rules->count + context->added_rules >= RULES_MAX) {
        change_refuse(change, KAFKA_POLICY_VIOLATION,
                      "there would be more than 200000 ACLs, credentials and quotas");
        return;
    }
    context->added_rules += growth;
    /* A rule is written even if it seems to be there already, since the catalog may be behind. */
    if (change->rule.value.data != NULL || old.value.data != NULL)
        store_batch_put(context->batch, key, arena_copy(&context->batch->arena, change->rule.value),
                        old.revision);
}
