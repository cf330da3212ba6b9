/*
 * Segments each packet as a device with TSO would, and then loses, duplicates, damages and delays
 * the frames. A frame above the path's MTU is answered by ICMP.
 */
#include "path.h"

enum { ROUTER = 0x0a0000fe, ETHERNET_BYTES = 14, HEADERS_MAX_BYTES = 94 };

struct frame_in_flight {
    struct timer timer;
    struct path *path;
    size_t size;
    uint8_t bytes[];
};

static void deliver(struct timer *timer)
{
    struct frame_in_flight *frame = CONTAINER_OF(timer, struct frame_in_flight, timer);
    struct path *path = frame->path;
    struct slice parts[3] = {slice_of(frame->bytes, frame->size)};
    size_t count = 1;

    /* Sometimes split the frame into parts, as a device does with a chain of mbufs. */
    for (; count < COUNT_OF(parts) && parts[count - 1].size > HEADERS_MAX_BYTES &&
           rng_one_in(path->rng, 4);
         count++) {
        size_t cut = rng_between(path->rng, HEADERS_MAX_BYTES, (int64_t)parts[count - 1].size);

        parts[count] = slice_skip(parts[count - 1], cut);
        parts[count - 1].size = cut;
    }
    tcp_input(path->to, &(struct tcp_frame){.parts = parts, .part_count = count});
    free(frame);
}

static void schedule_delivery(struct path *path, struct slice bytes)
{
    const struct path_faults *faults = &path->faults;
    struct frame_in_flight *frame = memory_allocate(sizeof(*frame) + bytes.size);
    int64_t delay_ns = faults->delay_ns + rng_between(path->rng, 0, faults->jitter_ns);

    *frame = (struct frame_in_flight){.timer = {deliver}, .path = path, .size = bytes.size};
    memcpy(frame->bytes, bytes.data, bytes.size);
    /* The Ethernet header and ARP are never damaged, since only Ethernet's CRC protects them. */
    if (!frame_is_arp(bytes) && rng_one_in(path->rng, faults->damage))
        frame->bytes[rng_between(path->rng, ETHERNET_BYTES, (int64_t)bytes.size - 1)] ^=
            1 << rng_between(path->rng, 0, 7);
    if (rng_one_in(path->rng, faults->long_delay))
        delay_ns += rng_scaled(path->rng, NS_PER_MS, NS_PER_SECOND);
    /* Frames that leave together stay in order, unless there is jitter. */
    path->clear_ns = MAX(path->clear_ns + 1, *path->now_ns);
    timer_heap_put(path->frames, &frame->timer, path->clear_ns + delay_ns);
}

static void send_frame(struct path *path, struct slice frame, uint32_t sender)
{
    const struct path_faults *faults = &path->faults;

    if (*path->now_ns < path->outage_until_ns || rng_one_in(path->rng, faults->loss))
        return;
    if (frame.size > (size_t)ETHERNET_BYTES + faults->mtu) {
        byte_vector icmp = {0};

        icmp_encode(ROUTER, sender, 3, 4, faults->mtu, slice_of(frame.data + ETHERNET_BYTES, 28),
                    &icmp);
        schedule_delivery(path->back, packed(&icmp));
        VECTOR_FREE(&icmp);
        return;
    }
    schedule_delivery(path, frame);
    if (rng_one_in(path->rng, faults->duplication))
        schedule_delivery(path, frame);
}

static void segment_and_send(struct path *path, struct packet whole, size_t segment_bytes)
{
    byte_vector frame = {0};
    size_t done = 0;

    if (whole.flags & S) {
        whole.allows_sack &= !path->faults.strips_sack;
        whole.has_scale &= !path->faults.strips_scale;
        whole.timestamp = path->faults.strips_timestamps ? 0 : whole.timestamp;
    }
    do {
        struct packet part = whole;

        part.sequence += done;
        part.bytes += done;
        part.size = MIN(whole.size - done, segment_bytes);
        done += part.size;
        part.flags &= done < whole.size ? ~(F | P) : ~0;
        path->wraps += part.sequence + (uint32_t)part.size < part.sequence;
        path->digest = path->digest * 31 + part.sequence + part.ack + part.size + *path->now_ns;
        packet_encode(&part, &frame);
        CHECK(frame.count <= (size_t)ETHERNET_BYTES + path->device_mtu);
        send_frame(path, packed(&frame), whole.from);
    } while (done < whole.size);
    VECTOR_FREE(&frame);
}

void path_send(struct path *path, const struct tcp_packet *packet)
{
    byte_vector frame = {0};
    struct packet whole;

    frame_of(packet, &frame);
    CHECK(packet->lacks_checksums || frame_is_intact(packed(&frame)));
    if (packet_decode(packed(&frame), &whole))
        segment_and_send(path, whole,
                         packet->segment_bytes > 0 ? (size_t)packet->segment_bytes : SIZE_MAX);
    else
        send_frame(path, packed(&frame), 0);
    VECTOR_FREE(&frame);
}
