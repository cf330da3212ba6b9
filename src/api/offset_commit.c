/* OffsetCommit. The topics' ACLs are checked here, and everything else by the group. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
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
        for (size_t j = 0; j < in->partitions.count; j++) {
            out->partitions.items[j] = (struct offset_commit_response_partition){
                .partition_index = in->partitions.items[j].partition_index,
                .error_code = (int16_t)denial};
            progress_report_item();
        }
    }
    request_call_group(
        request, OPERATION_READ, KAFKA_NONE,
        (struct group_call){.kind = GROUP_COMMIT_OFFSETS,
                            .group_id = commit->in.group_id,
                            .commit = {.request = &commit->in, .response = &commit->out}});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct offset_commit *commit = request_state(request);
    int16_t error = request_call_error(request);

    /*
     * The call's error replaces those of the partitions. An unknown or forbidden topic keeps its
     * own, as in Kafka, unless the client may not use the group at all.
     */
    VECTOR_EACH(topic, &commit->out.topics)
        VECTOR_EACH(partition, &topic->partitions)
            if (error == KAFKA_GROUP_AUTHORIZATION_FAILED ||
                (error != KAFKA_NONE && partition->error_code != KAFKA_UNKNOWN_TOPIC_OR_PARTITION &&
                 partition->error_code != KAFKA_TOPIC_AUTHORIZATION_FAILED))
                partition->error_code = error;
    return STEP_REPLY;
}

const struct handler offset_commit_handler = {
    COORDINATOR_HANDLER(offset_commit, answer, step_create_offsets_topic, ask_group)};
