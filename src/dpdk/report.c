/* What the operator sees of a lane, since the kernel's tools see nothing. */
#include "lane.h"

#include "millrace/base/logger.h"

#include <stdio.h>

static const int64_t WARNING_INTERVAL_NS = 60 * NS_PER_SECOND;

void lane_count(struct network *network, network_counters *counters)
{
    struct lane *lane = CONTAINER_OF(network, struct lane, network);
    const struct tcp_counters *tcp = tcp_counters(lane->stack);
    struct queue_counters queue = lane->dpdk->driver->counters(lane->queue);

#define ADD(name, value) VECTOR_PUSH(counters, (struct network_counter){#name, value});
#define ADD_TCP(name) ADD(name, tcp->name)
#define ADD_QUEUE(name) ADD(name, queue.name)
    TCP_COUNTERS(ADD_TCP)
    ADD(handed_over, lane->handed_over)
    ADD(dropped_handing_over, lane->dropped_handing_over)
    QUEUE_COUNTERS(ADD_QUEUE)
}

void report_counters(struct lane *lane)
{
    network_counters counters = {0};
    char line[1536] = "";

    lane_count(&lane->network, &counters);
    VECTOR_EACH(each, &counters)
        snprintf(line + strlen(line), sizeof(line) - strlen(line), " %s=%" PRId64, each->name,
                 each->value);
    logger_info("DPDK queue %d:%s", lane->number, line);
    VECTOR_FREE(&counters);
}

/* Only what a setting or a command can mend, and that would otherwise look like a dead broker. */
void report_trouble(struct lane *lane, int64_t now_ns)
{
    const struct tcp_counters *now = tcp_counters(lane->stack), *before = &lane->warned;
    bool has_conflict = now->address_conflicts > before->address_conflicts;
    int64_t unrouted = now->dropped_no_route - before->dropped_no_route;
    int64_t damaged = now->dropped_checksum - before->dropped_checksum;

    if ((!has_conflict && unrouted == 0 && damaged == 0) ||
        (lane->warned_ns > 0 && now_ns - lane->warned_ns < WARNING_INTERVAL_NS))
        return;
    if (has_conflict)
        logger_warn("another device answers for dpdk.address; give one of them another address");
    if (unrouted > 0)
        logger_warn("DPDK queue %d dropped %" PRId64
                    " packets from outside the subnet of dpdk.address; set dpdk.gateway",
                    lane->number, unrouted);
    if (damaged > 0)
        logger_warn("DPDK queue %d dropped %" PRId64
                    " packets with wrong checksums; if the sender is behind a veth, it leaves "
                    "them unfilled until you run `ethtool -K NAME tx off` on its end",
                    lane->number, damaged);
    lane->warned = *now;
    lane->warned_ns = now_ns;
}
