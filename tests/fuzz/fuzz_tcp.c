/*
 * An input is a list of steps: frames, a user's calls, and time. Segments are written relative to
 * their connection's state, since no mutation would guess a sequence number. The stack must stay
 * sound, send only well-formed frames, give a reader only the peer's bytes, and free everything.
 */
#include "fuzz.h"

#include "packets.h"
#include "tcp/internal.h"

enum { OURS = 0x0a000001, PEER = 0x0a000002, PORT = 9092, SLOTS = 4, STEP_BYTES = 16 };
enum { PACKETS_PER_STEP = 64, FLOOD = 1024 };

enum step {
    STEP_SEGMENT,
    STEP_MANGLED_SEGMENT,
    STEP_RAW,
    STEP_ICMP,
    STEP_ARP,
    STEP_TIME,
    STEP_OUTPUT,
    STEP_OPEN,
    STEP_SEND,
    STEP_READ,
    STEP_CLOSE,
    STEP_FLOOD,
    STEP_COUNT,
};

struct slot {
    struct tcp_flow flow;
    struct tcp_connection *held;
    int64_t read_bytes;
    struct packet last; /* that the stack sent */
    uint8_t fill[3000];
};

static struct tcp_stack *stack;
static struct tcp_listener *listener;
static struct slot slots[SLOTS];
static byte_vector frame;
static bool is_mangled, is_flooded;

/* Small values are the likely ones, and each bit of the scale still reaches far. */
static int32_t spread(const uint8_t *two)
{
    return (int32_t)((uint32_t)(int8_t)two[0] * (uint32_t[]){1, 100, 1460, 1 << 24}[two[1] % 4]);
}

static void arrive(bool is_verified, size_t cut)
{
    /* A copy of exactly its size, so that a sanitizer sees any read beyond it. */
    uint8_t *bytes = memcpy(memory_allocate(frame.count), frame.items, frame.count);
    size_t first = cut > 0 ? MIN(cut, frame.count) : frame.count;
    struct slice parts[] = {slice_of(bytes, first), slice_of(bytes + first, frame.count - first)};

    listener->half_open.count += is_flooded * FLOOD;
    tcp_input(stack, &(struct tcp_frame){parts, 1 + (cut > 0), is_verified});
    listener->half_open.count -= is_flooded * FLOOD;
    free(bytes);
}

static void write_segment(const struct slot *slot, const uint8_t *step)
{
    const struct tcp_connection *known = stack_find(stack, slot->flow);
    int64_t position = (known != NULL ? receiver_rcv_nxt(&known->receiver) : 0) + spread(step + 2);
    uint32_t acknowledged = known != NULL ? known->send_base + (uint32_t)known->sender.snd_una
                                          : slot->last.sequence + 1;
    struct packet packet = {
        .flags = step[1],
        .sequence = (known != NULL ? known->receive_base : -5000U) + (uint32_t)position,
        .ack = acknowledged + spread(step + 4),
        .size = step[6] * (size_t[]){1, 6, 30, 250}[step[7] % 4],
        .window = step[8] * (step[7] & 4 ? 1 : 257),
        .timestamp = step[7] & 8 ? (uint32_t)(stack->now_ns / NS_PER_MS) + (int8_t)step[9] : 0,
        .echo = slot->last.timestamp - step[10],
        .mss = step[1] & S ? step[11] * 40 : 0,
        .has_scale = step[1] & S && step[7] & 16,
        .scale = step[12],
        .allows_sack = step[1] & S && step[7] & 32,
        .sack_count = step[7] >> 6,
        .from = PEER,
        .to = OURS,
        .from_port = slot->flow.remote_port,
        .to_port = slot->flow.local_port,
        .bytes = pattern()->data + (position % PATTERN_PERIOD + PATTERN_PERIOD) % PATTERN_PERIOD,
    };

    for (int i = 0; i < packet.sack_count; i++) {
        packet.sacks[i].start = acknowledged + spread(step + 11 + i);
        packet.sacks[i].end = packet.sacks[i].start + step[15] * (1 + 15 * i);
    }
    /* The first bytes of a connection that a cookie opens set its own sequence numbers. */
    is_mangled |= known == NULL && (packet.flags & A) && position != 0;
    packet_encode(&packet, &frame);
}

