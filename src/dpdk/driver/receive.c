/* Lends a burst of mbufs as frames. */
#include "port.h"

/* Where the device has not vouched for a checksum, software decides. */
static bool is_verified(const struct rte_mbuf *mbuf)
{
    uint64_t transport = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;

    /* NONE means that the bytes are sound, though the field is not, as after coalescing. */
    return (mbuf->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) != RTE_MBUF_F_RX_IP_CKSUM_BAD &&
           (transport == RTE_MBUF_F_RX_L4_CKSUM_GOOD || transport == RTE_MBUF_F_RX_L4_CKSUM_NONE);
}

size_t queue_receive(struct port_queue *queue, const struct tcp_frame **frames)
{
    struct slice *part = queue->parts;

    if (queue->received_count > 0)
        rte_pktmbuf_free_bulk(queue->received, queue->received_count);
    queue->received_count = rte_eth_rx_burst(queue->port_id, queue->number, queue->received, BURST);
    for (int i = 0; i < queue->received_count; i++) {
        struct tcp_frame *frame = &queue->frames[i];
        const struct rte_mbuf *mbuf = queue->received[i];

        rte_prefetch0(rte_pktmbuf_mtod(mbuf, void *));
        *frame = (struct tcp_frame){part, 0, is_verified(mbuf)};
        /* A longer chain is cut short, and so is dropped as malformed. */
        for (; mbuf != NULL && frame->part_count < CHAIN_MAX;
             mbuf = mbuf->next, frame->part_count++)
            *part++ = slice_of(rte_pktmbuf_mtod(mbuf, void *), mbuf->data_len);
    }
    *frames = queue->frames;
    return queue->received_count;
}
