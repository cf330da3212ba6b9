/*
 * The search runs at start-up on every log's last segment, so its work is bounded whatever is
 * there.
 */
#include "trailing_data.h"

enum {
    STEP_BYTES = 64 * KIB,
    /*
     * This many zeroes end the search. They are preallocation, which would be slow to read in full.
     */
    ZEROES_MAX_BYTES = MIB / 2,
    /* Records can imitate headers, so only this many times the file's size is checksummed. */
    CHECKSUM_PASSES_MAX = 4,
};

/* The position of the first byte that is not zero, or `end` if there is none before it. */
static int64_t skip_zeroes(struct window *window, int64_t position, int64_t end)
{
    while (position < end) {
        int64_t size = MIN(end - position, DISK_BLOCK_BYTES - position % DISK_BLOCK_BYTES);
        const uint8_t *bytes = window_read(window, position, size);

        if (bytes == NULL)
            return end;
        if (bytes[0] != 0 || memcmp(bytes, bytes + 1, size - 1) != 0) {
            while (*bytes++ == 0)
                position++;
            return position;
        }
        position += size;
    }
    return end;
}

/* The bad batch's length may be wrong too, so a batch is looked for at every position. */
struct trailing_data trailing_data_find(struct window *window, int64_t position,
                                        int64_t first_offset)
{
    struct trailing_data trailing = {.end_position = position, .last_offset = -1};
    int64_t allowance_bytes = CHECKSUM_PASSES_MAX * window->size_bytes;
    int64_t claimed_end = position; /* a batch's own zeroes do not end the search */
    struct batch_header batch;

    while (window->failure == 0) {
        /* No header is all zeroes, so only those that reach the bytes seen so far are tried. */
        if (position >= trailing.end_position) {
            int64_t limit = MIN(MAX(position, claimed_end) + ZEROES_MAX_BYTES, window->size_bytes);
            int64_t found = skip_zeroes(window, position, limit);

            if (found == limit)
                break;
            position = MAX(position, found - BATCH_HEADER_BYTES);
            trailing.end_position = MIN(block_ceiling(found + 1), window->size_bytes);
        }
        if (window_batch_header(window, position, &batch) && batch.base_offset >= first_offset &&
            batch.base_offset - first_offset <= INT32_MAX) {
            claimed_end = MAX(claimed_end, position + batch.size_bytes);
            allowance_bytes -= batch.size_bytes;
            /*
             * Past the allowance, a batch counts as intact unchecked. At worst that keeps a
             * needless file.
             */
            if (allowance_bytes < 0 || window_batch_is_intact(window, position, &batch)) {
                trailing.last_offset = MAX(trailing.last_offset, batch_last_offset(&batch));
                position += batch.size_bytes;
                trailing.end_position = MAX(trailing.end_position, position);
                continue;
            }
        }
        position++;
    }
    return trailing;
}

bool trailing_data_copy(struct window *window, int64_t position, int64_t end_position,
                        const char *path, struct error *error)
{
    struct disk *disk = window->disk;
    int file = disk->open(disk, path, DISK_WRITE | DISK_CREATE);

    if (!succeeded(file, "create", path, error))
        return false;

    int result = disk->truncate(disk, file, 0);

    for (int64_t at = position; result == 0 && at < end_position; at += STEP_BYTES) {
        int64_t size = MIN(end_position - at, STEP_BYTES);
        const uint8_t *bytes = window_read(window, at, size);

        result =
            bytes != NULL ? disk->write(disk, file, bytes, size, at - position) : window->failure;
    }
    if (result == 0)
        result = disk->flush(disk, file);
    disk->close(disk, file);
    if (result < 0)
        disk->remove(disk, path);
    return succeeded(result, "write", path, error);
}