static void write_icmp(const struct slot *slot, const uint8_t *step)
{
    struct packet quoted = slot->last;
    byte_vector original = {0};

    quoted.size = 0;
    quoted.sequence += spread(step + 5);
    packet_encode(&quoted, &original);
    icmp_encode(PEER, OURS, step[1], step[2], step[3] * 8,
                slice_of(original.items + ETHERNET_BYTES, step[4] % 41), &frame);
    VECTOR_FREE(&original);
}

static void take_output(int count)
{
    struct tcp_packet packet;
    struct packet sent;

    for (; count > 0 && tcp_output(stack, &packet); count--) {
        frame_of(&packet, &frame);
        CHECK(frame_is_intact(packed(&frame)));
        CHECK(frame.count <= (size_t)ETHERNET_BYTES + stack->options.device.mtu ||
              packet.segment_bytes > 0);
        if (!packet_decode(packed(&frame), &sent))
            continue;
        for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
            if (slot->flow.remote_port == sent.to_port)
                slot->last = sent;
    }
}

static void check_bytes(struct slot *slot, struct slice bytes)
{
    CHECK(is_mangled ||
          slice_equal(bytes,
                      slice_of(pattern()->data + slot->read_bytes % PATTERN_PERIOD, bytes.size)));
    slot->read_bytes += (int64_t)bytes.size;
}

static void read_some(struct slot *slot, size_t fill_bytes)
{
    check_bytes(slot, slice_of(slot->fill, tcp_end_fill(slot->held)));
    if (fill_bytes > 0)
        tcp_fill(slot->held, slot->fill, fill_bytes);
    else
        check_bytes(slot, tcp_read(slot->held));
}

static void open_slot(struct slot *slot, bool is_active)
{
    slot->read_bytes = 0;
    slot->held =
        is_active ? tcp_connect(stack, PEER, slot->flow.remote_port) : tcp_accept(listener);
    if (slot->held == NULL)
        return;
    tcp_set_user(slot->held, slot);
    if (is_active)
        slot->flow = tcp_status(slot->held).flow;
}

static void call(struct slot *slot, enum step kind, const uint8_t *step)
{
    if (slot->held == NULL) {
        if (kind == STEP_OPEN)
            open_slot(slot, step[1] & 1);
    } else if (kind == STEP_SEND) {
        tcp_send(slot->held, (struct piece){pattern(), -1, step[1], step[2] << step[3] % 12});
    } else if (kind == STEP_READ) {
        read_some(slot, step[1] * sizeof(slot->fill) / UINT8_MAX);
    } else if (kind == STEP_CLOSE && (step[1] & 1)) {
        tcp_end_output(slot->held);
    } else if (kind == STEP_CLOSE) {
        tcp_close(slot->held);
        slot->held = NULL;
    }
}

static void take_step(const uint8_t *step, struct slice *rest)
{
    struct slot *slot = &slots[step[0] >> 6];
    enum step kind = (step[0] & 0x1f) % STEP_COUNT;
    uint8_t mac[TCP_MAC_BYTES];

    switch (kind) {
    case STEP_SEGMENT:
        write_segment(slot, step);
        arrive(true, step[14] % 4 == 0 ? 0 : 100 + step[14]);
        break;
    case STEP_MANGLED_SEGMENT:
        write_segment(slot, step);
        frame.items[step[13] % frame.count] ^= step[14];
        is_mangled = true;
        arrive(step[15] & 1, step[12]);
        break;
    case STEP_RAW:
        frame.count = 0;
        pack_bytes(&frame, slice_of(rest->data, MIN(step[1], rest->size)));
        *rest = slice_skip(*rest, frame.count);
        is_mangled = true;
        arrive(step[2] & 1, step[3]);
        break;
    case STEP_ICMP:
        write_icmp(slot, step);
        arrive(false, 0);
        break;
    case STEP_ARP:
        mac_of(PEER + step[2], mac);
        arp_encode(step[1], PEER + (int8_t)step[3], mac, OURS, &frame);
        arrive(false, 0);
        break;
    case STEP_TIME:
        tcp_set_time(stack, stack->now_ns + (step[1] * NS_PER_US << step[2] % 27));
        tcp_run_timers(stack);
        break;
    case STEP_FLOOD:
        is_flooded = !is_flooded;
        break;
    default:
        call(slot, kind, step);
    }
    /* One bit holds the output back, as a full device would. */
    if (kind == STEP_OUTPUT)
        take_output(step[1]);
    else
        take_output(step[0] & 0x20 ? 0 : PACKETS_PER_STEP);
    while (tcp_next_event(stack) != NULL)
        continue;
    check_invariants(stack);
}

