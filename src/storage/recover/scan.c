/*
 * Recovers one log, at start-up. Below its recovery point the checkpoint is believed, and a file
 * that contradicts it is damage. Above that point the batches are read and checked, and the log
 * ends at the first bad one, which is taken for a torn write. A damaged log is never truncated: it
 * stays offline, with its files as they are.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "storage/index.h"
#include "trailing_data.h"

#include <stdio.h>

enum {
    RECENT_MS = 3600 * 1000,
    /*
     * A .log.cut file must leave this much free, or 1% of a small disk, for the rest of the start.
     */
    SPARE_BYTES = 8 * MIB,
};

struct log_scan {
    struct recovery_state *run;
    struct log_candidate *candidate;
    struct path path;    /* of the partition folder */
    offset_vector files; /* the base offsets of its .log files, in order */
    struct swap_record record;
    struct log_state state;
    struct producer_pool pool;
    struct producers producers;
    bool strict; /* the recovery point is lost or in doubt, so any bad batch is damage */
    bool damaged;
    bool folder_changed; /* the partition folder needs a sync */
    bool loss_reported;
};

/* Tells the broker, once, that this log may have lost records. */
static bool report_loss_once(struct log_scan *scan)
{
    scan->loss_reported = scan->loss_reported || report_loss(scan->run, scan->candidate->log);
    return scan->loss_reported;
}

static struct path file_path(const struct log_scan *scan, int64_t base_offset,
                             const char *extension)
{
    return segment_path(scan->path.text, base_offset, extension);
}

/* The number of segment files that start below an offset. */
static size_t files_below(const struct log_scan *scan, int64_t offset)
{
    return FIRST_WHERE(i, scan->files.count, scan->files.items[i] >= offset);
}

static bool has_file(const struct log_scan *scan, int64_t base_offset)
{
    size_t found = files_below(scan, base_offset);

    return found < scan->files.count && scan->files.items[found] == base_offset;
}

/* Taking the file's lock waits for any write that has outlived the previous process. */
static bool open_segment(struct log_scan *scan, int64_t base_offset, struct window *window,
                         struct disk_status *status)
{
    struct recovery_state *run = scan->run;
    struct path path = file_path(scan, base_offset, "log");
    int file = run->disk->open(run->disk, path.text, DISK_DIRECT | DISK_LOCK);

    if (!succeeded(file, "open", path.text, run->error))
        return false;
    if (succeeded(window_over_file(window, run->disk, file, status), "measure", path.text,
                  run->error))
        return true;
    run->disk->close(run->disk, file);
    return false;
}

static bool close_segment(struct log_scan *scan, int64_t base_offset, struct window *window)
{
    window_free(window);
    scan->run->disk->close(scan->run->disk, window->file);
    return succeeded(window->failure, "read", file_path(scan, base_offset, "log").text,
                     scan->run->error);
}

static void report_short_file(struct log_scan *scan, const struct summary *summary,
                              int64_t size_bytes)
{
    scan->damaged = true;
    logger_error("%s is DAMAGED: it has %" PRId64 " of its %" PRId64
                 " bytes, which affects offsets %" PRId64 " to %" PRId64
                 ". The partition is offline and the file is kept. Restore the file, or move "
                 "it away to give up those offsets, and restart",
                 file_path(scan, summary->base_offset, "log").text, size_bytes, summary->size_bytes,
                 summary->base_offset, summary->end_offset - 1);
}

static void report_bad_batch(struct log_scan *scan, const struct summary *summary)
{
    size_t next = files_below(scan, summary->base_offset + 1);
    char last[32] = "the end";

    if (next < scan->files.count)
        snprintf(last, sizeof(last), "%" PRId64, scan->files.items[next] - 1);
    scan->damaged = true;
    logger_error("%s is DAMAGED at byte %" PRId64 ", which affects offsets %" PRId64
                 " to %s. The partition is "
                 "offline and the file is kept. Restore the file, or truncate it to that size to "
                 "give up those "
                 "offsets, and restart",
                 file_path(scan, summary->base_offset, "log").text, summary->size_bytes,
                 summary->end_offset, last);
}

static void report_gap(struct log_scan *scan, int64_t from, int64_t to)
{
    scan->state.incomplete = scan->state.incomplete || from < to;
    if (from < to)
        logger_error("%s: offsets %" PRId64 " to %" PRId64 " are missing; readers skip them",
                     scan->path.text, from, to - 1);
}

