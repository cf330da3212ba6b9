/*
 * Removes a log's oldest segments by age, by size and by the start offset. Age goes by the broker's
 * clock at the last append. It needs no checkpoint, so it frees a disk that is too full for one.
 */
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "write_path.h"

struct expiry {
    struct job job;
    struct log *log;
    VECTOR(int64_t) base_offsets;
    int64_t first_offset; /* of the oldest segment that stays */
    bool succeeded;
    struct error error;
};

/*
 * Files that were set aside as damaged or cut are kept for the operator, but only for as long as
 * the log keeps the offset at which they begin.
 */
static bool remove_set_aside_files(struct expiry *expiry, struct disk *disk)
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
    struct expiry *expiry = CONTAINER_OF(job, struct expiry, job);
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
    struct expiry *expiry = CONTAINER_OF(job, struct expiry, job);
    struct volume *volume = expiry->log->volume;

    volume->storage->in_flight--;
    if (!expiry->succeeded) {
        logger_warn("%s; the next start will try again", expiry->error.text);
        checkpoint_note_change(volume);
    } else if (expiry->log->start_offset <= expiry->first_offset) {
        /* Recovery starts a log no earlier than its first file, so this needs no checkpoint. */
        expiry->log->start_lap = -1;
    }
    if (volume->space.full)
        space_refresh(volume);
    log_release(expiry->log);
    VECTOR_FREE(&expiry->base_offsets);
    free(expiry);
}

/* `log_bytes` is the size of the log from this segment on. */
static bool has_expired(const struct segment *segment, int64_t log_bytes)
{
    const struct topic_config *config = segment->log->config;
    int64_t age_ms =
        loop_wall_ms(segment->log->volume->storage->loop) - segment->summary.last_append_ms;

    if (segment->summary.end_offset <= segment->log->start_offset)
        return true;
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
    struct expiry *expiry = NEW(struct expiry);

    expiry->job = (struct job){remove_files, on_removed};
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
        log->start_lap = journal_lap(log->volume);
    }
    logger_info("%s: retention removes the records below offset %" PRId64, log->path, first_offset);
    log->holds++;
    storage_start_job(log->volume->storage, HELPER_CHECKPOINTS, &expiry->job);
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

void retention_sweep(struct volume *volume)
{
    struct log *log;

    TAILQ_FOREACH(log, &volume->logs, link) {
        retention_apply(log);
        /* The active segment expires too: it is removed as soon as it is sealed. */
        if (log->segments.count == 1 && log->size_bytes > 0 && !log_is_frozen(log) &&
            has_expired(log_active(log), log->size_bytes))
            log_roll(log);
    }
}
