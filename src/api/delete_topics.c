/*
 * DeleteTopics deletes topics, by name or by id, and answers once this broker's files of them are
 * gone. Unlike in Kafka, the internal topics cannot be deleted.
 */
#include "api/support/access.h"
#include "api/support/topic_rules.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_DELETION_DISABLED = 3 };

struct delete_topics {
    struct delete_topics_request in;
    struct delete_topics_response out;
    struct metadata_changes changes;
    enum repeat *repeats;
};

/* The name is null for an id that matches no topic. Saying so reveals nothing, so it is allowed. */
static bool may_delete(const struct request *request, struct slice name)
{
    return name.data == NULL ||
           check_topic_or_cluster(request, OPERATION_DELETE, name) == KAFKA_NONE;
}

static struct metadata_change prepare_change(struct request *request, struct slice name,
                                             struct uuid id)
{
    const struct image *image = request->shard->image;
    const struct topic *topic = name.data ? image_find(image, name) : image_find_id(image, id);
    struct metadata_change change = {.id = id, .name = name};

    if (!request->shard->node->config->delete_topic_enable)
        change_refuse(&change,
                      request_version(request) >= FIRST_VERSION_WITH_DELETION_DISABLED
                          ? KAFKA_TOPIC_DELETION_DISABLED
                          : KAFKA_INVALID_REQUEST,
                      "delete.topic.enable is false");
    else if ((name.data != NULL) != uuid_is_zero(id))
        change_refuse(&change, KAFKA_INVALID_REQUEST, "give either the topic's name or its id");
    else if (!may_delete(request, name.data == NULL && topic != NULL ? topic->name : name))
        change_refuse(&change, KAFKA_TOPIC_AUTHORIZATION_FAILED, NULL);
    else if (topic == NULL)
        change_refuse(&change,
                      name.data ? KAFKA_UNKNOWN_TOPIC_OR_PARTITION : KAFKA_UNKNOWN_TOPIC_ID,
                      "there is no such topic");
    else if (topic_name_is_internal(topic->name))
        change_refuse(&change, KAFKA_INVALID_REQUEST,
                      "every group would lose its offsets; delete the groups instead");
    else
        change = (struct metadata_change){.id = topic->id,
                                          .name = arena_copy(&request->arena, topic->name)};
    return change;
}

static enum step propose(struct request *request)
{
    struct delete_topics *deletion = request_state(request);
    struct metadata_changes *changes = &deletion->changes;

    *changes =
        changes_create(&request->arena, deletion->in.topics.count + deletion->in.topic_names.count);
    changes->count = 0;
    VECTOR_EACH(topic, &deletion->in.topics)
        changes->items[changes->count++] = prepare_change(request, topic->name, topic->topic_id);
    VECTOR_EACH(name, &deletion->in.topic_names)
        changes->items[changes->count++] = prepare_change(request, *name, (struct uuid){0});
    deletion->repeats = changes_refuse_repeats(&request->arena, *changes);
    request_propose(request, (struct proposal){.kind = PROPOSE_DELETE_TOPICS, .changes = *changes});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct delete_topics *deletion = request_state(request);
    struct delete_topics_response_topic_array *out = &deletion->out.responses;

    *out = delete_topics_response_topic_array_create(&request->arena, deletion->changes.count);
    out->count = 0;
    for (size_t i = 0; i < deletion->changes.count; i++) {
        const struct metadata_change *change = &deletion->changes.items[i];

        if (deletion->repeats[i] != REPEAT_LATER)
            out->items[out->count++] = (struct delete_topics_response_topic){
                .name = change->name,
                .topic_id = change->id,
                .error_code = (int16_t)change->error,
                .error_message = slice_of_text(change->message)};
    }
    return STEP_REPLY;
}

const struct handler delete_topics_handler = {HANDLER(delete_topics, propose, answer)};
