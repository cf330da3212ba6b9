#include "api/support/group_calls.h"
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

/* As Java prints an address: a slash, and no port or brackets. */
static struct slice client_host(struct request *request)
{
    return arena_format(&request->arena, "/%s",
                        address_format_host(*exchange_peer(&request->exchange)).text);
}

static enum step ask_group(struct request *request)
{
    struct join_group *state = request_state(request);
    struct io *io = loop_io(request->shard->loop);

    state->join = (struct group_join){
        .request = &state->in,
        .client_id = request->header.client_id.data ? request->header.client_id : slice_of_text(""),
        .client_host = client_host(request),
        .can_ask_again = request_version(request) >= FIRST_VERSION_WITH_MEMBER_ID_REQUIRED,
        .can_skip_assignment = request_version(request) >= FIRST_VERSION_WITH_SKIP_ASSIGNMENT,
    };
    if (state->in.member_id.size == 0)
        io->random(io, &state->join.random, sizeof(state->join.random));
    groups_call(request, OPERATION_READ,
                (struct group_call){group_join, state->in.group_id, &state->join, &state->out,
                                    group_id_error(state->in.group_id)});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct join_group *state = request_state(request);
    int16_t error = group_item_error(groups_first(request));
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

const struct handler join_group_handler = {GROUP_HANDLER(join_group, ask_group, answer)};
