/* Finds the device, chooses its offloads and RSS, and starts and stops the port. */
#include "port.h"

#include "millrace/base/logger.h"

#include <linux/mempolicy.h>
#include <rte_dev.h>
#include <rte_thash.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    RECEIVE_RING = 2048,
    SEND_RING = 1024,
    POOL_CACHE = 256,
    TSO_MAX_BYTES = 64000, /* leaves the headers room in an IP packet */
    RSS_KEY_BYTES = 40,
    RSS_TABLE_ENTRIES = 128,
    LINK_ATTEMPTS = 500,
    LINK_PAUSE_US = 20000,
};

#define SEND_CHECKSUMS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM)
#define LRO_OFFLOADS (RTE_ETH_RX_OFFLOAD_TCP_LRO | RTE_ETH_RX_OFFLOAD_SCATTER)

static bool has_all(uint64_t flags, uint64_t wanted)
{
    return (flags & wanted) == wanted;
}

static bool find_device(struct port *port, const struct dpdk_config *config, struct error *error)
{
    int result = rte_eth_dev_get_port_by_name(config->name, &port->id)
                     ?: rte_eth_dev_info_get(port->id, &port->info);
    int queues = MIN(port->info.max_rx_queues, port->info.max_tx_queues);

    if (result != 0)
        return eal_explain(error, result, "find a DPDK driver that takes the device");
    if (queues < port->queue_count)
        return error_set(error,
                         "it has %d queue pair%s, and each of the %d shards needs one. Set "
                         "shard.count=%d, or give it more, as with net_af_packet's qpairs= and "
                         "net_af_xdp's queue_count=",
                         queues, queues == 1 ? "" : "s", port->queue_count, queues);
    return true;
}

static void choose_offloads(struct port *port)
{
    uint64_t can_send = port->info.tx_offload_capa, can_receive = port->info.rx_offload_capa;
    uint64_t *sending = &port->settings.txmode.offloads,
             *receiving = &port->settings.rxmode.offloads;

    if (can_send & RTE_ETH_TX_OFFLOAD_TCP_CKSUM)
        *sending |= can_send & (SEND_CHECKSUMS | (*sending != 0 ? RTE_ETH_TX_OFFLOAD_TCP_TSO : 0));
    *receiving = can_receive & (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_TCP_CKSUM);
    if (has_all(can_receive, LRO_OFFLOADS | RTE_ETH_RX_OFFLOAD_TCP_CKSUM)) {
        *receiving |= LRO_OFFLOADS;
        port->settings.rxmode.max_lro_pkt_size =
            MIN(port->info.max_lro_pkt_size, (uint32_t)UINT16_MAX);
    }
}

static void choose_rss(struct port *port)
{
    if (port->queue_count == 1 || port->info.hash_key_size > RSS_KEY_MAX_BYTES ||
        !(port->info.flow_type_rss_offloads & RTE_ETH_RSS_NONFRAG_IPV4_TCP))
        return;
    port->settings.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    port->settings.rx_adv_conf.rss_conf =
        (struct rte_eth_rss_conf){.rss_key = port->rss_key,
                                  .rss_key_len = port->info.hash_key_size ?: RSS_KEY_BYTES,
                                  .rss_hf = port->info.flow_type_rss_offloads &
                                            (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_TCP)};
}

static int owner_of(const void *argument, struct tcp_flow flow)
{
    const struct port *port = argument;
    uint32_t tuple[] = {flow.remote_address, port->address,
                        (uint32_t)flow.remote_port << 16 | flow.local_port};

    if (port->queue_count == 1)
        return 0;
    return (int)(rte_softrss(tuple, COUNT_OF(tuple), port->rss_key) %
                 (port->info.reta_size ?: RSS_TABLE_ENTRIES) % port->queue_count);
}

/*
 * Makes the redirection table match owner_of. If the device refuses, nothing breaks: frames that
 * arrive on the wrong queue are handed over.
 */
