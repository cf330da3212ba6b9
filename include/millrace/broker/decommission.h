/* A request to decommission a broker, which goes to the control thread in a proposal. */
#pragma once

#include "millrace/protocol/messages.h"

struct decommission {
    int32_t broker_id;
    /* The operator accepts that partitions may end up with fewer replicas, or wait for a broker. */
    bool allows_fewer_replicas;
    /* Returned, in the proposal's arena: what happens to each partition, or would in a dry run. */
    struct decommission_broker_response_partition_array plan;
};
