/* EndTxn. It is answered once the decision is durable, and the markers are written afterwards. */
#include "api/support/coordinator_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_FENCED = 2 };

struct end_txn {
    struct end_txn_request in;
    struct end_txn_response out;
};

static enum step ask_coordinator(struct request *request)
{
    struct end_txn *end = request_state(request);

    request_call_txn(request, OPERATION_WRITE, KAFKA_NONE,
                     (struct txn_call){.kind = TXN_END,
                                       .transactional_id = end->in.transactional_id,
                                       .producer_id = end->in.producer_id,
                                       .epoch = end->in.producer_epoch,
                                       .connected_ns = request->client->connected_ns,
                                       .commits = end->in.committed});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct end_txn *end = request_state(request);

    end->out.error_code = request_txn_error(request, FIRST_VERSION_WITH_FENCED);
    return STEP_REPLY;
}

const struct handler end_txn_handler = {COORDINATOR_HANDLER(end_txn, answer, ask_coordinator)};
