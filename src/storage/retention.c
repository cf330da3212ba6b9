/*
 * Removes a log's oldest segments by age, by size and by the start offset. The shard chooses them
 * and drops them from the log, and a helper removes their files. A segment's age is the time since
 * its last append, by the broker's clock and not by the records' timestamps. Retention needs no
 * checkpoint, so it can free a disk that is too full for one.
 */
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "write_path.h"

struct retention_job {
    struct job job;
    struct log *log;
    VECTOR(int64_t) base_offsets;
    int64_t first_offset; /* of the oldest segment that stays */
    bool succeeded;
    struct error error;
};

/*
 * The .log.damaged and .log.cut files are kept for the operator, but only for as long as the log
 * keeps the offset at which they begin.
 */
static bool remove_set_aside_files(struct retention_job *expiry, struct disk *disk)
{
    const char *path = expiry->log->path;
    name_list names = {0};
    bool ok = list_names(disk, path, &names, &expiry->error);

    VECTOR_EACH(name, &names) {
        char *extension;
        int64_t base_offset = strtoll(*name, &extension, 10);

        if (ok && extension > *name && base_offset < expiry->first_offset &&
            (strcmp(extension, ".log.damaged") == 0 || strcmp(extension, ".log.cut") == 0))
            ok = file_remove(disk, path_format("%s/%s", path, *name).text, &expiry->error);
    }
    name_list_free(&names);
    return ok;
}

static void remove_files(struct job *job, struct loop *loop)
{
    struct retention_job *expiry = CONTAINER_OF(job, struct retention_job, job);
    struct disk *disk = loop_io(loop)->disk;
    const char *path = expiry->log->path;

    /* One at a time and oldest first, so that a crash leaves no gap. */
    VECTOR_EACH(base_offset, &expiry->base_offsets)
        if (!segment_files_remove(disk, path, *base_offset, &expiry->error) ||
            !folder_sync(disk, path, &expiry->error))
            return;
    expiry->succeeded = remove_set_aside_files(expiry, disk);
}

static void on_removed(struct job *job)
{
    struct retention_job *expiry = CONTAINER_OF(job, struct retention_job, job);
    struct shard_folder *shard_folder = expiry->log->shard_folder;

    shard_folder->storage->in_flight--;
    if (!expiry->succeeded) {
        logger_warn("%s; the next start will try again", expiry->error.text);
        checkpoint_note_change(shard_folder);
    } else if (expiry->log->start_offset <= expiry->first_offset) {
        /* Recovery starts a log no earlier than its first file, so this needs no checkpoint. */
        expiry->log->start_lap = -1;
    }
    if (shard_folder->space.full)
        space_refresh(shard_folder);
    log_release(expiry->log);
    VECTOR_FREE(&expiry->base_offsets);
    free(expiry);
}

/* `log_bytes` is the size of the log from this segment on. */
static bool has_expired(const struct segment *segment, int64_t log_bytes)
{
    const struct topic_config *config = segment->log->config;
    int64_t age_ms =
        loop_wall_ms(segment->log->shard_folder->storage->loop) - segment->summary.last_append_ms;

    if (segment->summary.end_offset <= segment->log->start_offset)
        return true;
    /* Age and size never remove records past the last stable offset or the kept offset. */
    if (!(config->cleanup_policy & CLEANUP_DELETE) || log_keeps_everything(segment->log) ||
        segment->summary.end_offset >
            MIN(txn_index_stable_offset(&segment->log->txn_index,
                                        segment->log->bounds.high_watermark),
                segment->log->bounds.kept_offset))
        return false;
    return (config->retention_ms >= 0 && age_ms > config->retention_ms) ||
           (config->retention_bytes >= 0 &&
            log_bytes - segment->summary.size_bytes >= config->retention_bytes);
}

static void remove_first(struct log *log, size_t count)
{
    struct retention_job *expiry = NEW(struct retention_job);

    expiry->job = (struct job){.work = remove_files, .done = on_removed};
    expiry->log = log;
    for (size_t i = 0; i < count; i++) {
        VECTOR_PUSH(&expiry->base_offsets, log->segments.items[i]->summary.base_offset);
        segment_free(log->segments.items[i]);
    }
    VECTOR_DROP_FIRST(&log->segments, count);

    int64_t first_offset = log->segments.items[0]->summary.base_offset;

    expiry->first_offset = first_offset;
    epochs_keep(&log->epochs, first_offset, INT64_MAX);
    txn_index_forget(&log->txn_index, first_offset);
    if (first_offset > log->start_offset) {
        log->start_offset = first_offset;
        log->start_lap = journal_lap(log->shard_folder);
    }
    log_check_offsets(log);
    logger_info("%s: retention removes the records below offset %" PRId64, log->path, first_offset);
    log->holds++;
    storage_start_job(log->shard_folder->storage, HELPER_CHECKPOINTS, &expiry->job);
}

void retention_apply(struct log *log)
{
    size_t count = 0;

    if (log_is_frozen(log) || log->swapping)
        return;
    for (; log->segments.items[count]->sealed &&
           has_expired(log->segments.items[count], log->size_bytes);
         count++)
        log_resize(log, -log->segments.items[count]->summary.size_bytes);
    if (count > 0)
        remove_first(log, count);
}

void retention_sweep(struct shard_folder *shard_folder)
{
    struct log *log;

    TAILQ_FOREACH(log, &shard_folder->logs, link) {
        retention_apply(log);
        /* The active segment expires too: it is removed as soon as it is sealed. */
        if (log->segments.count == 1 && log->size_bytes > 0 && !log_is_frozen(log) &&
            has_expired(log_active(log), log->size_bytes))
            log_roll(log);
    }
}
