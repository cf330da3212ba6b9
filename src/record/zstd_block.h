/* Decodes one compressed block of a zstd frame (RFC 8878, section 3.1.1.3). Any thread. */
#pragma once

#include "copy.h"
#include "zstd_tables.h"

enum { ZSTD_LARGEST_BLOCK_BYTES = 128 * KIB, OFFSET_CHOICES = 5 };

/* What the blocks of a frame pass on to each other, and room for one block's literals. */
struct zstd_blocks {
    /* The last three offsets, and room for the two other values that the next one may have. */
    uint32_t recent_offsets[OFFSET_CHOICES];
    struct fse_table tables[SEQUENCE_FIELDS];
    struct huffman_table huffman;
    uint8_t literals[ZSTD_LARGEST_BLOCK_BYTES + COPY_SLACK_BYTES];
};

struct zstd_output {
    uint8_t *next;
    const uint8_t *end;    /* at most a block away, with COPY_SLACK_BYTES of room after it */
    const uint8_t *oldest; /* the first byte of the frame's output that is still kept */
    size_t window_bytes;
};

void zstd_blocks_begin_frame(struct zstd_blocks *blocks);

/*
 * Returns the problem as static text, or NULL, and advances `out->next`. The block must still lie
 * in its frame, because the bytes before it may be loaded.
 */
const char *zstd_block_decode(struct zstd_blocks *blocks, struct slice block,
                              struct zstd_output *out);
