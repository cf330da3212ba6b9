/*
 * DescribeUserScramCredentials lists the mechanisms and iteration counts of some or all stored
 * users (KIP-554). A user that only a settings file defines is not found, with a message that says
 * where it is defined.
 */
#include "api/support/access.h"
#include "api/support/repeats.h"
#include "api/support/scram_users.h"
#include "handlers.h"

struct describe_users {
    struct describe_user_scram_credentials_request in;
    struct describe_user_scram_credentials_response out;
};

static struct describe_user_scram_credentials_response_result describe(struct request *request,
                                                                       struct slice user)
{
    struct describe_user_scram_credentials_response_result out = {.user = user};
    struct describe_user_scram_credentials_response_info_array *infos = &out.credential_infos;

    infos->items =
        ARENA_NEW(&request->arena, struct describe_user_scram_credentials_response_info, 2);
    for (enum mechanism each = MECHANISM_SCRAM_256; each <= MECHANISM_SCRAM_512; each++) {
        const struct credential *found =
            rules_find_credential(request->shard->image->rules, user, each);

        if (found != NULL)
            infos->items[infos->count++] = (struct describe_user_scram_credentials_response_info){
                .mechanism = (int8_t)each, .iterations = found->iterations};
    }
    progress_report_item();
    if (infos->count == 0) {
        out.error_code = KAFKA_RESOURCE_NOT_FOUND;
        out.error_message =
            slice_of_text(explain_file_user(request, user) ?: "there is no such user");
    }
    return out;
}

static void describe_asked(struct request *request,
                           struct describe_user_scram_credentials_response_result_array *out)
{
    const struct describe_users *state = request_state(request);
    enum repeat *repeats = REPEATS_FIND(&request->arena, &state->in.users, repeats_compare_names);

    for (size_t i = 0; i < state->in.users.count; i++) {
        struct slice user = state->in.users.items[i].name;

        if (repeats[i] == REPEAT_NONE)
            out->items[out->count++] = describe(request, user);
        else if (repeats[i] == REPEAT_FIRST)
            out->items[out->count++] = (struct describe_user_scram_credentials_response_result){
                .user = user,
                .error_code = KAFKA_DUPLICATE_RESOURCE,
                .error_message = slice_of_text("the request names the user more than once")};
    }
}

static enum step answer(struct request *request)
{
    struct describe_users *state = request_state(request);
    struct describe_user_scram_credentials_response_result_array *out = &state->out.results;
    struct rules users = rules_of_kind(request->shard->image->rules, RULE_USER);

    state->out.error_code = (int16_t)check_cluster(request, OPERATION_DESCRIBE);
    state->out.error_message = slice_of(NULL, 0);
    if (state->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    out->items = ARENA_NEW(&request->arena, struct describe_user_scram_credentials_response_result,
                           state->in.users.count ?: users.count);
    describe_asked(request, out);
    /* An empty list asks for all users. One user's credentials are neighbours in the table. */
    for (size_t i = 0; i < users.count && state->in.users.count == 0; i++)
        if (out->count == 0 || !slice_equal(VECTOR_LAST(out).user, users.items[i]->user.user))
            out->items[out->count++] = describe(request, users.items[i]->user.user);
    return STEP_REPLY;
}

const struct handler describe_user_scram_credentials_handler = {HANDLER(describe_users, answer)};
