/* The headers on the wire: Ethernet and IPv4 (ip.c), and TCP (segment.c). */
#pragma once

#include "millrace/base/bytes.h"
#include "millrace/tcp/tcp.h"
#include "sum.h"

enum {
    ETHERNET_BYTES = 14,
    ETHERNET_MIN_FRAME_BYTES = 60,
    ETHERNET_AT_SOURCE = 6,
    ETHERNET_AT_TYPE = 12,
    TYPE_IPV4 = 0x0800,
    TYPE_ARP = 0x0806,

    IP_BYTES = 20,
    IP_AT_LENGTH = 2,
    IP_AT_FRAGMENT = 6,
    IP_AT_LIFETIME = 8,
    IP_AT_PROTOCOL = 9,
    IP_AT_CHECKSUM = 10,
    IP_AT_SOURCE = 12,
    IP_AT_DESTINATION = 16,

    SEGMENT_BYTES = 20,
    SEGMENT_OPTIONS_MAX_BYTES = 40,
    TIMESTAMPS_BYTES = 12, /* with their padding */
    HEADERS_MAX_BYTES = ETHERNET_BYTES + IP_BYTES + SEGMENT_BYTES + SEGMENT_OPTIONS_MAX_BYTES,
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

/* Part of a frame. */
struct payload {
    const struct slice *parts;
    size_t skipped_bytes;
    size_t size_bytes;
};

static inline struct payload payload_skip(struct payload payload, size_t size)
{
    return (struct payload){payload.parts, payload.skipped_bytes + size, payload.size_bytes - size};
}

/* Removes and returns as much of its start as is in one piece, up to a limit. */
static inline struct slice payload_take(struct payload *payload, size_t limit)
{
    for (; payload->skipped_bytes >= payload->parts->size; payload->parts++)
        payload->skipped_bytes -= payload->parts->size;

    struct slice run = slice_skip(*payload->parts, payload->skipped_bytes);

    run.size = MIN(run.size, MIN(limit, payload->size_bytes));
    *payload = payload_skip(*payload, run.size);
    return run;
}

/* Removes so many bytes from its start, and copies them. */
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
struct offer {
    int mss;
    int scale; /* -1: none */
    bool has_sack;
};

struct segment {
    struct tcp_flow flow;
    uint32_t sequence;
    uint32_t acknowledgement;
    uint8_t flags;
    uint16_t window;
    struct offer offer;
    bool has_timestamps;
    uint32_t timestamp;
    uint32_t echo;
    int sack_count;
    struct {
        uint32_t start, end;
    } sacks[SACKS_MAX];

    /* Only of one that has arrived. */
    const uint8_t *source_mac;
    struct payload payload;
};

/* ip.c */
void ethernet_write(const struct tcp_stack *stack, uint8_t *out, const uint8_t *mac, int type);
/* Writes both headers. The checksum is left at 0 if the device will fill it. */
void ip_write(const struct tcp_stack *stack, uint8_t *out, const uint8_t *mac, uint32_t address,
              uint8_t protocol, size_t payload_bytes, bool with_checksum);
/* False, and counted, if the frame is not a sound packet for this host. */
MUST_CHECK bool ip_read(struct tcp_stack *stack, const struct tcp_frame *frame,
                        struct datagram *datagram);
/* Whether one host could have the address. */
bool ip_is_host(const struct tcp_stack *stack, uint32_t address);
void sum_add_payload(struct sum *sum, struct payload payload);

/* segment.c */
MUST_CHECK bool segment_read(const struct datagram *datagram, struct segment *segment);
bool segment_is_intact(const struct tcp_stack *stack, const struct datagram *datagram);
/* Writes all three headers for the packet's parts, and makes them its head. */
void segment_write(const struct tcp_stack *stack, const struct segment *segment, const uint8_t *mac,
                   uint8_t *out, struct tcp_packet *packet);
