/*
 * Brings a segment's file up to two goals, which commits and checkpoints only ever raise: so many
 * bytes stored, and so many flushed. It runs on the owning shard, with asynchronous direct writes
 * straight from the tail cache's chunks.
 */
#include "internal.h"
#include "storage/files.h"

enum {
    WRITE_MAX_BYTES = 8 * MIB,
    /* Preallocation follows the rate: room for this many more writes like the last. */
    PREALLOCATED_WRITES = 16,
    PREALLOCATE_AFTER_BYTES = 128 * KIB,
    PREALLOCATE_MAX_BYTES = 64 * MIB,
    /* With preallocate=true, a segment is treated as if its writes were at least this large. */
    EAGER_WRITE_BYTES = MIB,
};

struct trim_job {
    struct job job;
    struct log *log;
    int64_t base_offset;
    int64_t size_bytes;
};

static struct storage *storage_of(const struct writer *writer)
{
    return writer_shard_folder(writer)->storage;
}

static bool has_spare_files(const struct storage *storage)
{
    return storage->writing_files < storage->options.max_open_files;
}

static struct writer *writer_create(struct segment *segment)
{
    struct shard_folder *shard_folder = segment->log->shard_folder;
    struct writer *writer = NEW(struct writer);
    int64_t size = segment->summary.size_bytes;

    *writer = (struct writer){
        .segment = segment,
        .file = -1,
        /*
         * The journal would do for now, but an operator expects files for a partition with records.
         */
        .wants_file = has_spare_files(shard_folder->storage),
        .stored_bytes = size,
        .flushed_bytes = size,
        .allocated_bytes = size,
        .store_goal = size,
        .flush_goal = size,
        .recovery_bytes = size,
        .changed_lap = -1,
        .commit_lap = -1,
    };
    TAILQ_INSERT_TAIL(&shard_folder->writes->writers, writer, link);
    return writer;
}

struct writer *segment_touch(struct segment *segment)
{
    struct shard_folder *shard_folder = segment->log->shard_folder;

    if (segment->writer == NULL)
        segment->writer = writer_create(segment);
    if (segment->writer->changed_lap != shard_folder->writes->journal.lap)
        shard_folder->writes->checkpoint.changed_writers++;
    segment->writer->changed_lap = shard_folder->writes->journal.lap;
    segment->writer->changed_ms = loop_now_ms(shard_folder->storage->loop);
    return segment->writer;
}

int64_t segment_file_bytes(const struct segment *segment)
{
    return segment->writer != NULL ? segment->writer->stored_bytes : segment->summary.size_bytes;
}

static void close_file(struct writer *writer)
{
    struct storage *storage = storage_of(writer);

    if (writer->file < 0)
        return;
    storage->disk->close_later(storage->disk, writer->file);
    storage->writing_files--;
    writer->file = -1;
}

void writer_cancel(struct writer *writer)
{
    opener_forget(writer);
    checkpoint_forget(writer);
}

void writer_free(struct writer *writer)
{
    writer_cancel(writer);
    close_file(writer);
    TAILQ_REMOVE(&writer_shard_folder(writer)->writes->writers, writer, link);
    writer->segment->writer = NULL;
    VECTOR_FREE(&writer->parts);
    free(writer);
}

void writer_progressed(struct writer *writer)
{
    const struct log *log = writer->segment->log;

    if (log->shard_folder->failed || log->removal != NULL)
        return;
    commit_check_log(writer->segment->log);
    writer_advance(writer);
}

static void describe_failure(const struct writer *writer, int64_t result, const char *verb,
                             struct error *error)
{
    const struct segment *segment = writer->segment;

    error_describe(error, result ? (int)-result : ENOSPC, "cannot %s %s", verb,
                   segment_path(segment->log->path, segment->summary.base_offset, "log").text);
}

static void note_written(struct writer *writer, int64_t result)
{
    struct storage *storage = storage_of(writer);
    int64_t end = writer->operation.position + block_floor(result);
    struct error error;

    pieces_release(&writer->pieces);
    if (result <= 0) {
        describe_failure(writer, result, "write", &error);
        writer->state = shard_folder_stall_or_fail(writer_shard_folder(writer), &error);
        return;
    }
    writer->last_write_bytes = result;
    writer->stored_bytes = MAX(writer->stored_bytes, MIN(end, writer->operation_end));
    tail_mark_stored(&writer->segment->tail, &storage->cache, writer->stored_bytes,
                     loop_now_ms(storage->loop));
    storage_room_changed(storage);
}

