#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_GROUP_ERROR = 2, FIRST_VERSION_WITH_GROUPS = 8 };

struct offset_fetch {
    struct offset_fetch_request in;
    struct offset_fetch_response out;
};

/* With no offset for any. Null, for all topics, stays null. */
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
        for (size_t j = 0; j < indexes.count; j++)
            topics.items[i].partitions.items[j].partition_index = indexes.items[j];
    }
    return topics;
}

static enum step ask_groups(struct request *request)
{
    struct offset_fetch *fetch = request_state(request);
    struct offset_fetch_request_group only = {fetch->in.group_id, fetch->in.topics};
    struct offset_fetch_request_group_array groups = fetch->in.groups;

    if (request_version(request) < FIRST_VERSION_WITH_GROUPS)
        groups = (struct offset_fetch_request_group_array){&only, 1};
    if (!groups_check_count(request, groups.count))
        return STEP_CLOSE;
    fetch->out.groups = offset_fetch_response_group_array_create(&request->arena, groups.count);
    for (size_t i = 0; i < groups.count; i++) {
        struct offset_fetch_response_group *out = &fetch->out.groups.items[i];

        out->group_id = groups.items[i].group_id;
        out->topics = list_asked(&request->arena, groups.items[i].topics);
        groups_call(
            request, OPERATION_DESCRIBE,
            (struct group_call){fetch->in.require_stable ? group_fetch_stable : group_fetch_offsets,
                                out->group_id, .out = &out->topics});
    }
    return STEP_NEXT;
}

/* A topic that was named gets an error, and any other is left out. */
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
            *partition = (struct offset_fetch_response_partition){partition->partition_index, -1,
                                                                  -1, slice_of_text(""),
                                                                  KAFKA_TOPIC_AUTHORIZATION_FAILED};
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
    fetch->out.topics = list_asked(&request->arena, fetch->in.topics);
    VECTOR_EACH(topic, &fetch->out.topics)
        VECTOR_EACH(partition, &topic->partitions)
            partition->error_code = group->error_code;
}

static enum step answer(struct request *request)
{
    const struct offset_fetch *fetch = request_state(request);
    const struct group_item *item = groups_first(request);

    VECTOR_EACH(group, &fetch->out.groups) {
        group->error_code = group_item_error(item);
        if (group->error_code != KAFKA_NONE)
            group->topics.count = 0;
        hide_topics(request, &group->topics,
                    (fetch->in.groups.count > 0
                         ? fetch->in.groups.items[group - fetch->out.groups.items].topics
                         : fetch->in.topics)
                            .items != NULL);
        if (request_version(request) < FIRST_VERSION_WITH_GROUPS)
            answer_for_one(request, group);
        item = item->next;
    }
    return STEP_REPLY;
}

const struct handler offset_fetch_handler = {GROUP_HANDLER(offset_fetch, ask_groups, answer)};
