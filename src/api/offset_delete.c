/* OffsetDelete. The topics' ACLs are checked here, and everything else by the group. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

struct offset_delete {
    struct offset_delete_request in;
    struct offset_delete_response out;
};

static enum step ask_group(struct request *request)
{
    struct offset_delete *deletion = request_state(request);

    deletion->out.topics =
        offset_delete_response_topic_array_create(&request->arena, deletion->in.topics.count);
    for (size_t i = 0; i < deletion->in.topics.count; i++) {
        const struct offset_delete_request_topic *in = &deletion->in.topics.items[i];
        struct offset_delete_response_topic *out = &deletion->out.topics.items[i];
        enum kafka_error denial = check_topic(request, OPERATION_READ, in->name);

        out->name = in->name;
        out->partitions =
            offset_delete_response_partition_array_create(&request->arena, in->partitions.count);
        for (size_t j = 0; j < in->partitions.count; j++) {
            out->partitions.items[j] = (struct offset_delete_response_partition){
                .partition_index = in->partitions.items[j], .error_code = (int16_t)denial};
            progress_report_item();
        }
    }
    request_call_group(request, OPERATION_DELETE, group_id_error(deletion->in.group_id),
                       (struct group_call){.kind = GROUP_DELETE_OFFSETS,
                                           .group_id = deletion->in.group_id,
                                           .delete_offsets = deletion->out.topics});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct offset_delete *deletion = request_state(request);

    deletion->out.error_code = request_call_error(request);
    if (deletion->out.error_code != KAFKA_NONE)
        deletion->out.topics.count = 0;
    return STEP_REPLY;
}

const struct handler offset_delete_handler = {
    COORDINATOR_HANDLER(offset_delete, answer, step_create_offsets_topic, ask_group)};
