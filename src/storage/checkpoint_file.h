/*
 * A checkpoint file: the state of one shard's logs in one folder, all of it durable in segments,
 * and the oldest journal lap that may hold more. Replacing the file retires the laps before it.
 */
#pragma once

#include "epochs.h"
#include "summary.h"
#include "txn_index.h"

struct manifest_header {
    int64_t run_number; /* counts starts */
    int64_t run_id;
    int32_t shard;
    int32_t shard_count;
    int64_t first_live_lap;
};

/* One log, at its recovery point: the end of its last segment. */
struct log_state {
    /* Start-up found damage, so nothing past this point may be taken for a torn tail and cut. */
    bool damaged;
    int64_t start_offset;
    VECTOR(struct summary) segments;

    bool incomplete; /* see log_is_incomplete */
    bool discarding; /* whatever files it has are to go, and it is empty */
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

/* What checkpoints and swap records share: a magic number and the version, and a checksum last. */
void envelope_begin(byte_vector *out, int32_t magic);
void envelope_end(byte_vector *out);
MUST_CHECK bool envelope_open(struct slice bytes, int32_t magic, struct unpacker *content);

void manifest_begin(byte_vector *out, const struct manifest_header *header);
/* The log's packed state goes between these two. The first returns what the second takes. */
size_t manifest_begin_entry(byte_vector *out, struct log_id id);
void manifest_end_entry(byte_vector *out, size_t start);
void manifest_add(byte_vector *out, struct log_id id, struct slice state);
/* Blocks. Adds the checksum and replaces the file. */
MUST_CHECK bool manifest_write(struct disk *disk, const char *folder_path,
                               const struct manifest_header *header, byte_vector *bytes,
                               struct error *error);

bool is_manifest_name(const char *name);
/* True for a checkpoint file, or a draft of one, that is not of the given run. */
bool is_stale_manifest(const char *name, int64_t run_number, int32_t shard_count);
/* False if the bytes are damaged. */
MUST_CHECK bool manifest_open(struct slice bytes, struct manifest_header *header,
                              struct unpacker *entries);
MUST_CHECK bool manifest_next(struct unpacker *entries, struct log_id *id, struct slice *state);