/* Checks only the file's size. The batches are checked when they are read or scrubbed. */
static bool check_sealed(struct log_scan *scan, const struct summary *summary)
{
    struct window window;
    struct disk_status status;

    if (!open_segment(scan, summary->base_offset, &window, &status))
        return false;
    /* A cleaned segment that is too long may be the file that it was meant to replace. */
    if (status.size_bytes < summary->size_bytes ||
        (status.size_bytes > summary->size_bytes && summary_is_cleaned(summary)))
        report_short_file(scan, summary, status.size_bytes);
    return close_segment(scan, summary->base_offset, &window);
}

static bool create_empty_file(struct log_scan *scan, int64_t base_offset)
{
    scan->files.count = 0;
    return file_write_all(scan->run->disk, file_path(scan, base_offset, "log").text,
                          slice_of("", 0), scan->run->error) &&
           list_segments(scan->run, scan->path.text, &scan->files);
}

/* Puts an empty segment in the place of a last one that is gone, so that no offset is reused. */
static bool replace_last(struct log_scan *scan, struct summary *last)
{
    size_t next = files_below(scan, last->end_offset);
    int64_t base_offset = next < scan->files.count ? scan->files.items[next] : last->end_offset;

    if (last->size_bytes > 0)
        logger_error("%s is missing", file_path(scan, last->base_offset, "log").text);
    report_gap(scan, last->base_offset, base_offset);
    *last = summary_empty(base_offset, last->index_interval_bytes);
    scan->folder_changed = true;
    return report_loss_once(scan) &&
           (has_file(scan, base_offset) || create_empty_file(scan, base_offset));
}

/* Keeps the checkpoint's segments that are still there. Retention may have removed the first. */
static bool check_known_segments(struct log_scan *scan)
{
    CHECK(scan->state.segments.items != NULL);

    struct summary *last = &VECTOR_LAST(&scan->state.segments);
    size_t kept = 0;
    bool ok = has_file(scan, last->base_offset) || replace_last(scan, last);

    VECTOR_EACH(summary, &scan->state.segments) {
        if (has_file(scan, summary->base_offset)) {
            ok = ok && (summary == last || check_sealed(scan, summary));
            scan->state.segments.items[kept++] = *summary;
        } else if (kept > 0) {
            report_gap(scan, summary->base_offset, summary->end_offset);
        }
    }
    scan->state.segments.count = kept;
    return ok;
}

/* Removes the files that retention had dropped from the log, but not yet from the disk. */
static bool remove_expired_files(struct log_scan *scan)
{
    int64_t limit = MIN(scan->state.start_offset, scan->state.segments.items[0].base_offset);

    for (size_t i = 0; i < files_below(scan, limit); i++)
        if (!segment_files_remove(scan->run->disk, scan->path.text, scan->files.items[i],
                                  scan->run->error))
            return false;
    return true;
}

static void write_indexes(struct log_scan *scan, const struct summary *summary,
                          struct index indexes[INDEX_KINDS])
{
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        struct path path = file_path(scan, summary->base_offset, index_extensions[kind]);

        if (!index_write(&indexes[kind], scan->run->disk, path.text))
            logger_warn("cannot write %s; it will be rebuilt when it is needed", path.text);
        index_free(&indexes[kind]);
    }
}

static void scan_batches(struct log_scan *scan, struct summary *summary, struct window *window,
                         int64_t append_ms, struct index indexes[INDEX_KINDS])
{
    struct batch_header batch;

    while (window_batch_header(window, summary->size_bytes, &batch) &&
           batch.base_offset == summary->end_offset && summary_can_take(summary, &batch) &&
           window_batch_is_intact(window, summary->size_bytes, &batch)) {
        history_add_batch(&scan->state, &scan->producers, window, summary->size_bytes, &batch,
                          append_ms);

        struct index_entries entries = summary_add(summary, &batch, append_ms);

        index_add(indexes, &entries);
    }
}

/* Whether the file after this segment carries on from it. */
static bool is_continued(const struct log_scan *scan, const struct summary *summary)
{
    size_t next = files_below(scan, summary->base_offset + 1);

    /* In strict mode a gap is reported, and the segments after it are kept. */
    return next < scan->files.count &&
           (scan->strict ? scan->files.items[next] >= summary->end_offset
                         : scan->files.items[next] == summary->end_offset);
}