static void set_rss_table(const struct port *port)
{
    int size = port->info.reta_size;
    struct rte_eth_rss_reta_entry64 *groups =
        NEW_ARRAY(struct rte_eth_rss_reta_entry64, howmany(size, RTE_ETH_RETA_GROUP_SIZE));

    for (int i = 0; i < size; i++) {
        groups[i / RTE_ETH_RETA_GROUP_SIZE].mask = UINT64_MAX;
        groups[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE] =
            i % port->queue_count;
    }
    if (size > 0 && port->settings.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS)
        rte_eth_dev_rss_reta_update(port->id, groups, size);
    free(groups);
}

static bool configure(struct port *port, const struct dpdk_config *config, struct error *error)
{
    port->settings.rxmode.mtu = config->mtu;
    port->settings.txmode.offloads = port->info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    /*
     * A key that repeats every two bytes makes RSS symmetric. So where a link joins queue to queue,
     * both ends choose the same one for a flow.
     */
    for (int i = 0; i < RSS_KEY_MAX_BYTES; i++)
        port->rss_key[i] = i % 2 == 0 ? 0x6d : 0x5a;
    /* net_tap emulates its offloads in software, and corrupts odd lengths and full segments. */
    if (strcmp(port->info.driver_name, "net_tap") != 0) {
        choose_rss(port);
        if (config->offloads)
            choose_offloads(port);
    }

    int result =
        rte_eth_dev_configure(port->id, port->queue_count, port->queue_count, &port->settings);

    if (result != 0 &&
        config->mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN > port->info.max_rx_pktlen)
        return error_set(error, "its largest frame is %u bytes; lower dpdk.mtu",
                         port->info.max_rx_pktlen);
    return result == 0 || eal_explain(error, result, "configure the device");
}

static struct rte_mempool *create_pool(const struct port_queue *queue, const char *role,
                                       const struct dpdk_config *config, uint16_t private_bytes)
{
    struct rte_pktmbuf_pool_private layout = {
        .mbuf_data_room_size = RTE_PKTMBUF_HEADROOM + mbuf_room_bytes(config),
        .mbuf_priv_size = RTE_ALIGN(private_bytes, RTE_MBUF_PRIV_ALIGN)};
    /* Without huge pages no device does DMA, and an mbuf may span pages. */
    unsigned flags = rte_eal_has_hugepages() ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG;
    char name[RTE_MEMPOOL_NAMESIZE];

    snprintf(name, sizeof(name), "%.4s-%hu", role, queue->number);
    return rte_mempool_create(name, POOL_MBUFS,
                              sizeof(struct rte_mbuf) + layout.mbuf_priv_size +
                                  layout.mbuf_data_room_size,
                              POOL_CACHE, sizeof(layout), rte_pktmbuf_pool_init, &layout,
                              rte_pktmbuf_init, NULL, rte_eth_dev_socket_id(queue->port_id), flags);
}

static bool open_queue(struct port *port, uint16_t number, const struct dpdk_config *config,
                       struct error *error)
{
    struct port_queue *queue = &port->queues[number];
    uint16_t receive_ring = RECEIVE_RING, send_ring = SEND_RING;
    int node = rte_eth_dev_socket_id(port->id);

    queue->port = port;
    queue->port_id = port->id;
    queue->number = number;
    queue->receive_pool = create_pool(queue, "in", config, 0);
    queue->send_pool = create_pool(queue, "out", config, sizeof(struct rte_mbuf_ext_shared_info));
    if (queue->receive_pool == NULL || queue->send_pool == NULL)
        return eal_explain(error, rte_errno, "allocate mbufs on the device's NUMA node");

    int result = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &receive_ring, &send_ring);

    if (result == 0)
        result =
            rte_eth_rx_queue_setup(port->id, number, receive_ring, node, NULL, queue->receive_pool);
    if (result == 0)
        result = rte_eth_tx_queue_setup(port->id, number, send_ring, node, NULL);
    return result == 0 || eal_explain(error, result, "set up a queue pair");
}

/*
 * Registers the region for DMA. A device can read ordinary pages by their virtual addresses only
 * behind an IOMMU, and needs multi-segment mbufs to attach them. Otherwise this succeeds without
 * registering anything, and bytes are copied.
 */
