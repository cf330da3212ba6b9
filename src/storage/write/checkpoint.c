/*
 * A checkpoint describes every log as it stands when a lap ends, waits until the segments hold
 * all of that, and then records it. That moves the recovery points and retires the lap.
 */
#include "internal.h"
#include "storage/files.h"
#include "storage/read_path.h"

enum {
    /* Start-up scans what was appended since the last checkpoint. */
    SCAN_LIMIT_BYTES = 256 * MIB,
    /* It flushes and describes every log that has changed, so with many it comes less often. */
    WRITERS_PER_STRETCH = 250,
    STRETCH_MAX = 4,
    /* Segments stored at once: enough to share flushes, few enough to leave commits their turn. */
    ITEMS_AT_ONCE = 32,
    /* With time to spare, this much at once, since a commit queues behind it at the disk. */
    UNHURRIED_BYTES = 256 * KIB,
    /* A quiet shard checkpoints soon, but less often the more that would cost. */
    INTERVAL_MIN_MS = 1000,
    INTERVAL_MAX_MS = 60 * 1000,
    MS_PER_SEGMENT = 30,
    MANIFEST_BYTES_PER_MS = 200,
};

/* A segment that changed in the lap. */
struct checkpoint_item {
    struct writer *writer; /* NULL once its log is removed */
    bool started;
    bool finished;
    int64_t unstored_bytes; /* when it started */

    /* For the helper. */
    struct log *log; /* held meanwhile, or NULL to skip the item */
    int64_t base_offset;
    int64_t size_bytes;
    bool seal;
    struct index indexes[INDEX_KINDS];
    bool indexes_written;
};

static void describe_log(const struct log *log, struct log_state *scratch, byte_vector *manifest)
{
    size_t start = manifest_begin_entry(manifest, log->id);

    scratch->start_offset = log->start_offset;
    scratch->incomplete = log->incomplete;
    scratch->discarding = log->truncation.is_recorded_as_discard;
    scratch->high_watermark = log_readable_end(log);
    scratch->epochs = log->epochs; /* both are borrowed */
    scratch->txn_index = log->txn_index;
    scratch->segments.count = 0;
    VECTOR_EACH(segment, &log->segments)
        VECTOR_PUSH(&scratch->segments, (*segment)->summary);
    log_state_pack(scratch, &log->producers, manifest);
    manifest_end_entry(manifest, start);
}

static void describe_logs(struct volume *volume)
{
    struct manifest_header header = volume->storage->run;
    byte_vector *manifest = &volume->writes->checkpoint.manifest;
    struct log_state scratch = {0};
    const struct log *log;

    header.first_live_lap = volume->writes->journal.lap;
    VECTOR_RESERVE(manifest, volume->writes->checkpoint.last_file_bytes * 9 / 8);
    manifest_begin(manifest, &header);
    TAILQ_FOREACH(log, &volume->logs, link) {
        if (log->damaged_state.count > 0)
            manifest_add(manifest, log->id, packed(&log->damaged_state));
        else if (log->in_checkpoints)
            describe_log(log, &scratch, manifest);
    }
    VECTOR_FREE(&scratch.segments);
}

static void add_item(struct checkpoint *checkpoint, struct writer *writer)
{
    const struct segment *segment = writer->segment;
    struct checkpoint_item item = {
        .writer = writer,
        .base_offset = segment->summary.base_offset,
        .size_bytes = segment->summary.size_bytes,
        .seal = segment != log_active(segment->log),
    };

    for (int kind = 0; kind < INDEX_KINDS; kind++)
        item.indexes[kind] = index_copy(&segment->indexes[kind]);
    VECTOR_PUSH(&checkpoint->items, item);
    writer->recovery_bytes = item.size_bytes;
}

int64_t checkpoint_scale(const struct volume *volume)
{
    return clamp(volume->writes->checkpoint.changed_writers / WRITERS_PER_STRETCH, 1, STRETCH_MAX);
}

static bool is_urgent(const struct volume *volume)
{
    const struct checkpoint *checkpoint = &volume->writes->checkpoint;

    return checkpoint->requested ||
           checkpoint->appended_bytes >= SCAN_LIMIT_BYTES * checkpoint_scale(volume) ||
           volume->writes->journal.position >= journal_lap_limit(volume) ||
           (checkpoint->changed_writers > 0 && cache_is_crowded(&volume->storage->cache));
}

