/* A file that is shorter than the window expects fails with ENODATA, which counts as damage. */
#include "window.h"

#include "millrace/base/checksum.h"

#include <errno.h>

int window_over_file(struct window *window, struct disk *disk, int file, struct disk_status *status)
{
    int result = disk->status(disk, file, status);
    int64_t size = result == 0 ? status->size_bytes : 0;

    *window = (struct window){.disk = disk,
                              .file = file,
                              .size_bytes = size,
                              .file_bytes = size,
                              .read_ahead_bytes = MIB};
    return result;
}

static void fill_from_file(struct window *window, int64_t needed_end)
{
    int64_t wanted = MIN(window->end, window->file_bytes) - window->start;

    if (wanted <= 0)
        return;

    int64_t result = window->disk->read(window->disk, window->file, window->buffer->data,
                                        block_ceiling(wanted), window->start);

    /* A file that has lost its end can still give what comes before. */
    if (result < wanted && window->start + result >= needed_end)
        window->end = window->start + result;
    else if (result < wanted)
        window->failure = result < 0 ? (int)result : -ENODATA;
}

static void fill_from_memory(struct window *window)
{
    int64_t position = window->file_bytes;

    VECTOR_EACH(piece, window->memory) {
        int64_t from = MAX(position, window->start);
        int64_t to = MIN(position + piece->size_bytes, window->end);

        if (from < to)
            memcpy(window->buffer->data + (from - window->start),
                   piece->buffer->data + piece->position + (from - position), to - from);
        position += piece->size_bytes;
    }
}

static void move_to(struct window *window, int64_t position, int64_t size)
{
    window->start = block_floor(position);
    window->end =
        MIN(block_ceiling(position + MAX(size, window->read_ahead_bytes)), window->size_bytes);

    size_t capacity = block_ceiling(window->end - window->start);

    if (window->buffer == NULL || window->buffer->capacity < capacity) {
        buffer_release(window->buffer);
        window->buffer = buffer_create_aligned(DISK_BLOCK_BYTES, capacity);
    }
    fill_from_file(window, position + size);
    if (window->memory != NULL && window->end > window->file_bytes)
        fill_from_memory(window);
}

bool window_has_met_damage(const struct window *window)
{
    /* ext4 and XFS report a failure of their own checksums as EBADMSG or EUCLEAN. */
    return window->failure == 0 || window->failure == -ENODATA || window->failure == -EIO ||
           window->failure == -EBADMSG || window->failure == -EUCLEAN;
}

void window_retry(struct window *window)
{
    if (window->failure != 0)
        window->start = window->end = window->failure = 0;
}

const uint8_t *window_read(struct window *window, int64_t position, int64_t size)
{
    if (window->failure != 0 || position < 0 || size > window->size_bytes - position)
        return NULL;
    if (window->buffer == NULL || position < window->start || position + size > window->end)
        move_to(window, position, size);
    /* A bad sector in the part that was only read ahead must not hide the bytes before it. */
    if (window->failure == -EIO && window->read_ahead_bytes > size) {
        window->read_ahead_bytes = 0;
        window_retry(window);
        move_to(window, position, size);
    }
    return window->failure == 0 ? window->buffer->data + (position - window->start) : NULL;
}

/* As many of the bytes from `position` to `end` as take no more than one read. */
static struct slice read_some(struct window *window, int64_t position, int64_t end)
{
    const uint8_t *bytes = window_read(window, position, 1);

    return slice_of(bytes, bytes ? MIN(end, window->end) - position : 0);
}

bool window_batch_header(struct window *window, int64_t position, struct batch_header *batch)
{
    const uint8_t *bytes = window_read(window, position, BATCH_HEADER_BYTES);

    if (bytes == NULL)
        return false;
    *batch = batch_header_read(bytes);
    return batch_header_is_plausible(batch) && batch->size_bytes <= window->size_bytes - position;
}

bool window_batch_is_intact(struct window *window, int64_t position,
                            const struct batch_header *batch)
{
    int64_t end = position + batch->size_bytes;
    uint32_t checksum = 0;

    for (position += BATCH_CHECKSUM_START; position < end;) {
        struct slice bytes = read_some(window, position, end);

        if (bytes.size == 0)
            return false;
        checksum = checksum_extend(checksum, bytes);
        position += (int64_t)bytes.size;
    }
    return checksum == batch->checksum;
}

bool window_is_zero_from(struct window *window, int64_t position)
{
    while (position < window->size_bytes) {
        struct slice bytes = read_some(window, position, window->size_bytes);

        if (bytes.size == 0 || bytes.data[0] != 0 ||
            memcmp(bytes.data, bytes.data + 1, bytes.size - 1) != 0)
            return false;
        position += (int64_t)bytes.size;
    }
    return true;
}

void window_free(struct window *window)
{
    buffer_release(window->buffer);
    window->buffer = NULL;
}
