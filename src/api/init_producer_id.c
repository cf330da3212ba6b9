/*
 * InitProducerId. The control thread first gives out an unused producer id. An idempotent producer
 * gets that at once. For a transactional id, its coordinator decides whether the id is needed.
 */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_FENCED = 4 };

struct init_producer_id {
    struct init_producer_id_request in;
    struct init_producer_id_response out;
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
    request_propose(request, (struct proposal){.kind = PROPOSE_PRODUCER_ID});
    return STEP_NEXT;
}

static enum step ask_coordinator(struct request *request)
{
    struct init_producer_id *init = request_state(request);
    int64_t new_id = request->proposal->producer_id;

    if (new_id < 0) {
        /* No id could be reserved just now. Clients retry after this error. */
        init->out.error_code = KAFKA_COORDINATOR_LOAD_IN_PROGRESS;
        return STEP_REPLY;
    }
    /* As in Kafka, a producer without transactions gets a new id even if it names an old one. */
    if (init->in.transactional_id.data == NULL) {
        init->out.producer_id = new_id;
        init->out.producer_epoch = 0;
        return STEP_REPLY;
    }
    request_call_txn(request, OPERATION_WRITE, KAFKA_NONE,
                     (struct txn_call){.kind = TXN_INIT_PRODUCER,
                                       .transactional_id = init->in.transactional_id,
                                       .producer_id = init->in.producer_id,
                                       .epoch = init->in.producer_epoch,
                                       .init = {.timeout_ms = init->in.transaction_timeout_ms,
                                                .unused_producer_id = new_id}});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct init_producer_id *init = request_state(request);

    init->out.error_code = request_txn_error(request, FIRST_VERSION_WITH_FENCED);
    if (init->out.error_code == KAFKA_NONE) {
        init->out.producer_id = request_first_item(request)->call.txn.result.producer_id;
        init->out.producer_epoch = request_first_item(request)->call.txn.result.epoch;
    }
    return STEP_REPLY;
}

const struct handler init_producer_id_handler = {
    COORDINATOR_HANDLER(init_producer_id, answer, ask_control, ask_coordinator)};
