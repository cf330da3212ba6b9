/*
 * DecommissionBroker is Millrace's own API, for `millrace cluster --decommission`. It is
 * UnregisterBroker with a dry run, a plan in the reply, and a way to accept fewer replicas.
 */
#include "api/support/decommission_call.h"
#include "handlers.h"

struct decommission_broker {
    struct decommission_broker_request in;
    struct decommission_broker_response out;
    struct decommission_call call;
};

static enum step propose(struct request *request)
{
    struct decommission_broker *self = request_state(request);

    self->call.decommission = (struct decommission){
        .broker_id = self->in.broker_id, .allows_fewer_replicas = self->in.allows_fewer_replicas};
    decommission_call_start(request, &self->call, self->in.validate_only);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct decommission_broker *self = request_state(request);

    self->out.error_code = (int16_t)self->call.change.error;
    self->out.error_message = slice_of_text(self->call.change.message);
    self->out.partitions = self->call.decommission.plan;
    return STEP_REPLY;
}

const struct handler decommission_broker_handler = {HANDLER(decommission_broker, propose, answer)};
