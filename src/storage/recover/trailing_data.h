/*
 * What a segment's file holds after its first bad batch. Start-up looks there before it cuts the
 * file, since intact batches may have been acknowledged. These calls block.
 */
#pragma once

#include "storage/files.h"
#include "storage/window.h"

struct remains {
    int64_t end_position; /* only zeroes were seen from here on */
    int64_t last_offset;  /* of the last batch that is intact, or -1 if there is none */
};

/* Searches from a position for batches of `first_offset` or later. A failure stays in the window.
 */
struct remains remains_find(struct window *window, int64_t position, int64_t first_offset);

/* Copies the bytes between two positions to a file, and flushes it. A failure leaves no file. */
MUST_CHECK bool remains_copy(struct window *window, int64_t position, int64_t end_position,
                             const char *path, struct error *error);
