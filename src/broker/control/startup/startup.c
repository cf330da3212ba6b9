/* The steps of start-up that ../../broker.c calls, before and after it recovers the logs. */
#include "startup.h"

/* A running broker ignores a damaged entry and keeps what it knew. A starting one knows nothing. */
static bool make_first_image(struct control *control, struct error *error)
{
    struct image_change change;
    bool ok = catalog_make_image(&control->catalog, NULL, &change, error);
    struct error cause = *error;

    control->image = change.image;
    control->shard_map = shard_map_create(NULL, &change);
    VECTOR_EACH(topic, &change.topics)
        control->partition_count += (*topic)->partition_count;
    disk_budget_take_settings(control->broker, control->image->settings);
    image_change_finish(&change);
    return ok || error_set(error, "%s, %s", control->store->name, cause.text);
}

bool control_register(struct control *control, struct error *error)
{
    return identity_establish(control, error) && make_first_image(control, error) &&
           registration_open(control, error);
}

/* Every partition is listed, since this broker may have files of one that has been reassigned. */
void control_list_logs(const struct control *control, recovered_log_vector *logs)
{
    for (size_t t = 0; t < control->image->topic_count; t++) {
        const struct topic *topic = control->image->by_name[t];

        for (int32_t i = 0; i < topic->partition_count; i++)
            VECTOR_PUSH(logs, (struct recovered_log){.id = {.topic_id = topic->id, .partition = i},
                                                     .topic = (const char *)topic->name.data,
                                                     .config = &topic->config});
    }
    for (const struct catalog_deleted_topic *each = control->catalog.deleted_topics; each != NULL;
         each = each->hh.next)
        for (int32_t i = 0; i < each->topic.partition_count; i++)
            VECTOR_PUSH(logs,
                        (struct recovered_log){.id = {.topic_id = each->topic.id, .partition = i},
                                               .topic = (const char *)each->topic.name.data,
                                               .deleted = true});
}

bool control_report_loss(void *argument, const struct recovered_log *log, struct error *error)
{
    struct control *control = argument;

    /* Outside a cluster there is no other replica to prefer. */
    if (!control->store->is_shared)
        return true;
    return log != NULL ? run_entry_disown_replica(control, log->id, error)
                       : run_entry_replace_disk(control, error);
}

/* Brings the catalog up to date, so that the next image has all that this start has written. */
static bool refresh_catalog(struct control *control, struct error *error)
{
    struct store *store = control->store;
    struct store_entries changes = {0};

    if (store->is_shared)
        return catalog_load(&control->catalog, store, error);

    bool ok = store->watch(store, control->catalog.revision, &changes, error) &&
              catalog_take_changes(&control->catalog, &changes, error);

    store_entries_free(&changes);
    return ok;
}

bool control_finish_recovery(struct control *control, const struct recovery *recovery,
                             struct error *error)
{
    if (!registration_check_epochs(control, recovery, error) || !refresh_catalog(control, error))
        return false;
    for (size_t i = 0; i < recovery->log_count; i++) {
        const struct recovered_log *log = &recovery->logs[i];

        if (log->deleted) {
            if (log->is_left_over)
                replica_removal_note_failure(control, slice_of_text(log->topic), log->id.topic_id);
            continue;
        }

        const struct topic *topic = image_find_id(control->image, log->id.topic_id);
        const struct partition_state *state = topic->partitions[log->id.partition].state;

        /*
         * The replica was reassigned while this broker was down, or its state is missing. The next
         * image decides whether the files go.
         */
        if (log->folder >= 0 && partition_entry(state, control->broker->node.id) == NULL)
            catalog_touch_topic(&control->catalog, topic->id);
    }
    return true;
}
