#include "outbox.h"

#include "millrace/client/stamped_batch.h"

/* Below this, a copy costs less than two more pieces do. */
enum { BY_REFERENCE_MIN_BYTES = 1024 };

static void make_room(struct outbox *outbox, size_t size)
{
    struct buffer *old = outbox->copied;

    if (old != NULL && outbox->copied_bytes + size <= old->capacity)
        return;
    outbox->copied = buffer_create(2 * (outbox->copied_bytes + size));
    if (old != NULL)
        memcpy(outbox->copied->data, old->data, outbox->copied_bytes);
    buffer_release(old);
}

/* The piece names no buffer until it is sealed, because growing replaces that. */
static void add_copy(struct outbox *outbox, const uint8_t *bytes, size_t size)
{
    make_room(outbox, size);
    memcpy(outbox->copied->data + outbox->copied_bytes, bytes, size);
    if (outbox->pieces.count == 0 || VECTOR_LAST(&outbox->pieces).buffer != NULL)
        VECTOR_PUSH(&outbox->pieces, (struct piece){.position = (int64_t)outbox->copied_bytes});
    VECTOR_LAST(&outbox->pieces).size_bytes += (int64_t)size;
    outbox->copied_bytes += size;
}

static void add_batch(struct outbox *outbox, const struct stamped_batch *batch)
{
    size_t size = batch->whole->capacity - BATCH_HEADER_BYTES;

    add_copy(outbox, batch->header, BATCH_HEADER_BYTES);
    if (size < BY_REFERENCE_MIN_BYTES)
        add_copy(outbox, batch->whole->data + BATCH_HEADER_BYTES, size);
    else
        VECTOR_PUSH(&outbox->pieces,
                    (struct piece){batch->whole, 0, BATCH_HEADER_BYTES, (int64_t)size});
}

void outbox_add(struct outbox *outbox, const struct wire_writer *writer)
{
    size_t position = 0;

    VECTOR_EACH(gap, &writer->gaps) {
        add_copy(outbox, writer->bytes.items + position, gap->position - position);
        add_batch(outbox, gap->source);
        position = gap->position;
    }
    if (position < writer->bytes.count)
        add_copy(outbox, writer->bytes.items + position, writer->bytes.count - position);
}

void outbox_seal(struct outbox *outbox)
{
    VECTOR_EACH(piece, &outbox->pieces)
        if (piece->buffer == NULL)
            piece->buffer = outbox->copied;
}

void outbox_clear(struct outbox *outbox)
{
    /* A zero-copy send may still be reading it. */
    if (outbox->copied != NULL && atomic_load(&outbox->copied->references) > 1) {
        buffer_release(outbox->copied);
        outbox->copied = NULL;
    }
    outbox->copied_bytes = 0;
    outbox->pieces.count = 0;
}

void outbox_free(struct outbox *outbox)
{
    buffer_release(outbox->copied);
    VECTOR_FREE(&outbox->pieces);
}
