/* TCP's header and options (RFC 9293 §3.1, §3.2; RFC 7323 §2.2, §3.2; RFC 2018 §2, §3). */
#include "internal.h"

enum {
    AT_DESTINATION_PORT = 2,
    AT_SEQUENCE = 4,
    AT_ACKNOWLEDGEMENT = 8,
    AT_HEADER_WORDS = 12,
    AT_FLAGS = 13,
    AT_WINDOW = 14,
    AT_CHECKSUM = 16,

    OPTION_END = 0,
    OPTION_NOP = 1,
    OPTION_MSS = 2,
    OPTION_SCALE = 3,
    OPTION_SACK_PERMITTED = 4,
    OPTION_SACK = 5,
    OPTION_TIMESTAMPS = 8,
    SACK_BYTES = 8,

    DEFAULT_MSS = 536, /* RFC 9293 §3.7.1 */
};

/* RFC 9293 §3.1: an unknown option is skipped. */
static void read_option(struct tcp_segment *segment, uint8_t kind, struct slice value)
{
    if (kind == OPTION_TIMESTAMPS && value.size == 8) {
        segment->has_timestamps = true;
        segment->timestamp = load_u32(value.data);
        segment->echo = load_u32(value.data + 4);
    } else if (kind == OPTION_SACK && value.size % SACK_BYTES == 0) {
        for (; value.size > 0 && segment->sack_count < SACKS_MAX; segment->sack_count++) {
            segment->sacks[segment->sack_count].start = load_u32(value.data);
            segment->sacks[segment->sack_count].end = load_u32(value.data + 4);
            value = slice_skip(value, SACK_BYTES);
        }
    } else if (kind == OPTION_MSS && value.size == 2) {
        segment->syn_options.mss = load_u16(value.data);
    } else if (kind == OPTION_SCALE && value.size == 1) {
        segment->syn_options.scale = MIN(value.data[0], SCALE_MAX); /* RFC 7323 §2.3 */
    } else if (kind == OPTION_SACK_PERMITTED && value.size == 0) {
        segment->syn_options.has_sack = true;
    }
}

static bool read_options(struct tcp_segment *segment, struct slice options)
{
    for (size_t size; options.size > 0 && options.data[0] != OPTION_END;
         options = slice_skip(options, size)) {
        size = 1;
        if (options.data[0] == OPTION_NOP)
            continue;
        size = options.size > 1 ? options.data[1] : 0;
        if (size < 2 || size > options.size)
            return false;
        read_option(segment, options.data[0], slice_of(options.data + 2, size - 2));
    }
    return true;
}

bool segment_read(const struct datagram *datagram, struct tcp_segment *segment)
{
    const uint8_t *header = datagram->front.data;
    size_t size = datagram->front.size < TCP_HEADER_BYTES ? 0 : (header[AT_HEADER_WORDS] >> 4) * 4;

    if (size < TCP_HEADER_BYTES || size > datagram->front.size)
        return false;
    segment->flow = (struct tcp_flow){.remote_address = datagram->source,
                                      .remote_port = load_u16(header),
                                      .local_port = load_u16(header + AT_DESTINATION_PORT)};
    segment->sequence = load_u32(header + AT_SEQUENCE);
    segment->acknowledgement = load_u32(header + AT_ACKNOWLEDGEMENT);
    segment->flags = header[AT_FLAGS];
    segment->window = load_u16(header + AT_WINDOW);
    segment->syn_options = (struct syn_options){.mss = DEFAULT_MSS, .scale = -1};
    segment->has_timestamps = false;
    segment->timestamp = segment->echo = 0;
    segment->sack_count = 0;
    segment->source_mac = datagram->source_mac;
    segment->payload = payload_skip(datagram->payload, size);
    return read_options(segment, slice_of(header + TCP_HEADER_BYTES, size - TCP_HEADER_BYTES));
}

