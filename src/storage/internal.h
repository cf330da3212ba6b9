/*
 * The state that all of a shard's storage shares. The shard's thread owns it. A helper thread works
 * on a copy of what its job needs, and on fields that never change, such as a log's path.
 *
 * The files in this folder hold the log, its segments and the disk formats. Each subfolder keeps
 * its own state private, and offers the rest of storage one header:
 *
 *   write/    write_path.h  appends, group commit, the journal and checkpoints
 *   read/     read_path.h   fetches, lookups by time, and the scrubber
 *   compact/  cleaner.h     log compaction
 *   recover/                start-up, which ends before any of this state exists
 *
 * Records leave a log through retention.c (by age, by size or by the start offset), truncate.c
 * (when a follower has diverged from its leader) and removal.c (with their partition).
 *
 * Two terms are used throughout:
 *
 *   log folder  An entry of log.dirs. A partition's own directory is a partition folder.
 *   lap         The journal's frames from the start of one checkpoint to the start of the next.
 *               Laps are numbered. A lap is retired once the checkpoint that ended it is durable,
 *               so code that needs a change to be on disk notes the lap and waits for that.
 */
#pragma once

#include "ages.h"
#include "cache.h"
#include "checkpoint_file.h"
#include "index.h"
#include "millrace/storage/append_times.h"
#include "millrace/storage/budget.h"
#include "millrace/storage/replication.h"

enum disk_state {
    DISK_IDLE,
    DISK_BUSY,
    DISK_STALLED, /* it failed for want of space, descriptors or memory; the next tick retries */
};

/*
 * A log's last segment is its active one. When the log rolls, that segment takes no more appends,
 * and the next checkpoint seals it. Always: durable_bytes <= summary.size_bytes.
 */
struct segment {
    struct log *log;
    struct summary summary;
    struct index indexes[INDEX_KINDS];
    struct tail tail;
    struct writer *writer; /* NULL while the file holds everything and nothing new has come */
    int64_t durable_bytes; /* the size of the batches below the log's durable offset */
    int64_t durable_max_timestamp;
    int64_t earlier_max_timestamp; /* over the segments before it, so that time can be bisected */
    bool file_exists;              /* its file has been created, and the folder synced */
    bool sealed;                   /* its file is trimmed and flushed, and will not grow again */
    bool indexes_checked;          /* its index files are known to match their checksums */

    /* Damage that has been found in it (segment_repair.c). */
    bool damage_reported;
    bool has_no_good_copy;    /* no other replica can repair it */
    int64_t damaged_offset;   /* of the first bad batch once the scrubber has found that, or -1 */
    int64_t damaged_position; /* where that batch starts in the file */

    /* Only read/ uses these. */
    struct shared_file *shared_file; /* NULL unless it has been read lately */
    int64_t shared_ms;
    LIST_ENTRY(segment) sharing_link;
    TAILQ_ENTRY(segment) scrub_link; /* it is in the scrubber's queue while it is sealed */
    int64_t scrub_due_ms;
};

/* The progress of log_truncate or log_discard, which truncate.c explains. */
struct truncation {
    enum {
        TRUNCATION_NONE,
        TRUNCATION_DRAINING,   /* until the journal and the helpers hold nothing of the log */
        TRUNCATION_MEASURING,  /* a helper works out what will be left of the last segment */
        TRUNCATION_RECORDING,  /* until a checkpoint holds the new end */
        TRUNCATION_TRIMMING,   /* a helper shortens and removes the files */
        TRUNCATION_CONFIRMING, /* until a checkpoint says that a discard is over */
    } step;
    int64_t offset;
    bool discard;
    bool is_recorded_as_discard;   /* checkpoints tell recovery to empty the partition folder */
    int64_t lap;                   /* the one that must be retired before the next step */
    VECTOR(int64_t) removed_bases; /* of the segments to remove, newest first */
    TAILQ_ENTRY(log) link;
};

TAILQ_HEAD(log_list, log);

struct log {
    struct shard_folder *shard_folder;
    TAILQ_ENTRY(log) link;
    struct log_id id;
    char *path; /* of its partition folder */
    const struct topic_config *config;
    void (*changed)(void *owner);
    void *owner;
    bool essential;             /* its appends ignore the disk budget; see log.h */
    bool is_evictable;          /* the disk budget may remove its oldest segments */
    enum durability durability; /* the config's, as of the last log_reconfigure */
    /* After a change to durability=sync, appends wait until this lap is retired. Otherwise -1. */
    int64_t unsynced_lap;

    VECTOR(struct segment *) segments; /* in offset order, and never empty */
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
    int64_t damaged_segments; /* how many have a damaged_offset */
    bool incomplete;          /* see log_is_incomplete */
    bool is_inaccessible;     /* it is offline because the broker may not use its files */
    bool in_checkpoints;      /* checkpoints describe it, which they do from its first record on */
    bool folder_exists;
    /* If start-up took the log offline, its state as found then, which checkpoints carry over. */
    byte_vector damaged_state;

