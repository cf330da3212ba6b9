/*
 * The stack as a whole: it dispatches each frame to ARP, ICMP or a connection, and queues the
 * frames that belong to no connection.
 */
#include "internal.h"

#include <sodium/crypto_shorthash.h>

enum { CONTROL_FRAMES_MAX_BYTES = MIB, SPARE_PAGES = 256 };

_Static_assert(TCP_SECRET_BYTES == crypto_shorthash_KEYBYTES, "the secret is SipHash's key");

struct tcp_stack *tcp_create(const struct tcp_options *options, int64_t now_ns)
{
    struct tcp_stack *stack = NEW(struct tcp_stack);

    stack->options = *options;
    stack->now_ns = now_ns;
    TAILQ_INIT(&stack->orphans.connections);
    TAILQ_INIT(&stack->to_free.connections);
    TAILQ_INIT(&stack->events);
    TAILQ_INIT(&stack->senders);
    STAILQ_INIT(&stack->control_frames);
    stack->announcement.fire = arp_announce;
    /* The stacks share one address, so only the first announces it. */
    if (options->number == 0)
        timer_heap_put(&stack->timers, &stack->announcement, now_ns);
    return stack;
}

static void free_closed_connections(struct tcp_stack *stack)
{
    while (stack->to_free.count > 0)
        tcb_free(TAILQ_FIRST(&stack->to_free.connections));
}

void tcp_destroy(struct tcp_stack *stack)
{
    struct tcp_packet unsent;

    while (stack->orphans.count > 0)
        tcb_end(TAILQ_FIRST(&stack->orphans.connections), 0);
    free_closed_connections(stack);
    CHECK(LIST_EMPTY(&stack->listeners) && stack->connections == NULL && stack->held_bytes == 0 &&
          stack->unacknowledged_bytes == 0);
    while (tcp_output(stack, &unsent))
        continue;
    receiver_trim_spares(stack, 0);
    VECTOR_FREE(&stack->spare_pages);
    VECTOR_FREE(&stack->timers);
    free(stack);
}

const struct tcp_counters *tcp_counters(const struct tcp_stack *stack)
{
    return &stack->counters;
}

void tcp_set_time(struct tcp_stack *stack, int64_t now_ns)
{
    stack->now_ns = MAX(stack->now_ns, now_ns);
}

void tcp_run_timers(struct tcp_stack *stack)
{
    timer_heap_fire(&stack->timers, stack->now_ns);
    free_closed_connections(stack);
    receiver_trim_spares(stack, SPARE_PAGES);
}

int64_t tcp_next_timer_ns(const struct tcp_stack *stack)
{
    return timer_heap_next_ns(&stack->timers);
}

uint32_t stack_hash(const struct tcp_stack *stack, enum hash_purpose purpose, struct tcp_flow flow,
                    uint64_t extra)
{
    const uint64_t words[] = {purpose,
                              (uint64_t)flow.remote_address << 32 |
                                  (uint32_t)flow.remote_port << 16 | flow.local_port,
                              extra};
    uint8_t hash[crypto_shorthash_BYTES];

    crypto_shorthash(hash, (const uint8_t *)words, sizeof(words), stack->options.secret);
    return load_u32(hash);
}

struct tcp_connection *stack_find(struct tcp_stack *stack, struct tcp_flow flow)
{
    /* Consecutive segments are often of one flow, so the last lookup is cached. */
    if (stack->last_found == NULL || memcmp(&stack->last_found->flow, &flow, sizeof(flow)) != 0)
        HASH_FIND(hh, stack->connections, &flow, sizeof(flow), stack->last_found);
    return stack->last_found;
}

int stack_owner(const struct tcp_stack *stack, struct tcp_flow flow)
{
    const struct tcp_options *options = &stack->options;

    return options->owner_of != NULL ? options->owner_of(options->context, flow) : options->number;
}

uint8_t *stack_add_control_frame(struct tcp_stack *stack, size_t size_bytes)
{
    if (stack->control_frame_bytes + size_bytes > CONTROL_FRAMES_MAX_BYTES) {
        stack->counters.dropped_no_room++;
        return NULL;
    }

    struct control_frame *frame = memory_zeroed(1, sizeof(*frame) + size_bytes);

    frame->size_bytes = size_bytes;
    stack->control_frame_bytes += size_bytes;
    STAILQ_INSERT_TAIL(&stack->control_frames, frame, link);
    return frame->bytes;
}

