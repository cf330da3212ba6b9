#include "path.h"

enum { ROUTER = 0x0a0000fe, ETHERNET_BYTES = 14, HEADERS_MAX_BYTES = 94 };

struct traveller {
    struct timer timer;
    struct path *path;
    size_t size;
    uint8_t bytes[];
};

static void deliver(struct timer *timer)
{
    struct traveller *frame = CONTAINER_OF(timer, struct traveller, timer);
    struct path *path = frame->path;
    struct slice parts[3] = {slice_of(frame->bytes, frame->size)};
    size_t count = 1;

    /* As a device that scatters would. */
    for (; count < COUNT_OF(parts) && parts[count - 1].size > HEADERS_MAX_BYTES &&
           dice_one_in(path->dice, 4);
         count++) {
        size_t cut = dice_between(path->dice, HEADERS_MAX_BYTES, (int64_t)parts[count - 1].size);

        parts[count] = slice_skip(parts[count - 1], cut);
        parts[count - 1].size = cut;
    }
    tcp_input(path->to, &(struct tcp_frame){parts, count});
    free(frame);
}

static void launch(struct path *path, struct slice bytes)
{
    const struct weather *weather = &path->weather;
    struct traveller *frame = memory_allocate(sizeof(*frame) + bytes.size);
    int64_t delay_ns = weather->delay_ns + dice_between(path->dice, 0, weather->jitter_ns);

    *frame = (struct traveller){{deliver}, path, bytes.size};
    memcpy(frame->bytes, bytes.data, bytes.size);
    /* Ethernet's own checksum would guard its header, and ARP. */
    if (!frame_is_arp(bytes) && dice_one_in(path->dice, weather->damage))
        frame->bytes[dice_between(path->dice, ETHERNET_BYTES, (int64_t)bytes.size - 1)] ^=
            1 << dice_between(path->dice, 0, 7);
    if (dice_one_in(path->dice, weather->straggling))
        delay_ns += dice_scaled(path->dice, NS_PER_MS, NS_PER_SECOND);
    /* Frames that leave together stay in order, unless there is jitter. */
    path->clear_ns = MAX(path->clear_ns + 1, *path->now_ns);
    timer_heap_put(path->frames, &frame->timer, path->clear_ns + delay_ns);
}

static void travel(struct path *path, struct slice frame, uint32_t sender)
{
    const struct weather *weather = &path->weather;

    if (*path->now_ns < path->dark_until_ns || dice_one_in(path->dice, weather->loss))
        return;
    if (frame.size > (size_t)ETHERNET_BYTES + weather->mtu) {
        byte_vector complaint = {0};

        icmp_encode(ROUTER, sender, 3, 4, weather->mtu, slice_of(frame.data + ETHERNET_BYTES, 28),
                    &complaint);
        launch(path->back, packed(&complaint));
        VECTOR_FREE(&complaint);
        return;
    }
    launch(path, frame);
    if (dice_one_in(path->dice, weather->duplication))
        launch(path, frame);
}

static void cut_and_send(struct path *path, struct packet whole, size_t segment_bytes)
{
    byte_vector frame = {0};
    size_t done = 0;

    if (whole.flags & S) {
        whole.allows_sack &= !path->weather.strips_sack;
        whole.has_scale &= !path->weather.strips_scale;
        whole.timestamp = path->weather.strips_timestamps ? 0 : whole.timestamp;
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
        travel(path, packed(&frame), whole.from);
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
        cut_and_send(path, whole,
                     packet->segment_bytes > 0 ? (size_t)packet->segment_bytes : SIZE_MAX);
    else
        travel(path, packed(&frame), 0);
    VECTOR_FREE(&frame);
}
