#include "api/support/group_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_MEMBERS = 3 };

struct leave_group {
    struct leave_group_request in;
    struct leave_group_response out;
};

static enum step ask_group(struct request *request)
{
    struct leave_group *leave = request_state(request);
    struct leave_group_request_member only = {leave->in.member_id};
    struct leave_group_request_member_array members = leave->in.members;

    if (request_version(request) < FIRST_VERSION_WITH_MEMBERS)
        members = (struct leave_group_request_member_array){&only, 1};
    leave->out.members = leave_group_response_member_array_create(&request->arena, members.count);
    for (size_t i = 0; i < members.count; i++)
        leave->out.members.items[i] = (struct leave_group_response_member){
            members.items[i].member_id, members.items[i].group_instance_id};
    groups_call(request, OPERATION_READ,
                (struct group_call){group_leave, leave->in.group_id, .out = &leave->out,
                                    group_id_error(leave->in.group_id)});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct leave_group *leave = request_state(request);

    leave->out.error_code = group_item_error(groups_first(request));
    if (leave->out.error_code != KAFKA_NONE)
        leave->out.members.count = 0;
    else if (request_version(request) < FIRST_VERSION_WITH_MEMBERS)
        leave->out.error_code = leave->out.members.items[0].error_code;
    return STEP_REPLY;
}

const struct handler leave_group_handler = {GROUP_HANDLER(leave_group, ask_group, answer)};
