/* The user's buffers, held by reference from the send until the acknowledgement. */
#include "internal.h"

enum { KEPT_PARCELS = 16 };

static int64_t end_of(const struct parcel *parcel)
{
    return parcel->start + parcel->piece.size_bytes;
}

void backlog_add(struct backlog *backlog, struct piece piece)
{
    buffer_hold(piece.buffer);
    VECTOR_PUSH(&backlog->parcels, (struct parcel){piece, backlog->end});
    backlog->end += piece.size_bytes;
}

void backlog_drop_before(struct backlog *backlog, int64_t position)
{
    while (backlog->first < backlog->parcels.count &&
           end_of(&backlog->parcels.items[backlog->first]) <= position)
        buffer_release(backlog->parcels.items[backlog->first++].piece.buffer);
    if (backlog->first <= backlog->parcels.count / 2)
        return;
    VECTOR_DROP_FIRST(&backlog->parcels, backlog->first);
    backlog->first = 0;
    if (backlog->parcels.count == 0 && backlog->parcels.capacity > KEPT_PARCELS)
        VECTOR_FREE(&backlog->parcels);
}

void backlog_drop_from(struct backlog *backlog, int64_t position)
{
    for (; backlog->parcels.count > backlog->first; backlog->parcels.count--) {
        struct parcel *last = &VECTOR_LAST(&backlog->parcels);

        if (last->start < position) {
            last->piece.size_bytes = MIN(last->piece.size_bytes, position - last->start);
            break;
        }
        buffer_release(last->piece.buffer);
    }
    backlog->end = MIN(backlog->end, position);
}

int64_t backlog_lend(const struct backlog *backlog, struct range range, int max_parts,
                     struct tcp_packet *packet)
{
    const struct parcel *parcels = backlog->parcels.items;
    size_t index = FIRST_WHERE(i, backlog->parcels.count, end_of(&parcels[i]) > range.start);

    for (; range.start < range.end && packet->part_count < max_parts; index++) {
        const struct parcel *parcel = &parcels[index];
        struct piece *part = &packet->parts[packet->part_count++];

        *part = parcel->piece;
        part->position += range.start - parcel->start;
        part->size_bytes = MIN(end_of(parcel), range.end) - range.start;
        range.start += part->size_bytes;
    }
    return range.start;
}

void backlog_free(struct backlog *backlog)
{
    backlog_drop_before(backlog, NEVER);
    VECTOR_FREE(&backlog->parcels);
    backlog->first = 0;
}
