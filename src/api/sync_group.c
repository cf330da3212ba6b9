/* SyncGroup. The leader brings the assignments, and each member waits for its own to be stored. */
#include "api/support/coordinator_calls.h"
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

    request_call_group(request, OPERATION_READ,
                       lacks_protocol ? KAFKA_INCONSISTENT_GROUP_PROTOCOL
                                      : group_id_error(sync->in.group_id),
                       (struct group_call){.kind = GROUP_SYNC,
                                           .group_id = sync->in.group_id,
                                           .sync = {.request = &sync->in, .response = &sync->out}});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct sync_group *sync = request_state(request);
    int16_t error = request_call_error(request);

    if (error != KAFKA_NONE)
        sync->out = (struct sync_group_response){.error_code = error};
    return STEP_REPLY;
}

const struct handler sync_group_handler = {
    COORDINATOR_HANDLER(sync_group, answer, step_create_offsets_topic, ask_group)};
