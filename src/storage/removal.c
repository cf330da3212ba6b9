/* Removes whole logs, once nothing in flight needs them, in batches that share a folder sync. */
#include "cleaner.h"
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "write_path.h"

struct doomed_log {
    char *path; /* NULL if it never had a file */
    struct log_removal *removal;
};

struct removal_batch {
    struct job job;
    struct volume *volume;
    VECTOR(struct doomed_log) logs;
    bool succeeded;
    struct error error;
};

void log_release(struct log *log)
{
    if (log_is_truncating(log))
        truncations_check(log->volume);
    if (--log->holds > 0 || log->removal == NULL)
        return;
    log_enqueue(log, &log->volume->removed);
    loop_defer(log->volume->storage->loop, &log->volume->remove);
}

void log_remove(struct log *log, struct log_removal *removal)
{
    log->removal = removal;
    log_enqueue(log, NULL);
    TAILQ_REMOVE(&log->volume->logs, log, link);
    log->volume->log_count--;
    delete_records_forget(log);
    truncation_forget(log);
    cleaner_update(log);
    budget_take_policy(log);
    VECTOR_EACH(segment, &log->segments)
        if ((*segment)->writer != NULL)
            writer_cancel((*segment)->writer);
    log->holds++;
    log_release(log);
}

static void remove_folders(struct job *job, struct loop *loop)
{
    struct removal_batch *batch = CONTAINER_OF(job, struct removal_batch, job);
    struct disk *disk = loop_io(loop)->disk;

    VECTOR_EACH(log, &batch->logs)
        if (log->path != NULL && !log_folder_remove(disk, log->path, &batch->error))
            return;
    batch->succeeded = folder_sync(disk, batch->volume->folder->path, &batch->error);
}

static void on_removed(struct job *job)
{
    struct removal_batch *batch = CONTAINER_OF(job, struct removal_batch, job);
    struct volume *volume = batch->volume;

    volume->storage->in_flight--;
    if (!batch->succeeded)
        logger_error("%s; the next start will try again", batch->error.text);
    if (volume->space.full)
        space_refresh(volume);
    VECTOR_EACH(log, &batch->logs) {
        log->removal->done(log->removal, batch->succeeded);
        free(log->path);
    }
    VECTOR_FREE(&batch->logs);
    free(batch);
}

void removal_run(struct task *task)
{
    struct volume *volume = CONTAINER_OF(task, struct volume, remove);
    struct removal_batch *batch = NEW(struct removal_batch);

    batch->job = (struct job){remove_folders, on_removed};
    batch->volume = volume;
    while (!TAILQ_EMPTY(&volume->removed)) {
        struct log *log = TAILQ_FIRST(&volume->removed);

        VECTOR_PUSH(&batch->logs,
                    (struct doomed_log){log->in_checkpoints ? memory_format("%s", log->path) : NULL,
                                        log->removal});
        log_free(log);
    }
    storage_room_changed(volume->storage);
    storage_start_job(volume->storage, HELPER_CHECKPOINTS, &batch->job);
}
