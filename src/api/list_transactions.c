/* ListTransactions lists the ids that this broker coordinates. Clients ask every broker. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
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

    struct txn_call call = {.kind = TXN_LIST, .list.filters = &list->in};

    request_call_each_coordinator(
        request, &(struct coordinator_call){.kind = COORDINATOR_CALL_TXN, .txn = call});
    return STEP_NEXT;
}

static const struct listed_txn *first_listed(const struct coordinator_item *item)
{
    return item->call.error == KAFKA_NONE ? item->call.txn.list.first : NULL;
}

static enum step answer(struct request *request)
{
    struct list_transactions *list = request_state(request);
    struct list_transactions_response_transaction_array *out = &list->out.transactions;
    size_t count = 0;

    COORDINATOR_ITEM_EACH(item, request)
    {
        /* A partial list would be taken for a whole one, so one coordinator's error fails it all.
         */
        if (item->call.error != KAFKA_NONE && item->call.error != KAFKA_NOT_COORDINATOR) {
            list->out.error_code = (int16_t)item->call.error;
            return STEP_REPLY;
        }
        for (const struct listed_txn *each = first_listed(item); each != NULL; each = each->next) {
            count++;
            progress_report_item();
        }
    }
    out->items = ARENA_NEW(&request->arena, struct list_transactions_response_transaction, count);
    COORDINATOR_ITEM_EACH(item, request)
    for (const struct listed_txn *each = first_listed(item); each != NULL; each = each->next)
        if (request_may(request, OPERATION_DESCRIBE, RESOURCE_TRANSACTIONAL_ID,
                        each->transaction.transactional_id))
            out->items[out->count++] = each->transaction;
    return STEP_REPLY;
}

const struct handler list_transactions_handler = {
    COORDINATOR_HANDLER(list_transactions, answer, ask_coordinators)};
