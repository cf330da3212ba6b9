/* It is answered once the decision is durable. The markers follow. */
#include "api/support/group_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_FENCED = 2 };

struct end_txn {
    struct end_txn_request in;
    struct end_txn_response out;
    struct txn_request asked;
};

static enum step ask_coordinator(struct request *request)
{
    struct end_txn *end = request_state(request);

    end->asked = (struct txn_request){end->in.producer_id, end->in.producer_epoch,
                                      .commits = end->in.committed,
                                      .connected_ns = request->client->connected_ns};
    txns_call(request, OPERATION_WRITE, txn_end,
              (struct group_call){NULL, end->in.transactional_id, &end->asked});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    ((struct end_txn *)request_state(request))->out.error_code =
        txn_item_error(request, FIRST_VERSION_WITH_FENCED);
    return STEP_REPLY;
}

const struct handler end_txn_handler = {
    TXN_HANDLER(end_txn, ask_coordinator, groups_send, groups_collect, answer)};
