#include "topic.h"

#include "millrace/net/address.h"

static bool answers_one_topic(size_t count, struct error *error)
{
    return count == 1 || error_set(error, "the broker answered for %zu topics, not one", count);
}

static void forget_leaders(struct topic *topic)
{
    VECTOR_EACH(leader, &topic->leaders)
        VECTOR_FREE(&leader->partitions);
    topic->leaders.count = 0;
    topic->partitions.count = 0;
}

void topic_free(struct topic *topic)
{
    forget_leaders(topic);
    VECTOR_FREE(&topic->leaders);
    VECTOR_FREE(&topic->partitions);
}

bool topic_find_slot(const struct topic *topic, const struct leader *leader, int32_t partition,
                     size_t *slot, struct error *error)
{
    if ((size_t)partition >= topic->partitions.count ||
        &topic->leaders.items[topic->partitions.items[partition].leader] != leader)
        return error_set(error, "it answered for partition %d, which it was not asked", partition);
    *slot = topic->partitions.items[partition].slot;
    return true;
}

static bool ask_metadata(struct topic *topic, struct metadata_response *response,
                         struct error *error)
{
    struct metadata_request_topic named = {.name = topic->name};
    struct metadata_request request = {.topics = {&named, 1}, .allow_auto_topic_creation = false};

    for (size_t i = 0; i < topic->plan->bootstrap_count; i++) {
        topic->bootstrap = topic->plan->bootstrap[i];
        if (caller_ask(topic->caller, &topic->bootstrap, API_METADATA, &request, response, error))
            return answers_one_topic(response->topics.count, error);
    }
    return false;
}

static bool locate(struct topic *topic, const struct metadata_response *metadata, int32_t node_id,
                   struct remote *remote, struct error *error)
{
    VECTOR_EACH(broker, &metadata->brokers) {
        if (broker->node_id != node_id)
            continue;

        struct slice host = arena_copy(&topic->caller->arena, broker->host);

        return remote_resolve((const char *)host.data, broker->port, remote, error) ||
               error_wrap(error, "the address that broker %d advertises", node_id);
    }
    return caller_accept(topic->caller, KAFKA_LEADER_NOT_AVAILABLE, (struct slice){0}, error);
}

static bool add_partition(struct topic *topic, const struct metadata_response *metadata,
                          const struct metadata_response_partition *found, struct error *error)
{
    int32_t index = found->partition_index;
    size_t leader = 0;

    if ((size_t)index >= topic->partitions.count ||
        topic->partitions.items[index].leader != SIZE_MAX)
        return error_set(error, "the broker's list of partitions is malformed");
    while (leader < topic->leaders.count &&
           topic->leaders.items[leader].node_id != found->leader_id)
        leader++;
    if (leader == topic->leaders.count) {
        VECTOR_PUSH(&topic->leaders, (struct leader){found->leader_id});
        if (!locate(topic, metadata, found->leader_id, &VECTOR_LAST(&topic->leaders).remote, error))
            return error_wrap(error, "partition %d", index);
    }
    topic->partitions.items[index] =
        (struct topic_partition){leader, topic->leaders.items[leader].partitions.count};
    VECTOR_PUSH(&topic->leaders.items[leader].partitions, index);
    return true;
}

static bool find_leaders(struct topic *topic, struct error *error)
{
    struct metadata_response metadata;

    if (!ask_metadata(topic, &metadata, error))
        return false;

    const struct metadata_response_topic *found = metadata.topics.items;

    if (!caller_accept(topic->caller, found->error_code, (struct slice){0}, error))
        return false;
    if (found->partitions.count == 0)
        return caller_accept(topic->caller, KAFKA_LEADER_NOT_AVAILABLE, (struct slice){0}, error);
    forget_leaders(topic);
    for (size_t i = 0; i < found->partitions.count; i++)
        VECTOR_PUSH(&topic->partitions, (struct topic_partition){.leader = SIZE_MAX});
    VECTOR_EACH(partition, &found->partitions)
        if (!add_partition(topic, &metadata, partition, error))
            return false;
    return true;
}

