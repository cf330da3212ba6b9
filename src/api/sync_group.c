#include "api/support/group_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_PROTOCOL = 5 };

struct sync_group {
    struct sync_group_request in;
    struct sync_group_response out;
};

static enum step ask_group(struct request *request)
{
    struct sync_group *sync = request_state(request);
    bool lacks_protocol =
        request_version(request) >= FIRST_VERSION_WITH_PROTOCOL &&
        (sync->in.protocol_type.data == NULL || sync->in.protocol_name.data == NULL);

    groups_call(request, OPERATION_READ,
                (struct group_call){group_sync, sync->in.group_id, &sync->in, &sync->out,
                                    lacks_protocol ? KAFKA_INCONSISTENT_GROUP_PROTOCOL
                                                   : group_id_error(sync->in.group_id)});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct sync_group *sync = request_state(request);
    int16_t error = group_item_error(groups_first(request));

    if (error != KAFKA_NONE)
        sync->out = (struct sync_group_response){.error_code = error};
    return STEP_REPLY;
}

const struct handler sync_group_handler = {GROUP_HANDLER(sync_group, ask_group, answer)};
