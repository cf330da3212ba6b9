/*
 * A window reads a segment or a journal through one aligned buffer, which suits direct I/O, and
 * moves that buffer to wherever it is asked for bytes. The last part of the bytes may be in memory
 * instead, if it has not been written to the file yet. Reads block, so a window is for recovery or
 * a helper thread.
 */
#pragma once

#include "millrace/io/io.h"
#include "millrace/record/batch.h"

struct window {
    struct disk *disk;
    int file;
    int64_t size_bytes;         /* in all */
    int64_t file_bytes;         /* how many of them come from the file */
    const piece_vector *memory; /* the rest, or NULL if there are none */
    int64_t read_ahead_bytes;

    int failure; /* the negative errno value of the first read that failed */
    struct buffer *buffer;
    int64_t start; /* the positions that the buffer holds */
    int64_t end;
};

/* Sets up a window over the whole of an open file. Returns 0 or a negative errno value. */
int window_over_file(struct window *window, struct disk *disk, int file,
                     struct disk_status *status);

/* The bytes are valid until the next call. It returns NULL past the end, or after a failure. */
const uint8_t *window_read(struct window *window, int64_t position, int64_t size);

/*
 * After a batch could not be read or failed a check, says whether the file itself is at fault. It
 * is false if the read failed for another reason, such as a lack of memory.
 */
bool window_has_met_damage(const struct window *window);

/* Forgets a failure, so that other bytes can be read. */
void window_retry(struct window *window);

/* False unless a plausible header is there, of a batch that ends within the bytes. */
MUST_CHECK bool window_batch_header(struct window *window, int64_t position,
                                    struct batch_header *batch);

/* Checks that batch's CRC, in memory that does not grow with the batch. */
bool window_batch_is_intact(struct window *window, int64_t position,
                            const struct batch_header *batch);

bool window_is_zero_from(struct window *window, int64_t position);

/* Leaves the file open. */
void window_free(struct window *window);