struct list_offsets_request topic_offsets_request(const struct topic *topic,
                                                  const struct leader *leader, int64_t which,
                                                  struct arena *arena)
{
    struct list_offsets_request request = {
        .replica_id = -1, .topics = list_offsets_request_topic_array_create(arena, 1)};
    struct list_offsets_request_topic *named = request.topics.items;

    named->name = topic->name;
    named->partitions =
        list_offsets_request_partition_array_create(arena, leader->partitions.count);
    for (size_t slot = 0; slot < leader->partitions.count; slot++) {
        named->partitions.items[slot].partition_index = leader->partitions.items[slot];
        named->partitions.items[slot].timestamp = which;
    }
    return request;
}

static bool list_leader_offsets(struct topic *topic, const struct leader *leader, int64_t which,
                                int64_t *offsets, struct error *error)
{
    struct caller *caller = topic->caller;
    struct list_offsets_request request =
        topic_offsets_request(topic, leader, which, &caller->arena);
    struct list_offsets_response response;
    size_t slot;

    if (!caller_ask(caller, &leader->remote, API_LIST_OFFSETS, &request, &response, error) ||
        !answers_one_topic(response.topics.count, error))
        return false;
    VECTOR_EACH(answer, &response.topics.items->partitions) {
        if (!topic_find_slot(topic, leader, answer->partition_index, &slot, error) ||
            !caller_accept(caller, answer->error_code, (struct slice){0}, error))
            return error_wrap(error, "cannot list partition %d's offsets", answer->partition_index);
        offsets[answer->partition_index] = answer->offset;
    }
    return true;
}

/* Returns an offset for each partition, in the caller's arena, or NULL. */
static const int64_t *list_offsets(struct topic *topic, int64_t which, struct error *error)
{
    int64_t *offsets = ARENA_NEW(&topic->caller->arena, int64_t, topic->partitions.count);

    VECTOR_EACH(leader, &topic->leaders)
        if (!list_leader_offsets(topic, leader, which, offsets, error))
            return NULL;
    for (size_t i = 0; i < topic->partitions.count; i++)
        offsets[i] = clamp(offsets[i], 0, INT64_MAX / 2);
    return offsets;
}

static bool survey(void *argument, struct error *error)
{
    struct topic *topic = argument;

    if (!find_leaders(topic, error))
        return false;

    const int64_t *ends = list_offsets(topic, OFFSET_LATEST, error), *starts = ends;

    if (ends != NULL && topic->plan->mode == LOAD_FETCH)
        starts = list_offsets(topic, OFFSET_EARLIEST, error);
    if (starts == NULL)
        return false;
    for (size_t i = 0; i < topic->partitions.count; i++) {
        topic->partitions.items[i].start_offset = starts[i];
        topic->partitions.items[i].end_offset = ends[i];
    }
    return true;
}

/* A setting that is already there stays. */
static void add_setting(struct create_topics_request_config_array *settings, struct slice name,
                        struct slice value)
{
    VECTOR_EACH(setting, settings)
        if (slice_equal(setting->name, name))
            return;
    settings->items[settings->count++] = (struct create_topics_request_config){name, value};
}

static struct create_topics_request_config_array settings_of(const struct load_plan *plan,
                                                             struct arena *arena)
{
    struct create_topics_request_config_array settings =
        create_topics_request_config_array_create(arena, plan->setting_count + 2);
    int64_t share = plan->retain_bytes / plan->partitions;

