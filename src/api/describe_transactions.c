/* DescribeTransactions. Topics that the client may not describe are left out of the answer. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

struct describe_transactions {
    struct describe_transactions_request in;
    struct describe_transactions_response out;
};

static enum step ask_coordinators(struct request *request)
{
    struct describe_transactions *describe = request_state(request);
    struct wire_string_array ids = describe->in.transactional_ids;

    if (!request_check_id_count(request, ids.count))
        return STEP_CLOSE;
    describe->out.transactions =
        describe_transactions_response_transaction_array_create(&request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        describe->out.transactions.items[i].transactional_id = ids.items[i];
        request_call_txn(request, OPERATION_DESCRIBE, KAFKA_NONE,
                         (struct txn_call){.kind = TXN_DESCRIBE,
                                           .transactional_id = ids.items[i],
                                           .describe = &describe->out.transactions.items[i]});
    }
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct describe_transactions *describe = request_state(request);
    const struct coordinator_item *item = request_first_item(request);

    VECTOR_EACH(out, &describe->out.transactions) {
        size_t kept = 0;

        out->error_code = (int16_t)item->call.error;
        VECTOR_EACH(topic, &out->topics)
            if (request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, topic->topic))
                out->topics.items[kept++] = *topic;
        out->topics.count = kept;
        progress_report_item();
        item = item->next;
    }
    return STEP_REPLY;
}

const struct handler describe_transactions_handler = {
    COORDINATOR_HANDLER(describe_transactions, answer, ask_coordinators)};
