/* What UnregisterBroker and DecommissionBroker share. It runs on the request's shard. */
#pragma once

#include "access.h"
#include "millrace/broker/decommission.h"

/* Part of a handler's state. The handler fills in `decommission`, and `change` gets the outcome. */
struct decommission_call {
    struct decommission decommission;
    struct metadata_change change;
};

/* Proposes the decommission, if the client may alter the cluster. The next step has the outcome. */
static inline void decommission_call_start(struct request *request, struct decommission_call *call,
                                           bool validate_only)
{
    call->change = (struct metadata_change){.error = check_cluster(request, OPERATION_ALTER),
                                            .decommission = &call->decommission};
    if (call->change.error == KAFKA_NONE)
        request_propose(request, (struct proposal){.kind = PROPOSE_DECOMMISSION,
                                                   .changes = {.items = &call->change, .count = 1},
                                                   .validate_only = validate_only});
    else
        call->change.message = ""; /* The error code says it all. */
}