/* Raises `last_offset` to that of the last intact batch in the files after this segment. */
static bool search_later_files(struct log_scan *scan, const struct summary *summary,
                               int64_t *last_offset)
{
    for (size_t i = files_below(scan, summary->base_offset + 1); i < scan->files.count; i++) {
        int64_t base_offset = scan->files.items[i];
        struct window window;
        struct disk_status status;

        if (!open_segment(scan, base_offset, &window, &status))
            return false;

        struct trailing_data trailing = trailing_data_find(&window, 0, base_offset);

        *last_offset = MAX(*last_offset, trailing.last_offset);
        if (!close_segment(scan, base_offset, &window))
            return false;
    }
    return true;
}

static bool has_room_for(const struct log_scan *scan, int64_t size_bytes)
{
    struct disk *disk = scan->run->disk;
    struct disk_space space;

    return disk->space(disk, scan->path.text, &space) == 0 &&
           space.free_bytes - size_bytes >= MIN(space.total_bytes / 100, SPARE_BYTES);
}

/*
 * Copies the bytes that are about to be truncated to a .log.cut file. If the disk is too full for
 * that, the log counts as damaged instead, and nothing is truncated.
 */
static bool save_trailing_data(struct log_scan *scan, const struct summary *summary,
                               struct window *window, struct trailing_data trailing)
{
    struct recovery_state *run = scan->run;
    struct path kept = file_path(scan, summary->end_offset, "log.cut");
    int64_t size_bytes = trailing.end_position - summary->size_bytes;

    if (size_bytes > 0) {
        bool has_room = has_room_for(scan, size_bytes);

        if (!has_room || !trailing_data_copy(window, summary->size_bytes, trailing.end_position,
                                             kept.text, run->error)) {
            if (has_room && run->error->code != ENOSPC && run->error->code != EDQUOT)
                return false;
            report_bad_batch(scan, summary);
            return true;
        }
        if (!folder_sync(run->disk, scan->path.text, run->error))
            return false;
    }
    logger_error("%s: cutting at byte %" PRId64 ", though intact batches follow. Offsets %" PRId64
                 " to %" PRId64 " leave the log, and were acknowledged unless a crash tore their "
                 "write. Their bytes are kept in the folder's .log.cut files",
                 file_path(scan, summary->base_offset, "log").text, summary->size_bytes,
                 summary->end_offset, trailing.last_offset);
    return true;
}

/*
 * Decides what the bytes after the last good batch are: padding, a torn tail or damage. A torn tail
 * cannot be told from acknowledged bytes that have rotted, so it is reported as a possible loss.
 */
static bool check_rest_of_file(struct log_scan *scan, const struct summary *summary,
                               struct window *window)
{
    if (window->size_bytes < summary->size_bytes) {
        report_short_file(scan, summary, window->size_bytes);
        return true;
    }
    if (!scan->strict && !is_continued(scan, summary)) {
        struct trailing_data trailing =
            trailing_data_find(window, summary->size_bytes, summary->end_offset);

        if (window->failure != 0)
            return true; /* closing the segment reports it */
        if (!search_later_files(scan, summary, &trailing.last_offset))
            return false;
        if (trailing.last_offset >= 0)
            return report_loss_once(scan) && save_trailing_data(scan, summary, window, trailing);
    }
    /* Zeroes are padding or preallocation. Only a strict scan needs to be sure of them all. */
    if (!scan->strict)
        window->size_bytes = MIN(window->size_bytes, summary->size_bytes + BATCH_HEADER_BYTES);
    if (window_is_zero_from(window, summary->size_bytes) || window->failure != 0)
        return true;
    if (scan->strict)
        report_bad_batch(scan, summary);
    else
        logger_warn("%s: cutting a torn tail at byte %" PRId64 "; the next offset is %" PRId64,
                    file_path(scan, summary->base_offset, "log").text, summary->size_bytes,
                    summary->end_offset);
    return report_loss_once(scan);
}

static bool scan_segment(struct log_scan *scan, struct summary *summary)
{
    struct index indexes[INDEX_KINDS] = {{summary->index_bytes[INDEX_OFFSET]},
                                         {summary->index_bytes[INDEX_TIME]}};
    struct path path = file_path(scan, summary->base_offset, "log");
    int64_t known_bytes = summary->size_bytes;
    struct window window;
    struct disk_status status;

    if (!open_segment(scan, summary->base_offset, &window, &status))
        return false;
    scan_batches(scan, summary, &window, status.modified_ms, indexes);
    if (summary->size_bytes > known_bytes)
        scan->candidate->log->has_undated = true;

    bool checked = check_rest_of_file(scan, summary, &window);
    bool continued = is_continued(scan, summary);
    struct index_entries entries = continued ? summary_finish(summary) : (struct index_entries){0};

    index_add(indexes, &entries);
    if (continued || summary->size_bytes > known_bytes)
        write_indexes(scan, summary, indexes);
    if (!close_segment(scan, summary->base_offset, &window) || !checked)
        return false;
    if (scan->damaged || status.size_bytes == known_bytes)
        return true;
    VECTOR_PUSH(&scan->run->unflushed_files, memory_format("%s", path.text));
    return status.size_bytes == summary->size_bytes ||
           file_trim(scan->run->disk, path.text, summary->size_bytes, false, scan->run->error);
}

