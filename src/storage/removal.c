/*
 * Removes whole logs. The shard frees a log once no job or disk operation holds it. A helper then
 * removes the partition folders, in batches that share one sync of the log folder.
 */
#include "cleaner.h"
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "write_path.h"

struct removed_log {
    char *path; /* NULL if it never had a file */
    struct log_removal *removal;
};

struct removal_batch {
    struct job job;
    struct shard_folder *shard_folder;
    VECTOR(struct removed_log) logs;
    bool succeeded;
    struct error error;
};

void log_release(struct log *log)
{
    CHECK(log->holds > 0);
    /* A truncation waits until nothing holds the log. */
    if (log_is_truncating(log))
        truncations_check(log->shard_folder);
    if (--log->holds > 0 || log->removal == NULL)
        return;
    log_enqueue(log, &log->shard_folder->removed);
    loop_defer(log->shard_folder->storage->loop, &log->shard_folder->remove);
}

void log_remove(struct log *log, struct log_removal *removal)
{
    log_check_owner(log);
    CHECK(log->removal == NULL);
    log->removal = removal;
    log_enqueue(log, NULL);
    TAILQ_REMOVE(&log->shard_folder->logs, log, link);
    log->shard_folder->log_count--;
    delete_records_forget(log);
    truncation_forget(log);
    cleaner_update(log);
    budget_take_policy(log);
    VECTOR_EACH(segment, &log->segments)
        if ((*segment)->writer != NULL)
            writer_cancel((*segment)->writer);
    /* Taking and releasing a hold queues the log now, if nothing else holds it. */
    log->holds++;
    log_release(log);
}

static void remove_folders(struct job *job, struct loop *loop)
{
    struct removal_batch *batch = CONTAINER_OF(job, struct removal_batch, job);
    struct disk *disk = loop_io(loop)->disk;

    VECTOR_EACH(log, &batch->logs)
        if (log->path != NULL && !partition_folder_remove(disk, log->path, &batch->error))
            return;
    batch->succeeded = folder_sync(disk, batch->shard_folder->folder->path, &batch->error);
}

static void on_removed(struct job *job)
{
    struct removal_batch *batch = CONTAINER_OF(job, struct removal_batch, job);
    struct shard_folder *shard_folder = batch->shard_folder;

    shard_folder->storage->in_flight--;
    if (!batch->succeeded)
        logger_error("%s; the next start will try again", batch->error.text);
    if (shard_folder->space.full)
        space_refresh(shard_folder);
    VECTOR_EACH(log, &batch->logs) {
        log->removal->done(log->removal, batch->succeeded);
        free(log->path);
    }
    VECTOR_FREE(&batch->logs);
    free(batch);
}

void removal_run(struct task *task)
{
    struct shard_folder *shard_folder = CONTAINER_OF(task, struct shard_folder, remove);
    struct removal_batch *batch = NEW(struct removal_batch);

    batch->job = (struct job){.work = remove_folders, .done = on_removed};
    batch->shard_folder = shard_folder;
    while (!TAILQ_EMPTY(&shard_folder->removed)) {
        struct log *log = TAILQ_FIRST(&shard_folder->removed);

        VECTOR_PUSH(&batch->logs, (struct removed_log){.path = log->in_checkpoints
                                                                   ? memory_format("%s", log->path)
                                                                   : NULL,
                                                       .removal = log->removal});
        log_free(log);
    }
    storage_room_changed(shard_folder->storage);
    storage_start_job(shard_folder->storage, HELPER_CHECKPOINTS, &batch->job);
}