static bool register_region(struct port *port, const struct port_request *request,
                            struct error *error)
{
    struct slice region = request->region;
    void *start = (void *)region.data;
    int node = rte_eth_dev_socket_id(port->id);
    unsigned long nodes = node >= 0 && node < LONG_BIT - 1 ? 1UL << node : 0;

    if (rte_eal_iova_mode() != RTE_IOVA_VA ||
        !(port->settings.txmode.offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS))
        return true;
    if (nodes != 0)
        syscall(SYS_mbind, start, region.size, MPOL_PREFERRED, &nodes, LONG_BIT, 0);
    if (rte_extmem_register(start, region.size, NULL, 0, RTE_PGSIZE_2M) != 0)
        return eal_explain(error, rte_errno, "register the cache with DPDK");
    if (rte_dev_dma_map(port->info.device, start, (uintptr_t)start, region.size) != 0) {
        eal_explain(error, rte_errno,
                    "let the device read the cache, which must fit in `ulimit -l`");
        rte_extmem_unregister(start, region.size);
        return false;
    }
    CHECK(rte_mem_virt2memseg_list(start) != NULL);
    port->region = region;
    return true;
}

/*
 * Derives TCP's limits from the longest chain of mbufs that the device accepts. A packet needs one
 * mbuf for its headers, one for each part, and one for each mbuf's worth of copied bytes.
 */
static struct tcp_device describe(struct port *port, const struct dpdk_config *config)
{
    const struct rte_eth_desc_lim *limits = &port->info.tx_desc_lim;
    uint64_t offloads = port->settings.txmode.offloads;
    int longest = MIN(limits->nb_seg_max ?: CHAIN_MAX, CHAIN_MAX);
    int parts = (int)clamp(MIN(limits->nb_mtu_seg_max ?: longest, longest) - 2, 1, TCP_PARTS_MAX);
    int64_t tso_bytes = clamp((longest - 1 - parts) * mbuf_room_bytes(config), 0, TSO_MAX_BYTES);
    struct tcp_device device = {
        .mtu = (int)config->mtu,
        .max_parts = parts,
        .fills_checksums = offloads & RTE_ETH_TX_OFFLOAD_TCP_CKSUM,
        .max_tso_bytes = offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO ? (int)tso_bytes : 0,
    };

    port->longest_chain = device.max_tso_bytes > 0 ? longest : 1 + parts;
    struct rte_ether_addr mac;

    rte_eth_macaddr_get(port->id, &mac);
    memcpy(device.mac, mac.addr_bytes, TCP_MAC_BYTES);
    return device;
}

static void await_link(const struct port *port, const struct dpdk_config *config)
{
    struct rte_eth_link link = {0};

    /* A virtual device's link is up at once, or only when its peer starts, so do not wait. */
    if (!config->uses_pci)
        return;
    for (int attempt = 0; attempt < LINK_ATTEMPTS; attempt++, usleep(LINK_PAUSE_US))
        if (rte_eth_link_get_nowait(port->id, &link) != 0 || link.link_status == RTE_ETH_LINK_UP)
            return;
    logger_warn("the link of %s is down; check its cable and its switch port", config->name);
}

static void log_facts(const struct port *port, const struct dpdk_config *config,
                      const struct port_facts *facts)
{
    const uint8_t *mac = facts->device.mac;
    uint64_t receiving = port->settings.rxmode.offloads;

#define DONE_BY(is_offloaded) ((is_offloaded) ? "device" : "software")
    logger_info("DPDK drives %s (%s, " RTE_ETHER_ADDR_PRT_FMT ") with %d queue pair%s, MTU %d. "
                "Spreading: %s; checksums in: %s, out: %s; segmentation: %s; coalescing: %s; "
                "records are %s",
                config->name, port->info.driver_name, mac[0], mac[1], mac[2], mac[3], mac[4],
                mac[5], port->queue_count, port->queue_count == 1 ? "" : "s", facts->device.mtu,
                DONE_BY(port->settings.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS),
                DONE_BY(receiving & RTE_ETH_RX_OFFLOAD_TCP_CKSUM),
                DONE_BY(facts->device.fills_checksums), DONE_BY(facts->device.max_tso_bytes > 0),
                DONE_BY(receiving & RTE_ETH_RX_OFFLOAD_TCP_LRO),
                facts->sends_by_reference ? "sent by reference" : "copied to be sent");
}

