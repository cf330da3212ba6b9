/*
 * TCP over IPv4 over Ethernet, with ARP and ICMP, for the DPDK backend. It is a pure state machine:
 * frames, the user's calls and the time go in, and the user asks for packets to send and for
 * connections that have events. It does no I/O and never calls its user back.
 *
 * A stack belongs to one thread. Several stacks may share an address, and then each flow is owned
 * by exactly one of them. Addresses and ports are in the host's byte order. Failures are negative
 * errno values.
 */
#pragma once

#include "millrace/base/slice.h"
#include "millrace/io/stream.h"
#include "millrace/tcp/counters.h"

enum { TCP_MAC_BYTES = 6, TCP_SECRET_BYTES = 16, TCP_PARTS_MAX = 6 };

struct tcp_stack;
struct tcp_listener;
struct tcp_connection;

struct tcp_flow {
    uint32_t remote_address;
    uint16_t remote_port;
    uint16_t local_port;
};

/* The properties and offloads of the network device. */
struct tcp_device {
    uint8_t mac[TCP_MAC_BYTES];
    int mtu;
    int max_parts; /* the pieces of payload in one packet, from 1 to TCP_PARTS_MAX */
    bool fills_checksums;
    int max_tso_bytes; /* the largest payload for segmentation offload (TSO), or 0 */
};

struct tcp_options {
    struct tcp_device device;
    uint32_t address;
    uint32_t netmask;
    uint32_t gateway;             /* 0: none */
    int64_t receive_budget_bytes; /* for the unread bytes of all connections */
    /* For the unacknowledged bytes of all connections. Past it, each may still have 64 KiB. */
    int64_t send_budget_bytes;
    uint8_t secret[TCP_SECRET_BYTES]; /* keys sequence numbers, ports and SYN cookies */

    /*
     * `number` identifies this stack among those that share the address. `owner_of` gives the
     * number of the stack that owns a flow. If it is NULL, this stack owns them all.
     */
    int number;
    int (*owner_of)(const void *context, struct tcp_flow flow);
    const void *context;
};

/* Times are monotonic, and above zero. */
struct tcp_stack *tcp_create(const struct tcp_options *options, int64_t now_ns);
/* Every listener and connection must have been closed. */
void tcp_destroy(struct tcp_stack *stack);

const struct tcp_counters *tcp_counters(const struct tcp_stack *stack);

/*
 * In each turn, set the time, then pass in the frames that have arrived, and only then run the
 * timers. Otherwise a timer could fire although the acknowledgement that stops it has arrived.
 */
void tcp_set_time(struct tcp_stack *stack, int64_t now_ns);
void tcp_run_timers(struct tcp_stack *stack);
int64_t tcp_next_timer_ns(const struct tcp_stack *stack);

/*
 * A received Ethernet frame, with all its headers in the first part. The stack keeps no pointer to
 * it.
 */
struct tcp_frame {
    const struct slice *parts;
    size_t part_count;
    bool is_verified;    /* the device has verified its checksums */
    bool is_handed_over; /* it came from another stack, not from the device */
};

/*
 * What tcp_input returns. A value of zero or more is instead the number of the stack that owns the
 * flow, and the caller must hand the frame over to that stack.
 */
enum tcp_verdict {
    TCP_TAKEN = -1,
    TCP_NEEDS_ACK = -2, /* taken; call tcp_output before passing in more, for a prompt ACK */
    TCP_SHARED = -3,    /* taken, and every other stack needs a copy too, as with ARP */
};

int tcp_input(struct tcp_stack *stack, const struct tcp_frame *frame);

/* A frame to send. It is valid until the next call to the stack, unless you hold its buffers. */
struct tcp_packet {
    struct slice head;
    struct piece parts[TCP_PARTS_MAX];
    int part_count;
    /*
     * If set, the device must fill in the checksums, and `head` is exactly the Ethernet, IPv4 and
     * TCP headers.
     */
    bool lacks_checksums;
    int segment_bytes; /* the segment size for TSO, or 0 if the payload is one segment */
};

/*
 * Builds the next packet, or returns false if there is nothing to send. Packets are built only on
 * request, so a caller whose device is full simply does not ask.
 */
MUST_CHECK bool tcp_output(struct tcp_stack *stack, struct tcp_packet *packet);
bool tcp_may_have_output(const struct tcp_stack *stack);

/*
 * Returns the user pointer of the next connection that has opened, received, sent or ended since it
 * was last returned. Returns NULL if there is none.
 */
void *tcp_next_event(struct tcp_stack *stack);
bool tcp_has_events(const struct tcp_stack *stack);

/* The most bytes that one connection may have unacknowledged, and unread. -1 means the default. */
struct tcp_limits {
    int64_t send_bytes;
    int64_t receive_bytes;
};

/* Port 0 picks a free one. NULL if the port is taken. */
struct tcp_listener *tcp_listen(struct tcp_stack *stack, uint16_t port, struct tcp_limits limits);
uint16_t tcp_listener_port(const struct tcp_listener *listener);
/* NULL if none is waiting. */
struct tcp_connection *tcp_accept(struct tcp_listener *listener);
/* Resets the connections that have not been accepted, and frees the listener. */
void tcp_stop_listening(struct tcp_listener *listener);

bool tcp_can_reach(const struct tcp_stack *stack, uint32_t address);
/*
 * Starts to connect. Within a few seconds the connection opens or fails, and either is an event.
 * The caller must close it in both cases.
 */
struct tcp_connection *tcp_connect(struct tcp_stack *stack, uint32_t address, uint16_t port);

/* Sets what tcp_next_event returns for the connection, which reports no events until then. */
void tcp_set_user(struct tcp_connection *connection, void *user);

struct tcp_status {
    struct tcp_flow flow;
    int failure;
    bool is_opening;
    bool has_input;       /* tcp_read would give something */
    bool input_has_ended; /* the peer's FIN has come, and all before it has been read */
    int64_t unsent_bytes;
};

struct tcp_status tcp_status(const struct tcp_connection *connection);

/*
 * Queues a piece, and holds its buffer until the peer acknowledges it. It does nothing once the
 * output has ended or the connection has failed.
 */
void tcp_send(struct tcp_connection *connection, struct piece piece);

/* Reads up to 16 KiB. The bytes stay valid until the next tcp_input or tcp_run_timers. */
struct slice tcp_read(struct tcp_connection *connection);
/*
 * The other way to read, which saves a copy: the stack puts bytes straight into the caller's memory
 * as they arrive. tcp_end_fill takes that memory back, and returns how many bytes are in it.
 */
void tcp_fill(struct tcp_connection *connection, uint8_t *into, size_t capacity);
size_t tcp_filled_bytes(const struct tcp_connection *connection);
size_t tcp_end_fill(struct tcp_connection *connection);

/* Discards the bytes that have never been sent, and sends a FIN after the rest. Input continues. */
void tcp_end_output(struct tcp_connection *connection);
/*
 * Ends the output and gives up the connection, which the stack frees when it is over. If input is
 * unread, or more arrives, the peer is sent a reset.
 */
void tcp_close(struct tcp_connection *connection);

/* Whether some closed connection is still waiting for the peer to acknowledge its FIN. */
bool tcp_is_lingering(const struct tcp_stack *stack);
/* Ends every connection that the user has closed, and resets the peers that are still awaited. */
void tcp_stop_lingering(struct tcp_stack *stack);
