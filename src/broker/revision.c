/* Judges creations, added partitions and changes to settings, against the metadata as it is now. */
#include "topic_work.h"

static void refuse_settings(struct topic_work *work, struct topic_change *change,
                            enum kafka_error code, const struct error *error)
{
    change_refuse(
        change, code,
        (const char *)arena_copy(&work->proposal->arena, slice_of_text(error->text)).data);
}

/* Sets the change's overrides to what its edits make of the layer, or refuses it. */
static bool edit_layer(struct topic_work *work, struct topic_change *change,
                       struct setting_scope scope)
{
    struct error error;

    scope.config = work->control->broker->options.config;

    enum edit_verdict verdict =
        scope_edit(&scope, change->edits, &work->proposal->arena, &change->overrides, &error);

    if (verdict != EDIT_MADE)
        refuse_settings(work, change,
                        verdict == EDIT_INVALID ? KAFKA_INVALID_CONFIG : KAFKA_INVALID_REQUEST,
                        &error);
    return verdict == EDIT_MADE;
}

/* `old` is NULL for a creation. Returns the partitions added. */
static int64_t add_topic(struct topic_work *work, struct topic_change *change,
                         const struct topic *old)
{
    const struct live_settings *live = work->control->image->settings;
    struct error error;

    if (change->error != KAFKA_NONE ||
        !edit_layer(work, change,
                    (struct setting_scope){LAYER_TOPIC, .live = live,
                                           .topic = old ? old->overrides : (struct overrides){0}}))
        return 0;

    struct topic *topic =
        old ? topic_revise(old, MAX(change->partition_count, old->partition_count), &live->topic,
                           change->overrides, &error)
            : topic_create(change->name, random_uuid(loop_io(work->control->loop)),
                           change->partition_count, &live->topic, change->overrides, &error);

    if (topic == NULL) {
        refuse_settings(work, change, KAFKA_INVALID_CONFIG, &error);
    } else if (topic_name_is_internal(topic->name) &&
               (topic->config.cleanup_policy != CLEANUP_COMPACT ||
                overrides_find(topic->overrides, "cleanup.policy").data == NULL)) {
        change_refuse(change, KAFKA_INVALID_CONFIG,
                      "groups would lose their offsets without cleanup.policy=compact");
        free(topic);
    } else {
        change->id = work->proposal->validate_only ? change->id : topic->id;
        VECTOR_PUSH(&work->topics, topic);
        return topic->partition_count - (old ? old->partition_count : 0);
    }
    return 0;
}

/* Groups must work on a broker that is at its limit. */
static void check_room(const struct control *control, struct topic_change *change, int64_t added)
{
    if (!topic_name_is_internal(change->name) &&
        control->partition_count + added > control->broker->options.config->max_partitions)
        change_refuse(change, KAFKA_POLICY_VIOLATION,
                      "the broker would have more partitions than max.partitions");
}

static void check_name(const struct control *control, struct topic_change *change)
{
    if (image_find(control->image, change->name) != NULL)
        change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, NULL);
    else if (image_find(control->removing, change->name) != NULL)
        change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, "the topic is still being deleted");
    else if (!topic_name_is_internal(change->name) &&
             image_find_alike(control->image, change->name) != NULL)
        change_refuse(change, KAFKA_INVALID_TOPIC_EXCEPTION, /* as Kafka, for metric names */
                      "the name collides with a topic that differs only in '.' and '_'");
}

void topics_create(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = work_create(control, proposal);
    int64_t added = 0;

    VECTOR_EACH(change, &proposal->changes) {
        if (change->error != KAFKA_NONE)
            continue;
        check_name(control, change);
        check_room(control, change, added + change->partition_count);
        added += add_topic(work, change, NULL);
    }
    work_install(work);
}

static void check_growth(const struct control *control, struct topic_change *change,
                         const struct topic *old, int64_t added)
{
    if (change->partition_count <= old->partition_count)
        change_refuse(change, KAFKA_INVALID_PARTITIONS,
                      "the topic has just been given that many partitions");
    check_room(control, change, added + change->partition_count - old->partition_count);
}

void topics_revise(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = work_create(control, proposal);
    int64_t added = 0;

    VECTOR_EACH(change, &proposal->changes) {
        const struct topic *old = image_find_id(control->image, change->id);

        if (old == NULL) {
            change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION,
                          "the topic has just been deleted");
            continue;
        }
        if (change->partition_count > 0)
            check_growth(control, change, old, added);
        added += add_topic(work, change, old);
    }
    work_install(work);
}

static void edit_settings(struct topic_work *work, struct topic_change *change)
{
    const struct live_settings *live =
        work->settings ? work->settings : work->control->image->settings;
    bool own = change->name.size > 0;
    struct error error;

    if (!edit_layer(work, change,
                    (struct setting_scope){own ? LAYER_BROKER : LAYER_CLUSTER, .live = live}))
        return;

    struct live_settings *edited = live_settings_create(
        work->control->broker->options.config, own ? change->overrides : live->broker,
        own ? live->cluster : change->overrides, &error);

    if (edited == NULL) {
        refuse_settings(work, change, KAFKA_INVALID_CONFIG, &error);
        return;
    }
    free(work->settings);
    work->settings = edited;
}

void settings_revise(struct control *control, struct proposal *proposal)
{
    struct topic_work *work = work_create(control, proposal);
    struct error error;

    VECTOR_EACH(change, &proposal->changes)
        if (change->error == KAFKA_NONE)
            edit_settings(work, change);
    for (size_t i = 0; work->settings != NULL && i < control->image->topic_count; i++) {
        const struct topic *old = control->image->by_name[i];

        VECTOR_PUSH(&work->topics, topic_revise(old, old->partition_count, &work->settings->topic,
                                                old->overrides, &error));
        CHECK(VECTOR_LAST(&work->topics) !=
              NULL); /* whether overrides are valid depends on them alone */
    }
    work_install(work);
}
