/* Answers pings, and hears what routers say of a connection's packets (RFC 792). */
#include "internal.h"

#include <errno.h>

enum {
    AT_CODE = 1,
    AT_CHECKSUM = 2,
    AT_NEXT_HOP_MTU = 6,
    HEADER_BYTES = 8,
    QUOTED_BYTES = 8, /* of the segment: its ports and its sequence number */

    ECHO_REPLY = 0,
    UNREACHABLE = 3,
    ECHO_REQUEST = 8,
    PROTOCOL_UNREACHABLE = 2,
    PORT_UNREACHABLE = 3,
    FRAGMENTATION_NEEDED = 4,

    /* A forged message can do no worse than this (RFC 1191 §8). */
    PATH_MTU_MIN = 576,
};

static const int64_t PATH_MTU_LIFE_NS = 600 * NS_PER_SECOND; /* RFC 1191 §6.3 */

/* RFC 1122 §3.2.2.6: what would not fit in one packet is cut off. */
static void answer_ping(struct tcp_stack *stack, const struct datagram *datagram)
{
    struct payload payload = datagram->payload;
    size_t size = MIN(payload.size_bytes, (size_t)stack->options.device.mtu - IP_BYTES);
    uint8_t *frame = stack_add_notice(stack, ETHERNET_BYTES + IP_BYTES + size);

    if (frame == NULL)
        return;

    uint8_t *message = frame + ETHERNET_BYTES + IP_BYTES;

    payload.size_bytes = size;
    payload_copy(&payload, message, size);
    message[0] = ECHO_REPLY;
    store_i16(message + AT_CHECKSUM, 0);
    store_i16(message + AT_CHECKSUM, (int16_t)sum_of(slice_of(message, size)));
    ip_write(stack, frame, datagram->source_mac, datagram->source, IPPROTO_ICMP, size, true);
}

/* RFC 1191 §6.4: what was too large is sent again, and this is no sign of congestion. */
static void lower_path_mtu(struct tcp_connection *connection, int mtu)
{
    struct tcp_stack *stack = connection->stack;
    struct sender *sender = &connection->sender;
    int before = sender->mss;

    output_set_mss(connection, MAX(mtu, PATH_MTU_MIN));
    if (sender->mss >= before) {
        sender->mss = before; /* RFC 1191 §3: a message never raises it */
        return;
    }
    stack->counters.mtu_reductions++;
    VECTOR_EACH(flight, &sender->flights.items)
        if (flight->fate == FLYING)
            flight->fate = LOST;
    flights_tidy(&sender->flights);
    tcb_set_deadline(connection, DEADLINE_PATH_MTU, stack->now_ns + PATH_MTU_LIFE_NS);
    tcb_wake(connection);
}

void icmp_forget_path_mtu(struct tcp_connection *connection)
{
    output_set_mss(connection, connection->stack->options.device.mtu);
}

static void take_complaint(struct tcp_connection *connection, const uint8_t *message,
                           uint32_t sequence)
{
    const struct sender *sender = &connection->sender;
    int64_t position = position_near(sender->sent, connection->send_base, sequence);
    int code = message[AT_CODE];

    /* RFC 5927 §4.1: it must quote something that is in flight. */
    if (is_opening(connection) ? position != -1
                               : position < sender->acknowledged || position >= sender->sent)
        return;
    if (code == FRAGMENTATION_NEEDED && !is_opening(connection))
        lower_path_mtu(connection, load_u16(message + AT_NEXT_HOP_MTU));
    /* RFC 5461 §4.1; once it is open, no error is taken for final (RFC 5927 §5.2). */
    else if (code != FRAGMENTATION_NEEDED && connection->state == SYN_SENT)
        tcb_end(connection, code == PROTOCOL_UNREACHABLE || code == PORT_UNREACHABLE
                                ? -ECONNREFUSED
                                : -EHOSTUNREACH);
}

static int take_unreachable(struct tcp_stack *stack, struct slice message)
{
    struct slice ip = slice_skip(message, HEADER_BYTES);
    size_t ip_bytes = ip.size < IP_BYTES ? 0 : (ip.data[0] & 0x0f) * 4;

    if (ip_bytes < IP_BYTES || ip.size < ip_bytes + QUOTED_BYTES ||
        ip.data[IP_AT_PROTOCOL] != IPPROTO_TCP ||
        load_u32(ip.data + IP_AT_SOURCE) != stack->options.address) {
        stack->counters.dropped_malformed++;
        return TCP_TAKEN;
    }

    const uint8_t *quoted = ip.data + ip_bytes;
    struct tcp_flow flow = {load_u32(ip.data + IP_AT_DESTINATION), load_u16(quoted + 2),
                            load_u16(quoted)};
    struct tcp_connection *connection = stack_find(stack, flow);
    int owner = stack_owner(stack, flow);

    if (connection != NULL)
        take_complaint(connection, message.data, load_u32(quoted + 4));
    return owner == stack->options.number ? TCP_TAKEN : owner;
}

int icmp_input(struct tcp_stack *stack, const struct datagram *datagram)
{
    struct sum sum = {0};

    sum_add_payload(&sum, datagram->payload);
    if (datagram->front.size < HEADER_BYTES)
        stack->counters.dropped_malformed++;
    else if (sum_finish(sum) != 0)
        stack->counters.dropped_checksum++;
    else if (datagram->front.data[0] == UNREACHABLE)
        return take_unreachable(stack, datagram->front);
    else if (datagram->front.data[0] == ECHO_REQUEST)
        answer_ping(stack, datagram);
    else
        stack->counters.dropped_unsupported++;
    return TCP_TAKEN;
}
