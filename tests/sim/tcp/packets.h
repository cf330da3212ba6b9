/* Frames as the tests read and write them, with none of the stack's own code. */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/tcp/tcp.h"

/* The flags FIN, SYN, RST, PSH and ACK, short enough for a script to read like a packet trace. */
enum { F = 0x01, S = 0x02, R = 0x04, P = 0x08, A = 0x10, NO_SCALE = 0xff };

struct sack {
    uint32_t start, end;
};

/* A TCP segment. A host's MAC address follows from its IP address. */
struct packet {
    int flags;
    uint32_t sequence;
    uint32_t ack;
    size_t size;
    int window;
    uint32_t timestamp; /* the option is there if this is not 0 */
    uint32_t echo;
    int mss;
    bool has_scale;
    int scale;
    bool allows_sack;
    int sack_count;
    struct sack sacks[4];
    uint32_t from, to;
    uint16_t from_port, to_port;
    const uint8_t *bytes;
};

void mac_of(uint32_t address, uint8_t *mac);
/* RFC 1071, a word at a time. */
uint16_t plain_checksum(struct slice bytes, uint32_t start);

/* Each replaces the contents of `frame`. */
void packet_encode(const struct packet *packet, byte_vector *frame);
void icmp_encode(uint32_t from, uint32_t to, int type, int code, uint32_t word, struct slice body,
                 byte_vector *frame);
void arp_encode(int operation, uint32_t from, const uint8_t *mac, uint32_t to, byte_vector *frame);
void frame_of(const struct tcp_packet *packet, byte_vector *frame);

/* False if it is not TCP. The bytes point into the frame. */
bool packet_decode(struct slice frame, struct packet *packet);
bool frame_is_intact(struct slice frame);
bool frame_is_arp(struct slice frame);

/*
 * A stream's bytes follow from their position. The period is a prime, so that it never lines up
 * with a segment size or a wrap of the sequence numbers.
 */
enum { PATTERN_PERIOD = 1000003 };
/* The pattern twice over, so that a run of up to one period can start anywhere in the first. */
struct buffer *pattern(void);

/* invariants.c: checks a stack's internal state. */
void check_invariants(const struct tcp_stack *stack);