static void note_flushed(struct writer *writer, int64_t result)
{
    struct error error;

    if (result >= 0) {
        /* No write ran beside the flush, so it covers all that is stored. */
        CHECK(writer->operation_end == writer->stored_bytes);
        writer->flushed_bytes = writer->operation_end;
        return;
    }
    /*
     * A failed flush is never retried: the kernel may have dropped the bytes, and a second flush
     * would then report success.
     */
    describe_failure(writer, result, "flush", &error);
    shard_folder_fail(writer_shard_folder(writer), &error);
}

static void on_operation(struct disk_operation *operation, int64_t result)
{
    struct writer *writer = CONTAINER_OF(operation, struct writer, operation);

    storage_end_operation(storage_of(writer), operation);
    writer->state = DISK_IDLE;
    /* If preallocation fails, the writes allocate for themselves. */
    if (operation->action == DISK_ACTION_WRITE)
        note_written(writer, result);
    else if (operation->action == DISK_ACTION_FLUSH)
        note_flushed(writer, result);
    writer_progressed(writer);
    log_release(writer->segment->log);
}

static void start(struct writer *writer, struct disk_operation operation)
{
    /* A segment has one operation in flight at most, and none after a flush has failed. */
    CHECK(writer->state == DISK_IDLE && !writer->operation.is_in_flight);
    CHECK(!writer_shard_folder(writer)->failed);
    /* The file's name was synced before anything is entrusted to it. */
    CHECK(writer->file >= 0 && writer->segment->file_exists);
    writer->state = DISK_BUSY;
    writer->segment->log->holds++;
    writer->operation = operation;
    writer->operation.file = writer->file;
    writer->operation.done = on_operation;
    storage_start_operation(storage_of(writer), &writer->operation);
}

/*
 * Returns the last, partial block, padded with zeroes. It is a copy, because the cached block is
 * still filling and the bytes of a write in flight must not change.
 */
static struct piece padded_block(const struct tail *tail, int64_t end)
{
    struct buffer *block = buffer_create_aligned(DISK_BLOCK_BYTES, DISK_BLOCK_BYTES);

    memset(block->data, 0, DISK_BLOCK_BYTES);
    tail_copy(tail, block_floor(end), end, block->data);
    return (struct piece){
        .buffer = block, .file = -1, .position = 0, .size_bytes = DISK_BLOCK_BYTES};
}

static void start_write(struct writer *writer)
{
    const struct tail *tail = &writer->segment->tail;
    int64_t from = block_floor(writer->stored_bytes);
    int64_t to = MIN(writer->store_goal, from + WRITE_MAX_BYTES);

    CHECK(writer->flushed_bytes <= writer->stored_bytes &&
          writer->store_goal <= writer->segment->summary.size_bytes);
    /* A partly written block is rewritten only while the journal can restore it. */
    CHECK(from == writer->stored_bytes ||
          !lap_is_retired(writer_shard_folder(writer), writer->commit_lap));
    tail_lend(tail, from, block_floor(to), &writer->pieces);
    if (to % DISK_BLOCK_BYTES != 0)
        VECTOR_PUSH(&writer->pieces, padded_block(tail, to));
    writer->parts.count = 0;
    VECTOR_EACH(piece, &writer->pieces)
        VECTOR_PUSH(&writer->parts,
                    (struct iovec){.iov_base = piece->buffer->data + piece->position,
                                   .iov_len = piece->size_bytes});
    writer->operation_end = to;
    writer->allocated_bytes = MAX(writer->allocated_bytes, block_ceiling(to));
    start(writer, (struct disk_operation){
                      .action = DISK_ACTION_WRITE,
                      .position = from,
                      .parts = writer->parts.items,
                      .part_count = writer->parts.count,
                  });
}

static void start_flush(struct writer *writer)
{
    writer->operation_end = writer->stored_bytes;
    start(writer, (struct disk_operation){.action = DISK_ACTION_FLUSH});
}

