/*
 * Receives a burst of mbufs and presents them as frames, without a copy. The mbufs are freed by the
 * next call.
 */
#include "port.h"

/* If the device has not verified a checksum, the stack does so in software. */
static bool is_verified(const struct rte_mbuf *mbuf)
{
    uint64_t transport = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;

    /* NONE means that the data is intact although the checksum field is wrong, as after LRO. */
    return (mbuf->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) != RTE_MBUF_F_RX_IP_CKSUM_BAD &&
           (transport == RTE_MBUF_F_RX_L4_CKSUM_GOOD || transport == RTE_MBUF_F_RX_L4_CKSUM_NONE);
}

size_t port_queue_receive(struct port_queue *queue, const struct tcp_frame **frames)
{
    struct slice *part = queue->parts;

    if (queue->received_count > 0)
        rte_pktmbuf_free_bulk(queue->received, queue->received_count);
    queue->received_count = rte_eth_rx_burst(queue->port_id, queue->number, queue->received, BURST);
    for (int i = 0; i < queue->received_count; i++) {
        struct tcp_frame *frame = &queue->frames[i];
        const struct rte_mbuf *mbuf = queue->received[i];

        rte_prefetch0(rte_pktmbuf_mtod(mbuf, void *));
        *frame = (struct tcp_frame){.parts = part, .is_verified = is_verified(mbuf)};
        /* A longer chain is cut short, and so is dropped as malformed. */
        for (; mbuf != NULL && frame->part_count < CHAIN_MAX;
             mbuf = mbuf->next, frame->part_count++)
            *part++ = slice_of(rte_pktmbuf_mtod(mbuf, void *), mbuf->data_len);
    }
    *frames = queue->frames;
    return queue->received_count;
}