void checkpoint_start_if_due(struct volume *volume)
{
    struct checkpoint *checkpoint = &volume->writes->checkpoint;
    struct writer *writer;

    if (checkpoint->running || !(checkpoint->timed_out || is_urgent(volume)))
        return;
    checkpoint->started_urgent = is_urgent(volume);
    TAILQ_FOREACH(writer, &volume->writes->writers, link)
        if (writer->changed_lap == volume->writes->journal.lap &&
            writer->segment->log->removal == NULL)
            add_item(checkpoint, writer);
    VECTOR_EACH(item, &checkpoint->items)
        item->writer->item = item;
    journal_start_lap(&volume->writes->journal);
    describe_logs(volume);
    checkpoint->running = true;
    checkpoint->requested = checkpoint->timed_out = false;
    checkpoint->changed_writers = checkpoint->appended_bytes = 0;
    checkpoint->started_items = checkpoint->finished_items = 0;
    loop_defer(volume->storage->loop, &checkpoint->advance);
    storage_room_changed(volume->storage);
}

static void finish_item(struct volume *volume, struct checkpoint_item *item)
{
    if (!item->started || item->finished)
        return;
    item->finished = true;
    volume->writes->checkpoint.finished_items++;
    volume->writes->checkpoint.storing_bytes -= item->unstored_bytes;
    loop_defer(volume->storage->loop, &volume->writes->checkpoint.advance);
}

void checkpoint_check_writer(struct writer *writer)
{
    struct checkpoint_item *item = writer->item;

    /* Until they are committed, the journal does not guard the block that the bytes extend. */
    if (!item->started || writer->segment->durable_bytes < item->size_bytes)
        return;
    writer->wants_file = true;
    writer->store_goal = MAX(writer->store_goal, item->size_bytes);
    writer->flush_goal = MAX(writer->flush_goal, item->size_bytes);
    if (writer->flushed_bytes >= item->size_bytes && writer->segment->file_exists)
        finish_item(writer_volume(writer), item);
}

void checkpoint_forget(struct writer *writer)
{
    if (writer->item == NULL)
        return;
    finish_item(writer_volume(writer), writer->item);
    writer->item->writer = NULL;
    writer->item = NULL;
}

static bool record_item(struct checkpoint_item *item, struct disk *disk, struct error *error)
{
    const char *path = item->log->path;

    item->indexes_written = true;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        const struct index *index = &item->indexes[kind];

        /* An index that gained nothing is left alone, once its file exists. */
        if ((index->pending_bytes > 0 || index->file_bytes == 0) &&
            !index_write(index, disk,
                         segment_path(path, item->base_offset, index_extensions[kind]).text))
            item->indexes_written = false;
    }
    return !item->seal || file_trim(disk, segment_path(path, item->base_offset, "log").text,
                                    item->size_bytes, true, error);
}

static void record(struct job *job, struct loop *loop)
{
    struct volume *volume = CONTAINER_OF(job, struct write_path, checkpoint.job)->volume;
    struct checkpoint *checkpoint = &volume->writes->checkpoint;
    struct disk *disk = loop_io(loop)->disk;

    checkpoint->succeeded = false;
    VECTOR_EACH(item, &checkpoint->items)
        if (item->log != NULL && !record_item(item, disk, &checkpoint->error))
            return;
    checkpoint->succeeded = manifest_write(disk, volume->folder->path, &volume->storage->run,
                                           &checkpoint->manifest, &checkpoint->error);
}

static void apply_item(const struct checkpoint_item *item)
{
    struct segment *segment = item->writer->segment;
    struct storage *storage = item->log->volume->storage;

    item->writer->item = NULL;
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        index_mark_written(&segment->indexes[kind], &item->indexes[kind]);
    segment->indexes_checked = segment->indexes_checked && item->indexes_written;
    if (!item->seal)
        return;
    segment->sealed = true;
    scrub_add(segment, false);
    tail_mark_stored(&segment->tail, &storage->cache, INT64_MAX, loop_now_ms(storage->loop));
    writer_free(item->writer);
    retention_apply(item->log);
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    VECTOR_EACH(item, &checkpoint->items)
        for (int kind = 0; kind < INDEX_KINDS; kind++)
            index_free(&item->indexes[kind]);
    VECTOR_FREE(&checkpoint->items);
    VECTOR_FREE(&checkpoint->manifest);
}

static void finish(struct volume *volume)
{
    struct checkpoint *checkpoint = &volume->writes->checkpoint;
    struct storage *storage = volume->storage;

    checkpoint->running = false;
    checkpoint->state = DISK_IDLE;
    checkpoint->first_live_lap = volume->writes->journal.lap;
    checkpoint->finished_ms = loop_now_ms(storage->loop);
    checkpoint->last_file_bytes = (int64_t)checkpoint->manifest.count;
    checkpoint_free(checkpoint);
    /* What crowds the cache now is the last, partly filled chunk of each of many logs. */
    if (cache_is_crowded(&storage->cache))
        writers_release_idle(volume, INT64_MAX);
    if (volume->space.allowance_bytes <= 0)
        space_refresh(volume);
    delete_records_check(volume);
    truncations_check(volume);
    storage_room_changed(storage);
    loop_defer(storage->loop, &volume->writes->commit);
}

