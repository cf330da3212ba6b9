/* Judges creations, added partitions, and changes to settings and rules. */
#include "broker/control/internal.h"

/* With the largest settings, a topic's entry then stays below what etcd takes in one request. */
enum { ASSIGNED_REPLICAS_MAX = 100000 };

const struct topic *judging_find_topic(const struct judging *judging,
                                       struct metadata_change *change)
{
    const struct topic *topic = image_find_id(judging->control->image, change->id);

    if (topic == NULL)
        change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, "the topic has just been deleted");
    return topic;
}

static void refuse_settings(struct judging *judging, struct metadata_change *change,
                            enum kafka_error code, const struct error *error)
{
    change_refuse(
        change, code,
        (const char *)arena_copy(&judging->proposal->arena, slice_of_text(error->text)).data);
}

/* Works out what the edits make of the scope's layer of settings, or refuses the change. */
static bool edit_layer(struct judging *judging, struct metadata_change *change,
                       struct setting_scope scope, struct setting_edits edits,
                       struct overrides *edited)
{
    struct error error;

    scope.config = judging->control->broker->options.config;

    enum edit_verdict verdict =
        scope_edit(&scope, edits, &judging->proposal->arena, edited, &error);

    if (verdict != EDIT_MADE)
        refuse_settings(judging, change,
                        verdict == EDIT_INVALID ? KAFKA_INVALID_CONFIG : KAFKA_INVALID_REQUEST,
                        &error);
    return verdict == EDIT_MADE;
}

/* Applies the change's edits to the definition, and stores that if it can be served. */
static bool put_topic(struct judging *judging, struct metadata_change *change,
                      struct topic_definition *topic, struct setting_edits edits)
{
    const struct live_settings *live = judging->control->image->settings;
    struct store_batch *batch = judging->batch;
    struct topic_config config = live->topic;
    struct error error;

    if (topic->placement.id_count > ASSIGNED_REPLICAS_MAX)
        change_refuse(change, KAFKA_POLICY_VIOLATION,
                      "at most 100000 replicas can be assigned at once");
    if (change->error != KAFKA_NONE ||
        !edit_layer(judging, change,
                    (struct setting_scope){LAYER_TOPIC, .live = live, .topic = topic->overrides},
                    edits, &topic->overrides))
        return false;

    if (!topic_config_apply(&config, topic->overrides, &error))
        refuse_settings(judging, change, KAFKA_INVALID_CONFIG, &error);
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

/* Groups must work in a cluster that is at its limit. */
static void check_room(const struct judging *judging, struct metadata_change *change, int64_t added)
{
    const struct control *control = judging->control;

    if (!topic_name_is_internal(change->name) &&
        control->partition_count + judging->added_partitions + added >
            control->broker->options.config->max_partitions)
        change_refuse(change, KAFKA_POLICY_VIOLATION,
                      "there would be more partitions than max.partitions");
}

/* A deletion that is under way is no obstacle: the new replicas open once the old files are gone.
 */
static void check_name(const struct control *control, struct metadata_change *change)
{
    const struct removal *removal = removal_find(control, change->name, change->id);

    if (image_find(control->image, change->name) != NULL)
        change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, NULL);
    else if (removal != NULL && removal->has_failed)
        change_refuse(
            change, KAFKA_TOPIC_ALREADY_EXISTS,
            "the deleted topic's files could not be removed; the broker's log has the cause");
    else if (catalog_get(&control->catalog,
                         key_format(TOPICS_PREFIX "%.*s", SLICE_PRINT(change->name)).text)
                 .revision)
        change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS,
                      "the topic's entry in the metadata is damaged");
    else if (!topic_name_is_internal(change->name) &&
             image_find_alike(control->image, change->name) != NULL)
        change_refuse(change, KAFKA_INVALID_TOPIC_EXCEPTION, /* as Kafka, for metric names */
                      "the name collides with a topic that differs only in '.' and '_'");
}

