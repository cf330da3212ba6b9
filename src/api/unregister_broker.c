/* Decommissions a broker: its replicas are moved off it, and it is forgotten once it has stopped.
 */
#include "api/support/decommission_call.h"
#include "handlers.h"

struct unregister_broker {
    struct unregister_broker_request in;
    struct unregister_broker_response out;
    struct decommission_call call;
};

static enum step ask_control(struct request *request)
{
    struct unregister_broker *unregister = request_state(request);

    unregister->call.decommission.broker_id = unregister->in.broker_id;
    decommission_call_start(request, &unregister->call, false);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct unregister_broker *unregister = request_state(request);

    unregister->out.error_code = (int16_t)unregister->call.change.error;
    unregister->out.error_message = slice_of_text(unregister->call.change.message);
    return STEP_REPLY;
}

const struct handler unregister_broker_handler = {HANDLER(unregister_broker, ask_control, answer)};
