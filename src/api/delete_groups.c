#include "api/support/group_calls.h"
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

    if (!groups_check_count(request, ids.count))
        return STEP_CLOSE;

    enum repeat *repeats = REPEATS_FIND(&request->arena, &ids, repeats_compare_names);

    for (size_t i = 0; i < ids.count; i++)
        if (repeats[i] != REPEAT_LATER)
            groups_call(request, OPERATION_DELETE, (struct group_call){group_delete, ids.items[i]});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct delete_groups *deletion = request_state(request);
    struct delete_groups_response_result_array *out = &deletion->out.results;

    *out = delete_groups_response_result_array_create(&request->arena,
                                                      deletion->in.groups_names.count);
    out->count = 0;
    for (const struct group_item *item = groups_first(request); item != NULL; item = item->next)
        out->items[out->count++] = (struct delete_groups_response_result){item->work.call.group_id,
                                                                          group_item_error(item)};
    return STEP_REPLY;
}

const struct handler delete_groups_handler = {GROUP_HANDLER(delete_groups, ask_groups, answer)};
