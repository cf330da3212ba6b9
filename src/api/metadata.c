/*
 * Metadata describes the live brokers, and the partitions of some or all topics, from the shard's
 * image. It first creates missing topics, if the request and auto.create.topics.enable allow it.
 *
 * Unlike Kafka, it waits for such a creation and answers with the new topic. A broker that is cut
 * off from the cluster may name another leader, or close the connection (see
 * support/leader_hint.h).
 */
#include "api/support/access.h"
#include "api/support/leader_hint.h"
#include "api/support/topic_rules.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_LOOKUP_BY_ID = 12 };

struct metadata {
    struct metadata_request in;
    struct metadata_response out;
    /*
     * One for each topic that the request names. Those to be created have no error. The others have
     * the error to return if the topic is not found, which also keeps them from being created.
     * UNKNOWN_TOPIC_ID marks a lookup by id.
     */
    struct metadata_changes changes;
    enum repeat *repeats;
};

static struct metadata_change prepare_change(struct request *request,
                                             const struct metadata_request_topic *in)
{
    const struct metadata *metadata = request_state(request);
    const struct config *config = request->shard->node->config;

    if (!uuid_is_zero(in->topic_id) && request_version(request) >= FIRST_VERSION_WITH_LOOKUP_BY_ID)
        return (struct metadata_change){.error = KAFKA_UNKNOWN_TOPIC_ID, .id = in->topic_id};

    bool creates = config->auto_create_topics && metadata->in.allow_auto_topic_creation &&
                   image_find(request->shard->image, in->name) == NULL;
    enum kafka_error denial = check_topic(request, OPERATION_DESCRIBE, in->name);

    if (denial == KAFKA_NONE && creates)
        denial = check_topic_or_cluster(request, OPERATION_CREATE, in->name);
    if (denial != KAFKA_NONE)
        return (struct metadata_change){.error = denial, .name = in->name};
    if (creates)
        return topic_name_is_internal(in->name)
                   ? change_for_internal_topic(request->shard, in->name, &request->arena)
                   : change_for_creation(request->shard, in->name, -1, -1);
    return (struct metadata_change){.error = topic_name_problem(in->name)
                                                 ? KAFKA_INVALID_TOPIC_EXCEPTION
                                                 : KAFKA_UNKNOWN_TOPIC_OR_PARTITION,
                                    .name = in->name};
}

static enum step create_missing(struct request *request)
{
    struct metadata *metadata = request_state(request);
    size_t count = metadata->in.topics.count;
    bool any = false;

    if (leader_hint_is_refused(request))
        return STEP_CLOSE;
    metadata->changes = changes_create(&request->arena, count);
    for (size_t i = 0; i < count; i++)
        metadata->changes.items[i] = prepare_change(request, &metadata->in.topics.items[i]);
    metadata->repeats = changes_find_repeats(&request->arena, metadata->changes);
    for (size_t i = 0; i < count; i++) {
        /* A proposal may create a topic only once. The reply leaves the repeats out. */
        if (metadata->repeats[i] == REPEAT_LATER)
            change_refuse(&metadata->changes.items[i], KAFKA_INVALID_REQUEST, NULL);
        any = any || metadata->changes.items[i].error == KAFKA_NONE;
    }
    if (any)
        request_propose(request, (struct proposal){.kind = PROPOSE_CREATE_TOPICS,
                                                   .changes = metadata->changes});
    return STEP_NEXT;
}

static void add_id(struct wire_int32_array *ids, int32_t id)
{
    ids->items[ids->count++] = id;
}

static void describe_partition(struct request *request, const struct partition_state *state,
                               struct metadata_response_partition *out)
{
    int32_t leader = leader_hint(request, state);
    bool has_leader = request_endpoint(request, leader) != NULL;

    out->leader_id = has_leader ? leader : NO_BROKER;
    out->error_code = has_leader ? KAFKA_NONE : KAFKA_LEADER_NOT_AVAILABLE;
    if (state == NULL)
        return;

    int32_t *ids = ARENA_NEW(&request->arena, int32_t, 3 * state->count);

    out->leader_epoch = state->leader_epoch;
    out->replica_nodes.items = ids;
    out->isr_nodes.items = ids + state->count;
    out->offline_replicas.items = ids + 2 * state->count;
    VECTOR_EACH(entry, state) {
        add_id(&out->replica_nodes, entry->id);
        if (entry->status == REPLICA_IN_SYNC)
            add_id(&out->isr_nodes, entry->id);
        if (request_endpoint(request, entry->id) == NULL)
            add_id(&out->offline_replicas, entry->id);
    }
}

static void describe_topic(struct request *request, const struct topic *topic,
                           struct metadata_response_topic *out)
{
    struct metadata *metadata = request_state(request);

