/* The headers on the wire: Ethernet and IPv4 (ip.c), and TCP (segment.c). */
#pragma once

#include "inet_sum.h"
#include "millrace/base/bytes.h"
#include "millrace/tcp/tcp.h"

enum {
    /* X_BYTES is a header's size without options, and X_AT_FIELD is the offset of a field in it. */
    ETHERNET_BYTES = 14,
    ETHERNET_MIN_FRAME_BYTES = 60,
    ETHERNET_AT_SOURCE = 6,
    ETHERNET_AT_TYPE = 12,
    TYPE_IPV4 = 0x0800,
    TYPE_ARP = 0x0806,

    IP_BYTES = 20,
    IP_AT_LENGTH = 2,
    IP_AT_FRAGMENT = 6,
    IP_AT_TTL = 8,
    IP_AT_PROTOCOL = 9,
    IP_AT_CHECKSUM = 10,
    IP_AT_SOURCE = 12,
    IP_AT_DESTINATION = 16,

    TCP_HEADER_BYTES = 20,
    SEGMENT_OPTIONS_MAX_BYTES = 40,
    TIMESTAMPS_BYTES = 12, /* with their padding */
    HEADERS_MAX_BYTES = ETHERNET_BYTES + IP_BYTES + TCP_HEADER_BYTES + SEGMENT_OPTIONS_MAX_BYTES,
    SACKS_MAX = 4,
    SCALE_MAX = 14,
};

enum segment_flag { FIN = 0x01, SYN = 0x02, RST = 0x04, PSH = 0x08, ACK = 0x10 };

static inline uint16_t load_u16(const uint8_t *from)
{
    return (uint16_t)load_i16(from);
}

static inline uint32_t load_u32(const uint8_t *from)
{
    return (uint32_t)load_i32(from);
}

/* A range of bytes in a frame, which may span several of its parts. */
struct payload {
    const struct slice *parts;
    size_t skipped_bytes;
    size_t size_bytes;
};

static inline struct payload payload_skip(struct payload payload, size_t size)
{
    return (struct payload){payload.parts, payload.skipped_bytes + size, payload.size_bytes - size};
}

/* Removes and returns the first contiguous run of the payload, up to `limit` bytes. */
static inline struct slice payload_take(struct payload *payload, size_t limit)
{
    for (; payload->skipped_bytes >= payload->parts->size; payload->parts++)
        payload->skipped_bytes -= payload->parts->size;

    struct slice run = slice_skip(*payload->parts, payload->skipped_bytes);

    run.size = MIN(run.size, MIN(limit, payload->size_bytes));
    *payload = payload_skip(*payload, run.size);
    return run;
}

/* Removes `size` bytes from the start of the payload, and copies them to `out`. */
static inline void payload_copy(struct payload *payload, uint8_t *out, size_t size)
{
    for (const uint8_t *end = out + size; out < end;) {
        struct slice run = payload_take(payload, end - out);

        out = mempcpy(out, run.data, run.size);
    }
}

/* An IPv4 packet for this host. */
struct datagram {
    const struct tcp_frame *frame;
    const uint8_t *source_mac;
    uint32_t source;
    uint8_t protocol;
    struct payload payload;
    struct slice front; /* as much of the payload as is in the frame's first part */
};

/* The options that only a SYN carries. */
struct syn_options {
    int mss;
    int scale; /* -1: none */
    bool has_sack;
};

/* A TCP header in the host's byte order, for a segment that has arrived or is to be sent. */
struct tcp_segment {
    struct tcp_flow flow;
    uint32_t sequence;
    uint32_t acknowledgement;
    uint8_t flags;
    uint16_t window;
    struct syn_options syn_options;
    bool has_timestamps;
    uint32_t timestamp;
    uint32_t echo;
    int sack_count;
    struct {
        uint32_t start, end;
    } sacks[SACKS_MAX];

    /* These are set only in a segment that has arrived. */
    const uint8_t *source_mac;
    struct payload payload;
};

/* ip.c */
void ethernet_write(const struct tcp_stack *stack, uint8_t *out, const uint8_t *mac, int type);
/* Writes the Ethernet and IPv4 headers. Without `with_checksum`, that field is left at 0. */
void ip_write(const struct tcp_stack *stack, uint8_t *out, const uint8_t *mac, uint32_t address,
              uint8_t protocol, size_t payload_bytes, bool with_checksum);
/* Returns false, and counts the drop, if the frame is not a valid IPv4 packet for this host. */
MUST_CHECK bool ip_read(struct tcp_stack *stack, const struct tcp_frame *frame,
                        struct datagram *datagram);
/* Whether the address could be another host's: not multicast, broadcast, loopback or our own. */
bool ip_is_host(const struct tcp_stack *stack, uint32_t address);
void inet_sum_add_payload(struct inet_sum *sum, struct payload payload);

/* segment.c */
/* Returns false for a malformed header. It does not verify the checksum. */
MUST_CHECK bool segment_read(const struct datagram *datagram, struct tcp_segment *segment);
bool segment_checksum_matches(const struct tcp_stack *stack, const struct datagram *datagram);
/*
 * Writes the Ethernet, IPv4 and TCP headers for the packet's parts to `out`, which becomes its
 * head.
 */
void segment_write(const struct tcp_stack *stack, const struct tcp_segment *segment,
                   const uint8_t *mac, uint8_t *out, struct tcp_packet *packet);
