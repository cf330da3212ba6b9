/*
 * TCP over IPv4 over Ethernet, with ARP and ICMP, as a pure state machine: frames, calls and the
 * time go in, and packets and news come out when they are asked for. It never calls its user.
 *
 * A stack belongs to one thread. Several may share an address, and then each flow has one owner.
 * Addresses and ports are in the host's byte order. Failures are negative errno values.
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

/* What the device can do with a packet. */
struct tcp_device {
    uint8_t mac[TCP_MAC_BYTES];
    int mtu;
    int max_parts; /* from 1 to TCP_PARTS_MAX */
    bool fills_checksums;
    int max_cut_bytes; /* the largest payload that it cuts into segments, or 0 */
};

struct tcp_options {
    struct tcp_device device;
    uint32_t address;
    uint32_t netmask;
    uint32_t gateway;             /* 0: none */
    int64_t receive_budget_bytes; /* for what has arrived and not been read, in all */
    int64_t send_budget_bytes;    /* for what is unacknowledged; past it, each may have 64 KiB */
    uint8_t secret[TCP_SECRET_BYTES];

    /* Which of the stacks on this address this one is, and which owns a flow (NULL: this one). */
    int number;
    int (*owner_of)(const void *context, struct tcp_flow flow);
    const void *context;
};

/* Times are monotonic, and above zero. */
struct tcp_stack *tcp_create(const struct tcp_options *options, int64_t now_ns);
/* Every listener and connection must have been closed. */
void tcp_destroy(struct tcp_stack *stack);

const struct tcp_counters *tcp_counters(const struct tcp_stack *stack);

/* Set the time, give it what has arrived, and only then run the timers that this may have met. */
void tcp_set_time(struct tcp_stack *stack, int64_t now_ns);
void tcp_run_timers(struct tcp_stack *stack);
int64_t tcp_next_timer_ns(const struct tcp_stack *stack);

/* An Ethernet frame, with all its headers in the first part. It is not kept. */
struct tcp_frame {
    const struct slice *parts;
    size_t part_count;
    bool is_verified;    /* the device found its checksums right */
    bool is_handed_over; /* by another stack */
};

/* Zero and above name the stack that the frame must be handed to. */
enum tcp_verdict {
    TCP_TAKEN = -1,
    TCP_URGENT = -2, /* taken, and its answer should go before more is given */
    TCP_SHARED = -3, /* taken, and every other stack needs it too */
};

int tcp_input(struct tcp_stack *stack, const struct tcp_frame *frame);

/* A frame to send. It is valid until the next call to the stack; hold a buffer to keep it. */
struct tcp_packet {
    struct slice head;
    struct piece parts[TCP_PARTS_MAX];
    int part_count;
    bool lacks_checksums; /* then the head is the Ethernet, IPv4 and TCP headers, and no more */
    int segment_bytes;    /* the device must cut the payload to this size, unless it is 0 */
};

/* False if there is nothing to send. Not asking is safe, and is how a full device pushes back. */
MUST_CHECK bool tcp_output(struct tcp_stack *stack, struct tcp_packet *packet);
bool tcp_may_have_output(const struct tcp_stack *stack);

/* The user's pointer of a connection that has opened, received, sent or ended. NULL if none has. */
void *tcp_next_news(struct tcp_stack *stack);
bool tcp_has_news(const struct tcp_stack *stack);

/* The most that a connection may have unacknowledged, and unread. -1 is the default. */
struct tcp_limits {
    int64_t send_bytes;
    int64_t receive_bytes;
};

/* Port 0 picks a free one. NULL if the port is taken. */
struct tcp_listener *tcp_listen(struct tcp_stack *stack, uint16_t port, struct tcp_limits limits);
uint16_t tcp_listener_port(const struct tcp_listener *listener);
/* NULL if none is waiting. */
struct tcp_connection *tcp_accept(struct tcp_listener *listener);
/* Resets the connections that were not accepted, and frees it. */
void tcp_stop_listening(struct tcp_listener *listener);

bool tcp_can_reach(const struct tcp_stack *stack, uint32_t address);
/* It opens or fails within a few seconds, and either is news. Close it in both cases. */
struct tcp_connection *tcp_connect(struct tcp_stack *stack, uint32_t address, uint16_t port);

/* A connection has no news until it has a user. */
void tcp_set_user(struct tcp_connection *connection, void *user);

struct tcp_status {
    struct tcp_flow flow;
    int failure;
    bool is_opening;
    bool has_input;       /* tcp_read would give something */
    bool input_has_ended; /* and everything has been read */
    int64_t unsent_bytes;
};

struct tcp_status tcp_status(const struct tcp_connection *connection);

/* Holds the piece's buffer until it is acknowledged. Nothing is taken after an end or a failure. */
void tcp_send(struct tcp_connection *connection, struct piece piece);

/* Takes up to 16 KiB, which stay valid until the stack is next given a frame or runs timers. */
struct slice tcp_read(struct tcp_connection *connection);
/* Instead, has bytes put here as they arrive, which saves a copy. Ending that gives their count. */
void tcp_fill(struct tcp_connection *connection, uint8_t *into, size_t capacity);
size_t tcp_filled_bytes(const struct tcp_connection *connection);
size_t tcp_end_fill(struct tcp_connection *connection);

/* Forgets what has never been sent, and ends the output after the rest. Input goes on. */
void tcp_end_output(struct tcp_connection *connection);
/* That, and gives the connection up. If input is unread, or more arrives, the peer is reset. */
void tcp_close(struct tcp_connection *connection);

/* Whether a peer has yet to acknowledge the end of a closed connection. */
bool tcp_is_lingering(const struct tcp_stack *stack);
/* Resets those peers. */
void tcp_stop_lingering(struct tcp_stack *stack);
