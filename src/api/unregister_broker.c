/* Decommissions a broker: its replicas are moved off it, and it is forgotten once it has stopped.
 */
#include "api/support/access.h"
#include "handlers.h"
#include "millrace/broker/decommission.h"

struct unregister_broker {
    struct unregister_broker_request in;
    struct unregister_broker_response out;
    struct decommission decommission;
    struct metadata_change change;
};

static enum step ask_control(struct request *request)
{
    struct unregister_broker *unregister = request_state(request);

    unregister->out.error_code = (int16_t)check_cluster(request, OPERATION_ALTER);
    if (unregister->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    unregister->decommission.broker_id = unregister->in.broker_id;
    unregister->change.decommission = &unregister->decommission;
    request_propose(request, (struct proposal){PROPOSE_DECOMMISSION, {&unregister->change, 1}});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct unregister_broker *unregister = request_state(request);

    unregister->out.error_code = (int16_t)unregister->change.error;
    unregister->out.error_message = slice_of_text(unregister->change.message);
    return STEP_REPLY;
}

const struct handler unregister_broker_handler = {HANDLER(unregister_broker, ask_control, answer)};
