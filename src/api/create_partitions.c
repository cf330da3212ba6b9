/*
 * CreatePartitions adds partitions to topics. Unlike in Kafka, the internal topics cannot grow,
 * because groups and transactional ids are placed by their number of partitions.
 */
#include "api/support/access.h"
#include "api/support/topic_rules.h"
#include "handlers.h"

struct create_partitions {
    struct create_partitions_request in;
    struct create_partitions_response out;
    struct metadata_changes changes;
    enum repeat *repeats;
};

/*
 * New partitions get the replication factor of partition 0, as in Kafka. If that one is still to
 * gain replicas as brokers join, so are they.
 */
static struct placement placement_like(const struct topic *topic)
{
    const struct partition_state *first = topic->partitions[0].state;

    if (first == NULL)
        return (struct placement){.factor = topic->placement.factor,
                                  .grows = topic->placement.grows};
    return (struct placement){.factor =
                                  MIN(MAX(replica_count_of(first), first->goal), REPLICAS_MAX),
                              .grows = first->goal > 0};
}

static void check_assignments(struct request *request,
                              const struct create_partitions_request_topic *in,
                              const struct topic *topic, struct metadata_change *change)
{
    if ((int64_t)in->assignments.count != (int64_t)in->count - topic->partition_count)
        change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT,
                      "there must be one assignment for each added partition");
    change->new_partitions.placement =
        placement_for_assignments(&request->arena, topic->partition_count, in->assignments.count,
                                  (size_t)replica_count_of(topic->partitions[0].state));
    for (size_t i = 0; i < in->assignments.count; i++)
        change_assign(change, &change->new_partitions.placement, request->shard->image->roster, i,
                      in->assignments.items[i].broker_ids);
}

static struct metadata_change prepare_change(struct request *request,
                                             const struct create_partitions_request_topic *in)
{
    const struct topic *topic = image_find(request->shard->image, in->name);
    struct metadata_change change = {.name = in->name, .new_partitions.total_count = in->count};

    if (check_topic(request, OPERATION_ALTER, in->name) != KAFKA_NONE)
        return (struct metadata_change){.error = KAFKA_TOPIC_AUTHORIZATION_FAILED,
                                        .name = in->name};
    if (topic == NULL)
        return (struct metadata_change){.error = KAFKA_UNKNOWN_TOPIC_OR_PARTITION,
                                        .message = "there is no such topic",
                                        .name = in->name};
    change.id = topic->id;
    change.new_partitions.placement = placement_like(topic);
    if (in->count <= topic->partition_count)
        change_refuse(&change, KAFKA_INVALID_PARTITIONS,
                      (const char *)arena_format(
                          &request->arena,
                          "the topic has %d partitions already, and they can only be added to",
                          topic->partition_count)
                          .data);
    if (in->count > TOPIC_MAX_PARTITIONS)
        change_refuse(&change, KAFKA_INVALID_PARTITIONS, "a topic has at most 100000 partitions");
    if (topic_name_is_internal(in->name))
        change_refuse(
            &change, KAFKA_INVALID_REQUEST,
            "groups would lose their offsets, which are placed by the number of partitions");
    if (in->assignments.items != NULL)
        check_assignments(request, in, topic, &change);
    return change;
}

static enum step propose(struct request *request)
{
    struct create_partitions *create = request_state(request);

    create->changes = changes_create(&request->arena, create->in.topics.count);
    for (size_t i = 0; i < create->changes.count; i++)
        create->changes.items[i] = prepare_change(request, &create->in.topics.items[i]);
    create->repeats = changes_refuse_repeats(&request->arena, create->changes);
    request_propose(request, (struct proposal){.kind = PROPOSE_CREATE_PARTITIONS,
                                               .changes = create->changes,
                                               .validate_only = create->in.validate_only});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct create_partitions *create = request_state(request);
    struct create_partitions_response_result_array *out = &create->out.results;

    *out = create_partitions_response_result_array_create(&request->arena, create->changes.count);
    out->count = 0;
    for (size_t i = 0; i < create->changes.count; i++) {
        const struct metadata_change *change = &create->changes.items[i];

        if (create->repeats[i] != REPEAT_LATER)
            out->items[out->count++] = (struct create_partitions_response_result){
                .name = change->name,
                .error_code = (int16_t)change->error,
                .error_message = slice_of_text(change->message)};
    }
    return STEP_REPLY;
}

const struct handler create_partitions_handler = {HANDLER(create_partitions, propose, answer)};