    settings.count = 0;
    for (size_t i = plan->setting_count; i-- > 0;)
        add_setting(&settings, plan->settings[i].name, plan->settings[i].value);
    if (plan->retain_bytes >= 0) {
        /* Retention takes whole segments, so a partition holds up to one more than it is told. */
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

static bool create(struct topic *topic, struct error *error)
{
    const struct load_plan *plan = topic->plan;
    struct create_topics_request_topic wanted = create_topics_request_topic_defaults();
    struct create_topics_request request = {{&wanted, 1}, (int32_t)plan->timeout_ms};
    struct create_topics_response response;

    wanted.name = topic->name;
    wanted.num_partitions = (int32_t)plan->partitions;
    wanted.replication_factor = (int16_t)plan->replication_factor;
    wanted.configs = settings_of(plan, &topic->caller->arena);
    topic->may_have_created = true;
    if (!caller_ask(topic->caller, &topic->controller, API_CREATE_TOPICS, &request, &response,
                    error) ||
        !answers_one_topic(response.topics.count, error))
        return error_wrap(error, "cannot create the topic");

    const struct create_topics_response_topic *answer = response.topics.items;

    if (answer->error_code == KAFKA_TOPIC_ALREADY_EXISTS)
        return may_use_existing(plan, error);
    return caller_accept(topic->caller, answer->error_code, answer->error_message, error) ||
           error_wrap(error, "cannot create the topic");
}

static bool find_or_create(void *argument, struct error *error)
{
    struct topic *topic = argument;
    struct metadata_response metadata;

    if (!ask_metadata(topic, &metadata, error))
        return false;

    int code = metadata.topics.items->error_code;

    if (code != KAFKA_UNKNOWN_TOPIC_OR_PARTITION)
        return caller_accept(topic->caller, code, (struct slice){0}, error) &&
               (topic->may_have_created || may_use_existing(topic->plan, error));
    if (topic->plan->mode == LOAD_FETCH)
        return error_set(error, "it does not exist");
    return (locate(topic, &metadata, metadata.controller_id, &topic->controller, error) ||
            error_wrap(error, "cannot find the controller")) &&
           create(topic, error);
}

bool topic_open(struct topic *topic, struct error *error)
{
    if (caller_persist(topic->caller, find_or_create, topic, error) &&
        caller_persist(topic->caller, survey, topic, error))
        return true;
    /* A name that the user did not choose would only be noise. */
    return topic->plan->topic != NULL && error_wrap(error, "topic %s", topic->plan->topic);
}

static bool reach_ends(void *argument, struct error *error)
{
    struct topic *topic = argument;
    const int64_t *ends = list_offsets(topic, OFFSET_LATEST, error);

    if (ends == NULL)
        return false;
    for (size_t i = 0; i < topic->partitions.count; i++) {
        int64_t *due = &topic->partitions.items[i].end_offset;

        topic->caller->may_retry = ends[i] < *due;
        if (ends[i] < *due)
            return error_set(error,
                             "records are lost: partition %zu ends at offset %" PRId64
                             ", but was given records up to %" PRId64,
                             i, ends[i], *due);
        *due = ends[i];
    }
    return true;
}

bool topic_await_ends(struct topic *topic, struct error *error)
{
    return caller_persist(topic->caller, reach_ends, topic, error);
}

struct producer_call {
    struct topic *topic;
    struct batch_producer *producer;
};

static bool ask_producer_id(void *argument, struct error *error)
{
    struct producer_call *call = argument;
    struct caller *caller = call->topic->caller;
    struct init_producer_id_request request = init_producer_id_request_defaults();
    struct init_producer_id_response response;

    request.transactional_id = (struct slice){0};
    if (!caller_ask(caller, &call->topic->bootstrap, API_INIT_PRODUCER_ID, &request, &response,
                    error))
        return false;
    *call->producer = (struct batch_producer){response.producer_id, response.producer_epoch};
    return caller_accept(caller, response.error_code, (struct slice){0}, error);
}

bool topic_new_producer(struct topic *topic, struct batch_producer *producer, struct error *error)
{
    struct producer_call call = {topic, producer};

    return caller_persist(topic->caller, ask_producer_id, &call, error) ||
           error_wrap(error, "cannot get a producer id");
}

bool topic_delete(struct topic *topic, struct error *error)
{
    struct delete_topics_request_topic named = {.name = topic->name};
    struct delete_topics_request request = {
        {&named, 1}, {&topic->name, 1}, (int32_t)topic->caller->links.timeout_ms};
    struct delete_topics_response response;

    if (!caller_ask(topic->caller, &topic->controller, API_DELETE_TOPICS, &request, &response,
                    error) ||
        !answers_one_topic(response.responses.count, error))
        return false;

    const struct delete_topics_response_topic *answer = response.responses.items;

    return answer->error_code == KAFKA_UNKNOWN_TOPIC_OR_PARTITION ||
           caller_accept(topic->caller, answer->error_code, answer->error_message, error);
}
