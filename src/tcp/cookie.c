/*
 * SYN cookies (RFC 4987 §3.6). The sequence number holds a tick of the clock, the peer's segment
 * size and a keyed hash. The other options ride in the timestamp's low bits, which the peer echoes.
 */
#include "internal.h"

enum {
    MSS_BITS = 3,
    TICK_BITS = 2,
    HASH_SHIFT = MSS_BITS + TICK_BITS,

    NO_SCALE = 0x0f,
    SACK_BIT = 0x10,
    OPTIONS_MASK = 0x1f,
};

#define TICK_NS (64 * NS_PER_SECOND)

const int64_t COOKIE_LIFE_NS = 2 * TICK_NS;

static const int sizes[1 << MSS_BITS] = {128, 536, 1200, 1360, 1410, 1440, 1460, 8960};

/* `options` is what the timestamp holds, or -1 if there is none. */
static uint32_t bake(const struct tcp_stack *stack, const struct segment *syn, int64_t tick,
                     uint32_t size_index, int options)
{
    uint32_t facts = (uint32_t)tick << 9 | (uint32_t)(options + 1) << MSS_BITS | size_index;
    uint32_t hash = stack_hash(stack, FOR_COOKIE, syn->flow, (uint64_t)facts << 32 | syn->sequence);

    return hash << HASH_SHIFT | (uint32_t)(tick % (1 << TICK_BITS)) << MSS_BITS | size_index;
}

void cookie_make(const struct tcp_stack *stack, const struct segment *syn, struct segment *answer)
{
    uint32_t now = timestamp_now(stack, stack_hash(stack, FOR_TIMESTAMP, syn->flow, 0));
    int options =
        (syn->offer.scale < 0 ? NO_SCALE : syn->offer.scale) | (syn->offer.has_sack ? SACK_BIT : 0);
    uint32_t size_index = COUNT_OF(sizes) - 1;

    while (size_index > 0 && sizes[size_index] > syn->offer.mss)
        size_index--;
    /* Never ahead of the clock, or the connection's next timestamp would seem old. */
    answer->timestamp = now - ((now - (uint32_t)options) & OPTIONS_MASK);
    if (!syn->has_timestamps) {
        answer->offer = (struct offer){answer->offer.mss, -1, false};
        options = -1;
    }
    answer->sequence = bake(stack, syn, stack->now_ns / TICK_NS, size_index, options);
}

bool cookie_check(const struct tcp_stack *stack, const struct segment *ack, struct segment *syn)
{
    uint32_t cookie = ack->acknowledgement - 1, size_index = cookie % COUNT_OF(sizes);
    int options = ack->has_timestamps ? (int)(ack->echo & OPTIONS_MASK) : -1;
    int64_t tick = stack->now_ns / TICK_NS;

    *syn = *ack;
    syn->sequence--;
    syn->offer = (struct offer){sizes[size_index], -1, false};
    if (ack->has_timestamps) {
        syn->offer.scale = (options & NO_SCALE) == NO_SCALE ? -1 : options & NO_SCALE;
        syn->offer.has_sack = options & SACK_BIT;
    }
    return cookie == bake(stack, syn, tick, size_index, options) ||
           (tick > 0 && cookie == bake(stack, syn, tick - 1, size_index, options));
}
