/*
 * The state of a shard's storage, shared by the files that drive it. A batch's life:
 *
 *   log.c         gives it offsets and copies it into the tail cache (cache.c)
 *   commit.c      makes it durable: in its segment if much is pending, else in the journal
 *   writer.c      writes and flushes segments; opener.c creates and opens their files
 *   checkpoint.c  moves what the journal holds into segments, so that the journal can be reused
 *   cleaner.c     compacts its segment, if the topic asks for that
 *   retention.c   removes its segment, once it is old or below the start offset (cut.c)
 *   scrub.c       checks its segment now and then, and mend.c repairs it from another replica
 *   truncate.c    takes it back, if the leader turns out not to have it
 *
 * The journal runs in laps, which alternate between two files. A checkpoint starts a new lap and,
 * when it ends, retires the one before.
 */
#pragma once

#include "ages.h"
#include "cache.h"
#include "index.h"
#include "manifest.h"
#include "millrace/storage/append_times.h"
#include "millrace/storage/budget.h"
#include "millrace/storage/replication.h"
#include "shared_file.h"

enum disk_state { DISK_IDLE, DISK_BUSY, DISK_STALLED /* out of space; a tick retries */ };

struct segment {
    struct log *log;
    struct summary summary;
    struct index indexes[INDEX_KINDS];
    struct tail tail;
    struct writer *writer; /* NULL while the file holds everything and nothing new has come */
    int64_t durable_bytes;
    int64_t durable_max_timestamp;
    int64_t earlier_max_timestamp; /* over the segments before it, so that time can be bisected */
    bool file_exists;              /* durably */
    bool sealed;                   /* trimmed and flushed, never to be written again */
    bool indexes_checked;
    bool damage_reported;
    bool has_no_good_copy; /* no other replica can repair its damage */

    struct shared_file *shared_file; /* NULL unless it has been spliced lately */
    int64_t shared_ms;
    LIST_ENTRY(segment) sharing_link;

    TAILQ_ENTRY(segment) scrub_link; /* while it is sealed */
    int64_t scrub_due_ms;
    int64_t damaged_offset;   /* -1 unless the scrubber has found the first bad batch, */
    int64_t damaged_position; /* and this is where it belongs */
};

/* The writing side of a segment. It has one operation in flight at most, so none can overlap. */
struct writer {
    struct segment *segment;
    TAILQ_ENTRY(writer) link;
    struct writer_list *open_queue; /* the one that it waits on, if any */
    TAILQ_ENTRY(writer) open_link;
    enum disk_state state;
    int file; /* -1 while closed */
    bool wants_file;
    bool head_missing; /* the cache lacks the start of the block that the file ends in */

    /* flushed <= stored <= the segment's size */
    int64_t stored_bytes;
    int64_t flushed_bytes;
    int64_t allocated_bytes;
    int64_t store_goal;
    int64_t flush_goal;

    int64_t changed_lap; /* it needs the checkpoint that ends this lap */
    int64_t changed_ms;
    int64_t guard_lap;      /* this lap holds its last block from the block's start */
    int64_t recovery_bytes; /* its size in the latest checkpoint, finished or not */
    struct checkpoint_item *item;

    struct disk_operation operation;
    VECTOR(struct iovec) parts;
    piece_vector pieces;
    int64_t operation_end;
    int64_t last_write_bytes;
};

/* One log's part in a group commit: a direct write, a journal entry, or both. */
struct round {
    struct segment *segment; /* NULL between rounds */
    int64_t end_bytes;
    int64_t end_offset;
    int64_t max_timestamp;
    int64_t direct_bytes; /* the segment itself must hold this many */
    int64_t journal_from;
    int64_t lap;
    bool sync; /* the durability that it began with */
};

struct truncation {
    enum {
        TRUNCATION_NONE,
        TRUNCATION_SETTLING,  /* until the journal and the helpers have nothing of the log */
        TRUNCATION_MEASURING, /* what will be left of the segment */
        TRUNCATION_LOWERING,  /* until a checkpoint holds the new end */
        TRUNCATION_CUTTING,   /* the files */
        TRUNCATION_RAISING,   /* until a checkpoint says that a discard is over */
    } step;
    int64_t offset;
    bool discard;
    bool is_recorded_as_discard; /* checkpoints tell recovery to finish the job */
    int64_t lap;
    VECTOR(int64_t) removed_bases;
    TAILQ_ENTRY(log) link;
};

