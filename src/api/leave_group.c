/* LeaveGroup. Versions before 3 name one member, and are handled as a list of one. */
#include "api/support/coordinator_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_MEMBERS = 3 };

struct leave_group {
    struct leave_group_request in;
    struct leave_group_response out;
};

static enum step ask_group(struct request *request)
{
    struct leave_group *leave = request_state(request);
    struct leave_group_request_member only = {.member_id = leave->in.member_id};
    struct leave_group_request_member_array members = leave->in.members;

    if (request_version(request) < FIRST_VERSION_WITH_MEMBERS)
        members = (struct leave_group_request_member_array){.items = &only, .count = 1};
    leave->out.members = leave_group_response_member_array_create(&request->arena, members.count);
    for (size_t i = 0; i < members.count; i++) {
        leave->out.members.items[i] = (struct leave_group_response_member){
            .member_id = members.items[i].member_id,
            .group_instance_id = members.items[i].group_instance_id};
        progress_report_item();
    }
    request_call_group(request, OPERATION_READ, group_id_error(leave->in.group_id),
                       (struct group_call){.kind = GROUP_LEAVE,
                                           .group_id = leave->in.group_id,
                                           .leave = leave->out.members});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct leave_group *leave = request_state(request);

    leave->out.error_code = request_call_error(request);
    if (leave->out.error_code != KAFKA_NONE)
        leave->out.members.count = 0;
    else if (request_version(request) < FIRST_VERSION_WITH_MEMBERS)
        leave->out.error_code = leave->out.members.items[0].error_code;
    return STEP_REPLY;
}

const struct handler leave_group_handler = {
    COORDINATOR_HANDLER(leave_group, answer, step_create_offsets_topic, ask_group)};
