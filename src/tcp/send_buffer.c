/*
 * The send buffer. It copies nothing: it holds a reference to each of the user's buffers from
 * tcp_send until the peer acknowledges the last of its bytes.
 */
#include "internal.h"

enum { KEPT_CHUNKS = 16 };

static int64_t end_of(const struct send_chunk *chunk)
{
    return chunk->start + chunk->piece.size_bytes;
}

void send_buffer_add(struct send_buffer *send_buffer, struct piece piece)
{
    buffer_hold(piece.buffer);
    VECTOR_PUSH(&send_buffer->chunks,
                (struct send_chunk){.piece = piece, .start = send_buffer->end});
    send_buffer->end += piece.size_bytes;
}

void send_buffer_drop_before(struct send_buffer *send_buffer, int64_t position)
{
    while (send_buffer->first < send_buffer->chunks.count &&
           end_of(&send_buffer->chunks.items[send_buffer->first]) <= position)
        buffer_release(send_buffer->chunks.items[send_buffer->first++].piece.buffer);
    /*
     * The array is moved only once half of it is released, so the cost for each chunk is constant.
     */
    if (send_buffer->first <= send_buffer->chunks.count / 2)
        return;
    VECTOR_DROP_FIRST(&send_buffer->chunks, send_buffer->first);
    send_buffer->first = 0;
    if (send_buffer->chunks.count == 0 && send_buffer->chunks.capacity > KEPT_CHUNKS)
        VECTOR_FREE(&send_buffer->chunks);
}

void send_buffer_drop_from(struct send_buffer *send_buffer, int64_t position)
{
    for (; send_buffer->chunks.count > send_buffer->first; send_buffer->chunks.count--) {
        struct send_chunk *last = &VECTOR_LAST(&send_buffer->chunks);

        if (last->start < position) {
            last->piece.size_bytes = MIN(last->piece.size_bytes, position - last->start);
            break;
        }
        buffer_release(last->piece.buffer);
    }
    send_buffer->end = MIN(send_buffer->end, position);
}

int64_t send_buffer_lend(const struct send_buffer *send_buffer, struct tcp_range range,
                         int max_parts, struct tcp_packet *packet)
{
    const struct send_chunk *chunks = send_buffer->chunks.items;
    size_t index = FIRST_WHERE(i, send_buffer->chunks.count, end_of(&chunks[i]) > range.start);

    for (; range.start < range.end && packet->part_count < max_parts; index++) {
        const struct send_chunk *chunk = &chunks[index];
        struct piece *part = &packet->parts[packet->part_count++];

        *part = chunk->piece;
        part->position += range.start - chunk->start;
        part->size_bytes = MIN(end_of(chunk), range.end) - range.start;
        range.start += part->size_bytes;
    }
    return range.start;
}

void send_buffer_free(struct send_buffer *send_buffer)
{
    send_buffer_drop_before(send_buffer, NEVER);
    VECTOR_FREE(&send_buffer->chunks);
    send_buffer->first = 0;
}