TAILQ_HEAD(log_list, log);

struct log {
    struct volume *volume;
    TAILQ_ENTRY(log) link;
    struct log_id id;
    char *path;
    const struct topic_config *config;
    void (*changed)(void *owner);
    void *owner;
    bool essential;
    bool yields;                /* its oldest records may go, for the budget */
    enum durability durability; /* the config's, as of the last log_reconfigure */
    int64_t unsynced_lap;       /* appends wait for its checkpoint, which flushes earlier ones */

    VECTOR(struct segment *) segments; /* never empty */
    int64_t start_offset;
    int64_t start_lap; /* in which the start offset last moved, or -1 if it needs no checkpoint */
    int64_t durable_offset;
    int64_t size_bytes;
    int64_t roll_jitter_ms;
    struct producers producers;
    struct txn_index txn_index;
    epoch_vector epochs;
    age_vector ages;
    int64_t undated_offset; /* from here on, recovery had to guess the append times; or -1 */
    struct log_bounds bounds;
    int64_t stored_high_watermark;
    struct truncation truncation;
    int64_t damaged_segments; /* those that have a damaged_offset */
    bool incomplete;
    bool is_inaccessible; /* offline, though nothing of it is lost */
    bool in_checkpoints;  /* it has had a record */
    bool folder_exists;
    byte_vector damaged_state; /* what start-up found, kept as it is while the log is offline */

    struct round round;
    struct log_list *queue; /* the one of its volume's queues that it is on, if any */
    TAILQ_ENTRY(log) queue_link;

    bool compacted; /* and so on the cleaner's list */
    TAILQ_ENTRY(log) cleaner_link;
    bool swapping;             /* retention waits while a cleaned segment takes its place */
    int64_t cleaning_retry_ms; /* the wait after the last pass, if that failed */
    int64_t cleaning_retry_at_ms;

    int holds; /* operations in flight that need it to stay */
    struct log_removal *removal;
};

struct journal {
    int files[2];
    int64_t file_bytes[2];
    int64_t lap;
    int64_t position;
    int64_t flushed_position;
    int64_t lap_limit_bytes; /* before any stretch */
    int64_t lap_room_bytes;  /* what the disk can spare */

    /* The frame in flight. */
    enum disk_state state;
    struct buffer *frame;
    int64_t entries_bytes;
    int64_t write_bytes;
    int64_t written_bytes;
    bool needs_flush;
    int64_t began_ns;
    struct disk_operation operation;
    struct iovec part;
};

struct checkpoint {
    bool requested;
    bool timed_out; /* one is due, but nothing waits for it */
    bool hurried;
    int64_t storing_bytes;
    bool running;
    int64_t first_live_lap;
    int64_t changed_writers; /* in this lap */
    int64_t appended_bytes;  /* in this lap */
    int64_t finished_ms;
    int64_t last_manifest_bytes;

    VECTOR(struct checkpoint_item) items;
    size_t started_items;
    size_t finished_items;
    struct task advance;
    byte_vector manifest;
    enum disk_state state;
    struct job job;
    bool succeeded;
    struct error error;
};

struct space {
    int64_t allowance_bytes; /* what may be appended before looking again */
    int64_t look_again_at;   /* the allowance at which to do so */
    int64_t essential_bytes; /* the allowance of essential logs while it is full */
    int64_t spent_bytes;     /* since the look in flight began */
    int64_t measured_bytes;  /* the helper's, while it looks */
    int64_t free_bytes;
    bool full;
    bool looking;
    struct job job;
};

/* A shard's share of one log folder. */
struct volume {
    struct storage *storage;
    struct folder *folder;
    struct log_list logs;
    int64_t log_count;
    int64_t damaged_log_count; /* those that have a damaged_state, until they are freed */
    TAILQ_HEAD(writer_list, writer) writers;
    bool failed;
    bool stalled;

    struct task commit;
    struct log_list uncommitted; /* waiting for a round */
    struct log_list journalling; /* in the frame in flight */
    struct journal journal;
    struct checkpoint checkpoint;
    struct space space;

    struct writer_list unopened;  /* something waits for these files */
    struct writer_list uncreated; /* nothing waits for these yet */
    struct task open;
    bool opening;
    struct log_list removed;
    struct task remove;
    TAILQ_HEAD(, log_delete_records) cuts;
    struct task answer_cuts;
    struct log_list truncating;
    struct task truncate;
};

