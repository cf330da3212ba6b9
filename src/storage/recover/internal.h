/*
 * The state of recovery, all of which belongs to the thread that starts the broker. recovery.c runs
 * these steps in order:
 *
 *   inventory.c      finds each log's partition folder, and its entry in the checkpoint files
 *   access.c         finds the logs whose files the broker may not use
 *   replay.c         reads the journals, and extents.c writes what they hold into the segments
 *   swap_recovery.c  completes or discards what compaction was doing
 *   scan.c           scans each log from its recovery point, and truncates a torn tail
 *   trailing_data.c  finds and saves any intact batches that such a truncation would lose
 *   recovery.c       flushes what is kept, writes new checkpoint files and blanks the journals
 *
 * A call that returns false has set the `error` of struct recovery_state, and the start fails.
 */
#pragma once

#include "storage/swap.h"
#include "storage/window.h"

#include <uthash.h>

/* Bytes that the journal holds for one segment. */
struct extent {
    int64_t base_offset;
    int64_t position;
    byte_vector bytes;
};

/* A log that the metadata names, with what recovery has found of it so far. */
struct log_candidate {
    struct recovered_log *log;
    char *name;         /* of its folder */
    bool has_id_file;   /* its partition.metadata is readable */
    bool prepared;      /* see inventory_prepare */
    int left_in_folder; /* for a log that `is_left_over`, the log folder that still has it */

    struct slice entry; /* its packed state in the newest checkpoint file; null if there is none */
    int64_t entry_run;  /* that file's run number */
    /* Its recovery point is lost or in doubt, so a bad batch is damage, not a torn write. */
    bool strict;
    VECTOR(struct extent) extents;

    UT_hash_handle by_id;
    UT_hash_handle by_name;
};

struct found_checkpoint_file {
    struct checkpoint_header header;
    byte_vector bytes;
};

struct found_folder {
    name_list own_files; /* the names in its OWN_FOLDER */
    VECTOR(struct found_checkpoint_file) checkpoint_files;
    bool has_all_checkpoint_files; /* every shard's checkpoint file of some one run is intact */
    bool journal_damaged;
};

struct recovery_state {
    struct recovery *recovery;
    struct disk *disk;
    struct error *error;
    struct log_candidate *candidates;
    struct log_candidate *by_id;
    struct log_candidate *by_name;
    struct found_folder *folders;
    /* Flushing everything at the end lets the filesystem share the work. */
    name_list unflushed_files;
    name_list unsynced_folders;
};

typedef VECTOR(int64_t) offset_vector;

static inline struct path candidate_path(const struct recovery_state *run,
                                         const struct log_candidate *candidate)
{
    return path_format("%s/%s", run->recovery->folders[candidate->log->folder].path,
                       candidate->name);
}

/* Calls the recovery's `report_loss`. `log` is NULL if any log may be affected. */
static inline bool report_loss(const struct recovery_state *run, const struct recovered_log *log)
{
    const struct recovery *recovery = run->recovery;

    return recovery->report_loss == NULL ||
           recovery->report_loss(recovery->argument, log, run->error);
}

/* inventory.c */

MUST_CHECK bool inventory_take(struct recovery_state *run);
/*
 * If a deleted topic's folder could not be removed, takes a new topic of the same name offline, so
 * that it does not use that folder. access_check must have run.
 */
void inventory_guard_leftovers(struct recovery_state *run);
struct log_candidate *inventory_find(const struct recovery_state *run, struct log_id id);
/* The base offsets of the .log files in a folder, in order. */
MUST_CHECK bool list_segments(struct recovery_state *run, const char *log_path,
                              offset_vector *bases);
/* The same, from a listing that the caller has already. */
void segments_among(const name_list *names, offset_vector *bases);
/*
 * Whether a segment has an index file. It gets one only from a checkpoint or a recovery, when it
 * and all the segments before it are durable.
 */
bool was_checkpointed(const struct recovery_state *run, const char *log_path, int64_t base_offset);
/*
 * Decides whether the log is `strict`, and then makes sure that it has a folder with its topic id
 * in it. It must come before any write to that folder, and does nothing the second time.
 */
MUST_CHECK bool inventory_prepare(struct recovery_state *run, struct log_candidate *candidate);

/* access.c */

/* Sets the log's `is_inaccessible` if need be. It fails only if that cannot be found out. */
MUST_CHECK bool access_check(struct recovery_state *run, struct log_candidate *candidate);

/* replay.c */
MUST_CHECK bool replay_folder(struct recovery_state *run, int folder);

/* extents.c */
MUST_CHECK bool extents_apply(struct recovery_state *run, struct log_candidate *candidate);

/* swap_recovery.c */

/*
 * Reads the log's swap record, finishes the swap that it names, removes any other draft, and lists
 * the segments. If the record is damaged, it changes no file.
 */
MUST_CHECK bool swap_recover_files(struct recovery_state *run, const char *log_path,
                                   struct swap_record *record, offset_vector *files);
/*
 * Replaces the checkpoint's view of the cleaned segments with the swap record's. It returns false
 * if the checkpoint has no segment after those, so that the log has no usable recovery point.
 */
bool swap_recover_state(const struct swap_record *record, const offset_vector *files,
                        int64_t index_interval_bytes, struct log_state *state);
/* Removes the files of segments that were merged into a cleaned one. */
MUST_CHECK bool swap_remove_merged_files(struct recovery_state *run, const char *log_path,
                                         const struct swap_record *record,
                                         const offset_vector *files);
/* Adds an intact batch to the log's producers, transactions and leader epochs. */
void history_add_batch(struct log_state *state, struct producers *producers, struct window *window,
                       int64_t position, const struct batch_header *batch, int64_t append_ms);
/* Does the same for every batch of a segment that the swap record describes. */
MUST_CHECK bool history_add_segment(struct recovery_state *run, const char *log_path,
                                    const struct summary *summary, struct producers *producers,
                                    struct log_state *state);

/* scan.c */
MUST_CHECK bool scan_log(struct recovery_state *run, struct log_candidate *candidate);
