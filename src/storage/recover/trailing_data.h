/*
 * Trailing data is what a segment's file holds from its first bad batch on. Recovery searches it
 * before truncating the file, since intact batches in it may have been acknowledged. These calls
 * block.
 */
#pragma once

#include "storage/files.h"
#include "storage/window.h"

struct trailing_data {
    int64_t end_position; /* only zeroes were seen from here on */
    int64_t last_offset;  /* of the last batch that is intact, or -1 if there is none */
};

/*
 * Searches from a position for batches of `first_offset` or later. If a read fails, the search ends
 * and the window has the failure.
 */
struct trailing_data trailing_data_find(struct window *window, int64_t position,
                                        int64_t first_offset);

/* Copies the bytes between two positions to a file, and flushes it. A failure leaves no file. */
MUST_CHECK bool trailing_data_copy(struct window *window, int64_t position, int64_t end_position,
                                   const char *path, struct error *error);
