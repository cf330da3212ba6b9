/* OffsetFetch. Versions before 8 name one group, and are handled as a list of one. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_GROUP_ERROR = 2, FIRST_VERSION_WITH_GROUPS = 8 };

struct offset_fetch {
    struct offset_fetch_request in;
    struct offset_fetch_response out;
};

/*
 * Lists the partitions that were asked for, each without an offset. A null array asks for all of
 * the group's topics, and stays null.
 */
static struct offset_fetch_response_topic_array
list_asked(struct arena *arena, struct offset_fetch_request_topic_array asked)
{
    struct offset_fetch_response_topic_array topics = {0};

    if (asked.items != NULL)
        topics = offset_fetch_response_topic_array_create(arena, asked.count);
    for (size_t i = 0; i < topics.count; i++) {
        struct wire_int32_array indexes = asked.items[i].partition_indexes;

        topics.items[i].name = asked.items[i].name;
        topics.items[i].partitions =
            offset_fetch_response_partition_array_create(arena, indexes.count);
        for (size_t j = 0; j < indexes.count; j++) {
            topics.items[i].partitions.items[j].partition_index = indexes.items[j];
            progress_report_item();
        }
    }
    return topics;
}

static enum step ask_groups(struct request *request)
{
    struct offset_fetch *fetch = request_state(request);
    struct offset_fetch_request_group only = {.group_id = fetch->in.group_id,
                                              .topics = fetch->in.topics};
    struct offset_fetch_request_group_array groups = fetch->in.groups;

    if (request_version(request) < FIRST_VERSION_WITH_GROUPS)
        groups = (struct offset_fetch_request_group_array){.items = &only, .count = 1};
    if (!request_check_id_count(request, groups.count))
        return STEP_CLOSE;
    fetch->out.groups = offset_fetch_response_group_array_create(&request->arena, groups.count);
    for (size_t i = 0; i < groups.count; i++) {
        struct offset_fetch_response_group *out = &fetch->out.groups.items[i];

        out->group_id = groups.items[i].group_id;
        out->topics = list_asked(&request->arena, groups.items[i].topics);
        request_call_group(
            request, OPERATION_DESCRIBE, KAFKA_NONE,
            (struct group_call){.kind = GROUP_FETCH_OFFSETS,
                                .group_id = out->group_id,
                                .fetch_offsets = {.topics = &out->topics,
                                                  .requires_stable = fetch->in.require_stable}});
    }
    return STEP_NEXT;
}

/*
 * Hides the topics that the client may not describe. One that it has named gets an error, and any
 * other is left out, so that its name is not revealed.
 */
static void hide_topics(const struct request *request,
                        struct offset_fetch_response_topic_array *topics, bool were_named)
{
    size_t kept = 0;

    VECTOR_EACH(topic, topics) {
        if (!were_named && !request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, topic->name))
            continue;
        topics->items[kept++] = *topic;
        if (check_topic(request, OPERATION_DESCRIBE, topic->name) == KAFKA_NONE)
            continue;
        VECTOR_EACH(partition, &topic->partitions)
            *partition =
                offset_fetch_error(partition->partition_index, KAFKA_TOPIC_AUTHORIZATION_FAILED);
    }
    topics->count = kept;
}

static void answer_for_one(struct request *request, const struct offset_fetch_response_group *group)
{
    struct offset_fetch *fetch = request_state(request);

    fetch->out.topics = group->topics;
    fetch->out.error_code = group->error_code;
    if (group->error_code == KAFKA_NONE ||
        request_version(request) >= FIRST_VERSION_WITH_GROUP_ERROR)
        return;
    /* Version 1 has no field for the group's error, so each partition carries it. */
    fetch->out.topics = list_asked(&request->arena, fetch->in.topics);
    VECTOR_EACH(topic, &fetch->out.topics)
        VECTOR_EACH(partition, &topic->partitions)
            partition->error_code = group->error_code;
}

static enum step answer(struct request *request)
{
    const struct offset_fetch *fetch = request_state(request);
    const struct coordinator_item *item = request_first_item(request);

    VECTOR_EACH(group, &fetch->out.groups) {
        group->error_code = (int16_t)item->call.error;
        if (group->error_code != KAFKA_NONE)
            group->topics.count = 0;

        struct offset_fetch_request_topic_array asked =
            fetch->in.groups.count > 0
                ? fetch->in.groups.items[group - fetch->out.groups.items].topics
                : fetch->in.topics;

        hide_topics(request, &group->topics, asked.items != NULL);
        if (request_version(request) < FIRST_VERSION_WITH_GROUPS)
            answer_for_one(request, group);
        progress_report_item();
        item = item->next;
    }
    return STEP_REPLY;
}

const struct handler offset_fetch_handler = {
    COORDINATOR_HANDLER(offset_fetch, answer, step_create_offsets_topic, ask_groups)};
