/*
 * A checkpoint lets the journal be reused, and bounds what recovery must scan. It takes three
 * steps:
 *
 *   1. The shard ends the lap, and packs the state of every log as it is at that moment.
 *   2. Each segment that changed in the lap is written and flushed up to its size at that moment.
 *   3. A helper writes the indexes, seals the segments that have rolled, and replaces the file.
 *
 * That moves the logs' recovery points and retires the lap. Appends and commits go on meanwhile, in
 * the next lap. Only one checkpoint runs at a time in a shard's folder.
 */
#include "internal.h"
#include "storage/files.h"
#include "storage/read_path.h"

enum {
    /* Recovery scans what was appended since the last checkpoint, so this much starts one. */
    SCAN_LIMIT_BYTES = 256 * MIB,
    /* A checkpoint flushes every segment that has changed, so with many it comes less often. */
    WRITERS_PER_SCALE_STEP = 250,
    SCALE_MAX = 4,
    /* Segments stored at once: enough to share flushes, few enough to leave commits their turn. */
    ITEMS_AT_ONCE = 32,
    /* Unless it is urgent, it writes about this much at once, since commits queue behind it. */
    BACKGROUND_BYTES = 256 * KIB,
    /* A quiet shard checkpoints soon, but less often the more that would cost. */
    INTERVAL_MIN_MS = 1000,
    INTERVAL_MAX_MS = 60 * 1000,
    MS_PER_SEGMENT = 30,
    FILE_BYTES_PER_MS = 200,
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

static void describe_log(const struct log *log, struct log_state *scratch, byte_vector *contents)
{
    size_t start = checkpoint_file_begin_entry(contents, log->id);

    scratch->start_offset = log->start_offset;
    scratch->incomplete = log->incomplete;
    scratch->discarding = log->truncation.is_recorded_as_discard;
    scratch->high_watermark = log_readable_end(log);
    scratch->epochs = log->epochs; /* both are borrowed */
    scratch->txn_index = log->txn_index;
    scratch->segments.count = 0;
    VECTOR_EACH(segment, &log->segments)
        VECTOR_PUSH(&scratch->segments, (*segment)->summary);
    log_state_pack(scratch, &log->producers, contents);
    checkpoint_file_end_entry(contents, start);
}

static void describe_logs(struct shard_folder *shard_folder)
{
    struct checkpoint_header header = shard_folder->storage->run;
    byte_vector *contents = &shard_folder->writes->checkpoint.contents;
    struct log_state scratch = {0};
    const struct log *log;

    header.first_live_lap = shard_folder->writes->journal.lap;
    VECTOR_RESERVE(contents, shard_folder->writes->checkpoint.last_file_bytes * 9 / 8);
    checkpoint_file_begin(contents, &header);
    TAILQ_FOREACH(log, &shard_folder->logs, link) {
        if (log->damaged_state.count > 0)
            checkpoint_file_add(contents, log->id, packed(&log->damaged_state));
        else if (log->in_checkpoints)
            describe_log(log, &scratch, contents);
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

int64_t checkpoint_scale(const struct shard_folder *shard_folder)
{
    return clamp(shard_folder->writes->checkpoint.changed_writers / WRITERS_PER_SCALE_STEP, 1,
                 SCALE_MAX);
}

/* An urgent checkpoint is one that something waits for, or soon will, so it runs at full speed. */
static bool is_urgent(const struct shard_folder *shard_folder)
{
    const struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;

    return checkpoint->requested ||
           checkpoint->appended_bytes >= SCAN_LIMIT_BYTES * checkpoint_scale(shard_folder) ||
           shard_folder->writes->journal.position >= journal_lap_limit(shard_folder) ||
           (checkpoint->changed_writers > 0 &&
            cache_is_mostly_pinned(&shard_folder->storage->cache));
}

void checkpoint_start_if_due(struct shard_folder *shard_folder)
{
    struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;
    struct writer *writer;

    if (checkpoint->running || !(checkpoint->timed_out || is_urgent(shard_folder)))
        return;
    /* The new lap overwrites the file of the lap before this one, so that must be retired. */
    CHECK(lap_is_retired(shard_folder, journal_lap(shard_folder) - 1));
    checkpoint->started_urgent = is_urgent(shard_folder);
    TAILQ_FOREACH(writer, &shard_folder->writes->writers, link)
        if (writer->changed_lap == shard_folder->writes->journal.lap &&
            writer->segment->log->removal == NULL)
            add_item(checkpoint, writer);
    VECTOR_EACH(item, &checkpoint->items)
        item->writer->item = item;
    journal_start_lap(&shard_folder->writes->journal);
    describe_logs(shard_folder);
    checkpoint->running = true;
    checkpoint->requested = checkpoint->timed_out = false;
    checkpoint->changed_writers = checkpoint->appended_bytes = 0;
    checkpoint->started_items = checkpoint->finished_items = 0;
    loop_defer(shard_folder->storage->loop, &checkpoint->advance);
    storage_room_changed(shard_folder->storage);
}

static void finish_item(struct shard_folder *shard_folder, struct checkpoint_item *item)
{
    if (!item->started || item->finished)
        return;
    item->finished = true;
    shard_folder->writes->checkpoint.finished_items++;
    shard_folder->writes->checkpoint.storing_bytes -= item->unstored_bytes;
    loop_defer(shard_folder->storage->loop, &shard_folder->writes->checkpoint.advance);
}

void checkpoint_check_writer(struct writer *writer)
{
    struct checkpoint_item *item = writer->item;

    /*
     * The bytes must be durable before they are written here. The write may rewrite the file's last
     * block, and only their commit puts that block's earlier bytes into the journal.
     */
    if (!item->started || writer->segment->durable_bytes < item->size_bytes)
        return;
    writer->wants_file = true;
    writer->store_goal = MAX(writer->store_goal, item->size_bytes);
    writer->flush_goal = MAX(writer->flush_goal, item->size_bytes);
    if (writer->flushed_bytes >= item->size_bytes && writer->segment->file_exists)
        finish_item(writer_shard_folder(writer), item);
}

void checkpoint_forget(struct writer *writer)
{
    if (writer->item == NULL)
        return;
    finish_item(writer_shard_folder(writer), writer->item);
    writer->item->writer = NULL;
    writer->item = NULL;
}

static bool write_item(struct checkpoint_item *item, struct disk *disk, struct error *error)
{
    const char *path = item->log->path;

    item->indexes_written = true;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        const struct index *index = &item->indexes[kind];

        /* An index that gained nothing is left alone, once it has entries in its file. */
        if ((index->pending_bytes > 0 || index->file_bytes == 0) &&
            !index_write(index, disk,
                         segment_path(path, item->base_offset, index_extensions[kind]).text))
            item->indexes_written = false;
    }
    return !item->seal || file_trim(disk, segment_path(path, item->base_offset, "log").text,
                                    item->size_bytes, true, error);
}

/* Step 3, on the helper. A failed index does not fail it, since an index can be rebuilt. */
static void write_checkpoint(struct job *job, struct loop *loop)
{
    struct shard_folder *shard_folder =
        CONTAINER_OF(job, struct write_path, checkpoint.job)->shard_folder;
    struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;
    struct disk *disk = loop_io(loop)->disk;

    checkpoint->succeeded = false;
    VECTOR_EACH(item, &checkpoint->items)
        if (item->log != NULL && !write_item(item, disk, &checkpoint->error))
            return;
    checkpoint->succeeded =
        checkpoint_file_write(disk, shard_folder->folder->path, &shard_folder->storage->run,
                              &checkpoint->contents, &checkpoint->error);
}

/* Brings what the helper did for one segment back into the shard's state. */
static void apply_item(const struct checkpoint_item *item)
{
    struct segment *segment = item->writer->segment;
    struct storage *storage = item->log->shard_folder->storage;

    item->writer->item = NULL;
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        index_mark_written(&segment->indexes[kind], &item->indexes[kind]);
    segment->indexes_checked = segment->indexes_checked && item->indexes_written;
    if (!item->seal)
        return;
    CHECK(segment->summary.size_bytes == item->size_bytes &&
          segment->durable_bytes == item->size_bytes);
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
    VECTOR_FREE(&checkpoint->contents);
}

static void finish(struct shard_folder *shard_folder)
{
    struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;
    struct storage *storage = shard_folder->storage;

    checkpoint->running = false;
    checkpoint->state = DISK_IDLE;
    checkpoint->first_live_lap = shard_folder->writes->journal.lap;
    checkpoint->finished_ms = loop_now_ms(storage->loop);
    checkpoint->last_file_bytes = (int64_t)checkpoint->contents.count;
    checkpoint_free(checkpoint);
    /* What is still pinned now is mostly the last, partly filled chunk of each of many logs. */
    if (cache_is_mostly_pinned(&storage->cache))
        writers_release_idle(shard_folder, INT64_MAX);
    if (shard_folder->space.allowance_bytes <= 0)
        space_refresh(shard_folder);
    delete_records_check(shard_folder);
    truncations_check(shard_folder);
    storage_room_changed(storage);
    loop_defer(storage->loop, &shard_folder->writes->commit);
}

static void on_written(struct job *job)
{
    struct shard_folder *shard_folder =
        CONTAINER_OF(job, struct write_path, checkpoint.job)->shard_folder;
    struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;

    shard_folder->storage->in_flight--;
    VECTOR_EACH(item, &checkpoint->items) {
        if (checkpoint->succeeded && item->writer != NULL)
            apply_item(item);
        if (item->log != NULL)
            log_release(item->log);
    }
    if (checkpoint->succeeded)
        finish(shard_folder);
    else
        checkpoint->state = shard_folder_stall_or_fail(shard_folder, &checkpoint->error);
}

static void start_writing(struct shard_folder *shard_folder)
{
    struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;

    VECTOR_EACH(item, &checkpoint->items) {
        item->log = item->writer != NULL ? item->writer->segment->log : NULL;
        if (item->log == NULL)
            continue;
        /* All that a checkpoint file describes must be durable in the segments. */
        CHECK(item->writer->flushed_bytes >= item->size_bytes &&
              item->writer->segment->file_exists);
        item->log->holds++;
    }
    checkpoint->state = DISK_BUSY;
    storage_start_job(shard_folder->storage, HELPER_CHECKPOINTS, &checkpoint->job);
}

static bool may_start_item(const struct shard_folder *shard_folder)
{
    const struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;

    return checkpoint->started_items <
               MIN(checkpoint->items.count, checkpoint->finished_items + ITEMS_AT_ONCE) &&
           (checkpoint->storing_bytes < BACKGROUND_BYTES || checkpoint->started_urgent ||
            is_urgent(shard_folder));
}

static void start_item(struct shard_folder *shard_folder, struct checkpoint_item *item)
{
    item->started = true;
    if (item->writer == NULL) {
        finish_item(shard_folder, item);
        return;
    }
    item->unstored_bytes = MAX(item->size_bytes - item->writer->stored_bytes, 0);
    shard_folder->writes->checkpoint.storing_bytes += item->unstored_bytes;
    writer_advance(item->writer);
}

static void advance(struct task *task)
{
    struct shard_folder *shard_folder =
        CONTAINER_OF(task, struct write_path, checkpoint.advance)->shard_folder;
    struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;

    if (!checkpoint->running || checkpoint->state != DISK_IDLE || shard_folder->failed)
        return;
    while (may_start_item(shard_folder))
        start_item(shard_folder, &checkpoint->items.items[checkpoint->started_items++]);
    if (checkpoint->finished_items == checkpoint->items.count)
        start_writing(shard_folder);
}

void checkpoint_init(struct shard_folder *shard_folder)
{
    shard_folder->writes->checkpoint = (struct checkpoint){
        .advance = {.run = advance}, .job = {.work = write_checkpoint, .done = on_written}};
}

void checkpoint_request(struct shard_folder *shard_folder)
{
    shard_folder->writes->checkpoint.requested = true;
    loop_defer(shard_folder->storage->loop, &shard_folder->writes->commit);
}

void checkpoint_note_change(struct shard_folder *shard_folder)
{
    shard_folder->writes->checkpoint.changed_writers =
        MAX(shard_folder->writes->checkpoint.changed_writers, 1);
}

void checkpoint_tick(struct shard_folder *shard_folder)
{
    struct checkpoint *checkpoint = &shard_folder->writes->checkpoint;
    int64_t cost_ms = checkpoint->changed_writers * MS_PER_SEGMENT +
                      checkpoint->last_file_bytes / FILE_BYTES_PER_MS;

    if (checkpoint->state == DISK_STALLED) {
        checkpoint->state = DISK_IDLE;
        loop_defer(shard_folder->storage->loop, &checkpoint->advance);
    }
    if (!checkpoint->running && checkpoint->changed_writers > 0 &&
        loop_now_ms(shard_folder->storage->loop) - checkpoint->finished_ms >=
            clamp(cost_ms, INTERVAL_MIN_MS, INTERVAL_MAX_MS)) {
        checkpoint->timed_out = true;
        loop_defer(shard_folder->storage->loop, &shard_folder->writes->commit);
    }
}

bool checkpoint_has_changes(const struct shard_folder *shard_folder)
{
    return shard_folder->writes->checkpoint.changed_writers > 0;
}

bool checkpoint_is_running(const struct shard_folder *shard_folder)
{
    return shard_folder->writes->checkpoint.running;
}

bool lap_is_retired(const struct shard_folder *shard_folder, int64_t lap)
{
    return lap < shard_folder->writes->checkpoint.first_live_lap;
}
