/* One loop's part of the port. Only that loop's thread uses it, except where noted. */
#pragma once

#include "driver.h"
#include "millrace/base/packing.h"
#include "millrace/dpdk/dpdk.h"

struct lane { // NOLINT(clang-analyzer-optin.performance.Padding): what others use is kept apart
    /* Other threads use these three. */
    struct mailbox inbox; /* of frames that came on another queue */
    atomic_int_least64_t inbox_bytes;
    atomic_bool wants_report;

    _Alignas(64) struct dpdk *dpdk;
    int number;
    struct loop *loop;
    struct message entering;
    struct poller poller;
    struct port_queue *queue;
    struct tcp_stack *stack;
    int64_t busy_ns; /* when a packet last came or went */
    int64_t review_ns;

    byte_vector *outgoing; /* frames for each other lane, until the burst ends */
    bool has_outgoing;
    int64_t handed_over;
    int64_t dropped_handing_over;
    struct tcp_counters warned; /* as of the last warning */
    int64_t warned_ns;

    struct network network;
    struct network *kernel;
    LIST_HEAD(, lane_listener) listeners;
    LIST_HEAD(, lane_stream) streams;
};

struct share {
    struct message entering;
    struct page_pool *pool;
};

struct dpdk {
    const struct driver *driver;
    const struct dpdk_config *config;
    bool carries_connects;
    struct port *port;
    struct lane *lanes;
    int lane_count;
    struct slice region;
    VECTOR(struct share) shares;
};

/* lane.c */
void lane_start(struct lane *lane, struct loop *caller);
/* One round of input and output, with no streams left, and from any one thread. */
void lane_linger(struct lane *lane, int64_t now_ns);

/* handover.c */
/* `to` is a lane, or TCP_SHARED. The frame goes with the next handover_flush. */
void handover_add(struct lane *lane, const struct tcp_frame *frame, int to);
void handover_flush(struct lane *lane);
/* Gives the stack what other lanes have sent. Returns whether there was any. */
bool handover_take(struct lane *lane);

/* network.c */
void network_install(struct lane *lane);
void network_accept_waiting(struct lane *lane);

/* stream.c */
struct stream *stream_wrap(struct lane *lane, struct tcp_connection *connection);
/* NULL for one of the kernel's. */
struct lane *stream_lane(struct stream *stream);
void stream_connect(struct lane *lane, struct tcp_connection *connection, struct stream_open *open);
/* Completes whatever can be completed. */
void stream_advance(struct lane_stream *stream);
/* Closes the connects that nobody waited for. */
void streams_abandon(struct lane *lane);

/* report.c */
void lane_count(struct network *network, network_counters *counters);
void report_counters(struct lane *lane);
void report_trouble(struct lane *lane, int64_t now_ns);