static void preallocate(struct writer *writer)
{
    const struct log *log = writer->segment->log;
    int64_t usual = MAX(writer->last_write_bytes, log->config->preallocate ? EAGER_WRITE_BYTES : 0);
    int64_t from = writer->allocated_bytes;
    const struct storage *storage = storage_of(writer);
    /* The disk budget does not count preallocation, so all of it together stays a small part. */
    int64_t share =
        budget_limit(storage) / 32 / MAX(storage->writing_files * storage->run.shard_count, 1);
    int64_t size = block_floor(MIN(MIN(usual * PREALLOCATED_WRITES, PREALLOCATE_MAX_BYTES),
                                   MIN(budget_segment_bytes(log) - from, share)));

    if (usual < PREALLOCATE_AFTER_BYTES || from - writer->stored_bytes >= 2 * usual || size <= 0 ||
        writer->segment != log_active(log) || size > log->shard_folder->space.allowance_bytes / 16)
        return;
    space_spend(log->shard_folder, size);
    writer->allocated_bytes += size;
    start(writer, (struct disk_operation){
                      .action = DISK_ACTION_ALLOCATE, .position = from, .size_bytes = size});
}

/* With its goals met, a writer preallocates or, if too many files are open, closes its own. */
static void use_idle_time(struct writer *writer)
{
    const struct storage *storage = storage_of(writer);

    if (storage->writing_files <= storage->options.max_open_files)
        preallocate(writer);
    else if (writer->flushed_bytes < writer->stored_bytes)
        /* It flushes before it closes, since another descriptor might not report a failed write. */
        start_flush(writer);
    else
        close_file(writer);
}

void writer_advance(struct writer *writer)
{
    const struct segment *segment = writer->segment;

    if (writer->state != DISK_IDLE || segment->log->shard_folder->failed ||
        segment->log->removal != NULL)
        return;
    if (writer->item != NULL)
        checkpoint_check_writer(writer);

    bool must_write = writer->stored_bytes < writer->store_goal;
    bool must_flush = writer->flushed_bytes < writer->flush_goal;

    if (writer->head_missing ||
        (writer->file < 0 &&
         (must_write || must_flush || (writer->wants_file && !segment->file_exists))))
        opener_add(writer);
    else if (must_flush && writer->stored_bytes >= writer->flush_goal)
        start_flush(writer);
    else if (must_write)
        start_write(writer);
    else if (writer->file >= 0)
        use_idle_time(writer);
}

static void trim_file(struct job *job, struct loop *loop)
{
    struct trim_job *trim = CONTAINER_OF(job, struct trim_job, job);
    struct error ignored;

    /* A failure does no harm, because sealing and recovery remove trailing zeroes too. */
    bool trimmed =
        file_trim(loop_io(loop)->disk, segment_path(trim->log->path, trim->base_offset, "log").text,
                  trim->size_bytes, false, &ignored);

    (void)trimmed;
}

static void on_trimmed(struct job *job)
{
    struct trim_job *trim = CONTAINER_OF(job, struct trim_job, job);

    trim->log->shard_folder->storage->in_flight--;
    log_release(trim->log);
    free(trim);
}

static void release(struct writer *writer)
{
    struct segment *segment = writer->segment;
    struct storage *storage = storage_of(writer);

    /*
     * The padding and preallocation are trimmed by the helper that opens files. It takes jobs in
     * order, so the trim is over before a later writer can open the file.
     */
    if (writer->allocated_bytes > segment->summary.size_bytes) {
        struct trim_job *trim = NEW(struct trim_job);

        *trim = (struct trim_job){.job = {.work = trim_file, .done = on_trimmed},
                                  .log = segment->log,
                                  .base_offset = segment->summary.base_offset,
                                  .size_bytes = segment->summary.size_bytes};
        segment->log->holds++;
        storage_start_job(storage, HELPER_OPENS, &trim->job);
    }
    tail_drop(&segment->tail, &storage->cache);
    writer_free(writer);
}

/* Releases the writer if it is idle and the journal holds none of its bytes. */
static bool release_if_stored(struct writer *writer)
{
    bool stored = lap_is_retired(writer_shard_folder(writer), writer->changed_lap) &&
                  writer->state == DISK_IDLE && writer->segment->log->removal == NULL;

    if (stored)
        release(writer);
    return stored;
}

void writers_release_idle(struct shard_folder *shard_folder, int64_t since_ms)
{
    for (struct writer *writer = TAILQ_FIRST(&shard_folder->writes->writers), *next; writer != NULL;
         writer = next) {
        next = TAILQ_NEXT(writer, link);
        if (writer->changed_ms <= since_ms)
            release_if_stored(writer);
    }
}

bool log_release_writers(struct log *log)
{
    bool released = true;

    VECTOR_EACH(segment, &log->segments) {
        struct writer *writer = (*segment)->writer;

        if (writer != NULL && writer->changed_lap == journal_lap(log->shard_folder))
            checkpoint_request(log->shard_folder);
        released = (writer == NULL || release_if_stored(writer)) && released;
    }
    return released;
}