static void begin(uint8_t choices)
{
    struct tcp_options options = {
        .device = {.mtu = choices & 1 ? 9000 : 1500,
                   .max_parts = choices & 2 ? 1 : TCP_PARTS_MAX,
                   .max_tso_bytes = choices & 4 ? 64000 : 0},
        .address = OURS,
        .netmask = 0xffffff00,
        .receive_budget_bytes = choices & 8 ? 32 * KIB : 64 * MIB,
        .send_budget_bytes = choices & 32 ? 0 : 64 * MIB,
    };
    int64_t limit_bytes = choices & 16 ? 5000 : -1;

    mac_of(OURS, options.device.mac);
    stack = tcp_create(&options, NS_PER_SECOND);
    listener = tcp_listen(stack, PORT, (struct tcp_limits){limit_bytes, limit_bytes});
    is_mangled = is_flooded = false;
    VECTOR_RESERVE(&frame, 1);
    for (int i = 0; i < SLOTS; i++)
        slots[i] = (struct slot){{PEER, 40000 + i, PORT}};
}

void fuzz_run(struct slice input)
{
    if (input.size == 0)
        return;
    begin(input.data[0]);
    for (input = slice_skip(input, 1); input.size >= STEP_BYTES;) {
        const uint8_t *step = input.data;

        input = slice_skip(input, STEP_BYTES);
        take_step(step, &input);
    }
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        if (slot->held != NULL)
            tcp_close(slot->held);
    tcp_stop_listening(listener);
    tcp_stop_lingering(stack);
    tcp_destroy(stack);
    CHECK(pattern()->references == 1);
}

static void add_seed(const uint8_t steps[][STEP_BYTES], size_t opening_count)
{
    static const uint8_t rest[][STEP_BYTES] = {
        {STEP_SEGMENT, A, 0, 0, 0, 0, 200, 9, 200},
        {STEP_SEGMENT, A, 30, 1, 0, 0, 200, 9, 200},
        {STEP_READ, 100},
        {STEP_SEGMENT, A, 0, 0, 0, 0, 200, 10, 200},
        {STEP_READ},
        {STEP_SEND, 0, 200, 9},
        {STEP_SEGMENT, A, 0, 0, 2, 2, 0, 8 | 64, 200, [11] = 30, 1, [15] = 250},
        {STEP_ICMP, 3, 4, 100, 28},
        {STEP_ICMP, 8, 0, 0, 28},
        {STEP_TIME, 200, 11},
        {STEP_SEGMENT, A, 0, 0, 3, 2, 0, 8, 0},
        {STEP_TIME, 200, 13},
        {STEP_CLOSE},
        {STEP_SEGMENT, F | A, 0, 0, 0, 0, 0, 8, 200},
    };
    byte_vector seed = {0};

    VECTOR_PUSH(&seed, 0);
    pack_bytes(&seed, slice_of(steps, opening_count * STEP_BYTES));
    pack_bytes(&seed, slice_of(rest, sizeof(rest)));
    fuzz_add_seed(packed(&seed));
    VECTOR_FREE(&seed);
}

void fuzz_make_seeds(void)
{
    static const uint8_t with_cookie[][STEP_BYTES] = {
        {STEP_FLOOD},
        {STEP_SEGMENT, S, 0xff, 0, 0, 0, 0, 8 | 16 | 32, 200, 0, 0, 36, 7},
        {STEP_SEGMENT, A, 0, 0, 0, 0, 0, 8, 200},
        {STEP_OPEN},
    };
    static const uint8_t active[][STEP_BYTES] = {
        {STEP_OPEN, 1},
        {STEP_ARP, 2},
        {STEP_SEGMENT, S | A, 0xff, 0, 0, 0, 0, 0, 200, 0, 0, 36},
    };

    add_seed(with_cookie, COUNT_OF(with_cookie));
    add_seed(with_cookie + 1, COUNT_OF(with_cookie) - 1);
    add_seed(active, COUNT_OF(active));
}
