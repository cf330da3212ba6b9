/*
 * Writes a shard's journal in one log folder, one frame at a time. It runs on the shard, and its
 * writes and flushes are asynchronous. frame.h has the format.
 */
#include "internal.h"
#include "storage/files.h"
#include "storage/frame.h"

enum {
    LAP_MIN_BYTES = 256 * KIB,
    LAP_MAX_BYTES = 128 * MIB,
    GROWTH_MIN_BYTES = 64 * KIB,
    GROWTH_MAX_BYTES = 2 * MIB,
};

static struct path lap_path(const struct shard_folder *shard_folder, int64_t lap)
{
    return journal_path(shard_folder->folder->path, shard_folder->storage->options.shard, lap);
}

static bool open_file(struct shard_folder *shard_folder, int which, struct error *error)
{
    struct disk *disk = shard_folder->storage->disk;
    struct journal *journal = &shard_folder->writes->journal;
    struct path path = lap_path(shard_folder, which);
    struct disk_status status;

    journal->files[which] =
        disk->open(disk, path.text, DISK_WRITE | DISK_CREATE | DISK_DIRECT | DISK_LOCK);
    if (!succeeded(journal->files[which], "open", path.text, error) ||
        !succeeded(disk->status(disk, journal->files[which], &status), "measure", path.text, error))
        return false;
    journal->file_bytes[which] = block_floor(status.size_bytes);
    return true;
}

bool journal_open(struct shard_folder *shard_folder, struct error *error)
{
    const struct storage *storage = shard_folder->storage;
    int64_t disk_bytes = MIN(shard_folder->folder->total_bytes, budget_limit(storage));

    /*
     * A lap's bytes may stay pinned in the cache until its checkpoint, so a lap is at most half of
     * the cache. On a small disk, one lap of every shard together takes at most a 64th of the
     * space.
     */
    shard_folder->writes->journal = (struct journal){
        .files = {-1, -1},
        .lap_limit_bytes = MIN(storage->cache.limit_bytes / 2, LAP_MAX_BYTES),
        .lap_room_bytes = disk_bytes / 64 / storage->run.shard_count,
    };
    return open_file(shard_folder, 0, error) && open_file(shard_folder, 1, error) &&
           folder_sync(storage->disk,
                       path_format("%s/" OWN_FOLDER, shard_folder->folder->path).text, error);
}

void journal_close(struct shard_folder *shard_folder)
{
    struct disk *disk = shard_folder->storage->disk;

    for (int which = 0; which < 2; which++)
        if (shard_folder->writes->journal.files[which] >= 0)
            disk->close(disk, shard_folder->writes->journal.files[which]);
    buffer_release(shard_folder->writes->journal.frame);
}

void journal_start_lap(struct journal *journal)
{
    CHECK(journal->state == DISK_IDLE);
    journal->lap++;
    journal->position = journal->flushed_position = 0;
}

int64_t journal_lap_limit(const struct shard_folder *shard_folder)
{
    const struct journal *journal = &shard_folder->writes->journal;

    return MAX(
        MIN(journal->lap_limit_bytes * checkpoint_scale(shard_folder), journal->lap_room_bytes),
        LAP_MIN_BYTES);
}

static int64_t frame_bytes(const struct journal *journal)
{
    return block_ceiling(FRAME_HEADER_BYTES + journal->entries_bytes);
}

uint8_t *journal_begin_frame(struct shard_folder *shard_folder, int64_t entries_bytes)
{
    struct journal *journal = &shard_folder->writes->journal;
    int64_t used = FRAME_HEADER_BYTES + entries_bytes;

    CHECK(journal->state == DISK_IDLE && used <= FRAME_MAX_BYTES);
    journal->began_ns = loop_now_ns(shard_folder->storage->loop);
    journal->entries_bytes = entries_bytes;
    journal->write_bytes = frame_bytes(journal);
    /*
     * Flushing blocks that a file already has needs no update of its metadata, and is faster. So
     * when the file must grow, zeroes are written well past this frame.
     */
    if (journal->position + journal->write_bytes > journal->file_bytes[journal->lap & 1])
        journal->write_bytes +=
            block_floor(clamp(journal->position / 4, GROWTH_MIN_BYTES, GROWTH_MAX_BYTES));
    /* The buffer is kept from frame to frame, which keeps it in the processor's cache. */
    if (journal->frame == NULL || (int64_t)journal->frame->capacity < journal->write_bytes) {
        buffer_release(journal->frame);
        journal->frame = buffer_create_aligned(DISK_BLOCK_BYTES, journal->write_bytes);
    }
    memset(journal->frame->data + used, 0, journal->write_bytes - used);
    return journal->frame->data + FRAME_HEADER_BYTES;
}

