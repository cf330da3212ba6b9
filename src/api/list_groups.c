/* ListGroups lists the groups that this broker coordinates. Clients ask every broker. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

struct list_groups {
    struct list_groups_request in;
    struct list_groups_response out;
};

static enum step ask_groups(struct request *request)
{
    const struct list_groups *list = request_state(request);
    struct group_call call = {.kind = GROUP_LIST,
                              .list.states = group_parse_state_filter(list->in.states_filter)};

    request_call_each_coordinator(
        request, &(struct coordinator_call){.kind = COORDINATOR_CALL_GROUP, .group = call});
    return STEP_NEXT;
}

static const struct listed_group *first_listed(const struct coordinator_item *item)
{
    return item->call.error == KAFKA_NONE ? item->call.group.list.first : NULL;
}

static enum step answer(struct request *request)
{
    struct list_groups *list = request_state(request);
    bool may_see_all = request_may_on_cluster(request, OPERATION_DESCRIBE);
    size_t count = 0;

    COORDINATOR_ITEM_EACH(item, request)
    {
        /* A partial list would be taken for a whole one, so one coordinator's error fails it all.
         */
        if (item->call.error != KAFKA_NONE && item->call.error != KAFKA_NOT_COORDINATOR) {
            list->out.error_code = (int16_t)item->call.error;
            return STEP_REPLY;
        }
        for (const struct listed_group *each = first_listed(item); each != NULL;
             each = each->next) {
            count++;
            progress_report_item();
        }
    }
    /* Each coordinator's list has its newest group first, so the array is filled from its end. */
    list->out.groups = list_groups_response_group_array_create(&request->arena, count);
    COORDINATOR_ITEM_EACH(item, request)
    {
        for (const struct listed_group *each = first_listed(item); each != NULL;
             each = each->next) {
            if (may_see_all ||
                request_may(request, OPERATION_DESCRIBE, RESOURCE_GROUP, each->group.group_id))
                list->out.groups.items[--count] = each->group;
            progress_report_item();
        }
    }
    list->out.groups.items += count;
    list->out.groups.count -= count;
    return STEP_REPLY;
}

/* Unlike the other group APIs, this one does not create the offsets topic. */
const struct handler list_groups_handler = {COORDINATOR_HANDLER(list_groups, answer, ask_groups)};