void judge_creation(struct judging *judging, struct metadata_change *change)
{
    struct topic_creation *creation = &change->creation;
    struct topic_definition topic = {
        .name = change->name,
        .id = random_uuid(loop_io(judging->control->loop)),
        .partition_count = creation->partition_count,
        .placement = creation->placement,
        .is_recreated = name_may_have_been_deleted(&judging->control->catalog, change->name),
    };

    check_name(judging->control, change);
    check_room(judging, change, creation->partition_count);
    if (!put_topic(judging, change, &topic, creation->edits))
        return;
    judging->added_partitions += creation->partition_count;
    creation->overrides = topic.overrides;
    if (!judging->proposal->validate_only)
        change->id = topic.id;
}

void judge_growth(struct judging *judging, struct metadata_change *change)
{
    const struct new_partitions *wanted = &change->new_partitions;
    const struct topic *old = judging_find_topic(judging, change);

    if (old == NULL)
        return;

    struct topic_definition topic = topic_definition(old);
    int32_t added = wanted->total_count - old->partition_count;

    if (added <= 0 ||
        (wanted->placement.id_count > 0 && wanted->placement.first != old->partition_count))
        change_refuse(change, KAFKA_INVALID_PARTITIONS,
                      "the topic has just been given that many partitions");
    else if (old->partitions[old->partition_count - 1].state == NULL)
        change_refuse(change, KAFKA_LEADER_NOT_AVAILABLE,
                      "the topic's last partitions are still being placed");
    check_room(judging, change, added);
    topic.partition_count = wanted->total_count;
    topic.placement = wanted->placement;
    if (put_topic(judging, change, &topic, (struct setting_edits){0}))
        judging->added_partitions += added;
}

void judge_revision(struct judging *judging, struct metadata_change *change)
{
    const struct topic *old = judging_find_topic(judging, change);

    if (old == NULL)
        return;

    struct topic_definition topic = topic_definition(old);

    put_topic(judging, change, &topic, change->configs.edits);
}

void judge_settings(struct judging *judging, struct metadata_change *change)
{
    const struct control *control = judging->control;
    const struct live_settings *live = judging->settings ?: control->image->settings;
    bool own = !change->configs.is_cluster_default;
    struct overrides overrides;
    struct key key = own ? key_format(BROKER_SETTINGS_PREFIX "%d", control->broker->node.id)
                         : key_format(SETTINGS_KEY);
    struct error error;

    if (!edit_layer(judging, change,
                    (struct setting_scope){own ? LAYER_BROKER : LAYER_CLUSTER, .live = live},
                    change->configs.edits, &overrides))
        return;

    struct live_settings *edited =
        live_settings_create(control->broker->options.config, own ? overrides : live->broker,
                             own ? live->cluster : overrides, &error);

    if (edited == NULL) {
        refuse_settings(judging, change, KAFKA_INVALID_CONFIG, &error);
        return;
    }
    store_batch_put(judging->batch, key,
                    encode_settings(&judging->batch->arena, own ? "broker" : "cluster", overrides),
                    catalog_get(&control->catalog, key.text).revision);
    free(judging->settings);
    judging->settings = edited;
}

void judge_rule(struct judging *judging, struct metadata_change *change)
{
    const struct control *control = judging->control;
    struct key key = key_format("%.*s", SLICE_PRINT(change->rule.key));
    struct store_entry old = catalog_get(&control->catalog, key.text);
    int64_t growth = (change->rule.value.data != NULL) - (old.value.data != NULL);

    if (growth > 0 && (int64_t)control->image->rules->count + judging->added_rules >= RULES_MAX) {
        change_refuse(change, KAFKA_POLICY_VIOLATION,
                      "there would be more than 200000 ACLs, credentials and quotas");
        return;
    }
    judging->added_rules += growth;
    /* Even if it seems to be there already, since this copy of the store may be behind. */
    if (change->rule.value.data != NULL || old.value.data != NULL)
        store_batch_put(judging->batch, key, arena_copy(&judging->batch->arena, change->rule.value),
                        old.revision);
}
