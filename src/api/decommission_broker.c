/* UnregisterBroker with a dry run, a plan in the answer, and consent to fewer replicas. */
#include "api/support/access.h"
#include "handlers.h"
#include "millrace/broker/decommission.h"

struct decommission_broker {
    struct decommission_broker_request in;
    struct decommission_broker_response out;
    struct decommission decommission;
    struct metadata_change change;
};

static enum step ask_control(struct request *request)
{
    struct decommission_broker *self = request_state(request);

    self->out.error_code = (int16_t)check_cluster(request, OPERATION_ALTER);
    if (self->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    self->decommission = (struct decommission){
        .broker_id = self->in.broker_id, .allows_fewer_replicas = self->in.allows_fewer_replicas};
    self->change.decommission = &self->decommission;
    request_propose(request, (struct proposal){.kind = PROPOSE_DECOMMISSION,
                                               .changes = {&self->change, 1},
                                               .validate_only = self->in.validate_only});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct decommission_broker *self = request_state(request);

    self->out.error_code = (int16_t)self->change.error;
    self->out.error_message = slice_of_text(self->change.message);
    self->out.partitions = self->decommission.plan;
    return STEP_REPLY;
}

const struct handler decommission_broker_handler = {
    HANDLER(decommission_broker, ask_control, answer)};
