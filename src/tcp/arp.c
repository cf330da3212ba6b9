/* ARP (RFC 826): finds the MAC addresses of next hops, and answers requests for this host's. */
#include "internal.h"

enum {
    AT_OPERATION = 6,
    AT_SENDER_MAC = 8,
    AT_SENDER = 14,
    AT_TARGET_MAC = 18,
    AT_TARGET = 24,
    MESSAGE_BYTES = 28,
    REQUEST = 1,
    REPLY = 2,
    ANNOUNCEMENTS = 2, /* RFC 5227 §1.1 */
};

static const int64_t ANNOUNCE_INTERVAL_NS = 2 * NS_PER_SECOND;
/* RFC 1122 §2.3.2.1: entries must expire, and requests must be limited in rate. */
static const int64_t ENTRY_LIFE_NS = 30 * NS_PER_SECOND;
static const int64_t ASK_INTERVAL_NS = NS_PER_SECOND;

/* Ethernet and IPv4, and the lengths of their addresses. */
static const uint8_t preamble[] = {0, 1, 8, 0, TCP_MAC_BYTES, 4};
static const uint8_t broadcast_mac[TCP_MAC_BYTES] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

static void send_message(struct tcp_stack *stack, int operation, const uint8_t *mac,
                         uint32_t target)
{
    uint8_t *frame = stack_add_control_frame(stack, ETHERNET_MIN_FRAME_BYTES);

    if (frame == NULL)
        return;

    uint8_t *message = memcpy(frame + ETHERNET_BYTES, preamble, sizeof(preamble));

    ethernet_write(stack, frame, mac, TYPE_ARP);
    store_i16(message + AT_OPERATION, (int16_t)operation);
    memcpy(message + AT_SENDER_MAC, stack->options.device.mac, TCP_MAC_BYTES);
    store_i32(message + AT_SENDER, (int32_t)stack->options.address);
    if (operation == REPLY)
        memcpy(message + AT_TARGET_MAC, mac, TCP_MAC_BYTES);
    store_i32(message + AT_TARGET, (int32_t)target);
}

/* RFC 5227 §2.3: announce the address, since other hosts may have cached an older MAC for it. */
void arp_announce(struct timer *timer)
{
    struct tcp_stack *stack = CONTAINER_OF(timer, struct tcp_stack, announcement);

    send_message(stack, REQUEST, broadcast_mac, stack->options.address);
    if (++stack->announcements < ANNOUNCEMENTS)
        timer_heap_put(&stack->timers, timer, stack->now_ns + ANNOUNCE_INTERVAL_NS);
}

static struct neighbour *find(const struct tcp_stack *stack, uint32_t address)
{
    struct neighbour *neighbour;

    HASH_FIND(hh, stack->neighbours, &address, sizeof(address), neighbour);
    return neighbour;
}

void arp_assume(struct neighbour *neighbour, const uint8_t *mac)
{
    struct tcp_connection *user;

    if (neighbour->is_known)
        return;
    TAILQ_FOREACH(user, &neighbour->users, neighbour_link)
        tcb_request_output(user);
    memcpy(neighbour->mac, mac, TCP_MAC_BYTES);
    neighbour->is_known = true;
}

static void learn(struct tcp_stack *stack, struct neighbour *neighbour, const uint8_t *mac)
{
    arp_assume(neighbour, mac);
    memcpy(neighbour->mac, mac, TCP_MAC_BYTES);
    neighbour->ask_ns = stack->now_ns + ENTRY_LIFE_NS;
}

int arp_input(struct tcp_stack *stack, const struct tcp_frame *frame)
{
    struct slice message = slice_skip(frame->parts[0], ETHERNET_BYTES);

    if (message.size < MESSAGE_BYTES || memcmp(message.data, preamble, sizeof(preamble)) != 0 ||
        (message.data[AT_SENDER_MAC] & 1) != 0) {
        stack->counters.dropped_malformed++;
        return TCP_TAKEN;
    }

    const uint8_t *mac = message.data + AT_SENDER_MAC;
    uint32_t sender = load_u32(message.data + AT_SENDER);
    struct neighbour *neighbour = find(stack, sender);

    /* RFC 5227 §2.4: another device that claims our address is a conflict. */
    if (sender == stack->options.address) {
        stack->counters.address_conflicts +=
            memcmp(mac, stack->options.device.mac, TCP_MAC_BYTES) != 0;
        return TCP_TAKEN;
    }
    /* RFC 826, "Packet Reception": any message corrects an entry that exists. */
    if (neighbour != NULL)
        learn(stack, neighbour, mac);
    /* The stack that got the frame from the device has already answered it. */
    if (frame->is_handed_over)
        return TCP_TAKEN;
    if (load_u16(message.data + AT_OPERATION) == REQUEST &&
        load_u32(message.data + AT_TARGET) == stack->options.address)
        send_message(stack, REPLY, mac, sender);
    return TCP_SHARED;
}

/* RFC 1122 §3.3.1.1 */
static uint32_t next_hop_to(const struct tcp_options *options, uint32_t address)
{
    return ((address ^ options->address) & options->netmask) == 0 ? address : options->gateway;
}

bool tcp_can_reach(const struct tcp_stack *stack, uint32_t address)
{
    return ip_is_host(stack, address) && next_hop_to(&stack->options, address) != 0;
}

void arp_attach(struct tcp_connection *connection, const uint8_t *likely_mac)
{
    struct tcp_stack *stack = connection->stack;
    uint32_t address = next_hop_to(&stack->options, connection->flow.remote_address);
    struct neighbour *neighbour = find(stack, address);

    if (neighbour == NULL) {
        neighbour = NEW(struct neighbour);
        neighbour->address = address;
        TAILQ_INIT(&neighbour->users);
        HASH_ADD(hh, stack->neighbours, address, sizeof(address), neighbour);
    }
    if (likely_mac != NULL)
        arp_assume(neighbour, likely_mac);
    TAILQ_INSERT_TAIL(&neighbour->users, connection, neighbour_link);
    connection->neighbour = neighbour;
}

void arp_detach(struct tcp_connection *connection)
{
    struct neighbour *neighbour = connection->neighbour;

    if (neighbour == NULL)
        return;
    connection->neighbour = NULL;
    TAILQ_REMOVE(&neighbour->users, connection, neighbour_link);
    if (TAILQ_EMPTY(&neighbour->users)) {
        HASH_DEL(connection->stack->neighbours, neighbour);
        free(neighbour);
    }
}

const uint8_t *arp_next_hop(struct tcp_connection *connection)
{
    struct tcp_stack *stack = connection->stack;
    struct neighbour *neighbour = connection->neighbour;

    if (stack->now_ns >= neighbour->ask_ns) {
        neighbour->asked_ns = stack->now_ns;
        neighbour->ask_ns = stack->now_ns + ASK_INTERVAL_NS;
        send_message(stack, REQUEST, broadcast_mac, neighbour->address);
    }
    return neighbour->is_known ? neighbour->mac : NULL;
}

/*
 * RFC 1122 §2.3.2.1, (4): a retransmission hints that the next hop's MAC has changed, so ask soon.
 */
void arp_refresh_soon(struct tcp_connection *connection)
{
    struct neighbour *neighbour = connection->neighbour;

    neighbour->ask_ns = MIN(neighbour->ask_ns, neighbour->asked_ns + ASK_INTERVAL_NS);
}
