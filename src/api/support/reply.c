/*
 * Turns a response into pieces to send, on the request's shard. The pieces are the encoded bytes,
 * with any records between them by reference, so large records are never copied.
 */
#include "admission.h"
#include "millrace/base/bytes.h"
#include "millrace/storage/read.h"
#include "request.h"

enum {
    /* Copying so few bytes costs less than listing them, and leaves their chunk free to go. */
    COPIED_MAX_BYTES = 4 * KIB,
    KEPT_SCRATCH_BYTES = MIB,
    /* With more than this, the arena is freed before the reply is sent, if it can be. */
    KEPT_ARENA_BYTES = 8 * KIB,
};

struct reply_layout {
    struct buffer *buffer;
    int64_t used_bytes;
    int64_t listed_bytes; /* of the used ones, those that a piece covers */
    struct piece *pieces;
    size_t piece_count;
    int64_t held_bytes;
};

static bool is_copied(const struct log_bytes *records)
{
    return records->size_bytes <= COPIED_MAX_BYTES && records->pieces.items[0].buffer != NULL;
}

static struct reply_layout plan(const struct wire_writer *writer, struct arena *arena)
{
    size_t size = writer->bytes.count, piece_count = 1;

    VECTOR_EACH(gap, &writer->gaps) {
        const struct log_bytes *records = gap->source;

        if (is_copied(records))
            size += gap->size;
        else
            piece_count += records->pieces.count + 1;
    }
    return (struct reply_layout){.buffer = buffer_create(size),
                                 .pieces = ARENA_NEW(arena, struct piece, piece_count),
                                 .held_bytes = (int64_t)size};
}

static void copy(struct reply_layout *layout, const uint8_t *bytes, size_t size)
{
    progress_copy(layout->buffer->data + layout->used_bytes, bytes, size);
    layout->used_bytes += (int64_t)size;
}

static void list_copied(struct reply_layout *layout)
{
    if (layout->used_bytes > layout->listed_bytes)
        layout->pieces[layout->piece_count++] = (struct piece){
            layout->buffer, -1, layout->listed_bytes, layout->used_bytes - layout->listed_bytes};
    layout->listed_bytes = layout->used_bytes;
}

static void add_records(struct reply_layout *layout, struct log_bytes *records, struct disk *disk)
{
    if (is_copied(records)) {
        VECTOR_EACH(piece, &records->pieces)
            copy(layout, piece->buffer->data + piece->position, piece->size_bytes);
        log_bytes_release(records, disk);
        return;
    }
    list_copied(layout);
    VECTOR_EACH(piece, &records->pieces) {
        layout->pieces[layout->piece_count++] = *piece;
        /* A file's bytes stay in the page cache, apart from one pipeful. */
        layout->held_bytes += piece->buffer ? (int64_t)piece->buffer->capacity
                                            : MIN(piece->size_bytes, COPIED_MAX_BYTES);
    }
}

/* Only the encoded bytes are kept for a client that may be slow to read them. */
static void finish_with_one_piece(struct request *request, int64_t size_bytes)
{
    request->only_piece = (struct piece){request->reply, -1, 0, size_bytes};
    request_clear(request);
    exchange_finish(&request->exchange, &request->only_piece, 1, size_bytes);
}

static void reply_with(struct wire_writer *writer, struct request *request, const void *out)
{
    size_t position = 0;
    int64_t room_bytes = request->reserved_bytes - (int64_t)request->arena.heap_bytes;

    wire_writer_clear(writer);
    /* Growing step by step would copy a large reply, and leave as many freed pages behind. */
    if (room_bytes > KEPT_SCRATCH_BYTES) {
        VECTOR_FREE(&writer->bytes);
        VECTOR_RESERVE(&writer->bytes, (size_t)room_bytes);
    }
    if (!response_encode(writer, request->api, request_version(request),
                         request->header.correlation_id, out)) {
        request_warn(request, "the reply would be larger than 2 GiB");
        exchange_refuse(&request->exchange);
        return;
    }
    admission_audit(request, (int64_t)(request->arena.heap_bytes + writer->bytes.count));
    if (writer->gaps.count == 0 && writer->bytes.capacity > KEPT_SCRATCH_BYTES) {
        request->reply = buffer_adopt(memory_resize(writer->bytes.items, writer->bytes.count),
                                      writer->bytes.count);
        writer->bytes = (byte_vector){0};
        finish_with_one_piece(request, (int64_t)request->reply->capacity);
        return;
    }

    struct reply_layout layout = plan(writer, &request->arena);

    VECTOR_EACH(gap, &writer->gaps) {
        copy(&layout, writer->bytes.items + position, gap->position - position);
        add_records(&layout, gap->source, loop_io(request->shard->loop)->disk);
        position = gap->position;
    }
    copy(&layout, writer->bytes.items + position, writer->bytes.count - position);
    list_copied(&layout);
    request->reply = layout.buffer;
    if (layout.piece_count == 1 && request->arena.heap_bytes > KEPT_ARENA_BYTES)
        finish_with_one_piece(request, layout.used_bytes);
    else
        exchange_finish(&request->exchange, layout.pieces, layout.piece_count,
                        layout.held_bytes + (int64_t)request->arena.heap_bytes);
}

/* The writer leaves the shard while it is in use, since other replies may be made meanwhile. */
void request_reply(struct request *request, const void *out)
{
    struct shard *shard = request->shard;
    struct wire_writer writer = shard->writer;

    shard->writer = (struct wire_writer){0};
    reply_with(&writer, request, out);
    if (writer.bytes.capacity > KEPT_SCRATCH_BYTES || shard->writer.bytes.capacity > 0)
        wire_writer_free(&writer);
    else
        shard->writer = writer;
}

void request_reply_bare(struct request *request, struct slice bytes)
{
    request->reply = buffer_create(FRAME_PREFIX_BYTES + bytes.size);
    store_i32(request->reply->data, (int32_t)bytes.size);
    memcpy(request->reply->data + FRAME_PREFIX_BYTES, bytes.data, bytes.size);
    finish_with_one_piece(request, (int64_t)request->reply->capacity);
}
