#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

enum { FILTERS_MAX = 10000 };

struct list_transactions {
    struct list_transactions_request in;
    struct list_transactions_response out;
};

static enum step ask_coordinators(struct request *request)
{
    struct list_transactions *list = request_state(request);
    struct wire_string_array *unknown = &list->out.unknown_state_filters;

    if (list->in.state_filters.count + list->in.producer_id_filters.count > FILTERS_MAX) {
        request_warn(request, "it has more than %d filters", FILTERS_MAX);
        list->out.error_code = KAFKA_INVALID_REQUEST;
        return STEP_REPLY;
    }
    unknown->items = ARENA_NEW(&request->arena, struct slice, list->in.state_filters.count);
    VECTOR_EACH(name, &list->in.state_filters)
        if (!txn_is_state_name(*name))
            unknown->items[unknown->count++] = *name;
    groups_call_each(request, txn_list, (struct group_call){.in = &list->in});
    return STEP_NEXT;
}

static const struct txn_listing *listing_of(const struct group_item *item)
{
    return group_item_error(item) == KAFKA_NONE ? *(struct txn_listing **)item->work.call.out
                                                : NULL;
}

/* As with groups, one partition's error is everyone's. */
static enum step answer(struct request *request)
{
    struct list_transactions *list = request_state(request);
    struct list_transactions_response_transaction_array *out = &list->out.transactions;
    size_t count = 0;

    for (const struct group_item *item = groups_first(request); item != NULL; item = item->next) {
        if (group_item_error(item) != KAFKA_NONE &&
            group_item_error(item) != KAFKA_NOT_COORDINATOR) {
            list->out.error_code = group_item_error(item);
            return STEP_REPLY;
        }
        for (const struct txn_listing *each = listing_of(item); each != NULL; each = each->next)
            count++;
    }
    out->items = ARENA_NEW(&request->arena, struct list_transactions_response_transaction, count);
    for (const struct group_item *item = groups_first(request); item != NULL; item = item->next)
        for (const struct txn_listing *each = listing_of(item); each != NULL; each = each->next)
            if (request_may(request, OPERATION_DESCRIBE, RESOURCE_TRANSACTIONAL_ID,
                            each->transaction.transactional_id))
                out->items[out->count++] = each->transaction;
    return STEP_REPLY;
}

const struct handler list_transactions_handler = {
    TXN_HANDLER(list_transactions, ask_coordinators, groups_send, groups_collect, answer)};
