/* What a TCP stack has counted since it was created. docs/dpdk.md explains each counter. */
#pragma once

#include "millrace/base/common.h"

#define TCP_COUNTERS(X)    \
    X(packets_in)          \
    X(packets_out)         \
    X(connections)         \
    X(retransmissions)     \
    X(fast_recoveries)     \
    X(timeouts)            \
    X(window_probes)       \
    X(resets_in)           \
    X(resets_out)          \
    X(cookies_sent)        \
    X(challenges)          \
    X(mtu_reductions)      \
    X(address_conflicts)   \
    X(dropped_malformed)   \
    X(dropped_checksum)    \
    X(dropped_unsupported) \
    X(dropped_no_route)    \
    X(dropped_no_room)

struct tcp_counters {
#define FIELD(name) int64_t name;
    TCP_COUNTERS(FIELD)
#undef FIELD
};
