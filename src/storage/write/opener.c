/*
 * Creates and opens the files of segments that are being written. The shard gathers the writers
 * that need one, and a helper opens them in batches that share a sync of the log folder. A new
 * file's name is durable before the writer gets its descriptor.
 */
#include "internal.h"
#include "storage/files.h"

enum { BATCH_MAX_FILES = 32 };

/*
 * One file to open. The helper touches nothing of the shard's but this, and the log's path and id.
 */
struct opening {
    struct writer *writer;
    struct log *log;
    int64_t base_offset;
    bool create_folder;
    bool create_file;
    int64_t head_position;
    int64_t head_bytes; /* of the file's last block, to read back; see `head_missing` */

    /* The results. */
    int file;
    struct buffer *head;
};

struct open_batch {
    struct job job;
    struct shard_folder *shard_folder;
    struct opening openings[BATCH_MAX_FILES];
    size_t count;
    bool succeeded;
    struct error error;
};

void opener_add(struct writer *writer)
{
    struct shard_folder *shard_folder = writer_shard_folder(writer);

    opener_forget(writer);
    writer->state = DISK_BUSY;
    /* A commit that waits for the file goes ahead of a burst of new partitions. */
    writer->open_queue = writer->head_missing || writer->store_goal > writer->stored_bytes
                             ? &shard_folder->writes->unopened
                             : &shard_folder->writes->uncreated;
    TAILQ_INSERT_TAIL(writer->open_queue, writer, open_link);
    loop_defer(shard_folder->storage->loop, &shard_folder->writes->open);
}

void opener_forget(struct writer *writer)
{
    if (writer->open_queue != NULL)
        TAILQ_REMOVE(writer->open_queue, writer, open_link);
    writer->open_queue = NULL;
}

static bool read_head(struct opening *opening, struct disk *disk, const char *path,
                      struct error *error)
{
    opening->head = buffer_create_aligned(DISK_BLOCK_BYTES, DISK_BLOCK_BYTES);

    int64_t result = disk->read(disk, opening->file, opening->head->data, DISK_BLOCK_BYTES,
                                opening->head_position);

    return succeeded(result, "read", path, error) &&
           (result >= opening->head_bytes || error_set(error, "%s has shrunk", path));
}

static bool open_one(struct opening *opening, struct disk *disk, struct error *error)
{
    const struct log *log = opening->log;
    struct path path = segment_path(log->path, opening->base_offset, "log");

    if (opening->create_folder &&
        !partition_folder_create(disk, log->path, log->id.topic_id, error))
        return false;
    opening->file =
        disk->open(disk, path.text,
                   DISK_WRITE | DISK_DIRECT | DISK_LOCK | (opening->create_file ? DISK_CREATE : 0));
    return succeeded(opening->file, "open", path.text, error) &&
           (opening->head_bytes == 0 || read_head(opening, disk, path.text, error));
}

static bool open_all(struct open_batch *batch, struct disk *disk)
{
    const struct opening *end = batch->openings + batch->count;
    bool made_folders = false;

    for (struct opening *opening = batch->openings; opening < end; opening++) {
        if (!open_one(opening, disk, &batch->error))
            return false;
        made_folders = made_folders || opening->create_folder;
    }
    for (const struct opening *opening = batch->openings; opening < end; opening++)
        if (opening->create_file && !folder_sync(disk, opening->log->path, &batch->error))
            return false;
    return !made_folders || folder_sync(disk, batch->shard_folder->folder->path, &batch->error);
}

static void work(struct job *job, struct loop *loop)
{
    struct open_batch *batch = CONTAINER_OF(job, struct open_batch, job);

    batch->succeeded = open_all(batch, loop_io(loop)->disk);
}

static void adopt(const struct opening *opening)
{
    struct writer *writer = opening->writer;

    writer->file = opening->file;
    writer->segment->file_exists = opening->log->folder_exists = true;
    opening->log->shard_folder->storage->writing_files++;
    if (opening->head_bytes > 0) {
        tail_fill_head(&writer->segment->tail, slice_of(opening->head->data, opening->head_bytes));
        writer->head_missing = false;
        commit_request(opening->log);
    }
}

static void finish_one(const struct open_batch *batch, const struct opening *opening)
{
    struct shard_folder *shard_folder = batch->shard_folder;
    struct disk *disk = shard_folder->storage->disk;

    opening->writer->state =
        batch->succeeded ? DISK_IDLE : shard_folder_stall_or_fail(shard_folder, &batch->error);
    if (batch->succeeded && !shard_folder->failed && opening->log->removal == NULL)
        adopt(opening);
    else if (opening->file >= 0)
        disk->close_later(disk, opening->file);
    buffer_release(opening->head);
    writer_progressed(opening->writer);
    log_release(opening->log);
}

static void finish(struct job *job)
{
    struct open_batch *batch = CONTAINER_OF(job, struct open_batch, job);
    struct shard_folder *shard_folder = batch->shard_folder;

    shard_folder->storage->in_flight--;
    shard_folder->writes->opening = false;
    for (size_t i = 0; i < batch->count; i++)
        finish_one(batch, &batch->openings[i]);
    free(batch);
    loop_defer(shard_folder->storage->loop, &shard_folder->writes->open);
}

static struct opening describe(struct writer *writer)
{
    const struct segment *segment = writer->segment;

    return (struct opening){
        .writer = writer,
        .log = segment->log,
        .base_offset = segment->summary.base_offset,
        .create_folder = !segment->log->folder_exists,
        .create_file = !segment->file_exists,
        .head_position = block_floor(writer->stored_bytes),
        .head_bytes = writer->head_missing ? writer->stored_bytes % DISK_BLOCK_BYTES : 0,
        .file = -1,
    };
}

void opener_run(struct task *task)
{
    struct shard_folder *shard_folder = CONTAINER_OF(task, struct write_path, open)->shard_folder;
    struct writer_list *queue = TAILQ_EMPTY(&shard_folder->writes->unopened)
                                    ? &shard_folder->writes->uncreated
                                    : &shard_folder->writes->unopened;

    if (shard_folder->writes->opening || shard_folder->failed || TAILQ_EMPTY(queue))
        return;

    struct open_batch *batch = NEW(struct open_batch);

    batch->job = (struct job){.work = work, .done = finish};
    batch->shard_folder = shard_folder;
    while (batch->count < BATCH_MAX_FILES && !TAILQ_EMPTY(queue)) {
        struct writer *writer = TAILQ_FIRST(queue);

        opener_forget(writer);
        writer->segment->log->holds++;
        batch->openings[batch->count++] = describe(writer);
    }
    shard_folder->writes->opening = true;
    storage_start_job(shard_folder->storage, HELPER_OPENS, &batch->job);
}
