/*
 * CreateTopics creates topics, and answers once they are open on this broker's shards. Unlike in
 * Kafka, a partition has at most 16 replicas, the names of the internal topics are reserved, and
 * validate_only returns no topic id.
 */
#include "api/support/access.h"
#include "api/support/resources.h"
#include "api/support/topic_rules.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_SETTINGS = 5 };

struct create_topics {
    struct create_topics_request in;
    struct create_topics_response out;
    struct metadata_changes changes;
    enum repeat *repeats;
    size_t answered; /* changes so far, since the last step may yield */
};

static void check_assignments(struct request *request, const struct create_topics_request_topic *in,
                              struct metadata_change *change)
{
    bool *seen = ARENA_NEW(&request->arena, bool, in->assignments.count);

    if (in->num_partitions != -1 || in->replication_factor != -1)
        change_refuse(change, KAFKA_INVALID_REQUEST,
                      "with assignments, the partitions and the replication factor must be -1");
    change->creation.placement = placement_for_assignments(
        &request->arena, 0, in->assignments.count, in->assignments.items[0].broker_ids.count);
    VECTOR_EACH(assignment, &in->assignments) {
        size_t index = (size_t)assignment->partition_index;

        if (index >= in->assignments.count || seen[index]) {
            change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT,
                          "the partitions must be numbered from 0, once each");
            return;
        }
        seen[index] = true;
        change_assign(change, &change->creation.placement, request->shard->image->roster, index,
                      assignment->broker_ids);
    }
}

static struct metadata_change prepare_change(struct request *request,
                                             const struct create_topics_request_topic *in)
{
    bool assigned = in->assignments.count > 0;
    struct metadata_change change = change_for_creation(
        request->shard, in->name, assigned ? (int64_t)in->assignments.count : in->num_partitions,
        assigned ? 1 : in->replication_factor);

    if (check_topic_or_cluster(request, OPERATION_CREATE, in->name) != KAFKA_NONE)
        return (struct metadata_change){.error = KAFKA_TOPIC_AUTHORIZATION_FAILED,
                                        .message = "Authorization failed.",
                                        .name = in->name};
    if (assigned)
        check_assignments(request, in, &change);
    /*
     * A client that creates its topic at every start ignores TOPIC_ALREADY_EXISTS, so that error
     * takes precedence. A valid request goes on to the control thread, which knows whether the
     * topic still exists.
     */
    if (change.error != KAFKA_NONE && image_find(request->shard->image, in->name) != NULL)
        return (struct metadata_change){.error = KAFKA_TOPIC_ALREADY_EXISTS, .name = in->name};
    change.creation.edits.items =
        ARENA_NEW(&request->arena, struct setting_edit, in->configs.count);
    VECTOR_EACH(config, &in->configs)
        change.creation.edits.items[change.creation.edits.count++] =
            (struct setting_edit){.name = config->name, .value = config->value};
    return change;
}

static enum step propose(struct request *request)
{
    struct create_topics *create = request_state(request);

    create->changes = changes_create(&request->arena, create->in.topics.count);
    for (size_t i = 0; i < create->changes.count; i++)
        create->changes.items[i] = prepare_change(request, &create->in.topics.items[i]);
    create->repeats = changes_refuse_repeats(&request->arena, create->changes);
    request_propose(request, (struct proposal){.kind = PROPOSE_CREATE_TOPICS,
                                               .changes = create->changes,
                                               .validate_only = create->in.validate_only});
    return STEP_NEXT;
}

static void describe_created(struct request *request, const struct metadata_change *change,
                             struct create_topics_response_topic *out)
{
    struct setting_scope scope = {.layer = LAYER_TOPIC,
                                  .config = request->shard->node->config,
                                  .live = request->shard->image->settings,
                                  .topic = change->creation.overrides,
                                  .replica_count =
                                      MIN(change->creation.placement.factor,
                                          roster_count_staying(request->shard->image->roster))};
    struct setting_report report;

    out->topic_id = change->id;
    if (!request_may(request, OPERATION_DESCRIBE_CONFIGS, RESOURCE_TOPIC, change->name)) {
        out->topic_config_error_code = KAFKA_TOPIC_AUTHORIZATION_FAILED;
        return;
    }
    out->num_partitions = change->creation.partition_count;
    out->replication_factor = (int16_t)scope.replica_count;
    if (request_version(request) < FIRST_VERSION_WITH_SETTINGS)
        return;
    out->configs.items = ARENA_NEW(&request->arena, struct create_topics_response_config,
                                   scope_setting_count(&scope));
    for (size_t cursor = 0; scope_report(&scope, &cursor, &request->arena, &report);)
        out->configs.items[out->configs.count++] =
            (struct create_topics_response_config){.name = slice_of_text(report.in_force.name),
                                                   .value = report.in_force.value,
                                                   .config_source = (int8_t)report.in_force.layer};
}

static enum step answer(struct request *request)
{
    struct create_topics *create = request_state(request);
    struct create_topics_response_topic_array *topics = &create->out.topics;

    if (create->answered == 0) {
        *topics = create_topics_response_topic_array_create(&request->arena, create->changes.count);
        topics->count = 0;
    }
    while (create->answered < create->changes.count) {
        size_t i = create->answered++;

        if (create->repeats[i] == REPEAT_LATER)
            continue;

        const struct metadata_change *change = &create->changes.items[i];
        struct create_topics_response_topic *out = &topics->items[topics->count++];

        out->name = change->name;
        out->error_code = (int16_t)change->error;
        out->error_message = slice_of_text(change->message);
        /* This is Kafka's wording, which scripts look for in the output of its tools. */
        if (change->error == KAFKA_TOPIC_ALREADY_EXISTS && change->message == NULL)
            out->error_message = arena_format(&request->arena, "Topic '%.*s' already exists.",
                                              SLICE_PRINT(change->name));
        if (change->error == KAFKA_NONE)
            describe_created(request, change, out);
        if (request_yields(request, RESOURCE_NS))
            return STEP_AGAIN;
    }
    return STEP_REPLY;
}

const struct handler create_topics_handler = {HANDLER(create_topics, propose, answer)};
