#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

struct describe_groups {
    struct describe_groups_request in;
    struct describe_groups_response out;
};

static enum step ask_groups(struct request *request)
{
    struct describe_groups *describe = request_state(request);
    struct wire_string_array ids = describe->in.groups;

    if (!groups_check_count(request, ids.count))
        return STEP_CLOSE;
    describe->out.groups = describe_groups_response_group_array_create(&request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++)
        groups_call(request, OPERATION_DESCRIBE,
                    (struct group_call){group_describe, ids.items[i],
                                        .out = &describe->out.groups.items[i]});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct describe_groups *describe = request_state(request);

    for (const struct group_item *item = groups_first(request); item != NULL; item = item->next) {
        struct describe_groups_response_group *out = item->work.call.out;

        if (group_item_error(item) != KAFKA_NONE)
            *out = describe_groups_response_group_defaults();
        else if (describe->in.include_authorized_operations)
            out->authorized_operations = request_operations(
                request, GROUP_OPERATIONS, RESOURCE_GROUP, item->work.call.group_id);
        out->group_id = item->work.call.group_id;
        out->error_code = group_item_error(item);
    }
    return STEP_REPLY;
}

const struct handler describe_groups_handler = {GROUP_HANDLER(describe_groups, ask_groups, answer)};
