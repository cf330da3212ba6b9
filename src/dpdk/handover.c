/*
 * Passes frames between queues: those that arrived on the wrong queue for their flow, and ARP,
 * which every stack needs. They are copied, so that each pool of mbufs stays with one thread. The
 * sender does not wake the receiver, which finds them when it next polls its queue.
 */
#include "queue.h"

#include "millrace/base/bytes.h"

enum { INBOX_MAX_BYTES = 8 * MIB, FRAME_HEADER_BYTES = sizeof(int32_t) + 1 };

/*
 * The frames from one burst for one queue. Each is preceded by its size and its is_verified flag.
 */
struct handover_batch {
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

static void add_for(struct dpdk_queue *queue, const struct tcp_frame *frame, int to)
{
    if (atomic_load_explicit(&queue->dpdk->queues[to].inbox_bytes, memory_order_relaxed) >=
        INBOX_MAX_BYTES) {
        queue->dropped_handing_over++;
        return;
    }
    pack_frame(&queue->outgoing[to], frame);
    queue->has_outgoing = true;
}

void handover_add(struct dpdk_queue *queue, const struct tcp_frame *frame, int to)
{
    if (to != TCP_SHARED) {
        queue->handed_over++;
        add_for(queue, frame, to);
        return;
    }
    for (int other = 0; other < queue->dpdk->queue_count; other++)
        if (other != queue->number)
            add_for(queue, frame, other);
}

void handover_flush(struct dpdk_queue *queue)
{
    for (int to = 0; queue->has_outgoing && to < queue->dpdk->queue_count; to++) {
        if (queue->outgoing[to].count == 0)
            continue;

        struct dpdk_queue *other = &queue->dpdk->queues[to];
        struct handover_batch *batch = NEW(struct handover_batch);

        batch->bytes = queue->outgoing[to];
        queue->outgoing[to] = (byte_vector){0};
        atomic_fetch_add(&other->inbox_bytes, (int64_t)batch->bytes.count);
        (void)!mailbox_put(&other->inbox, &batch->message);
    }
    queue->has_outgoing = false;
}

static void unpack(struct dpdk_queue *queue, struct slice bytes)
{
    while (bytes.size > 0) {
        struct slice whole = slice_of(bytes.data + FRAME_HEADER_BYTES, load_i32(bytes.data));

        tcp_input(queue->stack, &(struct tcp_frame){.parts = &whole,
                                                    .part_count = 1,
                                                    .is_verified = bytes.data[sizeof(int32_t)],
                                                    .is_handed_over = true});
        bytes = slice_skip(bytes, FRAME_HEADER_BYTES + whole.size);
    }
}

bool handover_take(struct dpdk_queue *queue)
{
    if (mailbox_is_empty(&queue->inbox))
        return false;
    for (struct message *message = mailbox_take(&queue->inbox); message != NULL;) {
        struct handover_batch *batch = CONTAINER_OF(message, struct handover_batch, message);

        message = message->next;
        unpack(queue, packed(&batch->bytes));
        atomic_fetch_sub(&queue->inbox_bytes, (int64_t)batch->bytes.count);
        VECTOR_FREE(&batch->bytes);
        free(batch);
    }
    return true;
}
