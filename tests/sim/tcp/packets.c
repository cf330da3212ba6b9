/*
 * A second, plain implementation of the wire formats, so that the stack is not tested against
 * itself.
 */
#include "packets.h"

#include "../rng.h"
#include "millrace/base/bytes.h"

enum { IP_AT = 14, TRANSPORT_AT = 34 };

void mac_of(uint32_t address, uint8_t *mac)
{
    mac[0] = 2;
    mac[1] = 0;
    store_i32(mac + 2, (int32_t)address);
}

uint16_t plain_checksum(struct slice bytes, uint32_t start)
{
    uint64_t total = start;

    for (size_t i = 0; i + 1 < bytes.size; i += 2)
        total += bytes.data[i] << 8 | bytes.data[i + 1];
    if (bytes.size % 2 != 0)
        total += bytes.data[bytes.size - 1] << 8;
    while (total > UINT16_MAX)
        total = (total & UINT16_MAX) + (total >> 16);
    return (uint16_t)~total;
}

static void put(byte_vector *frame, uint64_t value, int size)
{
    while (size-- > 0)
        VECTOR_PUSH(frame, (uint8_t)(value >> 8 * size));
}

static void put_mac(byte_vector *frame, uint32_t address)
{
    put(frame, 2ULL << 40 | address, TCP_MAC_BYTES);
}

static void begin_ip(byte_vector *frame, uint32_t from, uint32_t to, int protocol)
{
    frame->count = 0;
    put_mac(frame, to);
    put_mac(frame, from);
    put(frame, 0x08004500, 4);
    put(frame, 0x4000, 6);
    put(frame, 64 << 24 | protocol << 16, 4);
    put(frame, (uint64_t)from << 32 | to, 8);
}

static uint16_t transport_checksum(struct slice frame)
{
    const uint8_t *ip = frame.data + IP_AT;
    size_t size = (uint16_t)load_i16(ip + 2) - 20;
    uint16_t addresses = ~plain_checksum(slice_of(ip + 12, 8), 0);

    return plain_checksum(slice_of(frame.data + TRANSPORT_AT, size),
                          ip[9] == IPPROTO_TCP ? addresses + IPPROTO_TCP + size : 0);
}

static void end_ip(byte_vector *frame, size_t checksum_at)
{
    uint8_t *ip = frame->items + IP_AT;

    store_i16(ip + 2, (int16_t)(frame->count - IP_AT));
    store_i16(ip + 10, (int16_t)plain_checksum(slice_of(ip, 20), 0));
    store_i16(frame->items + TRANSPORT_AT + checksum_at,
              (int16_t)transport_checksum(packed(frame)));
}

/* Unlike the stack, this does not align options, so the parser is tested on unaligned ones. */
static void put_options(byte_vector *frame, const struct packet *packet)
{
    int sacks = packet->sack_count;

    if (packet->mss > 0)
        put(frame, 0x02040000 | packet->mss, 4);
    if (packet->has_scale)
        put(frame, 0x030300 | packet->scale, 3);
    if (packet->allows_sack)
        put(frame, 0x0402, 2);
    if (packet->timestamp != 0) {
        put(frame, 0x080a, 2);
        put(frame, (uint64_t)packet->timestamp << 32 | packet->echo, 8);
    }
    sacks = MIN(sacks, (int)(TRANSPORT_AT + 58 - frame->count) / 8);
    if (sacks > 0)
        put(frame, 0x0500 | (2 + 8 * sacks), 2);
    for (int i = 0; i < sacks; i++)
        put(frame, (uint64_t)packet->sacks[i].start << 32 | packet->sacks[i].end, 8);
    while ((frame->count - TRANSPORT_AT) % 4 != 0)
        put(frame, 0, 1);
}

void packet_encode(const struct packet *packet, byte_vector *frame)
{
    begin_ip(frame, packet->from, packet->to, IPPROTO_TCP);
    put(frame, (uint32_t)packet->from_port << 16 | packet->to_port, 4);
    put(frame, (uint64_t)packet->sequence << 32 | packet->ack, 8);
    put(frame, packet->flags << 16 | packet->window, 4);
    put(frame, 0, 4);
    put_options(frame, packet);
    frame->items[TRANSPORT_AT + 12] = (frame->count - TRANSPORT_AT) / 4 << 4;
    pack_bytes(frame, slice_of(packet->bytes, packet->size));
    end_ip(frame, 16);
}

