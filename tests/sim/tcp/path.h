/*
 * One direction between two stacks: the sender's device, a faulty network, and the receiver's
 * device.
 */
#pragma once

#include "millrace/base/timers.h"
#include "packets.h"
#include "rng.h"

/* The network's faults. A chance of n means once in n frames, and 0 means never. */
struct path_faults {
    int64_t delay_ns, jitter_ns;
    int64_t loss, duplication, damage, long_delay;
    int mtu;
    bool strips_sack, strips_timestamps, strips_scale;
};

struct path {
    struct tcp_stack *to;
    struct path *back;
    struct path_faults faults;
    struct rng *rng;
    timer_heap *frames; /* in flight */
    const int64_t *now_ns;
    int device_mtu;
    int64_t clear_ns;
    int64_t outage_until_ns;
    uint64_t digest; /* of all that was sent */
    int64_t wraps;
};

void path_send(struct path *path, const struct tcp_packet *packet);