void stack_send_segment(struct tcp_stack *stack, const struct tcp_segment *segment,
                        const uint8_t *mac)
{
    uint8_t headers[HEADERS_MAX_BYTES];
    struct tcp_packet packet = {0};

    segment_write(stack, segment, mac, headers, &packet);

    uint8_t *frame = stack_add_control_frame(stack, packet.head.size);

    if (frame != NULL)
        memcpy(frame, headers, packet.head.size);
    stack->counters.resets_out += frame != NULL && (segment->flags & RST);
}

/* RFC 9293 §3.10.7.1 */
void stack_send_reset(struct tcp_stack *stack, const struct tcp_segment *segment)
{
    struct tcp_segment reset = {
        .flow = segment->flow, .sequence = segment->acknowledgement, .flags = RST};

    if (segment->flags & RST)
        return;
    if (!(segment->flags & ACK)) {
        reset.sequence = 0;
        reset.acknowledgement = segment->sequence + (uint32_t)segment->payload.size_bytes +
                                !!(segment->flags & SYN) + !!(segment->flags & FIN);
        reset.flags |= ACK;
    }
    stack_send_segment(stack, &reset, segment->source_mac);
}

static int take_segment(struct tcp_stack *stack, const struct datagram *datagram)
{
    struct tcp_segment segment;

    if (!segment_read(datagram, &segment)) {
        stack->counters.dropped_malformed++;
        return TCP_TAKEN;
    }

    struct tcp_connection *connection = stack_find(stack, segment.flow);
    int owner = connection != NULL ? stack->options.number : stack_owner(stack, segment.flow);

    if (owner != stack->options.number)
        return owner;
    if (!datagram->frame->is_verified && !segment_checksum_matches(stack, datagram))
        stack->counters.dropped_checksum++;
    else if (connection == NULL)
        handshake_without_connection(stack, &segment);
    else if (connection->state == SYN_SENT)
        handshake_in_syn_sent(connection, &segment);
    else if (input_segment(connection, &segment))
        return TCP_NEEDS_ACK;
    return TCP_TAKEN;
}

static int take_datagram(struct tcp_stack *stack, const struct tcp_frame *frame)
{
    struct datagram datagram;

    if (!ip_read(stack, frame, &datagram))
        return TCP_TAKEN;
    if (datagram.protocol == IPPROTO_TCP)
        return take_segment(stack, &datagram);
    if (datagram.protocol == IPPROTO_ICMP)
        return icmp_input(stack, &datagram);
    stack->counters.dropped_unsupported++;
    return TCP_TAKEN;
}

int tcp_input(struct tcp_stack *stack, const struct tcp_frame *frame)
{
    const uint8_t *bytes = frame->parts[0].data;

    stack->counters.packets_in += !frame->is_handed_over;
    /* A multicast source address is invalid, and a reply to it would reach the whole group. */
    if (frame->parts[0].size < ETHERNET_BYTES || (bytes[ETHERNET_AT_SOURCE] & 1) != 0) {
        stack->counters.dropped_malformed++;
        return TCP_TAKEN;
    }

    int type = load_u16(bytes + ETHERNET_AT_TYPE);

    if (type == TYPE_IPV4 && memcmp(bytes, stack->options.device.mac, TCP_MAC_BYTES) == 0)
        return take_datagram(stack, frame);
    if (type == TYPE_ARP)
        return arp_input(stack, frame);
    stack->counters.dropped_unsupported++;
    return TCP_TAKEN;
}

void *tcp_next_event(struct tcp_stack *stack)
{
    struct tcp_connection *connection = TAILQ_FIRST(&stack->events);

    if (connection == NULL)
        return NULL;
    TAILQ_REMOVE(&stack->events, connection, event_link);
    connection->has_event = false;
    return connection->user;
}

bool tcp_has_events(const struct tcp_stack *stack)
{
    return !TAILQ_EMPTY(&stack->events);
}

bool tcp_is_lingering(const struct tcp_stack *stack)
{
    const struct tcp_connection *orphan;

    TAILQ_FOREACH(orphan, &stack->orphans.connections, queue_link)
        if (orphan->state < FIN_WAIT_2)
            return true;
    return false;
}

void tcp_stop_lingering(struct tcp_stack *stack)
{
    while (stack->orphans.count > 0) {
        struct tcp_connection *orphan = TAILQ_FIRST(&stack->orphans.connections);

        (orphan->state < FIN_WAIT_2 ? tcb_abort : tcb_end)(orphan, 0);
    }
}