    struct writer *committing; /* the one whose bytes are in a group commit now, or NULL */
    struct log_list *queue;    /* the queue for a commit or for removal that it is on, if any */
    TAILQ_ENTRY(log) queue_link;

    /* Only compact/ changes these. */
    bool compacted; /* it is on the cleaner's list */
    TAILQ_ENTRY(log) cleaner_link;
    bool swapping;             /* a cleaned segment is replacing others, so retention must wait */
    int64_t cleaning_retry_ms; /* the wait after the last pass, if that failed */
    int64_t cleaning_retry_at_ms;

    int holds;                   /* the jobs and disk operations that need it; see log_release */
    struct log_removal *removal; /* set by log_remove, after which its config may be gone */
};

/* What a shard knows of a log folder's free space, which space.c explains. */
struct space {
    int64_t allowance_bytes;  /* what the shard may append before it must measure again */
    int64_t measure_again_at; /* the allowance at which it starts to do so */
    int64_t essential_bytes;  /* the allowance of essential logs while the folder is full */
    int64_t spent_bytes;      /* bytes that the measurement in flight may not see on the disk */
    int64_t measured_bytes;   /* the helper writes this while it measures */
    int64_t free_bytes;
    bool full;
    bool measuring;
    struct job job;
};

/* How disk_condition.c times something that a helper waits for. */
struct helper_call {
    int64_t number; /* as last seen; it changes when the helper makes progress */
    int64_t began_check;
};

/* One shard's part of one log folder: the logs that it keeps there, and its journal for them. */
struct shard_folder {
    struct storage *storage;
    struct folder *folder; /* shared with the other shards */
    struct write_path *writes;
    struct read_queue *reads;
    struct helper_call oldest_load; /* of those that `reads` has in flight */
    struct space space;
    struct log_list logs;
    int64_t log_count;
    int64_t damaged_log_count; /* those that have a damaged_state, until they are freed */
    bool failed;               /* the folder is offline until the next start */
    bool stalled;              /* some work is DISK_STALLED, so appends are refused */

    struct log_list removed; /* removed logs that nothing holds any more */
    struct task remove;
    TAILQ_HEAD(, log_delete_records) delete_records; /* those that wait for their answer */
    struct task answer_delete_records;
    struct log_list truncating;
    struct task truncate;
};

/* The state of disk_condition.c. */
struct condition {
    int64_t checks; /* so far; they are the clock for the ages of calls to the disk */
    struct helper_call helper_calls[HELPER_COUNT];
    bool is_hung;
};

struct storage {
    struct storage_options options;
    struct loop *loop;
    struct disk *disk;
    struct checkpoint_header run; /* identifies this run of the broker, and this shard in it */
    struct shard_folder *shard_folders; /* in the order of log.dirs */
    size_t shard_folder_count;

    struct cache cache;
    struct producer_pool producers;
    struct sliced_task producer_expiry;
    struct cleaner *cleaner;
    struct scrubber *scrubber;
    struct condition condition;
    struct durations commit_times;
    int64_t uncounted_bytes; /* appended, but not yet added to the shared disk budget */
    int64_t evictable_logs;
    int64_t writing_files;          /* the segment files that writers have open */
    atomic_int reading_descriptors; /* of its shared files, their pipes, and asynchronous reads */
    int64_t kept_index_bytes;       /* the most that its shared files may hold */
    LIST_HEAD(, segment) sharing;   /* the segments that have a shared_file */
    int64_t in_flight;              /* disk operations and jobs */
    bool room_wanted;               /* an append has been told to wait */

    struct timer tick;
    struct timer retention;
    struct timer stopping;
    int64_t producers_expired_ms;
    struct task *stopped; /* NULL until storage_stop */
};

static inline struct segment *log_active(const struct log *log)
{
    return VECTOR_LAST(&log->segments);
}

/* Every entry point that changes a log, or starts a read of it, begins with this. */
static inline void log_check_owner(const struct log *log)
{
    CHECK(loop_is_current(log->shard_folder->storage->loop));
}

/* The end of what consumers may read. */
static inline int64_t log_readable_end(const struct log *log)
{
    return MIN(log->durable_offset, log->bounds.high_watermark);
}

/* While this is true, retention, compaction and the disk budget delete nothing. */
static inline bool log_keeps_everything(const struct log *log)
{
    const atomic_bool *keeps_everything = log->shard_folder->storage->options.keeps_everything;

    return keeps_everything != NULL && atomic_load(keeps_everything);
}

/* While this is true, nothing may roll, remove or replace the log's segments. */
static inline bool log_is_frozen(const struct log *log)
{
    return log_is_offline(log) || log_is_truncating(log);
}

