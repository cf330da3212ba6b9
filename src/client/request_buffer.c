/*
 * Small parts of requests are copied into one growing buffer, and large runs of records are sent
 * from where they are.
 */
#include "request_buffer.h"

#include "millrace/client/stamped_batch.h"

/* Records smaller than this are copied, which costs less than two more pieces in the send. */
enum { BY_REFERENCE_MIN_BYTES = 1024 };

static void make_room(struct request_buffer *requests, size_t size)
{
    struct buffer *old = requests->copied;

    if (old != NULL && requests->copied_bytes + size <= old->capacity)
        return;
    requests->copied = buffer_create(2 * (requests->copied_bytes + size));
    if (old != NULL)
        memcpy(requests->copied->data, old->data, requests->copied_bytes);
    buffer_release(old);
}

/*
 * A piece of copied bytes gets its buffer only in request_buffer_seal, because make_room may
 * replace the buffer until then.
 */
static void add_copy(struct request_buffer *requests, const uint8_t *bytes, size_t size)
{
    make_room(requests, size);
    memcpy(requests->copied->data + requests->copied_bytes, bytes, size);
    if (requests->pieces.count == 0 || VECTOR_LAST(&requests->pieces).buffer != NULL)
        VECTOR_PUSH(&requests->pieces, (struct piece){.position = (int64_t)requests->copied_bytes});
    VECTOR_LAST(&requests->pieces).size_bytes += (int64_t)size;
    requests->copied_bytes += size;
}

static void add_batch(struct request_buffer *requests, const struct stamped_batch *batch)
{
    size_t size = batch->whole->capacity - BATCH_HEADER_BYTES;

    add_copy(requests, batch->header, BATCH_HEADER_BYTES);
    if (size < BY_REFERENCE_MIN_BYTES)
        add_copy(requests, batch->whole->data + BATCH_HEADER_BYTES, size);
    else
        VECTOR_PUSH(&requests->pieces, (struct piece){.buffer = batch->whole,
                                                      .file = 0,
                                                      .position = BATCH_HEADER_BYTES,
                                                      .size_bytes = (int64_t)size});
}

void request_buffer_add(struct request_buffer *requests, const struct wire_writer *writer)
{
    size_t position = 0;

    VECTOR_EACH(gap, &writer->gaps) {
        add_copy(requests, writer->bytes.items + position, gap->position - position);
        add_batch(requests, gap->source);
        position = gap->position;
    }
    if (position < writer->bytes.count)
        add_copy(requests, writer->bytes.items + position, writer->bytes.count - position);
}

void request_buffer_seal(struct request_buffer *requests)
{
    VECTOR_EACH(piece, &requests->pieces)
        if (piece->buffer == NULL)
            piece->buffer = requests->copied;
}

void request_buffer_clear(struct request_buffer *requests)
{
    /* A zero-copy send may still be reading the buffer, and then it cannot be reused. */
    if (requests->copied != NULL && atomic_load(&requests->copied->references) > 1) {
        buffer_release(requests->copied);
        requests->copied = NULL;
    }
    requests->copied_bytes = 0;
    requests->pieces.count = 0;
}

void request_buffer_free(struct request_buffer *requests)
{
    buffer_release(requests->copied);
    VECTOR_FREE(&requests->pieces);
}
