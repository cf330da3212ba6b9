/*
 * SYN cookies (RFC 4987 §3.6), with which a listener answers a SYN without keeping any state. The
 * initial sequence number holds a tick of the clock, the peer's MSS and a keyed hash. The window
 * scale and SACK options go in the low bits of the timestamp, which the peer echoes.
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

static const int mss_table[1 << MSS_BITS] = {128, 536, 1200, 1360, 1410, 1440, 1460, 8960};

/* `options` is what the timestamp holds, or -1 if there is none. */
static uint32_t compute_cookie(const struct tcp_stack *stack, const struct tcp_segment *syn,
                               int64_t tick, uint32_t size_index, int options)
{
    uint32_t fields = (uint32_t)tick << 9 | (uint32_t)(options + 1) << MSS_BITS | size_index;
    uint32_t hash =
        stack_hash(stack, FOR_COOKIE, syn->flow, (uint64_t)fields << 32 | syn->sequence);

    return hash << HASH_SHIFT | (uint32_t)(tick % (1 << TICK_BITS)) << MSS_BITS | size_index;
}

void cookie_make(const struct tcp_stack *stack, const struct tcp_segment *syn,
                 struct tcp_segment *answer)
{
    uint32_t now = timestamp_now(stack, stack_hash(stack, FOR_TIMESTAMP, syn->flow, 0));
    int options = (syn->syn_options.scale < 0 ? NO_SCALE : syn->syn_options.scale) |
                  (syn->syn_options.has_sack ? SACK_BIT : 0);
    uint32_t size_index = COUNT_OF(mss_table) - 1;

    while (size_index > 0 && mss_table[size_index] > syn->syn_options.mss)
        size_index--;
    /*
     * Round down to put the options in. If this were ahead of the clock, the peer's PAWS check
     * would reject the connection's next timestamp.
     */
    answer->timestamp = now - ((now - (uint32_t)options) & OPTIONS_MASK);
    /* Without timestamps there is nowhere to remember the other options, so they are declined. */
    if (!syn->has_timestamps) {
        answer->syn_options = (struct syn_options){.mss = answer->syn_options.mss, .scale = -1};
        options = -1;
    }
    answer->sequence = compute_cookie(stack, syn, stack->now_ns / TICK_NS, size_index, options);
}

bool cookie_check(const struct tcp_stack *stack, const struct tcp_segment *ack,
                  struct tcp_segment *syn)
{
    uint32_t cookie = ack->acknowledgement - 1, size_index = cookie % COUNT_OF(mss_table);
    int options = ack->has_timestamps ? (int)(ack->echo & OPTIONS_MASK) : -1;
    int64_t tick = stack->now_ns / TICK_NS;

    *syn = *ack;
    syn->sequence--;
    syn->syn_options = (struct syn_options){.mss = mss_table[size_index], .scale = -1};
    if (ack->has_timestamps) {
        syn->syn_options.scale = (options & NO_SCALE) == NO_SCALE ? -1 : options & NO_SCALE;
        syn->syn_options.has_sack = options & SACK_BIT;
    }
    return cookie == compute_cookie(stack, syn, tick, size_index, options) ||
           (tick > 0 && cookie == compute_cookie(stack, syn, tick - 1, size_index, options));
}