void icmp_encode(uint32_t from, uint32_t to, int type, int code, uint32_t word, struct slice body,
                 byte_vector *frame)
{
    begin_ip(frame, from, to, IPPROTO_ICMP);
    put(frame, (uint64_t)(type << 8 | code) << 48 | word, 8);
    pack_bytes(frame, body);
    end_ip(frame, 2);
}

void arp_encode(int operation, uint32_t from, const uint8_t *mac, uint32_t to, byte_vector *frame)
{
    frame->count = 0;
    put(frame, UINT64_MAX, TCP_MAC_BYTES);
    pack_bytes(frame, slice_of(mac, TCP_MAC_BYTES));
    put(frame, 0x0806000108000604, 8);
    put(frame, operation, 2);
    pack_bytes(frame, slice_of(mac, TCP_MAC_BYTES));
    put(frame, from, 4);
    put(frame, 0, TCP_MAC_BYTES);
    put(frame, to, 4);
}

void frame_of(const struct tcp_packet *packet, byte_vector *frame)
{
    frame->count = 0;
    pack_bytes(frame, packet->head);
    for (const struct piece *part = packet->parts; part < packet->parts + packet->part_count;
         part++)
        pack_bytes(frame, slice_of(part->buffer->data + part->position, part->size_bytes));
}

static void read_option(const uint8_t *option, struct packet *packet)
{
    packet->has_scale |= option[0] == 3;
    packet->allows_sack |= option[0] == 4;
    if (option[0] == 2)
        packet->mss = (uint16_t)load_i16(option + 2);
    if (option[0] == 3)
        packet->scale = option[2];
    if (option[0] == 8) {
        packet->timestamp = load_i32(option + 2);
        packet->echo = load_i32(option + 6);
    }
    for (int at = 2; option[0] == 5 && at < option[1]; at += 8)
        packet->sacks[packet->sack_count++] =
            (struct sack){load_i32(option + at), load_i32(option + at + 4)};
}

bool frame_is_arp(struct slice frame)
{
    return load_i16(frame.data + 12) == 0x0806;
}

bool packet_decode(struct slice frame, struct packet *packet)
{
    const uint8_t *ip = frame.data + IP_AT, *tcp = frame.data + TRANSPORT_AT;

    if (frame_is_arp(frame) || ip[9] != IPPROTO_TCP)
        return false;
    *packet = (struct packet){
        .flags = tcp[13],
        .sequence = load_i32(tcp + 4),
        .ack = load_i32(tcp + 8),
        .window = (uint16_t)load_i16(tcp + 14),
        .from = load_i32(ip + 12),
        .to = load_i32(ip + 16),
        .from_port = load_i16(tcp),
        .to_port = load_i16(tcp + 2),
        .bytes = tcp + (tcp[12] >> 4) * 4,
    };
    packet->size = ip + (uint16_t)load_i16(ip + 2) - packet->bytes;
    CHECK(packet->bytes + packet->size == frame.data + frame.size);
    for (const uint8_t *option = tcp + 20; option < packet->bytes && option[0] != 0;
         option += option[0] == 1 ? 1 : option[1])
        read_option(option, packet);
    return true;
}

bool frame_is_intact(struct slice frame)
{
    return frame_is_arp(frame) || (plain_checksum(slice_of(frame.data + IP_AT, 20), 0) == 0 &&
                                   transport_checksum(frame) == 0);
}

struct buffer *pattern(void)
{
    static struct buffer *made;

    if (made == NULL) {
        made = buffer_create(2 * PATTERN_PERIOD);
        rng_fill(&(struct rng){1}, made->data, PATTERN_PERIOD);
        memcpy(made->data + PATTERN_PERIOD, made->data, PATTERN_PERIOD);
    }
    return made;
}
