/*
 * What read/ offers the rest of storage, beside the reads in millrace/storage/read.h. Only the
 * owning shard may call these, except where noted.
 */
#pragma once

#include "internal.h"

/* The scrubber checks sealed segments in the background. It must outlive the shard's logs. */
struct scrubber *scrubber_create(struct storage *storage);
/* Starts no more checks. One that is in flight still completes. */
void scrubber_stop(struct scrubber *scrubber);
void scrubber_destroy(struct scrubber *scrubber);
/* Queues a sealed segment. One that an earlier run sealed (`is_old`) is checked soon. */
void scrub_add(struct segment *segment, bool is_old);
/* Moves a segment that may be damaged to the front of the queue. */
void scrub_prioritize(struct segment *segment);
/* If the segment is being checked, makes that check begin again at its first batch. */
void scrub_restart(struct segment *segment);
void scrub_remove(struct segment *segment);

/* The reads of one log folder that miss the tail cache (read/read_queue.h). */
struct read_queue *read_queue_create(const struct shard_folder *shard_folder);
/* Once every read has ended, says whether the helper has finished reading ahead too. */
bool read_queue_is_idle(const struct read_queue *queue);
void read_queue_destroy(struct read_queue *queue);
/* A number that identifies the oldest asynchronous read in flight, or 0 if there is none. */
int64_t read_queue_oldest_load(const struct read_queue *queue);
/*
 * Completes the log's lookups that were set aside, which would otherwise open its files again
 * later. The helper for reads calls it before it replaces one of those files. It blocks.
 */
void read_queue_finish_log(const struct log *log);

/* Drops the descriptor that a segment keeps for lookups. Reads that hold it keep it open. */
void segment_forget_file(struct segment *segment);
/* Does so for the segments that have not been read since a time. */
void storage_forget_files(struct storage *storage, int64_t since_ms);

/* A snapshot of a segment, for a helper thread. The caller must hold the segment's log. */
struct segment_view *segment_view_create(const struct segment *segment);
/* Takes NULL too. */
void segment_view_destroy(struct segment_view *view);
/*
 * Works out what the segment's summary was before it took the batch that reaches an offset. It
 * blocks, so it is for a helper thread. If it returns false, `*failure` is the negative errno value
 * of a failed read, or 0 if the bytes are damaged.
 */
MUST_CHECK bool segment_view_summary_before(struct segment_view *view, struct disk *disk,
                                            int64_t offset, struct summary *summary, int *failure);
