/*
 * A queue's counters and warnings. The operator needs them because the kernel's tools see none of
 * this traffic.
 */
#include "queue.h"

#include "millrace/base/logger.h"

#include <stdio.h>

static const int64_t WARNING_INTERVAL_NS = 60 * NS_PER_SECOND;

void report_collect_counters(struct network *network, network_counters *counters)
{
    struct dpdk_queue *queue = CONTAINER_OF(network, struct dpdk_queue, network);
    const struct tcp_counters *tcp = tcp_counters(queue->stack);
    struct queue_counters device = queue->dpdk->driver->counters(queue->port_queue);

#define ADD(label, count) \
    VECTOR_PUSH(counters, (struct network_counter){.name = #label, .value = (count)});
#define ADD_TCP(name) ADD(name, tcp->name)
#define ADD_QUEUE(name) ADD(name, device.name)
    TCP_COUNTERS(ADD_TCP)
    ADD(handed_over, queue->handed_over)
    ADD(dropped_handing_over, queue->dropped_handing_over)
    QUEUE_COUNTERS(ADD_QUEUE)
}

void report_counters(struct dpdk_queue *queue)
{
    network_counters counters = {0};
    char line[1536] = "";

    report_collect_counters(&queue->network, &counters);
    VECTOR_EACH(each, &counters)
        snprintf(line + strlen(line), sizeof(line) - strlen(line), " %s=%" PRId64, each->name,
                 each->value);
    logger_info("DPDK queue %d:%s", queue->number, line);
    VECTOR_FREE(&counters);
}

/* Warns only of problems that the operator can fix, and that would make the broker look dead. */
void report_problems(struct dpdk_queue *queue, int64_t now_ns)
{
    const struct tcp_counters *now = tcp_counters(queue->stack), *before = &queue->warned;
    bool has_conflict = now->address_conflicts > before->address_conflicts;
    int64_t unrouted = now->dropped_no_route - before->dropped_no_route;
    int64_t damaged = now->dropped_checksum - before->dropped_checksum;

    if ((!has_conflict && unrouted == 0 && damaged == 0) ||
        (queue->warned_ns > 0 && now_ns - queue->warned_ns < WARNING_INTERVAL_NS))
        return;
    if (has_conflict)
        logger_warn("another device answers for dpdk.address; give one of them another address");
    if (unrouted > 0)
        logger_warn("DPDK queue %d dropped %" PRId64
                    " packets from outside the subnet of dpdk.address; set dpdk.gateway",
                    queue->number, unrouted);
    if (damaged > 0)
        logger_warn("DPDK queue %d dropped %" PRId64
                    " packets with wrong checksums; if the sender is behind a veth, it leaves "
                    "them unfilled until you run `ethtool -K NAME tx off` on its end",
                    queue->number, damaged);
    queue->warned = *now;
    queue->warned_ns = now_ns;
}
