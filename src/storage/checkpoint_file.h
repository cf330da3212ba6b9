/*
 * The format of a checkpoint file. It holds the state of one shard's logs in one log folder, all of
 * which is durable in their segments, and names the oldest journal lap that may hold more.
 * Replacing the file retires the laps before that one. Any thread may call these, and only the one
 * that writes the file blocks.
 */
#pragma once

#include "epochs.h"
#include "summary.h"
#include "txn_index.h"

struct checkpoint_header {
    int64_t run_number; /* it rises with each start of the broker */
    int64_t run_id;     /* random at each start; the journal's frames carry it too */
    int32_t shard;
    int32_t shard_count;
    int64_t first_live_lap; /* the oldest journal lap that recovery must replay */
};

/* One log at its recovery point, which is the end of its last segment. */
struct log_state {
    /* Start-up found damage, so a later start must not take a bad batch for a torn write. */
    bool damaged;
    int64_t start_offset;
    VECTOR(struct summary) segments;

    bool incomplete; /* see log_is_incomplete */
    bool discarding; /* log_discard was under way, so recovery must remove its segments */
    int64_t high_watermark;
    epoch_vector epochs;
    struct txn_index txn_index;
};

void log_state_free(struct log_state *state);

void log_state_pack(const struct log_state *state, const struct producers *producers,
                    byte_vector *out);
/* With `producers` NULL, it reads no further than the segments. */
MUST_CHECK bool log_state_unpack(struct slice bytes, struct log_state *state,
                                 struct producers *producers);

/*
 * The envelope is what checkpoint files and swap records have around their content: a magic number
 * and the format's version before it, and a checksum after it.
 */
void envelope_begin(byte_vector *out, int32_t magic);
void envelope_end(byte_vector *out);
MUST_CHECK bool envelope_open(struct slice bytes, int32_t magic, struct unpacker *content);

void checkpoint_file_begin(byte_vector *out, const struct checkpoint_header *header);
/* The log's packed state goes between these two. The first returns what the second takes. */
size_t checkpoint_file_begin_entry(byte_vector *out, struct log_id id);
void checkpoint_file_end_entry(byte_vector *out, size_t start);
void checkpoint_file_add(byte_vector *out, struct log_id id, struct slice state);
/* Adds the checksum and replaces the file, which blocks. `bytes` is left as it was, for a retry. */
MUST_CHECK bool checkpoint_file_write(struct disk *disk, const char *folder_path,
                                      const struct checkpoint_header *header, byte_vector *bytes,
                                      struct error *error);

bool is_checkpoint_file_name(const char *name);
/* True for a checkpoint file, or a temporary one, that no shard of the given run will use. */
bool is_stale_checkpoint_file(const char *name, int64_t run_number, int32_t shard_count);
/* False if the bytes are damaged. */
MUST_CHECK bool checkpoint_file_open(struct slice bytes, struct checkpoint_header *header,
                                     struct unpacker *entries);
MUST_CHECK bool checkpoint_file_next(struct unpacker *entries, struct log_id *id,
                                     struct slice *state);
