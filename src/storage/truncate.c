/*
 * Takes back the end of a log, or all of it. First the journal is emptied of the log, so that no
 * replay can bring anything back. Then a checkpoint lowers the recovery point, and only then are
 * the files cut. A crash in between leaves the log as it was, or shorter, but never shorter than
 * asked.
 *
 * A file that was cut is never written again, since a splice may still be reading it.
 */
#include "cleaner.h"
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "read_path.h"
#include "window.h"
#include "write_path.h"

struct truncation_job {
    struct job job;
    struct log *log;
    struct truncation truncation;
    struct segment_view *view;
    struct summary summary;          /* of the new last segment */
    VECTOR(struct summary) affected; /* that segment as it is now, and those after it */
    struct producer_pool pool;
    struct producers firsts;
    bool keep_records;
    int failure; /* the negative errno value of a failed read, or 0 */
    bool succeeded;
    struct error error;
};

static void begin(struct log *log, int64_t offset, bool discard)
{
    CHECK(!log_is_truncating(log));
    log->truncation = (struct truncation){TRUNCATION_DRAINING, offset, discard};
    TAILQ_INSERT_TAIL(&log->volume->truncating, log, truncation.link);
    cleaner_update(log);
    truncations_check(log->volume);
}

void log_truncate(struct log *log, int64_t offset)
{
    CHECK(offset < log_active(log)->summary.end_offset);
    begin(log, offset, false);
}

void log_discard(struct log *log, int64_t offset)
{
    begin(log, offset, true);
}

bool log_is_truncating(const struct log *log)
{
    return log->truncation.step != TRUNCATION_NONE;
}

void truncation_forget(struct log *log)
{
    if (log_is_truncating(log))
        TAILQ_REMOVE(&log->volume->truncating, log, truncation.link);
    log->truncation.step = TRUNCATION_NONE;
}

static void finish(struct log *log)
{
    truncation_forget(log);
    VECTOR_FREE(&log->truncation.removed_bases);
    cleaner_update(log);
    log->changed(log->owner);
}

static void give_up(struct log *log, const char *reason)
{
    logger_warn("%s cannot be truncated to offset %" PRId64 ", as %s; it needs a new copy",
                log->path, log->truncation.offset, reason);
    log->incomplete = true;
    finish(log);
}

static void await_checkpoint(struct log *log, int step)
{
    log->truncation.step = step;
    log->truncation.lap = journal_lap(log->volume);
    checkpoint_request(log->volume);
}

static void start_job(struct log *log, enum helper helper, struct truncation_job job)
{
    job.log = log;
    job.truncation = log->truncation;
    log->holds++;
    storage_start_job(log->volume->storage, helper,
                      memcpy(memory_allocate(sizeof(job)), &job, sizeof(job)));
}

static void end_job(struct truncation_job *job)
{
    job->log->volume->storage->in_flight--;
    log_release(job->log);
    segment_view_destroy(job->view);
    VECTOR_FREE(&job->affected);
    if (job->firsts.pool != NULL)
        producers_clear(&job->firsts);
    free(job);
}

static void end_with(struct log *log, struct summary summary)
{
    struct segment *last = log_add_segment(log, summary);

    last->file_exists = true;
    log->durable_offset = summary.end_offset;
    log->in_checkpoints = true;
    await_checkpoint(log, TRUNCATION_RECORDING);
}

static void forget_everything(struct log *log)
{
    log->incomplete = log_is_incomplete(log);
    while (log->segments.count > 0)
        log_drop_last_segment(log);
    producers_clear(&log->producers);
    txn_index_free(&log->txn_index);
    VECTOR_FREE(&log->epochs);
    log_forget_damaged_state(log);
    log->start_offset = log->truncation.offset;
    log->truncation.is_recorded_as_discard = true;
    end_with(log, summary_empty(log->start_offset, log->config->index_interval_bytes));
}

static void forget_end(struct log *log, struct summary summary, const struct producers *firsts)
{
    while (log_active(log)->summary.base_offset > summary.base_offset) {
        VECTOR_PUSH(&log->truncation.removed_bases, log_active(log)->summary.base_offset);
        log_drop_last_segment(log);
    }
    log_drop_last_segment(log);
    producers_truncate(&log->producers, firsts);
    txn_index_truncate(&log->txn_index, &log->producers, summary.end_offset);
    epochs_keep(&log->epochs, 0, summary.end_offset);
    end_with(log, summary);
}

static bool gather_firsts(struct truncation_job *job, struct disk *disk,
                          const struct summary *segment)
{
    int64_t size = segment->size_bytes;
    int64_t position =
        segment->base_offset == job->summary.base_offset ? job->summary.size_bytes : 0;
    struct batch_header batch;

    if (position == size)
        return true;

    struct path path = segment_path(job->log->path, segment->base_offset, "log");
    struct window window = {disk, disk->open(disk, path.text, DISK_DIRECT), size, size, NULL, MIB};

    if (window.file < 0) {
        job->failure = window.file;
        return false;
    }
    for (; window_batch_header(&window, position, &batch) &&
           window_batch_is_intact(&window, position, &batch);
         position += batch.size_bytes)
        producers_add_if_first(&job->firsts, &batch);
    job->failure = window.failure;
    window_free(&window);
    disk->close(disk, window.file);
    return position == size;
}

static void measure(struct job *base, struct loop *loop)
{
    struct truncation_job *job = CONTAINER_OF(base, struct truncation_job, job);
    struct disk *disk = loop_io(loop)->disk;

    job->firsts.pool = &job->pool;
    job->succeeded = segment_view_summary_before(job->view, disk, job->truncation.offset,
                                                 &job->summary, &job->failure);
    VECTOR_EACH(segment, &job->affected)
        job->succeeded = job->succeeded && gather_firsts(job, disk, segment);
}

