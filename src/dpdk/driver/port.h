/* The port as DPDK knows it. Each queue pair has its own two pools, which one thread uses. */
#pragma once

#include "dpdk/driver.h"

#include <rte_ethdev.h>

enum {
    BURST = 32,
    /* The longest chain of mbufs. Large receive offload (LRO) makes packets of up to 64 KiB. */
    CHAIN_MAX = 48,
    SPARES_MAX = 2 * CHAIN_MAX,
    RSS_KEY_MAX_BYTES = 64,
};

struct port_queue { // NOLINT(clang-analyzer-optin.performance.Padding): it starts a cache line
    _Alignas(64) const struct port *port;
    uint16_t port_id;
    uint16_t number;
    struct queue_counters counters;

    struct rte_mempool *receive_pool;
    struct rte_mbuf *received[BURST];
    uint16_t received_count;
    struct tcp_frame frames[BURST];
    struct slice parts[BURST * CHAIN_MAX];

    struct rte_mempool *send_pool;
    /* Allocated in advance, so that building a packet cannot fail halfway. */
    struct rte_mbuf *spares[SPARES_MAX];
    int spare_count;
    struct rte_mbuf *unsent[BURST];
    uint16_t unsent_count;
    int64_t blocked_ns; /* since when the device has taken nothing, or 0 */
};

struct port {
    uint16_t id;
    bool is_started;
    uint32_t address;
    struct rte_eth_dev_info info;
    struct rte_eth_conf settings;
    uint8_t rss_key[RSS_KEY_MAX_BYTES] __attribute__((aligned(4)));
    int longest_chain;   /* the most mbufs that one packet may need */
    struct slice region; /* empty unless the device may read it */
    int queue_count;
    struct port_queue queues[];
};

/* eal.c */
MUST_CHECK bool eal_start(const struct port_request *request, struct error *error);
/* Forgets what DPDK has logged so far, since drivers also log errors that they recover from. */
void eal_forget_errors(void);
/* Describes a failure, with what DPDK has logged of it. Returns false. */
bool eal_explain(struct error *error, int code, const char *what);

/* receive.c */
size_t port_queue_receive(struct port_queue *queue, const struct tcp_frame **frames);

/* transmit.c */
size_t port_queue_transmit(struct port_queue *queue, packet_source *source, struct tcp_stack *stack,
                           int64_t now_ns);
bool port_queue_has_unsent(const struct port_queue *queue);
void port_queue_reclaim(struct port_queue *queue);
