/*
 * Removes the end of a log, or all of it. The shard runs these steps, and helpers do the I/O:
 *
 *   1. Wait until the journal holds nothing of the log, so that no replay can bring records back.
 *   2. Work out the summary of the new last segment, and which batches each producer loses.
 *   3. Shorten the log in memory, and wait for a checkpoint to record the lower recovery point.
 *   4. Shorten and remove the files.
 *
 * A crash in between leaves the log as it was, or shorter, but never shorter than was asked. A
 * discard skips step 2. Its checkpoint tells recovery to empty the folder, so it waits for a second
 * checkpoint, without that flag, before the log may be used again.
 *
 * A file that was shortened is never appended to again, since a splice may still be reading it.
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
    struct producers firsts; /* each producer's first batch among those that are removed */
    bool keep_records;       /* a discard keeps the segments as .log.damaged files */
    int failure;             /* the negative errno value of a failed read, or 0 */
    bool succeeded;
    struct error error;
};

static void begin(struct log *log, int64_t offset, bool discard)
{
    log_check_owner(log);
    CHECK(!log_is_truncating(log));
    log->truncation =
        (struct truncation){.step = TRUNCATION_DRAINING, .offset = offset, .discard = discard};
    TAILQ_INSERT_TAIL(&log->shard_folder->truncating, log, truncation.link);
    cleaner_update(log);
    truncations_check(log->shard_folder);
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
        TAILQ_REMOVE(&log->shard_folder->truncating, log, truncation.link);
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
    log->truncation.lap = journal_lap(log->shard_folder);
    checkpoint_request(log->shard_folder);
}

static void start_job(struct log *log, enum helper helper, struct truncation_job job)
{
    job.log = log;
    job.truncation = log->truncation;
    log->holds++;
    storage_start_job(log->shard_folder->storage, helper,
                      memcpy(memory_allocate(sizeof(job)), &job, sizeof(job)));
}

static void end_job(struct truncation_job *job)
{
    job->log->shard_folder->storage->in_flight--;
    log_release(job->log);
    segment_view_destroy(job->view);
    VECTOR_FREE(&job->affected);
    if (job->firsts.pool != NULL)
        producers_clear(&job->firsts);
    free(job);
}

/* Gives the shortened log its last segment, and waits for a checkpoint to record that. */
static void end_with(struct log *log, struct summary summary)
{
    struct segment *last = log_add_segment(log, summary);

    last->file_exists = true;
    log->durable_offset = summary.end_offset;
    log->in_checkpoints = true;
    log_check_offsets(log);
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

/* Reads the part of a segment that is to be removed, for each producer's first batch in it. */
static bool find_first_batches(struct truncation_job *job, struct disk *disk,
                               const struct summary *segment)
{
    int64_t size = segment->size_bytes;
    int64_t position =
        segment->base_offset == job->summary.base_offset ? job->summary.size_bytes : 0;
    struct batch_header batch;

    if (position == size)
        return true;

    struct path path = segment_path(job->log->path, segment->base_offset, "log");
    struct window window = {.disk = disk,
                            .file = disk->open(disk, path.text, DISK_DIRECT),
                            .size_bytes = size,
                            .file_bytes = size,
                            .memory = NULL,
                            .read_ahead_bytes = MIB};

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
        job->succeeded = job->succeeded && find_first_batches(job, disk, segment);
}

/* The read failed for want of descriptors or memory, so a later tick starts again. */
static void retry_measuring(struct log *log, int code)
{
    struct error error;

    error_describe(&error, code, "cannot read %s", log->path);
    shard_folder_stall_or_fail(log->shard_folder, &error);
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
    else if (log->removal == NULL && job->summary.end_offset < log->txn_index.replicated_offset)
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
        struct truncation_job job = {.job = {.work = measure, .done = on_measured},
                                     .view = segment_view_create(segment)};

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

    return (!uuid_is_zero(partition_folder_topic_id(disk, log->path)) ||
            partition_folder_create(disk, log->path, log->id.topic_id, &job->error)) &&
           partition_folder_empty(disk, log->path, job->summary.base_offset, job->keep_records,
                                  &job->error) &&
           folder_sync(disk, log->shard_folder->folder->path, &job->error);
}

static bool shorten_files(struct truncation_job *job, struct disk *disk)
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
        /* An index that is not shortened fails its check, and is rebuilt. */
        bool trimmed =
            index_write(&(struct index){.file_bytes = last->index_bytes[kind]}, disk,
                        segment_path(path, last->base_offset, index_extensions[kind]).text);

        (void)trimmed;
    }
    /* An empty segment will be appended to, so it gets a new file that no splice can be reading. */
    return last->size_bytes > 0 ? file_trim(disk, file.text, last->size_bytes, true, &job->error)
                                : file_replace(disk, path, strrchr(file.text, '/') + 1,
                                               slice_of("", 0), &job->error);
}

static void trim_files(struct job *base, struct loop *loop)
{
    struct truncation_job *job = CONTAINER_OF(base, struct truncation_job, job);

    job->succeeded =
        (job->truncation.discard ? empty_folder : shorten_files)(job, loop_io(loop)->disk);
}

static void conclude(struct log *log)
{
    if (log->truncation.discard) {
        log->incomplete = log->truncation.is_recorded_as_discard = false;
        log->folder_exists = true;
        await_checkpoint(log, TRUNCATION_CONFIRMING);
        return;
    }
    /* The shortened file must not be appended to. */
    if (log_active(log)->summary.size_bytes > 0)
        log_roll(log);
    finish(log);
}

static void on_trimmed(struct job *base)
{
    struct truncation_job *job = CONTAINER_OF(base, struct truncation_job, job);
    struct log *log = job->log;

    if (log->removal == NULL && job->succeeded)
        conclude(log);
    else if (log->removal == NULL &&
             shard_folder_stall_or_fail(log->shard_folder, &job->error) == DISK_STALLED)
        log->truncation.step = TRUNCATION_RECORDING;
    end_job(job);
}

static void advance(struct log *log)
{
    const struct truncation *truncation = &log->truncation;
    bool recorded = lap_is_retired(log->shard_folder, truncation->lap);

    if (truncation->step == TRUNCATION_DRAINING && log_release_writers(log) && log->holds == 0) {
        (truncation->discard ? forget_everything : start_measuring)(log);
    } else if (truncation->step == TRUNCATION_RECORDING && recorded) {
        log->truncation.step = TRUNCATION_TRIMMING;
        start_job(log, HELPER_CHECKPOINTS,
                  (struct truncation_job){.job = {.work = trim_files, .done = on_trimmed},
                                          .summary = log_active(log)->summary,
                                          .keep_records = log->incomplete});
    } else if (truncation->step == TRUNCATION_CONFIRMING && recorded) {
        finish(log);
    }
}

void truncations_advance(struct task *task)
{
    struct shard_folder *shard_folder = CONTAINER_OF(task, struct shard_folder, truncate);

    if (shard_folder->failed || shard_folder->stalled || shard_folder->storage->stopped != NULL)
        return;
    for (struct log *log = TAILQ_FIRST(&shard_folder->truncating), *next; log != NULL; log = next) {
        next = TAILQ_NEXT(log, truncation.link);
        advance(log);
    }
}

void truncations_check(struct shard_folder *shard_folder)
{
    if (!TAILQ_EMPTY(&shard_folder->truncating))
        loop_defer(shard_folder->storage->loop, &shard_folder->truncate);
}