/* The pseudo-header of RFC 9293 §3.1, which sums the same in both directions. */
static struct inet_sum start_sum(const struct tcp_stack *stack, uint32_t remote_address,
                                 size_t size)
{
    return (struct inet_sum){.total = (uint64_t)__builtin_bswap32(stack->options.address) +
                                      __builtin_bswap32(remote_address) +
                                      __builtin_bswap32(IPPROTO_TCP << 16 | (uint32_t)size)};
}

bool segment_checksum_matches(const struct tcp_stack *stack, const struct datagram *datagram)
{
    struct inet_sum sum = start_sum(stack, datagram->source, datagram->payload.size_bytes);

    inet_sum_add_payload(&sum, datagram->payload);
    return inet_sum_finish(sum) == 0;
}

static uint8_t *put_word(uint8_t *out, uint32_t word)
{
    store_i32(out, (int32_t)word);
    return out + sizeof(word);
}

/* An option's kind and length, after two bytes of padding. */
static uint8_t *put_option_header(uint8_t *out, int kind, int value_bytes)
{
    return put_word(out, OPTION_NOP << 24 | OPTION_NOP << 16 | kind << 8 | (2 + value_bytes));
}

static uint8_t *write_syn_options(const struct syn_options *syn_options, uint8_t *out)
{
    out = put_word(out, OPTION_MSS << 24 | 4 << 16 | syn_options->mss);
    if (syn_options->scale >= 0)
        out = put_word(out, OPTION_NOP << 24 | OPTION_SCALE << 16 | 3 << 8 | syn_options->scale);
    return syn_options->has_sack ? put_option_header(out, OPTION_SACK_PERMITTED, 0) : out;
}

static uint8_t *write_options(const struct tcp_segment *segment, uint8_t *out)
{
    if (segment->flags & SYN)
        out = write_syn_options(&segment->syn_options, out);
    if (segment->has_timestamps) {
        out = put_word(put_option_header(out, OPTION_TIMESTAMPS, 8), segment->timestamp);
        out = put_word(out, segment->echo);
    }
    if (segment->sack_count > 0)
        out = put_option_header(out, OPTION_SACK, segment->sack_count * SACK_BYTES);
    for (int i = 0; i < segment->sack_count; i++)
        out = put_word(put_word(out, segment->sacks[i].start), segment->sacks[i].end);
    return out;
}

static void fill_checksum(struct inet_sum sum, uint8_t *header, size_t header_bytes,
                          const struct tcp_packet *packet)
{
    inet_sum_add(&sum, slice_of(header, header_bytes));
    for (const struct piece *part = packet->parts; part < packet->parts + packet->part_count;
         part++)
        inet_sum_add(&sum, slice_of(part->buffer->data + part->position, part->size_bytes));
    store_i16(header + AT_CHECKSUM, (int16_t)inet_sum_finish(sum));
}

void segment_write(const struct tcp_stack *stack, const struct tcp_segment *segment,
                   const uint8_t *mac, uint8_t *out, struct tcp_packet *packet)
{
    uint8_t *header = memset(out + ETHERNET_BYTES + IP_BYTES, 0, TCP_HEADER_BYTES);
    size_t header_bytes = write_options(segment, header + TCP_HEADER_BYTES) - header;
    size_t size = header_bytes;
    uint32_t address = segment->flow.remote_address;

    for (int i = 0; i < packet->part_count; i++)
        size += packet->parts[i].size_bytes;
    store_i16(header, (int16_t)segment->flow.local_port);
    store_i16(header + AT_DESTINATION_PORT, (int16_t)segment->flow.remote_port);
    put_word(header + AT_SEQUENCE, segment->sequence);
    put_word(header + AT_ACKNOWLEDGEMENT, segment->acknowledgement);
    header[AT_HEADER_WORDS] = header_bytes / 4 << 4;
    header[AT_FLAGS] = segment->flags;
    store_i16(header + AT_WINDOW, (int16_t)segment->window);
    ip_write(stack, out, mac, address, IPPROTO_TCP, size, !packet->lacks_checksums);
    if (!packet->lacks_checksums)
        fill_checksum(start_sum(stack, address, size), header, header_bytes, packet);
    packet->head = slice_of(out, ETHERNET_BYTES + IP_BYTES + header_bytes);
}
