#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_FENCED = 4 };

struct init_producer_id {
    struct init_producer_id_request in;
    struct init_producer_id_response out;
    struct txn_request asked;
    struct txn_id given;
};

static enum step ask_control(struct request *request)
{
    struct init_producer_id *init = request_state(request);

    init->out.producer_epoch = -1;
    if (init->in.transactional_id.data != NULL)
        init->out.error_code =
            (int16_t)check_txn(request, OPERATION_WRITE, init->in.transactional_id);
    else if (!request_may_on_any_topic(request, OPERATION_WRITE))
        init->out.error_code = (int16_t)check_cluster(request, OPERATION_IDEMPOTENT_WRITE);
    if (init->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    if ((init->in.producer_id == -1) != (init->in.producer_epoch == -1)) {
        request_warn(request, "give both a producer id and its epoch, or neither");
        init->out.error_code = KAFKA_INVALID_REQUEST;
        return STEP_REPLY;
    }
    request_propose(request, (struct proposal){PROPOSE_PRODUCER_ID});
    return STEP_NEXT;
}

static enum step ask_coordinator(struct request *request)
{
    struct init_producer_id *init = request_state(request);
    int64_t new_id = request->proposal->producer_id;

    if (new_id < 0) {
        init->out.error_code = KAFKA_COORDINATOR_LOAD_IN_PROGRESS; /* which clients retry */
        return STEP_REPLY;
    }
    /* As in Kafka, a producer without transactions gets a new id even if it names an old one. */
    if (init->in.transactional_id.data == NULL) {
        init->out.producer_id = new_id;
        init->out.producer_epoch = 0;
        return STEP_REPLY;
    }
    init->asked =
        (struct txn_request){init->in.producer_id, init->in.producer_epoch,
                             .timeout_ms = init->in.transaction_timeout_ms, .unused_id = new_id};
    txns_call(request, OPERATION_WRITE, txn_init,
              (struct group_call){NULL, init->in.transactional_id, &init->asked, &init->given});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct init_producer_id *init = request_state(request);

    init->out.error_code = txn_item_error(request, FIRST_VERSION_WITH_FENCED);
    if (init->out.error_code == KAFKA_NONE) {
        init->out.producer_id = init->given.producer_id;
        init->out.producer_epoch = init->given.epoch;
    }
    return STEP_REPLY;
}

const struct handler init_producer_id_handler = {TXN_HANDLER(
    init_producer_id, ask_control, ask_coordinator, groups_send, groups_collect, answer)};