/* A segment past the log's end cannot be served. Unless it is blank, it is kept under another name.
 */
static bool set_aside(struct log_scan *scan, int64_t base_offset)
{
    struct recovery_state *run = scan->run;
    struct path path = file_path(scan, base_offset, "log"),
                kept = file_path(scan, base_offset, "log.cut");
    struct window window;
    struct disk_status status;

    if (!open_segment(scan, base_offset, &window, &status))
        return false;

    bool blank = window_is_zero_from(&window, 0);

    if (!blank)
        logger_warn("%s lies past the end of the log; it is kept as %s", path.text, kept.text);
    return close_segment(scan, base_offset, &window) && (blank || report_loss_once(scan)) &&
           (blank || succeeded(run->disk->rename(run->disk, path.text, kept.text), "rename",
                               path.text, run->error)) &&
           segment_files_remove(run->disk, scan->path.text, base_offset, run->error);
}

static bool scan_from_recovery_point(struct log_scan *scan)
{
    scan->candidate->log->undated_offset = VECTOR_LAST(&scan->state.segments).end_offset;
    for (;;) {
        struct summary *summary = &VECTOR_LAST(&scan->state.segments);
        size_t next = files_below(scan, summary->base_offset + 1);

        scan->folder_changed = scan->folder_changed || next < scan->files.count;
        if (!scan_segment(scan, summary))
            return false;
        if (scan->damaged)
            return true;
        if (!is_continued(scan, summary)) {
            for (; next < scan->files.count; next++)
                if (!set_aside(scan, scan->files.items[next]))
                    return false;
            return true;
        }
        report_gap(scan, summary->end_offset, scan->files.items[next]);
        VECTOR_PUSH(&scan->state.segments,
                    summary_empty(scan->files.items[next],
                                  scan->candidate->log->config->index_interval_bytes));
    }
}

/*
 * A log that no checkpoint knows is new, and starts at 0 even if a crash kept only a later file's
 * name. But if its first file starts later and has an index, it was put here by hand. It then
 * starts there, and none of it may be truncated.
 */
static bool start_from_nothing(struct log_scan *scan)
{
    int64_t first = scan->files.count > 0 ? scan->files.items[0] : 0;

    scan->strict =
        scan->strict || (first > 0 && was_checkpointed(scan->run, scan->path.text, first));

    int64_t base_offset = scan->strict ? first : 0;

    VECTOR_PUSH(&scan->state.segments,
                summary_empty(base_offset, scan->candidate->log->config->index_interval_bytes));
    scan->folder_changed = true;
    return has_file(scan, base_offset) || create_empty_file(scan, base_offset);
}

/* Sets the state to the log's checkpoint entry. An entry that makes no sense counts as damaged. */
static void load_entry(struct log_scan *scan)
{
    struct slice entry = scan->candidate->entry;

    producers_clear(&scan->producers);
    log_state_free(&scan->state);
    /* The last segment is the active one, which is never cleaned. */
    if (entry.data == NULL || (log_state_unpack(entry, &scan->state, &scan->producers) &&
                               (scan->state.segments.count == 0 ||
                                !summary_is_cleaned(&VECTOR_LAST(&scan->state.segments)))))
        return;
    producers_clear(&scan->producers);
    log_state_free(&scan->state);
    scan->state.damaged = true;
}

static bool check_compacted_log(struct log_scan *scan)
{
    const char *path = scan->path.text;
    bool has_recovery_point =
        swap_recover_state(&scan->record, &scan->files,
                           scan->candidate->log->config->index_interval_bytes, &scan->state);
    bool ok =
        check_known_segments(scan) &&
        (scan->damaged || swap_remove_merged_files(scan->run, path, &scan->record, &scan->files));

    if (has_recovery_point || scan->damaged)
        return ok;
    /* With no recovery point, the producers, epochs and transactions are rebuilt from the start. */
    scan->strict = true;
    producers_clear(&scan->producers);
    scan->state.epochs.count = 0;
    txn_index_free(&scan->state.txn_index);
    for (size_t i = 0; ok && i + 1 < scan->state.segments.count; i++)
        ok = history_add_segment(scan->run, path, &scan->state.segments.items[i], &scan->producers,
                                 &scan->state);
    return ok;
}