static void finish_frame(struct shard_folder *shard_folder)
{
    struct journal *journal = &shard_folder->writes->journal;
    int64_t *file_bytes = &journal->file_bytes[journal->lap & 1];

    *file_bytes = MAX(*file_bytes, journal->position + journal->write_bytes);
    journal->position += frame_bytes(journal);
    journal->is_flushed[journal->lap & 1] = journal->needs_flush;
    if (journal->needs_flush)
        journal->flushed_position = journal->position;
    journal->state = DISK_IDLE;
    durations_add(&shard_folder->storage->commit_times,
                  loop_now_ns(shard_folder->storage->loop) - journal->began_ns);
    if (!shard_folder->failed)
        commit_frame_done(shard_folder);
}

static void on_flushed(struct disk_operation *operation, int64_t result)
{
    struct shard_folder *shard_folder =
        CONTAINER_OF(operation, struct write_path, journal.operation)->shard_folder;
    struct error error;

    storage_end_operation(shard_folder->storage, operation);
    if (result < 0 &&
        !succeeded(result, "flush", lap_path(shard_folder, shard_folder->writes->journal.lap).text,
                   &error))
        shard_folder_fail(shard_folder, &error);
    finish_frame(shard_folder);
}

static void write_rest(struct shard_folder *shard_folder);

static void on_written(struct disk_operation *operation, int64_t result)
{
    struct shard_folder *shard_folder =
        CONTAINER_OF(operation, struct write_path, journal.operation)->shard_folder;
    struct journal *journal = &shard_folder->writes->journal;
    struct error error;

    storage_end_operation(shard_folder->storage, operation);
    journal->written_bytes += block_floor(MAX(result, 0));
    if (result <= 0 && !succeeded(result ? result : -ENOSPC, "write",
                                  lap_path(shard_folder, journal->lap).text, &error)) {
        journal->is_flushed[journal->lap & 1] = false;
        journal->state = shard_folder_stall_or_fail(shard_folder, &error);
    } else if (journal->written_bytes < journal->write_bytes) {
        write_rest(shard_folder);
    } else if (journal->needs_flush && !operation->is_durable) {
        operation->action = DISK_ACTION_FLUSH;
        operation->done = on_flushed;
        storage_start_operation(shard_folder->storage, operation);
    } else {
        finish_frame(shard_folder);
    }
}

/*
 * A durable write wakes the shard once, where a write and a flush wake it twice, and a disk with
 * FUA takes it as one command. But it covers only its own bytes, and a flushed frame vouches for
 * all those before it. A frame that grows the file takes the two steps as well, so that a full
 * disk, which is retried, can be told from a failed flush, which never is.
 */
static bool may_write_durably(const struct journal *journal)
{
    return journal->needs_flush && journal->is_flushed[journal->lap & 1] &&
           journal->position + journal->write_bytes <= journal->file_bytes[journal->lap & 1];
}

static void write_rest(struct shard_folder *shard_folder)
{
    struct journal *journal = &shard_folder->writes->journal;

    CHECK(!journal->operation.is_in_flight);
    journal->state = DISK_BUSY;
    journal->part = (struct iovec){.iov_base = journal->frame->data + journal->written_bytes,
                                   .iov_len = journal->write_bytes - journal->written_bytes};
    journal->operation = (struct disk_operation){
        .action = DISK_ACTION_WRITE,
        .file = journal->files[journal->lap & 1],
        .position = journal->position + journal->written_bytes,
        .parts = &journal->part,
        .part_count = 1,
        .is_durable = may_write_durably(journal),
        .done = on_written,
    };
    storage_start_operation(shard_folder->storage, &journal->operation);
}

void journal_write_frame(struct shard_folder *shard_folder, bool flush)
{
    struct journal *journal = &shard_folder->writes->journal;

    frame_seal(journal->frame->data, (struct frame_header){
                                         .run_id = shard_folder->storage->run.run_id,
                                         .lap = journal->lap,
                                         .position = journal->position,
                                         .flushed_position = journal->flushed_position,
                                         .entries_bytes = journal->entries_bytes,
                                     });
    journal->needs_flush = flush;
    journal->written_bytes = 0;
    write_rest(shard_folder);
}

void journal_tick(struct shard_folder *shard_folder)
{
    struct journal *journal = &shard_folder->writes->journal;

    if (journal->state == DISK_IDLE) {
        buffer_release(journal->frame);
        journal->frame = NULL;
    }
    if (journal->state != DISK_STALLED)
        return;
    /*
     * The disk may be full, so the retry writes the frame alone and does not grow the file further.
     */
    journal->write_bytes = frame_bytes(journal);
    journal->written_bytes = 0;
    write_rest(shard_folder);
}

int64_t journal_lap(const struct shard_folder *shard_folder)
{
    return shard_folder->writes->journal.lap;
}
