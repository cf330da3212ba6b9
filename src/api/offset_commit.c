#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

struct offset_commit {
    struct offset_commit_request in;
    struct offset_commit_response out;
};

static enum step ask_group(struct request *request)
{
    struct offset_commit *commit = request_state(request);

    commit->out.topics =
        offset_commit_response_topic_array_create(&request->arena, commit->in.topics.count);
    for (size_t i = 0; i < commit->in.topics.count; i++) {
        const struct offset_commit_request_topic *in = &commit->in.topics.items[i];
        struct offset_commit_response_topic *out = &commit->out.topics.items[i];
        enum kafka_error denial = check_topic(request, OPERATION_READ, in->name);

        out->name = in->name;
        out->partitions =
            offset_commit_response_partition_array_create(&request->arena, in->partitions.count);
        for (size_t j = 0; j < in->partitions.count; j++)
            out->partitions.items[j] = (struct offset_commit_response_partition){
                in->partitions.items[j].partition_index, (int16_t)denial};
    }
    groups_call(request, OPERATION_READ,
                (struct group_call){group_commit, commit->in.group_id, &commit->in, &commit->out});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct offset_commit *commit = request_state(request);
    int16_t error = group_item_error(groups_first(request));

    VECTOR_EACH(topic, &commit->out.topics)
        VECTOR_EACH(partition, &topic->partitions)
            if (error == KAFKA_GROUP_AUTHORIZATION_FAILED ||
                (error != KAFKA_NONE && partition->error_code != KAFKA_UNKNOWN_TOPIC_OR_PARTITION &&
                 partition->error_code != KAFKA_TOPIC_AUTHORIZATION_FAILED))
                partition->error_code = error;
    return STEP_REPLY;
}

const struct handler offset_commit_handler = {GROUP_HANDLER(offset_commit, ask_group, answer)};
