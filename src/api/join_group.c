/* JoinGroup. The answer waits in the group until the join phase of its rebalance has ended. */
#include "api/support/coordinator_calls.h"
#include "handlers.h"

enum {
    FIRST_VERSION_WITH_MEMBER_ID_REQUIRED = 4,
    FIRST_VERSION_WITH_NULL_PROTOCOL = 7,
    FIRST_VERSION_WITH_SKIP_ASSIGNMENT = 9,
};

struct join_group {
    struct join_group_request in;
    struct join_group_response out;
    struct group_join join;
};

/* Kafka gives a member's host as Java prints it: with a leading slash, and no port or brackets. */
static struct slice client_host(struct request *request)
{
    return arena_format(&request->arena, "/%s",
                        address_format_host(*exchange_peer(&request->exchange)).text);
}

static enum step ask_group(struct request *request)
{
    struct join_group *state = request_state(request);
    struct io *io = loop_io(request->shard->loop);

    /* If the request starts over, the member that its first try added must get the same id. */
    if (state->in.member_id.size == 0 && uuid_is_zero(request->member_uuid))
        io->random(io, &request->member_uuid, sizeof(request->member_uuid));
    state->join = (struct group_join){
        .request = &state->in,
        .response = &state->out,
        .client_id = request->header.client_id.data ? request->header.client_id : slice_of_text(""),
        .client_host = client_host(request),
        .member_uuid = request->member_uuid,
        .knows_member_id_required =
            request_version(request) >= FIRST_VERSION_WITH_MEMBER_ID_REQUIRED,
        .knows_skip_assignment = request_version(request) >= FIRST_VERSION_WITH_SKIP_ASSIGNMENT,
    };
    request_call_group(request, OPERATION_READ, group_id_error(state->in.group_id),
                       (struct group_call){.kind = GROUP_JOIN,
                                           .group_id = state->in.group_id,
                                           .join = &state->join});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct join_group *state = request_state(request);
    int16_t error = request_call_error(request);
    struct slice member_id =
        error == KAFKA_MEMBER_ID_REQUIRED ? state->out.member_id : state->in.member_id;

    if (error != KAFKA_NONE) {
        state->out = join_group_response_defaults();
        state->out.error_code = error;
        state->out.member_id = member_id;
        if (request_version(request) >= FIRST_VERSION_WITH_NULL_PROTOCOL)
            state->out.protocol_name = slice_of(NULL, 0);
    }
    return STEP_REPLY;
}

const struct handler join_group_handler = {
    COORDINATOR_HANDLER(join_group, answer, step_create_offsets_topic, ask_group)};