/*
 * Works out the log's segments up to its recovery point. It first finishes any discard or swap that
 * was under way.
 */
static bool find_known_segments(struct log_scan *scan)
{
    if (scan->state.discarding &&
        !partition_folder_empty(scan->run->disk, scan->path.text, scan->state.start_offset,
                                scan->state.incomplete, scan->run->error))
        return false;
    scan->state.incomplete = scan->state.incomplete && !scan->state.discarding;
    scan->state.discarding = false;
    if (!swap_recover_files(scan->run, scan->path.text, &scan->record, &scan->files))
        return false;
    scan->damaged = scan->record.state.damaged;
    if (scan->damaged)
        return true;
    if (scan->record.state.segments.count > 0)
        return check_compacted_log(scan);
    return scan->state.segments.count > 0 ? check_known_segments(scan) : start_from_nothing(scan);
}

static struct recent_appends find_recent(const struct log_state *state)
{
    struct recent_appends recent = {0};

    for (size_t i = state->segments.count; i-- > 0;) {
        const struct summary *summary = &state->segments.items[i];

        if (summary->size_bytes == 0)
            continue;
        if (summary->last_append_ms < recent.last_ms - RECENT_MS)
            break;
        recent = (struct recent_appends){
            .size_bytes = recent.size_bytes + summary->size_bytes,
            .first_ms = clamp(summary->first_append_ms, 0, INT64_MAX / 2),
            .last_ms = MAX(recent.last_ms, MIN(summary->last_append_ms, INT64_MAX / 2))};
    }
    return recent;
}

static bool recover(struct log_scan *scan)
{
    const struct log_candidate *candidate = scan->candidate;

    load_entry(scan);
    scan->strict = candidate->strict || scan->state.damaged ||
                   scan->run->folders[candidate->log->folder].journal_damaged;
    if (!find_known_segments(scan))
        return false;
    if (!scan->damaged && !(remove_expired_files(scan) && scan_from_recovery_point(scan)))
        return false;
    /* A damaged log keeps its old recovery point, so that every start finds the damage again. */
    if (scan->damaged)
        load_entry(scan);
    else
        scan->state.start_offset =
            MAX(scan->state.start_offset, scan->state.segments.items[0].base_offset);
    scan->state.damaged = scan->damaged;
    candidate->log->recent = find_recent(&scan->state);
    candidate->log->last_epoch = epochs_last(&scan->state.epochs);
    return !(scan->strict || scan->damaged || scan->state.incomplete) || report_loss_once(scan);
}

/*
 * For a log whose files cannot be used. It keeps the recovery point, and any doubt about it, for a
 * later start that can scan the log.
 */
static void carry_state_over(struct log_scan *scan)
{
    const struct log_candidate *candidate = scan->candidate;
    const struct found_folder *folder = &scan->run->folders[candidate->log->folder];

    load_entry(scan);
    scan->state.damaged = scan->state.damaged || folder->journal_damaged ||
                          (candidate->entry.data == NULL &&
                           !(folder->has_all_checkpoint_files && candidate->has_id_file));
    candidate->log->last_epoch = epochs_last(&scan->state.epochs);
}

bool scan_log(struct recovery_state *run, struct log_candidate *candidate)
{
    struct log_scan scan = {.run = run,
                            .candidate = candidate,
                            .path = candidate_path(run, candidate),
                            .producers.pool = &scan.pool};

    producer_pool_init(&scan.pool, run->recovery->max_producer_states, run->recovery->run_id);

    bool ok = true;

    if (candidate->log->is_inaccessible)
        carry_state_over(&scan);
    else
        ok = inventory_prepare(run, candidate) && recover(&scan);
    if (ok)
        log_state_pack(&scan.state, &scan.producers, &candidate->log->state);
    if (scan.folder_changed)
        VECTOR_PUSH(&run->unsynced_folders, memory_format("%s", scan.path.text));
    producers_clear(&scan.producers);
    log_state_free(&scan.state);
    VECTOR_FREE(&scan.record.state.segments);
    VECTOR_FREE(&scan.files);
    return ok;
}
