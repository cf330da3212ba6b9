#include "access.h"
#include "handlers.h"

struct init_producer_id {
    struct init_producer_id_request in;
    struct init_producer_id_response out;
};

static enum step ask_control(struct request *request)
{
    struct init_producer_id *init = request_state(request);

    init->out.producer_epoch = -1;
    if (init->in.transactional_id.data != NULL) {
        request_warn(request, "this broker does not serve transactions; remove transactional.id");
        init->out.error_code =
            init->in.transactional_id.size > 0 ? KAFKA_UNSUPPORTED_VERSION : KAFKA_INVALID_REQUEST;
        return STEP_REPLY;
    }
    if (!request_may_on_any_topic(request, OPERATION_WRITE))
        init->out.error_code = (int16_t)check_cluster(request, OPERATION_IDEMPOTENT_WRITE);
    if (init->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    if ((init->in.producer_id == -1) != (init->in.producer_epoch == -1)) {
        request_warn(request, "give both a producer id and its epoch, or neither");
        init->out.error_code = KAFKA_INVALID_REQUEST;
        return STEP_REPLY;
    }
    /* As in Kafka, a producer without transactions gets a new id even if it names an old one. */
    request_propose(request, (struct proposal){PROPOSE_PRODUCER_ID});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct init_producer_id *init = request_state(request);

    init->out.producer_id = request->proposal->producer_id;
    if (init->out.producer_id >= 0)
        init->out.producer_epoch = 0;
    else
        init->out.error_code = KAFKA_COORDINATOR_LOAD_IN_PROGRESS; /* which clients retry */
    return STEP_REPLY;
}

const struct handler init_producer_id_handler = {HANDLER(init_producer_id, ask_control, answer)};
