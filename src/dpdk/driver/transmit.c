/*
 * Turns packets into chains of mbufs. Bytes in the device's region are attached, and their buffer
 * is held until the driver frees the mbuf, which may be after TCP has seen them acknowledged.
 */
#include "port.h"

/* Below this, a copy costs less than another mbuf and descriptor. */
enum { ATTACHED_MIN_BYTES = 512 };

/*
 * Packets that the device has refused for this long, as when its link is down, are dropped. TCP
 * retransmits them.
 */
static const int64_t BLOCKED_MAX_NS = 250 * NS_PER_MS;

struct mbuf_chain {
    struct port_queue *queue;
    struct rte_mbuf *first;
    struct rte_mbuf *last;
};

static struct rte_mbuf *extend(struct mbuf_chain *chain)
{
    CHECK(chain->queue->spare_count > 0);

    struct rte_mbuf *mbuf = chain->queue->spares[--chain->queue->spare_count];

    if (chain->first == NULL) {
        chain->first = mbuf;
    } else {
        chain->last->next = mbuf;
        chain->first->nb_segs++;
    }
    return chain->last = mbuf;
}

static void copy(struct mbuf_chain *chain, struct slice bytes)
{
    while (bytes.size > 0) {
        struct rte_mbuf *mbuf = chain->last;

        if (mbuf == NULL || rte_pktmbuf_tailroom(mbuf) == 0)
            mbuf = extend(chain);

        size_t size = MIN(bytes.size, (size_t)rte_pktmbuf_tailroom(mbuf));

        memcpy(rte_pktmbuf_mtod_offset(mbuf, void *, mbuf->data_len), bytes.data, size);
        mbuf->data_len += size;
        chain->first->pkt_len += size;
        bytes = slice_skip(bytes, size);
    }
}

static void release_buffer(void *bytes, void *buffer)
{
    (void)bytes;
    buffer_release(buffer);
}

static void attach(struct mbuf_chain *chain, struct buffer *buffer, struct slice bytes)
{
    struct slice region = chain->queue->port->region;
    struct rte_mbuf *mbuf = extend(chain);
    struct rte_mbuf_ext_shared_info *hold = rte_mbuf_to_priv(mbuf);

    /* A real device faults outside the region. A virtual one would hide that bug, so check. */
    CHECK(bytes.data >= region.data && bytes.data + bytes.size <= region.data + region.size);
    *hold = (struct rte_mbuf_ext_shared_info){
        .free_cb = release_buffer, .fcb_opaque = buffer_hold(buffer), .refcnt = 1};
    rte_pktmbuf_attach_extbuf(mbuf, (void *)bytes.data, (uintptr_t)bytes.data, bytes.size, hold);
    mbuf->data_len = bytes.size;
    chain->first->pkt_len += bytes.size;
}

static void ask_for_offloads(const struct port *port, struct rte_mbuf *mbuf,
                             const struct tcp_packet *packet)
{
    struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(mbuf, void *, RTE_ETHER_HDR_LEN);

    mbuf->l2_len = RTE_ETHER_HDR_LEN;
    mbuf->l3_len = sizeof(struct rte_ipv4_hdr);
    mbuf->l4_len = packet->head.size - mbuf->l2_len - mbuf->l3_len;
    mbuf->tso_segsz = packet->segment_bytes;
    mbuf->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_TCP_CKSUM |
                      (packet->segment_bytes > 0 ? RTE_MBUF_F_TX_TCP_SEG : 0);
    /* virtio and vmxnet3 offload the TCP checksum, but not the IP one. */
    if (port->settings.txmode.offloads & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM)
        mbuf->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
    else
        ip->hdr_checksum = rte_ipv4_cksum(ip);
}

static struct rte_mbuf *build(struct port_queue *queue, const struct tcp_packet *packet)
{
    struct mbuf_chain chain = {.queue = queue};

    extend(&chain);
    copy(&chain, packet->head);
    for (const struct piece *part = packet->parts; part < packet->parts + packet->part_count;
         part++) {
        struct slice bytes = slice_of(part->buffer->data + part->position, part->size_bytes);

        if (part->buffer->pool != NULL && bytes.size >= ATTACHED_MIN_BYTES) {
            attach(&chain, part->buffer, bytes);
            queue->counters.bytes_attached += part->size_bytes;
        } else {
            copy(&chain, bytes);
            queue->counters.bytes_copied += part->size_bytes;
        }
    }
    if (packet->lacks_checksums)
        ask_for_offloads(queue->port, chain.first, packet);
    return chain.first;
}

static bool has_spares(struct port_queue *queue)
{
    if (queue->spare_count >= queue->port->longest_chain)
        return true;
    if (rte_pktmbuf_alloc_bulk(queue->send_pool, queue->spares + queue->spare_count, CHAIN_MAX) ==
        0) {
        queue->spare_count += CHAIN_MAX;
        return true;
    }
    queue->counters.pool_empty++;
    port_queue_reclaim(queue);
    return false;
}

static void drop(struct port_queue *queue, struct rte_mbuf **mbufs, unsigned count)
{
    rte_pktmbuf_free_bulk(mbufs, count);
    queue->counters.dropped_unsent += count;
}

static void gather(struct port_queue *queue, packet_source *source, struct tcp_stack *stack)
{
    struct tcp_packet packet;

    while (queue->unsent_count < BURST && has_spares(queue) && source(stack, &packet)) {
        struct rte_mbuf *mbuf = build(queue, &packet);

        /* This is where a driver puts in the partial checksum that its device starts from. */
        if (packet.lacks_checksums &&
            rte_eth_tx_prepare(queue->port_id, queue->number, &mbuf, 1) == 0)
            drop(queue, &mbuf, 1);
        else
            queue->unsent[queue->unsent_count++] = mbuf;
    }
}

static void note_blocked(struct port_queue *queue, int64_t now_ns)
{
    queue->counters.device_full += queue->blocked_ns == 0;
    queue->blocked_ns = queue->blocked_ns ?: now_ns;
    if (now_ns - queue->blocked_ns < BLOCKED_MAX_NS)
        return;
    drop(queue, queue->unsent, queue->unsent_count);
    queue->unsent_count = 0;
    queue->blocked_ns = 0;
}

size_t port_queue_transmit(struct port_queue *queue, packet_source *source, struct tcp_stack *stack,
                           int64_t now_ns)
{
    gather(queue, source, stack);
    if (queue->unsent_count == 0)
        return 0;

    uint16_t count =
        rte_eth_tx_burst(queue->port_id, queue->number, queue->unsent, queue->unsent_count);

    if (count == 0) {
        note_blocked(queue, now_ns);
        return 0;
    }
    queue->blocked_ns = 0;
    queue->unsent_count -= count;
    memmove(queue->unsent, queue->unsent + count, queue->unsent_count * sizeof(*queue->unsent));
    return count;
}

bool port_queue_has_unsent(const struct port_queue *queue)
{
    return queue->unsent_count > 0;
}

void port_queue_reclaim(struct port_queue *queue)
{
    rte_eth_tx_done_cleanup(queue->port_id, queue->number, 0);
}
