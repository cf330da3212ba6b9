#include "handlers.h"
#include "topic_rules.h"

struct create_topics {
    struct create_topics_request in;
    struct create_topics_response out;
    struct topic_change *changes;
    enum repeat *repeats;
};

static void check_assignments(struct request *request, const struct create_topics_request_topic *in,
                              struct topic_change *change)
{
    bool *seen = ARENA_NEW(&request->arena, bool, in->assignments.count);

    if (in->num_partitions != -1 || in->replication_factor != -1)
        change_refuse(change, KAFKA_INVALID_REQUEST,
                      "with assignments, the partitions and the replication factor must be -1");
    VECTOR_EACH(assignment, &in->assignments) {
        size_t index = (size_t)assignment->partition_index;

        if (index >= in->assignments.count || seen[index])
            change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT,
                          "the partitions must be numbered from 0, once each");
        else
            seen[index] = true;
        if (assignment->broker_ids.count != 1 ||
            assignment->broker_ids.items[0] != request->shard->node->id)
            change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT,
                          "each partition must be assigned to this broker alone");
    }
}

static void apply_settings(struct request *request, const struct create_topics_request_topic *in,
                           struct topic_change *change)
{
    struct topic_override *overrides =
        ARENA_NEW(&request->arena, struct topic_override, in->configs.count);
    struct error error;

    change->overrides = overrides;
    VECTOR_EACH(setting, &in->configs) {
        if (!topic_config_set(&change->config, setting->name, setting->value, &error)) {
            change_refuse(
                change, KAFKA_INVALID_CONFIG,
                (const char *)arena_copy(&request->arena, slice_of_text(error.text)).data);
            return;
        }
        overrides[change->override_count++] =
            (struct topic_override){setting->name, setting->value};
    }
}

static struct topic_change consider(struct request *request,
                                    const struct create_topics_request_topic *in)
{
    bool assigned = in->assignments.count > 0;
    struct topic_change change =
        change_for_creation(request->shard->node->config, in->name,
                            assigned ? (int64_t)in->assignments.count : in->num_partitions,
                            assigned ? 1 : in->replication_factor);

    /* A client that makes sure of its topic at each start relies on this error before any other. */
    if (image_find(request->shard->image, in->name) != NULL)
        return (struct topic_change){KAFKA_TOPIC_ALREADY_EXISTS, "the topic already exists",
                                     .name = in->name};
    if (assigned)
        check_assignments(request, in, &change);
    apply_settings(request, in, &change);
    return change;
}

static enum step ask_control(struct request *request)
{
    struct create_topics *create = request_state(request);
    size_t count = create->in.topics.count;

    create->changes = ARENA_NEW(&request->arena, struct topic_change, count);
    for (size_t i = 0; i < count; i++)
        create->changes[i] = consider(request, &create->in.topics.items[i]);
    create->repeats = changes_refuse_repeats(&request->arena, create->changes, count);
    request_propose(request, (struct proposal){PROPOSE_CREATE_TOPICS, create->changes, count,
                                               create->in.validate_only});
    return STEP_NEXT;
}

static void describe_created(struct request *request, const struct topic_change *change,
                             struct create_topics_response_topic *out)
{
    out->topic_id = change->id;
    out->num_partitions = change->partition_count;
    out->replication_factor = 1;
    out->configs =
        create_topics_response_config_array_create(&request->arena, topic_config_count());
    for (size_t i = 0; i < out->configs.count; i++) {
        struct topic_setting setting = topic_config_get(&change->config, i);

        out->configs.items[i].name = slice_of_text(setting.name);
        out->configs.items[i].value = arena_copy(&request->arena, slice_of_text(setting.value));
        out->configs.items[i].config_source = (int8_t)setting.source;
    }
}

static enum step answer(struct request *request)
{
    struct create_topics *create = request_state(request);

    create->out.topics =
        create_topics_response_topic_array_create(&request->arena, create->in.topics.count);
    create->out.topics.count = 0;
    for (size_t i = 0; i < create->in.topics.count; i++) {
        if (create->repeats[i] == REPEAT_LATER)
            continue;

        const struct topic_change *change = &create->changes[i];
        struct create_topics_response_topic *out =
            &create->out.topics.items[create->out.topics.count++];

        out->name = change->name;
        out->error_code = (int16_t)change->error;
        out->error_message = slice_of_text(change->message);
        if (change->error == KAFKA_NONE)
            describe_created(request, change, out);
    }
    return STEP_REPLY;
}

const struct handler create_topics_handler = {HANDLER(create_topics, ask_control, answer)};
