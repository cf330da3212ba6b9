/* DescribeGroups. A group that does not exist is described as Dead, with no error. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

struct describe_groups {
    struct describe_groups_request in;
    struct describe_groups_response out;
};

static enum step ask_groups(struct request *request)
{
    struct describe_groups *describe = request_state(request);
    struct wire_string_array ids = describe->in.groups;

    if (!request_check_id_count(request, ids.count))
        return STEP_CLOSE;
    describe->out.groups = describe_groups_response_group_array_create(&request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++)
        request_call_group(request, OPERATION_DESCRIBE, KAFKA_NONE,
                           (struct group_call){.kind = GROUP_DESCRIBE,
                                               .group_id = ids.items[i],
                                               .describe = &describe->out.groups.items[i]});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct describe_groups *describe = request_state(request);

    COORDINATOR_ITEM_EACH(item, request)
    {
        struct describe_groups_response_group *out = item->call.group.describe;

        if (item->call.error != KAFKA_NONE)
            *out = describe_groups_response_group_defaults();
        else if (describe->in.include_authorized_operations)
            out->authorized_operations = request_operations(
                request, GROUP_OPERATIONS, RESOURCE_GROUP, item->call.group.group_id);
        out->group_id = item->call.group.group_id;
        out->error_code = (int16_t)item->call.error;
    }
    return STEP_REPLY;
}

const struct handler describe_groups_handler = {
    COORDINATOR_HANDLER(describe_groups, answer, step_create_offsets_topic, ask_groups)};
