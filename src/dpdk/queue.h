/*
 * One queue pair of the port, with its TCP stack, listeners and streams. It belongs to one loop,
 * and only that loop's thread uses it, except where noted.
 */
#pragma once

#include "driver.h"
#include "millrace/base/packing.h"
#include "millrace/dpdk/dpdk.h"

struct dpdk_queue { // NOLINT(clang-analyzer-optin.performance.Padding): what others use is kept
                    // apart
    /* Other threads use these three. */
    struct mailbox inbox; /* frames that arrived on another queue */
    atomic_int_least64_t inbox_bytes;
    atomic_bool wants_report;

    _Alignas(64) struct dpdk *dpdk;
    int number;
    struct loop *loop;
    struct message entering; /* starts the polling, on the loop's own thread */
    struct poller poller;
    struct port_queue *port_queue;
    struct tcp_stack *stack;
    int64_t busy_ns; /* when a packet last came or went */
    int64_t housekeeping_ns;

    byte_vector *outgoing; /* frames for each other queue, kept until the burst ends */
    bool has_outgoing;
    int64_t handed_over;
    int64_t dropped_handing_over;
    struct tcp_counters warned; /* as of the last warning */
    int64_t warned_ns;

    struct network network;
    struct network *kernel;
    LIST_HEAD(, dpdk_listener) listeners;
    LIST_HEAD(, dpdk_stream) streams;
};

/* A loop's part of the region. The message makes that loop allocate its buffers from the pool. */
struct region_share {
    struct message entering;
    struct page_pool *pool;
};

struct dpdk {
    const struct dpdk_driver *driver;
    const struct dpdk_config *config;
    bool carries_connects;
    struct port *port;
    struct dpdk_queue *queues;
    int queue_count;
    struct slice region;
    VECTOR(struct region_share) shares;
};

/* queue.c */
void queue_start(struct dpdk_queue *queue, struct loop *caller);
/*
 * One round of input and output at shutdown. The loops have stopped, so any one thread may call it.
 */
void queue_linger(struct dpdk_queue *queue, int64_t now_ns);

/* handover.c */
/* `to` is a queue's number, or TCP_SHARED. The frame is sent by the next handover_flush. */
void handover_add(struct dpdk_queue *queue, const struct tcp_frame *frame, int to);
void handover_flush(struct dpdk_queue *queue);
/* Gives the stack the frames that other queues have handed over. Returns whether there were any. */
bool handover_take(struct dpdk_queue *queue);

/* network.c */
void network_install(struct dpdk_queue *queue);
void network_accept_waiting(struct dpdk_queue *queue);

/* stream.c */
struct stream *stream_wrap(struct dpdk_queue *queue, struct tcp_connection *connection);
/* The queue that a stream belongs to, or NULL for a kernel socket. */
struct dpdk_queue *stream_queue(struct stream *stream);
void stream_connect(struct dpdk_queue *queue, struct tcp_connection *connection,
                    struct stream_open *open);
/* Completes the stream's connect, receive or send, if it can now be completed. */
void stream_advance(struct dpdk_stream *stream);
/* Closes the streams that are left at shutdown: connects that had not completed. */
void streams_abandon(struct dpdk_queue *queue);

/* report.c */
void report_collect_counters(struct network *network, network_counters *counters);
void report_counters(struct dpdk_queue *queue);
void report_problems(struct dpdk_queue *queue, int64_t now_ns);