static bool start(struct port *port, const struct port_request *request, struct error *error)
{
    eal_forget_errors();

    bool ok = configure(port, request->config, error);

    for (int i = 0; i < port->queue_count; i++)
        ok = ok && open_queue(port, i, request->config, error);
    if (!ok || !register_region(port, request, error))
        return false;

    int result = rte_eth_dev_start(port->id);

    if (result != 0)
        return eal_explain(error, result, "start the device");
    set_rss_table(port);
    await_link(port, request->config);
    return true;
}

static int64_t free_pool(struct rte_mempool *pool)
{
    int64_t missing = pool != NULL ? rte_mempool_in_use_count(pool) : 0;

    rte_mempool_free(pool);
    return missing;
}

static int64_t close_port(struct port *port)
{
    void *region = (void *)port->region.data;
    int64_t missing = 0;

    if (port->info.dev_flags != NULL && rte_eth_dev_is_valid_port(port->id)) {
        if (port->is_started)
            rte_eth_dev_stop(port->id);
        if (region != NULL) {
            rte_dev_dma_unmap(port->info.device, region, (uintptr_t)region, port->region.size);
            rte_extmem_unregister(region, port->region.size);
        }
        rte_eth_dev_close(port->id);
    }
    for (struct port_queue *queue = port->queues; queue < port->queues + port->queue_count;
         queue++) {
        rte_pktmbuf_free_bulk(queue->received, queue->received_count);
        rte_pktmbuf_free_bulk(queue->unsent, queue->unsent_count);
        rte_pktmbuf_free_bulk(queue->spares, queue->spare_count);
        missing += free_pool(queue->receive_pool) + free_pool(queue->send_pool);
    }
    free(port);
    rte_eal_cleanup();
    return missing;
}

static struct port *open_port(const struct port_request *request, struct port_facts *facts,
                              struct error *error)
{
    if (!eal_start(request, error))
        return NULL;

    size_t size = sizeof(struct port) + request->queue_count * sizeof(struct port_queue);
    struct port *port = memset(memory_aligned(_Alignof(struct port), size), 0, size);

    port->address = request->config->address;
    port->queue_count = request->queue_count;
    port->is_started = find_device(port, request->config, error) && start(port, request, error);
    if (!port->is_started) {
        close_port(port);
        return NULL;
    }
    *facts = (struct port_facts){.device = describe(port, request->config),
                                 .sends_by_reference = port->region.size > 0};
    log_facts(port, request->config, facts);
    return port;
}

static struct port_queue *queue_of(struct port *port, int number)
{
    return &port->queues[number];
}

/*
 * Registering gives the thread an lcore id, and so a cache in each pool. Past DPDK's limit on
 * lcores it fails, and the thread works without the caches.
 */
static void enter(void)
{
    if (rte_lcore_id() == LCORE_ID_ANY)
        rte_thread_register();
}

static struct queue_counters count(const struct port_queue *queue)
{
    struct queue_counters counters = queue->counters;
    struct rte_eth_stats device;

    counters.mbufs_sending = rte_mempool_in_use_count(queue->send_pool) - queue->spare_count;
    if (queue->number == 0 && rte_eth_stats_get(queue->port_id, &device) == 0) {
        counters.device_missed = (int64_t)device.imissed;
        counters.device_errors = (int64_t)(device.ierrors + device.oerrors);
        counters.device_no_mbuf = (int64_t)device.rx_nombuf;
    }
    return counters;
}

__attribute__((visibility("default"))) const struct dpdk_driver millrace_dpdk_driver = {
    .version = MILLRACE_VERSION,
    .open = open_port,
    .close = close_port,
    .queue = queue_of,
    .owner_of = owner_of,
    .enter = enter,
    .receive = port_queue_receive,
    .transmit = port_queue_transmit,
    .has_unsent = port_queue_has_unsent,
    .reclaim = port_queue_reclaim,
    .counters = count,
};