static void on_recorded(struct job *job)
{
    struct volume *volume = CONTAINER_OF(job, struct write_path, checkpoint.job)->volume;
    struct checkpoint *checkpoint = &volume->writes->checkpoint;

    volume->storage->in_flight--;
    VECTOR_EACH(item, &checkpoint->items) {
        if (checkpoint->succeeded && item->writer != NULL)
            apply_item(item);
        if (item->log != NULL)
            log_release(item->log);
    }
    if (checkpoint->succeeded)
        finish(volume);
    else
        checkpoint->state = volume_stall_or_fail(volume, &checkpoint->error);
}

static void start_recording(struct volume *volume)
{
    struct checkpoint *checkpoint = &volume->writes->checkpoint;

    VECTOR_EACH(item, &checkpoint->items) {
        item->log = item->writer != NULL ? item->writer->segment->log : NULL;
        if (item->log != NULL)
            item->log->holds++;
    }
    checkpoint->state = DISK_BUSY;
    storage_start_job(volume->storage, HELPER_CHECKPOINTS, &checkpoint->job);
}

static bool may_start_item(const struct volume *volume)
{
    const struct checkpoint *checkpoint = &volume->writes->checkpoint;

    return checkpoint->started_items <
               MIN(checkpoint->items.count, checkpoint->finished_items + ITEMS_AT_ONCE) &&
           (checkpoint->storing_bytes < UNHURRIED_BYTES || checkpoint->started_urgent ||
            is_urgent(volume));
}

static void start_item(struct volume *volume, struct checkpoint_item *item)
{
    item->started = true;
    if (item->writer == NULL) {
        finish_item(volume, item);
        return;
    }
    item->unstored_bytes = MAX(item->size_bytes - item->writer->stored_bytes, 0);
    volume->writes->checkpoint.storing_bytes += item->unstored_bytes;
    writer_advance(item->writer);
}

static void advance(struct task *task)
{
    struct volume *volume = CONTAINER_OF(task, struct write_path, checkpoint.advance)->volume;
    struct checkpoint *checkpoint = &volume->writes->checkpoint;

    if (!checkpoint->running || checkpoint->state != DISK_IDLE || volume->failed)
        return;
    while (may_start_item(volume))
        start_item(volume, &checkpoint->items.items[checkpoint->started_items++]);
    if (checkpoint->finished_items == checkpoint->items.count)
        start_recording(volume);
}

void checkpoint_init(struct volume *volume)
{
    volume->writes->checkpoint =
        (struct checkpoint){.advance = {advance}, .job = {record, on_recorded}};
}

void checkpoint_request(struct volume *volume)
{
    volume->writes->checkpoint.requested = true;
    loop_defer(volume->storage->loop, &volume->writes->commit);
}

void checkpoint_note_change(struct volume *volume)
{
    volume->writes->checkpoint.changed_writers = MAX(volume->writes->checkpoint.changed_writers, 1);
}

void checkpoint_tick(struct volume *volume)
{
    struct checkpoint *checkpoint = &volume->writes->checkpoint;
    int64_t cost_ms = checkpoint->changed_writers * MS_PER_SEGMENT +
                      checkpoint->last_file_bytes / MANIFEST_BYTES_PER_MS;

    if (checkpoint->state == DISK_STALLED) {
        checkpoint->state = DISK_IDLE;
        loop_defer(volume->storage->loop, &checkpoint->advance);
    }
    if (!checkpoint->running && checkpoint->changed_writers > 0 &&
        loop_now_ms(volume->storage->loop) - checkpoint->finished_ms >=
            clamp(cost_ms, INTERVAL_MIN_MS, INTERVAL_MAX_MS)) {
        checkpoint->timed_out = true;
        loop_defer(volume->storage->loop, &volume->writes->commit);
    }
}

bool checkpoint_has_changes(const struct volume *volume)
{
    return volume->writes->checkpoint.changed_writers > 0;
}

bool checkpoint_is_running(const struct volume *volume)
{
    return volume->writes->checkpoint.running;
}

bool lap_is_retired(const struct volume *volume, int64_t lap)
{
    return lap < volume->writes->checkpoint.first_live_lap;
}
