/*
 * Streams over a device that DPDK drives. Each loop gets a lane: one of the port's queue pairs, and
 * a TCP stack. The lane becomes the loop's network, and passes on to the kernel's whatever is not
 * for the port's address.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/loop/loop.h"

struct dpdk;

/* A loop whose aligned buffers are to be sent without a copy, and how much they may take. */
struct dpdk_share {
    struct loop *loop;
    int64_t size_bytes;
};

/* A broker's, for each shard: its cache, with room for gaps and for what was evicted in flight...
 */
static inline int64_t dpdk_cache_share_bytes(const struct config *config)
{
    return config->cache_bytes / config->shard_count / 8 * 9 + 16 * MIB;
}

/* ...and what is read from disk for replies. */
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
    bool carries_connects; /* to the addresses that the port can reach */
};

/* Whether DPDK was built in, and its libraries are there. Until this, nothing of it is loaded. */
MUST_CHECK bool dpdk_load(struct error *error);
/* The memory that the pools of mbufs take, which for a PCI device is huge pages. */
int64_t dpdk_pool_bytes(const struct dpdk_config *config, int loop_count);

/* Once in a process. Returns NULL on failure. */
struct dpdk *dpdk_open(const struct dpdk_options *options, struct error *error);

/* Has every lane log its counters soon. Any thread may call it. */
void dpdk_report(struct dpdk *dpdk);

/* After the loops have been destroyed, and every buffer released. Gives peers a moment to finish.
 */
void dpdk_close(struct dpdk *dpdk);
