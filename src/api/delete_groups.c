/* DeleteGroups. A group that is named more than once is deleted, and answered, once. */
#include "api/support/coordinator_calls.h"
#include "api/support/repeats.h"
#include "handlers.h"

struct delete_groups {
    struct delete_groups_request in;
    struct delete_groups_response out;
};

static enum step ask_groups(struct request *request)
{
    const struct delete_groups *deletion = request_state(request);
    struct wire_string_array ids = deletion->in.groups_names;

    if (!request_check_id_count(request, ids.count))
        return STEP_CLOSE;

    enum repeat *repeats = REPEATS_FIND(&request->arena, &ids, repeats_compare_names);

    for (size_t i = 0; i < ids.count; i++)
        if (repeats[i] != REPEAT_LATER)
            request_call_group(request, OPERATION_DELETE, KAFKA_NONE,
                               (struct group_call){.kind = GROUP_DELETE, .group_id = ids.items[i]});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct delete_groups *deletion = request_state(request);
    struct delete_groups_response_result_array *out = &deletion->out.results;

    *out = delete_groups_response_result_array_create(&request->arena,
                                                      deletion->in.groups_names.count);
    out->count = 0;
    COORDINATOR_ITEM_EACH(item, request)
    out->items[out->count++] = (struct delete_groups_response_result){
        .group_id = item->call.group.group_id, .error_code = (int16_t)item->call.error};
    return STEP_REPLY;
}

const struct handler delete_groups_handler = {
    COORDINATOR_HANDLER(delete_groups, answer, step_create_offsets_topic, ask_groups)};
