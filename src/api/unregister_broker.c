/*
 * UnregisterBroker decommissions a broker. Kafka forgets the broker at once. Millrace first moves
 * its replicas elsewhere, and forgets it once it has stopped. The request is refused if a topic
 * would lose a replica.
 */
#include "api/support/decommission_call.h"
#include "handlers.h"

struct unregister_broker {
    struct unregister_broker_request in;
    struct unregister_broker_response out;
    struct decommission_call call;
};

static enum step propose(struct request *request)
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

const struct handler unregister_broker_handler = {HANDLER(unregister_broker, propose, answer)};
