/*
 * The interface to the driver: a shared object that holds all the code that calls DPDK. It is
 * loaded on demand, so a broker that does not use DPDK needs none of its libraries.
 */
#pragma once

#include "millrace/base/logger.h"
#include "millrace/config/dpdk_config.h"
#include "millrace/tcp/tcp.h"

#define DRIVER_FILE "millrace-dpdk.so"
#define DRIVER_SYMBOL "millrace_dpdk_driver"

enum {
    /* The mbufs in each pool. That is more than a ring, a burst and the pool's cache can hold. */
    POOL_MBUFS = 4095,
    MBUF_MIN_ROOM_BYTES = 2048,
    MBUF_OVERHEAD_BYTES = 512,
    FRAME_OVERHEAD_BYTES = 26, /* Ethernet's header, two VLAN tags and its checksum */
    EAL_OWN_BYTES = 64 * MIB,
};

static inline int64_t mbuf_room_bytes(const struct dpdk_config *config)
{
    /* Intel's devices take buffer sizes in whole KiB. */
    return MAX(roundup(config->mtu + FRAME_OVERHEAD_BYTES, KIB), MBUF_MIN_ROOM_BYTES);
}

struct port;
struct port_queue;

struct port_request {
    const struct dpdk_config *config;
    int queue_count;
    int64_t pool_bytes;
    struct slice region;        /* the memory that buffers are sent from, not yet touched */
    struct logger_setup logger; /* the module has a logger of its own */
};

/* What the device turned out to support. */
struct port_facts {
    struct tcp_device device;
    bool sends_by_reference; /* it can read the region, so buffers there are not copied */
};

/* The last three are the whole port's, and are given with the first queue's. */
#define QUEUE_COUNTERS(X) \
    X(bytes_attached)     \
    X(bytes_copied)       \
    X(device_full)        \
    X(pool_empty)         \
    X(dropped_unsent)     \
    X(mbufs_sending)      \
    X(device_missed)      \
    X(device_errors)      \
    X(device_no_mbuf)

struct queue_counters {
#define FIELD(name) int64_t name;
    QUEUE_COUNTERS(FIELD)
#undef FIELD
};

typedef bool packet_source(struct tcp_stack *stack, struct tcp_packet *packet);

struct dpdk_driver {
    const char *version;

    /* Starts the EAL and the port, and logs the offloads in use. Returns NULL on failure. */
    struct port *(*open)(const struct port_request *request, struct port_facts *facts,
                         struct error *error);
    /* Returns the number of mbufs that were never returned to their pools. */
    int64_t (*close)(struct port *port);
    struct port_queue *(*queue)(struct port *port, int number);
    /* The queue that RSS chooses for a flow. Any thread may call it. */
    int (*owner_of)(const void *port, struct tcp_flow flow);

    /* The rest are only for the thread that owns the queue, which must call `enter` first. */
    void (*enter)(void);
    /* Receives one burst. The frames are valid until the next call. */
    size_t (*receive)(struct port_queue *queue, const struct tcp_frame **frames);
    /* Sends one burst of packets from `source`. Returns how many the device accepted. */
    size_t (*transmit)(struct port_queue *queue, packet_source *source, struct tcp_stack *stack,
                       int64_t now_ns);
    bool (*has_unsent)(const struct port_queue *queue);
    /*
     * Frees the mbufs that the device has sent. A busy queue does that as it transmits, but an idle
     * one would hold their buffers indefinitely.
     */
    void (*reclaim)(struct port_queue *queue);
    struct queue_counters (*counters)(const struct port_queue *queue);
};
