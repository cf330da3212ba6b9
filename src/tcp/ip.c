/* IPv4 for a host with one address. It never fragments, and so it does not reassemble. */
#include "internal.h"

enum { VERSION = 4, DONT_FRAGMENT = 0x4000, FRAGMENT_BITS = 0x3fff, DEFAULT_TTL = 64 };

void ethernet_write(const struct tcp_stack *stack, uint8_t *out, const uint8_t *mac, int type)
{
    memcpy(out, mac, TCP_MAC_BYTES);
    memcpy(out + ETHERNET_AT_SOURCE, stack->options.device.mac, TCP_MAC_BYTES);
    store_i16(out + ETHERNET_AT_TYPE, (int16_t)type);
}

void ip_write(const struct tcp_stack *stack, uint8_t *out, const uint8_t *mac, uint32_t address,
              uint8_t protocol, size_t payload_bytes, bool with_checksum)
{
    uint8_t *ip = memset(out + ETHERNET_BYTES, 0, IP_BYTES);

    ethernet_write(stack, out, mac, TYPE_IPV4);
    ip[0] = VERSION << 4 | IP_BYTES / 4;
    store_i16(ip + IP_AT_LENGTH, (int16_t)(IP_BYTES + payload_bytes));
    /*
     * Don't Fragment, for path MTU discovery (RFC 1191 §2). Such a packet needs no identification
     * field (RFC 6864 §4.1).
     */
    store_i16(ip + IP_AT_FRAGMENT, DONT_FRAGMENT);
    ip[IP_AT_TTL] = DEFAULT_TTL;
    ip[IP_AT_PROTOCOL] = protocol;
    store_i32(ip + IP_AT_SOURCE, (int32_t)stack->options.address);
    store_i32(ip + IP_AT_DESTINATION, (int32_t)address);
    if (with_checksum)
        store_i16(ip + IP_AT_CHECKSUM, (int16_t)inet_sum_of(slice_of(ip, IP_BYTES)));
}

/* RFC 1122 §3.2.1.3; a subnet of two has no broadcast address (RFC 3021 §2). */
bool ip_is_host(const struct tcp_stack *stack, uint32_t address)
{
    const struct tcp_options *options = &stack->options;
    uint32_t network = address >> IN_CLASSA_NSHIFT;
    bool is_broadcast = ~options->netmask > 1 && address == (options->address | ~options->netmask);

    return network != 0 && network != IN_LOOPBACKNET && !IN_MULTICAST(address) &&
           address != INADDR_BROADCAST && !is_broadcast && address != options->address;
}

void inet_sum_add_payload(struct inet_sum *sum, struct payload payload)
{
    while (payload.size_bytes > 0)
        inet_sum_add(sum, payload_take(&payload, SIZE_MAX));
}

static size_t frame_bytes(const struct tcp_frame *frame)
{
    size_t size = 0;

    for (size_t i = 0; i < frame->part_count; i++)
        size += frame->parts[i].size;
    return size;
}

static bool drop(int64_t *counter)
{
    ++*counter;
    return false;
}

bool ip_read(struct tcp_stack *stack, const struct tcp_frame *frame, struct datagram *datagram)
{
    struct tcp_counters *counters = &stack->counters;
    struct slice ip = slice_skip(frame->parts[0], ETHERNET_BYTES);

    if (ip.size < IP_BYTES || ip.data[0] >> 4 != VERSION)
        return drop(&counters->dropped_malformed);

    size_t header_bytes = (ip.data[0] & 0x0f) * 4, size = load_u16(ip.data + IP_AT_LENGTH);
    uint32_t source = load_u32(ip.data + IP_AT_SOURCE);

    if (header_bytes < IP_BYTES || header_bytes > MIN(ip.size, size) ||
        ETHERNET_BYTES + size > frame_bytes(frame))
        return drop(&counters->dropped_malformed);
    /* RFC 1122 §3.2.1.2 */
    if (!frame->is_verified && inet_sum_of(slice_of(ip.data, header_bytes)) != 0)
        return drop(&counters->dropped_checksum);
    if (load_u32(ip.data + IP_AT_DESTINATION) != stack->options.address ||
        (load_u16(ip.data + IP_AT_FRAGMENT) & FRAGMENT_BITS) != 0)
        return drop(&counters->dropped_unsupported);
    if (!ip_is_host(stack, source))
        return drop(&counters->dropped_malformed);
    *datagram = (struct datagram){
        .frame = frame,
        .source_mac = frame->parts[0].data + ETHERNET_AT_SOURCE,
        .source = source,
        .protocol = ip.data[IP_AT_PROTOCOL],
        .payload = {.parts = frame->parts,
                    .skipped_bytes = ETHERNET_BYTES + header_bytes,
                    .size_bytes = size - header_bytes},
        .front = slice_of(ip.data + header_bytes, MIN(ip.size, size) - header_bytes),
    };
    return true;
}