    out->name = topic->name;
    out->topic_id = topic->id;
    out->is_internal = topic_name_is_internal(topic->name);
    if (metadata->in.include_topic_authorized_operations)
        out->topic_authorized_operations =
            request_operations(request, TOPIC_OPERATIONS, RESOURCE_TOPIC, topic->name);
    out->partitions =
        metadata_response_partition_array_create(&request->arena, topic->partition_count);
    for (int32_t i = 0; i < topic->partition_count; i++) {
        progress_report_item();
        out->partitions.items[i].partition_index = i;
        describe_partition(request, topic->partitions[i].state, &out->partitions.items[i]);
    }
}

/* The error for a topic that is not in the image, or that the client may not see. */
static enum kafka_error error_for_missing(const struct request *request,
                                          const struct metadata_change *change)
{
    /*
     * The topic was created and has been deleted again, or it cannot be created until the files of
     * an older one with its name are gone. The client should retry.
     */
    if (change->error == KAFKA_NONE || change->error == KAFKA_TOPIC_ALREADY_EXISTS)
        return KAFKA_LEADER_NOT_AVAILABLE;
    /* The name is reserved, so the topic is not created. */
    if (change->error == KAFKA_INVALID_REQUEST)
        return KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
    if (change->message != NULL)
        request_warn(request, "cannot create topic \"%.*s\": %s", SLICE_PRINT(change->name),
                     change->message);
    /* The metadata store is down. LEADER_NOT_AVAILABLE is an error that every client retries. */
    return change->error == KAFKA_STORAGE_ERROR ? KAFKA_LEADER_NOT_AVAILABLE : change->error;
}

static void describe_asked(struct request *request)
{
    struct metadata *metadata = request_state(request);
    const struct image *image = request->shard->image;

    metadata->out.topics =
        metadata_response_topic_array_create(&request->arena, metadata->in.topics.count);
    metadata->out.topics.count = 0;
    for (size_t i = 0; i < metadata->in.topics.count; i++) {
        progress_report_item();
        if (metadata->repeats[i] == REPEAT_LATER)
            continue;

        const struct metadata_change *change = &metadata->changes.items[i];
        bool by_id = change->error == KAFKA_UNKNOWN_TOPIC_ID;
        const struct topic *topic =
            by_id ? image_find_id(image, change->id) : image_find(image, change->name);
        struct metadata_response_topic *out =
            &metadata->out.topics.items[metadata->out.topics.count++];
        bool is_hidden = topic != NULL && by_id &&
                         check_topic(request, OPERATION_DESCRIBE, topic->name) != KAFKA_NONE;

        if (topic != NULL && !is_hidden && change->error != KAFKA_TOPIC_AUTHORIZATION_FAILED) {
            describe_topic(request, topic, out);
            continue;
        }
        out->name = change->name;
        out->topic_id = by_id ? change->id : (struct uuid){0};
        out->error_code = (int16_t)(is_hidden ? KAFKA_TOPIC_AUTHORIZATION_FAILED
                                              : error_for_missing(request, change));
    }
}

static void describe_all(struct request *request)
{
    struct metadata *metadata = request_state(request);
    const struct image *image = request->shard->image;

    metadata->out.topics =
        metadata_response_topic_array_create(&request->arena, image->topic_count);
    metadata->out.topics.count = 0;
    for (size_t i = 0; i < image->topic_count; i++)
        if (request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, image->by_name[i]->name))
            describe_topic(request, image->by_name[i],
                           &metadata->out.topics.items[metadata->out.topics.count++]);
}

static void describe_brokers(struct request *request, struct metadata_response_broker_array *out)
{
    const struct roster *roster = request->shard->image->roster;

    out->items = ARENA_NEW(&request->arena, struct metadata_response_broker, roster->count);
    VECTOR_EACH(member, roster) {
        const struct endpoint *endpoint = request_endpoint(request, member->id);

        if (endpoint != NULL)
            out->items[out->count++] =
                (struct metadata_response_broker){.node_id = member->id,
                                                  .host = endpoint->host,
                                                  .port = endpoint->port,
                                                  .rack = member->rack,
                                                  .is_leaving = member->leaving,
                                                  .is_sick = member_is_sick(member)};
    }
}

static enum step answer(struct request *request)
{
    struct metadata *metadata = request_state(request);

    metadata->out.controller_id = request_controller_id(request);
    metadata->out.cluster_id = slice_of_text(request->shard->node->cluster_id.text);
    describe_brokers(request, &metadata->out.brokers);
    if (metadata->in.include_cluster_authorized_operations)
        metadata->out.cluster_authorized_operations = request_cluster_operations(request);
    /* Version 0 has no null list, so there an empty one asks for every topic. */
    if (metadata->in.topics.items == NULL ||
        (metadata->in.topics.count == 0 && request_version(request) == 0))
        describe_all(request);
    else
        describe_asked(request);
    return STEP_REPLY;
}

const struct handler metadata_handler = {HANDLER(metadata, create_missing, answer)};
