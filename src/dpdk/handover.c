/*
 * Frames that came on the wrong queue, and ARP, which every lane needs. They are copied, so that
 * each pool of mbufs stays with one thread. Like the device, the sender wakes no one.
 */
#include "lane.h"

#include "millrace/base/bytes.h"

enum { INBOX_MAX_BYTES = 8 * MIB, FRAME_HEADER_BYTES = sizeof(int32_t) + 1 };

/* Each frame follows its size, and whether it was verified. */
struct bundle {
    struct message message;
    byte_vector bytes;
};

static void pack_frame(byte_vector *bytes, const struct tcp_frame *frame)
{
    uint8_t header[FRAME_HEADER_BYTES] = {[sizeof(int32_t)] = frame->is_verified};
    size_t size = 0;

    for (size_t i = 0; i < frame->part_count; i++)
        size += frame->parts[i].size;
    store_i32(header, (int32_t)size);
    pack_bytes(bytes, slice_of(header, sizeof(header)));
    for (size_t i = 0; i < frame->part_count; i++)
        pack_bytes(bytes, frame->parts[i]);
}

static void add_for(struct lane *lane, const struct tcp_frame *frame, int to)
{
    if (atomic_load_explicit(&lane->dpdk->lanes[to].inbox_bytes, memory_order_relaxed) >=
        INBOX_MAX_BYTES) {
        lane->dropped_handing_over++;
        return;
    }
    pack_frame(&lane->outgoing[to], frame);
    lane->has_outgoing = true;
}

void handover_add(struct lane *lane, const struct tcp_frame *frame, int to)
{
    if (to != TCP_SHARED) {
        lane->handed_over++;
        add_for(lane, frame, to);
        return;
    }
    for (int other = 0; other < lane->dpdk->lane_count; other++)
        if (other != lane->number)
            add_for(lane, frame, other);
}

void handover_flush(struct lane *lane)
{
    for (int to = 0; lane->has_outgoing && to < lane->dpdk->lane_count; to++) {
        if (lane->outgoing[to].count == 0)
            continue;

        struct lane *other = &lane->dpdk->lanes[to];
        struct bundle *bundle = NEW(struct bundle);

        bundle->bytes = lane->outgoing[to];
        lane->outgoing[to] = (byte_vector){0};
        atomic_fetch_add(&other->inbox_bytes, (int64_t)bundle->bytes.count);
        (void)!mailbox_put(&other->inbox, &bundle->message);
    }
    lane->has_outgoing = false;
}

static void unpack(struct lane *lane, struct slice bytes)
{
    while (bytes.size > 0) {
        struct slice whole = slice_of(bytes.data + FRAME_HEADER_BYTES, load_i32(bytes.data));

        tcp_input(lane->stack, &(struct tcp_frame){&whole, 1, bytes.data[sizeof(int32_t)], true});
        bytes = slice_skip(bytes, FRAME_HEADER_BYTES + whole.size);
    }
}

bool handover_take(struct lane *lane)
{
    if (mailbox_is_empty(&lane->inbox))
        return false;
    for (struct message *message = mailbox_take(&lane->inbox); message != NULL;) {
        struct bundle *bundle = CONTAINER_OF(message, struct bundle, message);

        message = message->next;
        unpack(lane, packed(&bundle->bytes));
        atomic_fetch_sub(&lane->inbox_bytes, (int64_t)bundle->bytes.count);
        VECTOR_FREE(&bundle->bytes);
        free(bundle);
    }
    return true;
}