struct cleaner {
    struct log_list logs;
    size_t due_count; /* so many at the front were due at the last ranking, most urgent first */
    int64_t ranked_ms;
    struct pass *pass;  /* NULL between passes */
    struct timer timer; /* for the next look at the logs, or the pass's next slice */
    int64_t next_slice_ns;
};

struct scrubber {
    TAILQ_HEAD(, segment) queue; /* the most urgent first */
    struct segment *segment;     /* being checked; NULL once it is freed */
    int64_t position;
    int64_t offset;
    bool busy;
    struct timer timer;
};

struct condition {
    int64_t checks; /* so far; they are the clock for the ages of calls to the disk */
    struct helper_call {
        int64_t steps;
        int64_t began_check;
    } helper_calls[HELPER_COUNT];
    bool is_hung;
};

struct storage {
    struct storage_options options;
    struct loop *loop;
    struct disk *disk;
    struct manifest_header run;
    struct volume *volumes;
    size_t volume_count;

    struct cache cache;
    struct producer_pool producers;
    struct sliced_task producer_expiry;
    struct cleaner cleaner;
    struct scrubber scrubber;
    struct condition condition;
    struct durations commit_times;
    int64_t uncounted_bytes; /* by the budget */
    int64_t yielding_logs;
    int64_t writing_files;
    atomic_int sending_files;
    LIST_HEAD(, segment) sharing;
    int64_t in_flight; /* disk operations and jobs */
    bool room_wanted;

    struct timer tick;
    struct timer retention;
    struct timer stopping;
    int64_t producers_expired_ms;
    struct task *stopped;
};

static inline struct segment *log_active(const struct log *log)
{
    return VECTOR_LAST(&log->segments);
}

static inline int64_t log_readable_end(const struct log *log)
{
    return MIN(log->durable_offset, log->bounds.high_watermark);
}

static inline bool log_keeps_everything(const struct log *log)
{
    const atomic_bool *keeps_everything = log->volume->storage->options.keeps_everything;

    return keeps_everything != NULL && atomic_load(keeps_everything);
}

/* Nothing may roll, remove or replace its segments now. */
static inline bool log_is_frozen(const struct log *log)
{
    return log_is_offline(log) || log_is_truncating(log);
}

static inline struct volume *writer_volume(const struct writer *writer)
{
    return writer->segment->log->volume;
}

/* Whether a checkpoint has recorded all that happened in a lap. */
static inline bool lap_is_retired(const struct volume *volume, int64_t lap)
{
    return lap < volume->checkpoint.first_live_lap;
}

static inline bool cache_is_crowded(const struct cache *cache)
{
    return cache->pinned_bytes > cache->limit_bytes / 2;
}

/* storage.c */
void storage_start_job(struct storage *storage, enum helper helper, struct job *job);
void storage_start_operation(struct storage *storage, struct disk_operation *operation);
/* The first thing that an operation's `done` does. */
void storage_end_operation(struct storage *storage, struct disk_operation *operation);
void storage_room_changed(struct storage *storage);
/* Takes the folder offline for good. */
void volume_fail(struct volume *volume, const struct error *error);
/* Stalls if waiting may cure the error, and fails the volume if not. Never for a failed flush. */
enum disk_state volume_stall_or_fail(struct volume *volume, const struct error *error);

/* log.c */
/* The first segment with records at or after an offset, or NULL. */
struct segment *log_find_segment(const struct log *log, int64_t offset);
/* Neither touches a file. */
struct segment *log_add_segment(struct log *log, struct summary summary);
void log_drop_last_segment(struct log *log);
/* Drops what start-up found of an offline log, if anything. */
void log_forget_damaged_state(struct log *log);
/* Appends a batch whose offsets follow the log's end. With no original, it is dated now. */
void log_add_batch(struct log *log, const struct batch_header *batch, const uint8_t *bytes,
                   const struct original_spans *original);
/* Starts a new segment. The next checkpoint seals the old one. */
void log_roll(struct log *log);
/* Puts one sealed segment in the place of several. It touches no file. */
void log_replace_segments(struct log *log, size_t first, size_t count, struct summary summary);
/* Moves the log to one of its volume's queues, or with NULL to none. */
void log_enqueue(struct log *log, struct log_list *queue);
void log_free(struct log *log);
void segment_free(struct segment *segment);

/* append_times.c */
/* When an offset was appended, if the span's records came evenly. */
int64_t append_span_estimate(struct append_span span, int64_t offset);