static void retry_measuring(struct log *log, int code)
{
    struct error error;

    error_describe(&error, code, "cannot read %s", log->path);
    volume_stall_or_fail(log->volume, &error);
    log->truncation.step = TRUNCATION_DRAINING;
}

static void on_measured(struct job *base)
{
    struct truncation_job *job = CONTAINER_OF(base, struct truncation_job, job);
    struct log *log = job->log;

    if (log->removal == NULL && !job->succeeded && is_shortage(-job->failure))
        retry_measuring(log, -job->failure);
    else if (log->removal == NULL && !job->succeeded)
        give_up(log, "its segment cannot be read");
    else if (log->removal == NULL && job->summary.end_offset < log->start_offset)
        give_up(log, "it starts later");
    else if (log->removal == NULL && job->summary.end_offset < log->txn_index.settled_offset)
        give_up(log, "transactions have ended past there");
    else if (log->removal == NULL)
        forget_end(log, job->summary, &job->firsts);
    end_job(job);
}

static void start_measuring(struct log *log)
{
    const struct segment *segment = log_find_segment(log, log->truncation.offset);

    if (segment == NULL || log->truncation.offset < segment->summary.base_offset) {
        give_up(log, "it has no such offset");
    } else if (summary_is_cleaned(&segment->summary)) {
        give_up(log, "it has been compacted past there");
    } else {
        struct truncation_job job = {{measure, on_measured}, .view = segment_view_create(segment)};

        producer_pool_init(&job.pool, INT64_MAX, log->producers.pool->hash_seed);
        VECTOR_EACH(each, &log->segments)
            if ((*each)->summary.base_offset >= segment->summary.base_offset)
                VECTOR_PUSH(&job.affected, (*each)->summary);
        log->truncation.step = TRUNCATION_MEASURING;
        start_job(log, HELPER_READS, job);
    }
}

static bool empty_folder(struct truncation_job *job, struct disk *disk)
{
    const struct log *log = job->log;

    return (!uuid_is_zero(log_folder_topic_id(disk, log->path)) ||
            log_folder_create(disk, log->path, log->id.topic_id, &job->error)) &&
           log_folder_empty(disk, log->path, job->summary.base_offset, job->keep_records,
                            &job->error) &&
           folder_sync(disk, log->volume->folder->path, &job->error);
}

static bool cut_files(struct truncation_job *job, struct disk *disk)
{
    const char *path = job->log->path;
    const struct summary *last = &job->summary;
    struct path file = segment_path(path, last->base_offset, "log");

    /* One at a time and newest first, so that a crash leaves no gap. */
    VECTOR_EACH(base_offset, &job->truncation.removed_bases)
        if (!segment_files_remove(disk, path, *base_offset, &job->error) ||
            !folder_sync(disk, path, &job->error))
            return false;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        bool trimmed = /* or else it is rebuilt */
            index_write(&(struct index){last->index_bytes[kind]}, disk,
                        segment_path(path, last->base_offset, index_extensions[kind]).text);

        (void)trimmed;
    }
    return last->size_bytes > 0 ? file_trim(disk, file.text, last->size_bytes, true, &job->error)
                                : file_replace(disk, path, strrchr(file.text, '/') + 1,
                                               slice_of("", 0), &job->error);
}

static void cut(struct job *base, struct loop *loop)
{
    struct truncation_job *job = CONTAINER_OF(base, struct truncation_job, job);

    job->succeeded = (job->truncation.discard ? empty_folder : cut_files)(job, loop_io(loop)->disk);
}

static void conclude(struct log *log)
{
    if (log->truncation.discard) {
        log->incomplete = log->truncation.is_recorded_as_discard = false;
        log->folder_exists = true;
        await_checkpoint(log, TRUNCATION_CONFIRMING);
        return;
    }
    if (log_active(log)->summary.size_bytes > 0)
        log_roll(log);
    finish(log);
}

static void on_cut(struct job *base)
{
    struct truncation_job *job = CONTAINER_OF(base, struct truncation_job, job);
    struct log *log = job->log;

    if (log->removal == NULL && job->succeeded)
        conclude(log);
    else if (log->removal == NULL && volume_stall_or_fail(log->volume, &job->error) == DISK_STALLED)
        log->truncation.step = TRUNCATION_RECORDING;
    end_job(job);
}

static void advance(struct log *log)
{
    const struct truncation *truncation = &log->truncation;
    bool recorded = lap_is_retired(log->volume, truncation->lap);

    if (truncation->step == TRUNCATION_DRAINING && log_release_writers(log) && log->holds == 0) {
        (truncation->discard ? forget_everything : start_measuring)(log);
    } else if (truncation->step == TRUNCATION_RECORDING && recorded) {
        log->truncation.step = TRUNCATION_TRIMMING;
        start_job(log, HELPER_CHECKPOINTS,
                  (struct truncation_job){{cut, on_cut},
                                          .summary = log_active(log)->summary,
                                          .keep_records = log->incomplete});
    } else if (truncation->step == TRUNCATION_CONFIRMING && recorded) {
        finish(log);
    }
}

void truncations_advance(struct task *task)
{
    struct volume *volume = CONTAINER_OF(task, struct volume, truncate);

    if (volume->failed || volume->stalled || volume->storage->stopped != NULL)
        return;
    for (struct log *log = TAILQ_FIRST(&volume->truncating), *next; log != NULL; log = next) {
        next = TAILQ_NEXT(log, truncation.link);
        advance(log);
    }
}

void truncations_check(struct volume *volume)
{
    if (!TAILQ_EMPTY(&volume->truncating))
        loop_defer(volume->storage->loop, &volume->truncate);
}
