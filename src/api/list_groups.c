#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

struct list_groups {
    struct list_groups_request in;
    struct list_groups_response out;
    unsigned states;
};

static enum step ask_groups(struct request *request)
{
    struct list_groups *list = request_state(request);

    list->states = group_states_named(list->in.states_filter);
    groups_call_each(request, NULL, (struct group_call){group_list, .in = &list->states});
    return STEP_NEXT;
}

static const struct group_listing *listing_of(const struct group_item *item)
{
    return group_item_error(item) == KAFKA_NONE ? *(struct group_listing **)item->work.call.out
                                                : NULL;
}

/* A list that lacked some groups would pass for a whole one, so one partition's error is
 * everyone's. */
static enum step answer(struct request *request)
{
    struct list_groups *list = request_state(request);
    bool sees_all = request_may_on_cluster(request, OPERATION_DESCRIBE);
    size_t count = 0;

    for (const struct group_item *item = groups_first(request); item != NULL; item = item->next) {
        if (group_item_error(item) == KAFKA_NOT_COORDINATOR) /* clients ask every broker */
            continue;
        list->out.error_code = group_item_error(item);
        if (list->out.error_code != KAFKA_NONE)
            return STEP_REPLY;
        for (const struct group_listing *each = listing_of(item); each != NULL; each = each->next)
            count++;
    }
    list->out.groups = list_groups_response_group_array_create(&request->arena, count);
    for (const struct group_item *item = groups_first(request); item != NULL; item = item->next)
        for (const struct group_listing *each = listing_of(item); each != NULL; each = each->next)
            if (sees_all ||
                request_may(request, OPERATION_DESCRIBE, RESOURCE_GROUP, each->group.group_id))
                list->out.groups.items[--count] = each->group;
    list->out.groups.items += count;
    list->out.groups.count -= count;
    return STEP_REPLY;
}

/* Merely looking makes no topic. */
const struct handler list_groups_handler = {
    HANDLER(list_groups, groups_begin, ask_groups, groups_send, groups_collect, answer),
    .hurry = groups_hurry};
