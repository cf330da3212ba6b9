/*
 * ICMP (RFC 792): answers pings, and handles "destination unreachable" for path MTU discovery and
 * for connects that fail.
 */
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

    /* A forged message cannot lower the path MTU below this (RFC 1191 §8). */
    PATH_MTU_MIN = 576,
};

static const int64_t PATH_MTU_LIFE_NS = 600 * NS_PER_SECOND; /* RFC 1191 §6.3 */

/* RFC 1122 §3.2.2.6: what would not fit in one packet is cut off. */
static void answer_ping(struct tcp_stack *stack, const struct datagram *datagram)
{
    struct payload payload = datagram->payload;
    size_t size = MIN(payload.size_bytes, (size_t)stack->options.device.mtu - IP_BYTES);
    uint8_t *frame = stack_add_control_frame(stack, ETHERNET_BYTES + IP_BYTES + size);

    if (frame == NULL)
        return;

    uint8_t *message = frame + ETHERNET_BYTES + IP_BYTES;

    payload.size_bytes = size;
    payload_copy(&payload, message, size);
    message[0] = ECHO_REPLY;
    store_i16(message + AT_CHECKSUM, 0);
    store_i16(message + AT_CHECKSUM, (int16_t)inet_sum_of(slice_of(message, size)));
    ip_write(stack, frame, datagram->source_mac, datagram->source, IPPROTO_ICMP, size, true);
}

/* RFC 1191 §6.4: the segments that were too large are retransmitted, but cwnd is not reduced. */
static void lower_path_mtu(struct tcp_connection *connection, int mtu)
{
    struct tcp_stack *stack = connection->stack;
    struct tcp_sender *sender = &connection->sender;
    int before = sender->mss;

    output_set_mss(connection, MAX(mtu, PATH_MTU_MIN));
    if (sender->mss >= before) {
        sender->mss = before; /* RFC 1191 §3: a message never raises it */
        return;
    }
    stack->counters.mtu_reductions++;
    VECTOR_EACH(transmission, &sender->scoreboard.items)
        if (transmission->state == IN_FLIGHT)
            transmission->state = LOST;
    scoreboard_normalise(&sender->scoreboard);
    tcb_set_deadline(connection, DEADLINE_PATH_MTU, stack->now_ns + PATH_MTU_LIFE_NS);
    tcb_request_output(connection);
}

void icmp_forget_path_mtu(struct tcp_connection *connection)
{
    output_set_mss(connection, connection->stack->options.device.mtu);
}

static void take_error(struct tcp_connection *connection, const uint8_t *message, uint32_t sequence)
{
    const struct tcp_sender *sender = &connection->sender;
    int64_t position = position_near(sender->snd_nxt, connection->send_base, sequence);
    int code = message[AT_CODE];

    /* RFC 5927 §4.1: the quoted sequence number must be in flight, which a forger cannot know. */
    if (is_opening(connection) ? position != -1
                               : position < sender->snd_una || position >= sender->snd_nxt)
        return;
    if (code == FRAGMENTATION_NEEDED && !is_opening(connection))
        lower_path_mtu(connection, load_u16(message + AT_NEXT_HOP_MTU));
    /* An error ends a connect (RFC 5461 §4.1), but never an open connection (RFC 5927 §5.2). */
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
    struct tcp_flow flow = {.remote_address = load_u32(ip.data + IP_AT_DESTINATION),
                            .remote_port = load_u16(quoted + 2),
                            .local_port = load_u16(quoted)};
    struct tcp_connection *connection = stack_find(stack, flow);
    int owner = stack_owner(stack, flow);

    if (connection != NULL)
        take_error(connection, message.data, load_u32(quoted + 4));
    return owner == stack->options.number ? TCP_TAKEN : owner;
}

int icmp_input(struct tcp_stack *stack, const struct datagram *datagram)
{
    struct inet_sum sum = {0};

    inet_sum_add_payload(&sum, datagram->payload);
    if (datagram->front.size < HEADER_BYTES)
        stack->counters.dropped_malformed++;
    else if (inet_sum_finish(sum) != 0)
        stack->counters.dropped_checksum++;
    else if (datagram->front.data[0] == UNREACHABLE)
        return take_unreachable(stack, datagram->front);
    else if (datagram->front.data[0] == ECHO_REQUEST)
        answer_ping(stack, datagram);
    else
        stack->counters.dropped_unsupported++;
    return TCP_TAKEN;
}
