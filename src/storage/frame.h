/*
 * The journal's format. A frame is what one group commit writes: a header and entries, padded to
 * whole blocks. An entry says "these bytes belong at this position of this segment". write/ makes
 * frames, and recover/ replays them. These calls only encode and decode, on any thread.
 */
#pragma once

#include "millrace/storage/recovery.h"

enum { FRAME_HEADER_BYTES = 52, ENTRY_HEADER_BYTES = 36, FRAME_MAX_BYTES = 4 * MIB };

struct frame_header {
    /* Files are reused, so old frames have good checksums too. These three tell them apart. */
    int64_t run_id;
    int64_t lap;
    int64_t position;
    /* Every frame below this position was durable before this one was written. */
    int64_t flushed_position;
    int64_t entries_bytes;
    uint32_t entries_checksum;
};

struct frame_entry {
    struct log_id log;
    int64_t base_offset; /* names the segment */
    int64_t position;
    int64_t size_bytes;
};

/* Writes the header in front of the entries, which are already in place. */
void frame_seal(uint8_t *frame, struct frame_header header);
/* Reads FRAME_HEADER_BYTES. False unless they are an intact header of a known format. */
MUST_CHECK bool frame_read_header(const uint8_t *frame, struct frame_header *header);
bool frame_entries_are_intact(const uint8_t *frame, const struct frame_header *header);

/* Returns where the entry's bytes go. */
uint8_t *frame_put_entry(uint8_t *at, const struct frame_entry *entry);
/* False at the end of the entries, or at one that is malformed. */
MUST_CHECK bool frame_next_entry(struct unpacker *entries, struct frame_entry *entry,
                                 struct slice *bytes);