/* removal.c */
void log_release(struct log *log);
void removal_run(struct task *task);

/* commit.c */
void commit_request(struct log *log);
void commit_run(struct task *task);
void commit_frame_done(struct volume *volume);
void commit_check_round(struct log *log);

/* journal.c */
MUST_CHECK bool journal_open(struct volume *volume, struct error *error);
void journal_close(struct volume *volume);
/* Returns where the entries go. */
uint8_t *journal_begin_frame(struct volume *volume, int64_t entries_bytes);
void journal_write_frame(struct volume *volume, bool flush);
/* Retries a stalled frame, or gives back an idle journal's memory. */
void journal_tick(struct volume *volume);
void journal_start_lap(struct journal *journal);
int64_t journal_lap_limit(const struct volume *volume);

/* writer.c */
/* Notes that the segment changes in this lap, and gives it a writer if it has none. */
struct writer *segment_touch(struct segment *segment);
/* Starts whatever its goals call for next. */
void writer_advance(struct writer *writer);
/* After anything that may have met a goal: tells those who wait, then advances. */
void writer_progressed(struct writer *writer);
/* Gives back the memory, descriptors and preallocation of writers unchanged since a time. */
void writers_release_idle(struct volume *volume, int64_t since_ms);
/* The same for one writer, if the journal has none of its bytes. */
bool writer_release_if_stored(struct writer *writer);
void writer_free(struct writer *writer);

/* opener.c */
void opener_add(struct writer *writer);
void opener_forget(struct writer *writer);
void opener_run(struct task *task);

/* checkpoint.c */
void checkpoint_init(struct volume *volume);
void checkpoint_request(struct volume *volume);
/* A segment with no writer has changed, so a checkpoint is due in time. */
void checkpoint_note_change(struct volume *volume);
/* How many times the usual work a checkpoint waits for. */
int64_t checkpoint_stretch(const struct volume *volume);
/* Only between frames, since it starts a lap. */
void checkpoint_start_if_due(struct volume *volume);
void checkpoint_tick(struct volume *volume);
/* Sets the writer's goals for the running checkpoint, and notes when it has met them. */
void checkpoint_check_writer(struct writer *writer);
void checkpoint_forget(struct writer *writer);
void checkpoint_free(struct checkpoint *checkpoint);

/* space.c */
/* Blocks. */
void space_init(struct volume *volume);
void space_look(struct volume *volume);
void space_spend(struct volume *volume, int64_t size_bytes);

/* budget.c */
static inline int64_t budget_limit(const struct storage *storage)
{
    return atomic_load_explicit(&storage->options.budget->limit_bytes, memory_order_relaxed);
}

/* The only way to change a log's size. */
void log_resize(struct log *log, int64_t change_bytes);
/* Says so if the budget is pressed. */
void budget_watch(struct storage *storage);
enum log_room budget_room(const struct log *log);
/* After a log opens, is reconfigured or is removed. */
void budget_take_policy(struct log *log);
int64_t budget_segment_bytes(const struct log *log);

/* cut.c */
/* Has the cuts that are stored, or never will be, answered. */
void cuts_check(struct volume *volume);
void cuts_answer(struct task *task);
void cuts_forget(struct log *log);

/* truncate.c */
void truncations_check(struct volume *volume);
void truncations_advance(struct task *task);
void truncation_forget(struct log *log);

/* scrub.c */
void scrub_init(struct storage *storage);
/* For a segment that has been sealed, by an earlier process or just now. */
void scrub_add(struct segment *segment, bool is_old);
/* Has a segment that may be damaged checked next, at full speed. */
void scrub_hasten(struct segment *segment);
void scrub_remove(struct segment *segment);

/* mend.c */
/* Logs damage that a read or compaction has met, and sets its repair going. */
void segment_found_damage(struct segment *segment, int64_t offset);
/* An offset of -1 says that there is none any more. */
void segment_set_damage(struct segment *segment, int64_t offset, int64_t position);

/* cleaner.c */
void cleaner_init(struct storage *storage);
/* After a log opens, changes its policy or is removed. */
void cleaner_update(struct log *log);
void cleaner_stop(struct storage *storage);
/* Advances the pass, once the rate allows for the bytes of its last step. */
void cleaner_pace(struct storage *storage, int64_t began_ns, int64_t size_bytes);
void cleaner_pass_ended(struct log *log, const struct error *failure);

/* retention.c */
void retention_apply(struct log *log);
void retention_sweep(struct volume *volume);
