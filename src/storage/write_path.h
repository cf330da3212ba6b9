/*
 * What write/ offers the rest of storage. It takes a batch from its append to a flushed segment, as
 * write/internal.h describes. Only the owning shard may call these, and only journal_open and the
 * two that close files block.
 */
#pragma once

#include "internal.h"

/* Sets the folder's `writes`. journal_open must follow, even if the folder is never used. */
void write_path_create(struct shard_folder *shard_folder);
MUST_CHECK bool journal_open(struct shard_folder *shard_folder, struct error *error);
/* Closes the files that a folder still has open if it could not store everything at its stop. */
void writers_close_files(struct shard_folder *shard_folder);
/* The folder's logs must have been freed. */
void write_path_destroy(struct shard_folder *shard_folder);
/* Whether a write or a flush, of the journal or of a segment, has outlasted the I/O timeout. */
bool write_path_is_hung(const struct shard_folder *shard_folder);

/*
 * Appends a batch that starts at the log's end offset. It takes its append time from `original`,
 * which describes it on another replica, or from the clock if that is NULL.
 */
void log_add_batch(struct log *log, const struct batch_header *batch, const uint8_t *bytes,
                   const struct original_spans *original);
/* Starts a new active segment. The next checkpoint seals the old one. */
void log_roll(struct log *log);

/* The lap that the journal is writing. The next checkpoint to start records all that is in it. */
int64_t journal_lap(const struct shard_folder *shard_folder);
/* Whether a durable checkpoint has recorded all that happened in a lap. It is true for -1. */
bool lap_is_retired(const struct shard_folder *shard_folder, int64_t lap);
/* Retries a stalled frame, or gives back an idle journal's memory. */
void journal_tick(struct shard_folder *shard_folder);

/* Has a checkpoint start as soon as the journal is idle and any running one has ended. */
void checkpoint_request(struct shard_folder *shard_folder);
/* Says that a log's state has changed without an append, so that a checkpoint follows in time. */
void checkpoint_note_change(struct shard_folder *shard_folder);
/* Whether anything has changed since the latest checkpoint started. */
bool checkpoint_has_changes(const struct shard_folder *shard_folder);
bool checkpoint_is_running(const struct shard_folder *shard_folder);
/* Retries a stalled checkpoint, and starts one if changes have waited for long enough. */
void checkpoint_tick(struct shard_folder *shard_folder);

/* How many of a segment's bytes its file holds. The rest are pinned in the tail cache. */
int64_t segment_file_bytes(const struct segment *segment);
/*
 * Releases those of a log's writers that a checkpoint has finished with, and requests a checkpoint
 * for the others. Returns true once none is left, when no replay of the journal can touch the log.
 */
bool log_release_writers(struct log *log);
/* Takes the writer of a removed log out of the opener's queue and the running checkpoint. */
void writer_cancel(struct writer *writer);
void writer_free(struct writer *writer);

/* Gives back the memory, descriptors and preallocation of the writers unchanged since a time. */
void writers_release_idle(struct shard_folder *shard_folder, int64_t since_ms);
bool writers_are_released(const struct shard_folder *shard_folder);
void writers_retry_stalled(struct shard_folder *shard_folder);
/* Frees the cached bytes of a failed folder. Nothing will store them, and others need the room. */
void writers_drop_tails(struct shard_folder *shard_folder);
