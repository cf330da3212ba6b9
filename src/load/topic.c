/*
 * Prepares the topic of a load, and works out the range of offsets that consumers are to read. It
 * runs on the main thread.
 */
#include "internal.h"

/* Does nothing if the list already has a setting of that name. */
static void add_setting(struct create_topics_request_config_array *settings, struct slice name,
                        struct slice value)
{
    VECTOR_EACH(setting, settings)
        if (slice_equal(setting->name, name))
            return;
    settings->items[settings->count++] =
        (struct create_topics_request_config){.name = name, .value = value};
}

static struct create_topics_request_config_array settings_of(const struct load_plan *plan,
                                                             struct arena *arena)
{
    struct create_topics_request_config_array settings =
        create_topics_request_config_array_create(arena, plan->setting_count + 2);
    int64_t share = plan->retain_bytes / plan->partitions;

    settings.count = 0;
    /* Going backwards makes the last of the user's values for a name win. */
    for (size_t i = plan->setting_count; i-- > 0;)
        add_setting(&settings, plan->settings[i].name, plan->settings[i].value);
    if (plan->retain_bytes >= 0) {
        /*
         * Retention deletes whole segments, so a partition holds up to one segment more than its
         * retention.bytes.
         */
        int64_t segment_bytes = clamp(share / 2, MIB, GIB);

        add_setting(&settings, slice_of_text("segment.bytes"),
                    arena_format(arena, "%" PRId64, segment_bytes));
        add_setting(&settings, slice_of_text("retention.bytes"),
                    arena_format(arena, "%" PRId64, MAX(share - segment_bytes, MIB)));
    }
    return settings;
}

static bool may_use_existing(const struct load_plan *plan, struct error *error)
{
    return plan->mode == LOAD_FETCH || plan->append ||
           error_set(error, "it already exists; give --append to add records to it");
}

static bool find_or_create(void *argument, struct error *error)
{
    struct load *load = argument;
    const struct load_plan *plan = load->plan;
    struct metadata_response metadata;
    bool existed;

    if (!client_topic_fetch_metadata(&load->topic, &metadata, error))
        return false;

    client_topic_remember_brokers(&load->topic, &metadata);

    int code = metadata.topics.items->error_code;

    /* If the topic exists now, it may be because an earlier attempt created it. */
    if (code != KAFKA_UNKNOWN_TOPIC_OR_PARTITION)
        return sync_client_check_code(&load->admin, code, (struct slice){0}, error) &&
               (load->may_have_created_topic || may_use_existing(plan, error));
    if (plan->mode == LOAD_FETCH)
        return error_set(error, "it does not exist");
    if (!client_topic_find_controller(&load->topic, &metadata, error))
        return false;
    /* A request that fails may still have taken effect, so this is set before it is sent. */
    load->may_have_created_topic = true;
    if (!client_topic_create(&load->topic, (int32_t)plan->partitions,
                             (int16_t)plan->replication_factor,
                             settings_of(plan, &load->admin.arena), &existed, error))
        return error_wrap(error, "cannot create the topic");
    return !existed || may_use_existing(plan, error);
}

static bool find_ranges(void *argument, struct error *error)
{
    struct load *load = argument;
    struct client_topic *topic = &load->topic;

    if (!client_topic_find_leaders(topic, error))
        return false;

    const int64_t *ends = client_topic_list_offsets(topic, OFFSET_LATEST, error), *starts = ends;

    if (ends != NULL && load->plan->mode == LOAD_FETCH)
        starts = client_topic_list_offsets(topic, OFFSET_EARLIEST, error);
    if (starts == NULL)
        return false;
    load->ranges = NEW_ARRAY(struct load_range, topic->partitions.count);
    for (size_t i = 0; i < topic->partitions.count; i++)
        load->ranges[i] = (struct load_range){.start_offset = starts[i], .end_offset = ends[i]};
    return true;
}

bool load_open_topic(struct load *load, struct error *error)
{
    if (sync_client_retry(&load->admin, find_or_create, load, error) &&
        sync_client_retry(&load->admin, find_ranges, load, error))
        return true;
    /* The error names the topic only if the user chose that name. */
    return load->plan->topic != NULL && error_wrap(error, "topic %s", load->plan->topic);
}

const int64_t *load_list_ends(struct load *load, struct error *error)
{
    if (!client_topic_find_leaders(&load->topic, error))
        return NULL;
    if (load->topic.partitions.count == (size_t)load->result.partitions)
        return client_topic_list_offsets(&load->topic, OFFSET_LATEST, error);
    error_describe(error, 0, "the topic had %d partitions, and now has %zu",
                   load->result.partitions, load->topic.partitions.count);
    return NULL;
}

/*
 * A high watermark that is short of what was sent may yet catch up, so that is retried. One that is
 * beyond it means that another client writes to the topic too.
 */
static bool reach_ends(void *argument, struct error *error)
{
    struct load *load = argument;
    const int64_t *ends = load_list_ends(load, error);

    if (ends == NULL)
        return false;
    for (size_t i = 0; i < load->topic.partitions.count; i++) {
        int64_t *expected = &load->ranges[i].end_offset;

        load->admin.may_retry = ends[i] < *expected;
        if (ends[i] < *expected)
            return error_set(error,
                             "records are lost: partition %zu ends at offset %" PRId64
                             ", but was given records up to %" PRId64,
                             i, ends[i], *expected);
        *expected = ends[i];
    }
    return true;
}

bool load_find_ends(struct load *load, struct error *error)
{
    if (load->ends_are_known)
        return true;
    CHECK(load->unfinished_count[PRODUCERS] == 0);
    for (int32_t i = 0; i < load->result.partitions; i++)
        load->ranges[i].end_offset += ack_history_sent_records(&load->history, i);
    load->ends_are_known = sync_client_retry(&load->admin, reach_ends, load, error);
    return load->ends_are_known;
}
