/*
 * The write path of one shard in one log folder. All of this state belongs to the shard's thread.
 * A batch passes through these files:
 *
 *   append.c      gives it offsets, and copies it into the tail cache (cache.h)
 *   commit.c      makes it durable: in its segment if much is pending, and otherwise in the journal
 *   journal.c     writes and flushes the journal, one frame for each group commit
 *   writer.c      writes and flushes segments, whose files opener.c creates and opens
 *   checkpoint.c  moves all that the journal holds into segments, so that the journal can be reused
 *
 * The journal has two files, and its laps alternate between them. A checkpoint starts a new lap,
 * and retires the one before when it ends. So at most two laps are live, and recovery replays both.
 */
#pragma once

#include "storage/write_path.h"

/* One log's part in a group commit: a direct write to its segment, a journal entry, or both. */
struct commit_part {
    /* What will be durable in the segment once the part has completed. */
    int64_t end_bytes;
    int64_t end_offset;
    int64_t max_timestamp;

    int64_t direct_bytes; /* the segment's file must hold this many; 0 for no direct write */
    int64_t journal_from; /* the journal entry has the bytes from here to `end_bytes` */
    int64_t lap;
    bool sync; /* the log had durability=sync when the part began */
};

TAILQ_HEAD(writer_list, writer);

/*
 * The writing side of a segment. It has at most one operation in flight, so writes never overlap,
 * and a flush covers exactly the bytes that were stored when it began.
 */
struct writer {
    struct segment *segment;
    TAILQ_ENTRY(writer) link;
    struct writer_list *open_queue; /* the opener's queue that it waits on, if any */
    TAILQ_ENTRY(writer) open_link;
    enum disk_state state;
    int file;        /* -1 while closed */
    bool wants_file; /* create the file even though there is nothing to write yet */
    /*
     * The file ends inside a block, and the cache lacks the bytes of that block that are in the
     * file (its head). Direct writes take whole blocks, so the opener must read those back first.
     */
    bool head_missing;

    /* Always: flushed_bytes <= stored_bytes <= store_goal <= the segment's size. */
    int64_t stored_bytes; /* written to the file, but perhaps not flushed */
    int64_t flushed_bytes;
    int64_t allocated_bytes; /* the file's length, with padding and preallocation */
    int64_t store_goal;
    int64_t flush_goal;

    int64_t changed_lap; /* it needs the checkpoint that ends this lap */
    int64_t changed_ms;
    /* The lap of its latest commit. That lap can restore the segment's last, partial block. */
    int64_t commit_lap;
    int64_t recovery_bytes;       /* the segment's size in the latest checkpoint, finished or not */
    struct checkpoint_item *item; /* NULL unless the running checkpoint covers it */
    struct commit_part commit_part; /* valid while it is its log's `committing` */

    struct disk_operation operation;
    VECTOR(struct iovec) parts;
    piece_vector pieces;   /* holds the buffers of the write in flight */
    int64_t operation_end; /* the position up to which the operation stores or flushes */
    int64_t last_write_bytes;
};

struct journal {
    int files[2]; /* a lap uses the one that its number's lowest bit selects */
    int64_t file_bytes[2];
    bool is_flushed[2]; /* all that was written to the file before the frame in flight */
    int64_t lap;
    int64_t position; /* of the next frame */
    int64_t flushed_position;
    int64_t lap_limit_bytes; /* before checkpoint_scale multiplies it */
    int64_t lap_room_bytes;  /* the most that the disk can spare for a lap */

    /* The frame in flight. */
    enum disk_state state;
    struct buffer *frame;
    int64_t entries_bytes;
    int64_t write_bytes; /* the frame, and any zeroes after it that grow the file */
    int64_t written_bytes;
    bool needs_flush;
    int64_t began_ns;
    struct disk_operation operation;
    struct iovec part;
};

struct checkpoint {
    bool requested; /* something waits for the next one */
    bool timed_out; /* one is due, but nothing waits for it */
    bool running;
    int64_t first_live_lap;  /* the laps before it are retired */
    int64_t changed_writers; /* in this lap; at least 1 if any state has changed */
    int64_t appended_bytes;  /* in this lap */
    int64_t finished_ms;
    int64_t last_file_bytes; /* the size of the last checkpoint file */

    /* The one that is running. */
    bool started_urgent;
    VECTOR(struct checkpoint_item) items;
    size_t started_items;
    size_t finished_items;
    int64_t storing_bytes; /* what the started but unfinished items had to write */
    struct task advance;
    byte_vector contents;  /* of its checkpoint file */
    enum disk_state state; /* of the job that writes that file */
    struct job job;
    bool succeeded;
    struct error error;
};

struct write_path {
    struct shard_folder *shard_folder;
    struct writer_list writers;

    struct task commit;
    struct log_list uncommitted; /* logs with new bytes, waiting for the next group commit */
    struct log_list journalling; /* logs with an entry in the frame in flight */
    struct journal journal;
    struct checkpoint checkpoint;

    struct writer_list unopened;  /* a commit or a checkpoint waits for these files */
    struct writer_list uncreated; /* these files are to be created, but no write waits for them */
    struct task open;
    bool opening; /* a batch of files is with the helper */
};

static inline struct shard_folder *writer_shard_folder(const struct writer *writer)
{
    return writer->segment->log->shard_folder;
}

/* Whether bytes that are not yet in their segments take up more than half of the cache. */
static inline bool cache_is_mostly_pinned(const struct cache *cache)
{
    return cache->pinned_bytes > cache->limit_bytes / 2;
}

/* commit.c */

/* Queues the log for the next group commit, if it has new bytes and is not in one already. */
void commit_request(struct log *log);
void commit_run(struct task *task);
/* The frame in flight has been written, and flushed if it had to be. */
void commit_frame_done(struct shard_folder *shard_folder);
/* Raises the log's durable offset, if both its direct write and its journal entry are done. */
void commit_check_log(struct log *log);

/* journal.c */

void journal_close(struct shard_folder *shard_folder);
/* The journal must be idle. Returns where the entries go, before journal_write_frame is called. */
uint8_t *journal_begin_frame(struct shard_folder *shard_folder, int64_t entries_bytes);
void journal_write_frame(struct shard_folder *shard_folder, bool flush);
void journal_start_lap(struct journal *journal);
/* The position at which the lap is full, and a checkpoint is due. */
int64_t journal_lap_limit(const struct shard_folder *shard_folder);

/* writer.c */

/* Notes that the segment changes in this lap, and gives it a writer if it has none. */
struct writer *segment_touch(struct segment *segment);
/* Starts whatever its goals call for next, unless it is busy. */
void writer_advance(struct writer *writer);
/* Call it after anything that may have met a goal. It completes a waiting commit, and advances. */
void writer_progressed(struct writer *writer);

/* opener.c */

/* Queues the writer to have its file opened. It is busy until then. */
void opener_add(struct writer *writer);
void opener_forget(struct writer *writer);
void opener_run(struct task *task);

/* checkpoint.c */

void checkpoint_init(struct shard_folder *shard_folder);
/* The factor, from 1 to 4, by which the limits that start a checkpoint are raised. */
int64_t checkpoint_scale(const struct shard_folder *shard_folder);
/* The journal must be idle, since a checkpoint starts a lap. */
void checkpoint_start_if_due(struct shard_folder *shard_folder);
/* Sets the writer's goals for the running checkpoint, and notes when it has met them. */
void checkpoint_check_writer(struct writer *writer);
void checkpoint_forget(struct writer *writer);
void checkpoint_free(struct checkpoint *checkpoint);
