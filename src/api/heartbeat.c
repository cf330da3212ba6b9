#include "api/support/group_calls.h"
#include "handlers.h"

struct heartbeat {
    struct heartbeat_request in;
    struct heartbeat_response out;
};

static enum step ask_group(struct request *request)
{
    struct heartbeat *heartbeat = request_state(request);
    struct group_call call = {group_heartbeat, heartbeat->in.group_id, &heartbeat->in,
                              .error = group_id_error(heartbeat->in.group_id)};

    groups_call(request, OPERATION_READ, call)->work.needs_no_disk = true;
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct heartbeat *heartbeat = request_state(request);

    heartbeat->out.error_code = group_item_error(groups_first(request));
    return STEP_REPLY;
}

const struct handler heartbeat_handler = {GROUP_HANDLER(heartbeat, ask_group, answer)};