/* storage.c */

/* Counts the job in `in_flight`. Its `done` must take it off again. */
void storage_start_job(struct storage *storage, enum helper helper, struct job *job);
void storage_start_operation(struct storage *storage, struct disk_operation *operation);
/* An operation's `done` calls this first. */
void storage_end_operation(struct storage *storage, struct disk_operation *operation);
/* Tells the owner to try its waiting appends again, if there are any. */
void storage_room_changed(struct storage *storage);
/* Takes the log folder offline until the next start. Other shards notice at their next tick. */
void shard_folder_fail(struct shard_folder *shard_folder, const struct error *error);
/*
 * Returns DISK_STALLED if waiting may cure the error. Otherwise it fails the folder and returns
 * DISK_IDLE. It is not for a failed flush, which must never be retried.
 */
enum disk_state shard_folder_stall_or_fail(struct shard_folder *shard_folder,
                                           const struct error *error);

/* disk_condition.c */

/* Whether the operation has been in flight for longer than the I/O timeout. */
bool storage_operation_is_hung(const struct storage *storage,
                               const struct disk_operation *operation);

/* log.c. None of these touches a file. */

/* The first segment with records at or after an offset, or NULL. */
struct segment *log_find_segment(const struct log *log, int64_t offset);
struct segment *log_add_segment(struct log *log, struct summary summary);
struct segment *log_add_empty_segment(struct log *log, int64_t base_offset);
void log_drop_last_segment(struct log *log);
/* Asserts the order of the offsets. Call it after moving the start offset, or lowering the end. */
void log_check_offsets(const struct log *log);
/* Puts one sealed segment in the place of `count` segments, from the one numbered `first` on. */
void log_replace_segments(struct log *log, size_t first, size_t count, struct summary summary);
/* Chooses how much sooner than segment.ms the active segment rolls (segment.jitter.ms). */
void log_draw_roll_jitter(struct log *log);
/* Drops the state that start-up kept of an offline log, if there is any. */
void log_forget_damaged_state(struct log *log);
/* Moves the log to a queue or, with NULL, takes it off the one that it is on. */
void log_enqueue(struct log *log, struct log_list *queue);
void log_free(struct log *log);
void segment_free(struct segment *segment);

/* append_times.c */

/* Estimates when an offset was appended, assuming that the span's records came at an even rate. */
int64_t append_span_estimate(struct append_span span, int64_t offset);

/* removal.c */

/* Gives up one of the log's `holds`. A removed log is freed later, once it has none. */
void log_release(struct log *log);
void removal_run(struct task *task);

/* space.c */

/* Takes the first measurement, and blocks to do so. */
void space_init(struct shard_folder *shard_folder);
/* Has a helper measure the free space again, unless one is doing so already. */
void space_refresh(struct shard_folder *shard_folder);
/* Takes bytes that are going to the disk out of the shard's allowance. */
void space_spend(struct shard_folder *shard_folder, int64_t size_bytes);

/* budget.c */

static inline int64_t budget_limit(const struct storage *storage)
{
    return atomic_load_explicit(&storage->options.budget->limit_bytes, memory_order_relaxed);
}

/* Every change of a log's size goes through here, so that the disk budget counts it. */
void log_resize(struct log *log, int64_t change_bytes);
/* Brings the shared count up to date, and tells the owner if the budget is nearly full. */
void budget_watch(struct storage *storage);
enum log_room budget_room(const struct log *log);
/* Works out whether the log is evictable. Call it after a log opens, is reconfigured or removed. */
void budget_take_policy(struct log *log);
/* The size at which the log rolls: segment.bytes, or less if the log is evictable. */
int64_t budget_segment_bytes(const struct log *log);

/* delete_records.c */

/* Defers delete_records_answer, if any request is waiting. */
void delete_records_check(struct shard_folder *shard_folder);
/* Answers the requests whose start offset is durable, never will be, or has taken too long. */
void delete_records_answer(struct task *task);
/* Fails the requests of a log that is being removed. */
void delete_records_forget(struct log *log);

/* truncate.c */

/* Defers truncations_advance, if any log is being truncated. */
void truncations_check(struct shard_folder *shard_folder);
void truncations_advance(struct task *task);
void truncation_forget(struct log *log);

/* segment_repair.c */

/* Logs damage that a read or compaction has met, and sets its repair going. */
void segment_found_damage(struct segment *segment, int64_t offset);
/* Takes the scrubber's finding. An offset of -1 says that the whole segment is sound. */
void segment_set_damage(struct segment *segment, int64_t offset, int64_t position);

/* retention.c */

/* Removes the log's oldest sealed segments, for as long as they have expired. */
void retention_apply(struct log *log);
/* Does that for every log in the folder, and rolls the active segments that have expired. */
void retention_sweep(struct shard_folder *shard_folder);
