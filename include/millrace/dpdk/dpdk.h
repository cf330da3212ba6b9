/*
 * The DPDK backend of the network interface. Each loop gets one of the port's queue pairs and a TCP
 * stack of its own, which together become the loop's `struct network`. Listens and connects that
 * are not for the port are passed on to the kernel's network.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/loop/loop.h"

struct dpdk;

/*
 * A loop's share of the memory region that is registered with the device. The loop's aligned
 * buffers are allocated there, so that they can be sent without a copy.
 */
struct dpdk_share {
    struct loop *loop;
    int64_t size_bytes;
};

/*
 * A shard's share: its tail cache, plus room for fragmentation and for chunks that were evicted but
 * are still being sent.
 */
static inline int64_t dpdk_cache_share_bytes(const struct config *config)
{
    return config->cache_bytes / config->shard_count / 8 * 9 + 16 * MIB;
}

/* The share for the buffers into which one shard's replies are read from disk. */
static inline int64_t dpdk_reads_share_bytes(const struct config *config)
{
    return clamp(config->queued_max_reply_bytes / config->shard_count, 4 * MIB, 64 * MIB);
}

struct dpdk_options {
    const struct dpdk_config *config;
    struct loop *caller; /* the calling thread's; no other loop may be running yet */
    struct loop *const *loops;
    int loop_count;
    const struct dpdk_share *shares;
    size_t share_count;
    bool carries_connects; /* outgoing connections use the port, if it can reach the peer */
};

/* Loads the driver module and DPDK's libraries. It fails if this installation lacks either. */
MUST_CHECK bool dpdk_load(struct error *error);
/* The memory that the pools of mbufs take, which for a PCI device is huge pages. */
int64_t dpdk_pool_bytes(const struct dpdk_config *config, int loop_count);

/*
 * Starts the port, and attaches a queue pair to each loop. Call it once. Returns NULL on failure.
 */
struct dpdk *dpdk_open(const struct dpdk_options *options, struct error *error);

/* Has every queue log its counters soon. Any thread may call it. */
void dpdk_report(struct dpdk *dpdk);

/*
 * Call it after the loops have been destroyed and every buffer released. It blocks for up to half a
 * second, while peers acknowledge the last bytes.
 */
void dpdk_close(struct dpdk *dpdk);
