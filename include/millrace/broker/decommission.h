/* A request to decommission a broker, which goes to the control thread in a proposal. */
#pragma once

#include "millrace/protocol/messages.h"

struct decommission {
    int32_t broker_id;
    bool allows_fewer_replicas;
    /* Returned, in the proposal's arena: what happens to each partition, or would. */
    struct decommission_broker_response_partition_array plan;
};
