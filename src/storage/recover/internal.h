/*
 * Start-up, in order:
 *
 *   inventory.c  finds each log's folder and its entry in the checkpoints
 *   access.c     finds the logs whose files the broker may not use
 *   replay.c     reads the journals, and extents.c writes what they hold into the segments
 *   settle.c     completes or discards what compaction was doing
 *   scan.c       scans each log from its recovery point, and cuts a torn tail
 *   remains.c    finds and keeps any intact batches after such a cut
 *   recovery.c   flushes what is kept, writes new checkpoints and retires the journals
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

struct candidate {
    struct recovered_log *log;
    char *name; /* of its folder */
    bool has_id_file;
    bool prepared;
    int left_in_folder; /* if the log is left over */

    struct slice entry; /* in a checkpoint; null if there is none */
    int64_t entry_run;
    /* Its recovery point is lost or in doubt, so a bad batch counts as damage. */
    bool strict;
    VECTOR(struct extent) extents;

    UT_hash_handle by_id;
    UT_hash_handle by_name;
};

struct found_manifest {
    struct manifest_header header;
    byte_vector bytes;
};

struct found_folder {
    name_list own_files;
    VECTOR(struct found_manifest) manifests;
    bool has_all_manifests;
    bool journal_damaged;
};

struct recovering {
    struct recovery *recovery;
    struct disk *disk;
    struct error *error;
    struct candidate *candidates;
    struct candidate *by_id;
    struct candidate *by_name;
    struct found_folder *folders;
    /* Flushing everything at the end lets the filesystem share the work. */
    name_list unflushed_files;
    name_list unsynced_folders;
};

typedef VECTOR(int64_t) offset_vector;

static inline struct path candidate_path(const struct recovering *run,
                                         const struct candidate *candidate)
{
    return path_format("%s/%s", run->recovery->folders[candidate->log->folder].path,
                       candidate->name);
}

/* `log` is NULL if any may be affected. */
static inline bool report_loss(const struct recovering *run, const struct recovered_log *log)
{
    const struct recovery *recovery = run->recovery;

    return recovery->report_loss == NULL ||
           recovery->report_loss(recovery->argument, log, run->error);
}

/* inventory.c */
MUST_CHECK bool inventory_take(struct recovering *run);
/* Keeps a new topic out of a deleted namesake's folder. Access must have been checked. */
void inventory_guard_leftovers(struct recovering *run);
struct candidate *inventory_find(const struct recovering *run, struct log_id id);
/* The base offsets of the .log files in a folder, in order. */
MUST_CHECK bool list_segments(struct recovering *run, const char *log_path, offset_vector *bases);
void segments_among(const name_list *names, offset_vector *bases);
/* Whether a segment has an index, which it gets once it and all before it are durable. */
bool was_checkpointed(const struct recovering *run, const char *log_path, int64_t base_offset);
/* Makes sure that the log has a folder with its id in it, having first judged `strict`. */
MUST_CHECK bool inventory_prepare(struct recovering *run, struct candidate *candidate);

/* access.c */
/* Marks the log if it is inaccessible. False if that cannot be found out. */
MUST_CHECK bool access_check(struct recovering *run, struct candidate *candidate);

/* replay.c */
MUST_CHECK bool replay_folder(struct recovering *run, int folder);

/* extents.c */
MUST_CHECK bool extents_apply(struct recovering *run, struct candidate *candidate);

/* settle.c */
/* Reads the log's record, leaves no draft unless that is damaged, and lists the segments. */
MUST_CHECK bool settle_swap(struct recovering *run, const char *log_path,
                            struct swap_record *record, offset_vector *files);
/* Lays a record over the checkpoint's state. False if the checkpoint does not reach past it. */
bool settle_state(const struct swap_record *record, const offset_vector *files,
                  int64_t index_interval_bytes, struct log_state *state);
/* Removes the segments that a cleaned one has absorbed. */
MUST_CHECK bool settle_merged_files(struct recovering *run, const char *log_path,
                                    const struct swap_record *record, const offset_vector *files);
/* Learns the producers, transactions and epochs of an intact batch. */
void history_add(struct log_state *state, struct producers *producers, struct window *window,
                 int64_t position, const struct batch_header *batch, int64_t append_ms);
/* The same for a segment that the record describes. */
MUST_CHECK bool settle_history(struct recovering *run, const char *log_path,
                               const struct summary *summary, struct producers *producers,
                               struct log_state *state);

/* scan.c */
MUST_CHECK bool scan_log(struct recovering *run, struct candidate *candidate);
