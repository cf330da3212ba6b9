/* Heartbeat renews a member's session, and tells it of a rebalance. It never waits for the disk. */
#include "api/support/coordinator_calls.h"
#include "handlers.h"

struct heartbeat {
    struct heartbeat_request in;
    struct heartbeat_response out;
};

static enum step ask_group(struct request *request)
{
    struct heartbeat *heartbeat = request_state(request);

    request_call_group(request, OPERATION_READ, group_id_error(heartbeat->in.group_id),
                       (struct group_call){.kind = GROUP_HEARTBEAT,
                                           .group_id = heartbeat->in.group_id,
                                           .heartbeat = &heartbeat->in});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct heartbeat *heartbeat = request_state(request);

    heartbeat->out.error_code = request_call_error(request);
    return STEP_REPLY;
}

const struct handler heartbeat_handler = {
    COORDINATOR_HANDLER(heartbeat, answer, step_create_offsets_topic, ask_group)};
