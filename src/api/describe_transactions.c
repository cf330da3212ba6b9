#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

struct describe_transactions {
    struct describe_transactions_request in;
    struct describe_transactions_response out;
};

static enum step ask_coordinators(struct request *request)
{
    struct describe_transactions *describe = request_state(request);
    struct wire_string_array ids = describe->in.transactional_ids;

    if (!groups_check_count(request, ids.count))
        return STEP_CLOSE;
    describe->out.transactions =
        describe_transactions_response_transaction_array_create(&request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        describe->out.transactions.items[i].transactional_id = ids.items[i];
        txns_call(
            request, OPERATION_DESCRIBE, txn_describe,
            (struct group_call){NULL, ids.items[i], .out = &describe->out.transactions.items[i]});
    }
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct describe_transactions *describe = request_state(request);
    const struct group_item *item = groups_first(request);

    VECTOR_EACH(out, &describe->out.transactions) {
        size_t kept = 0;

        out->error_code = group_item_error(item);
        VECTOR_EACH(topic, &out->topics)
            if (request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, topic->topic))
                out->topics.items[kept++] = *topic;
        out->topics.count = kept;
        item = item->next;
    }
    return STEP_REPLY;
}

const struct handler describe_transactions_handler = {
    TXN_HANDLER(describe_transactions, ask_coordinators, groups_send, groups_collect, answer)};
