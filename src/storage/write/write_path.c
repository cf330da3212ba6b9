/* Creates and destroys a log folder's write path, and visits all of its writers, on the shard. */
#include "internal.h"

void write_path_create(struct shard_folder *shard_folder)
{
    struct write_path *writes = NEW(struct write_path);

    writes->shard_folder = shard_folder;
    writes->commit.run = commit_run;
    writes->open.run = opener_run;
    TAILQ_INIT(&writes->writers);
    TAILQ_INIT(&writes->uncommitted);
    TAILQ_INIT(&writes->journalling);
    TAILQ_INIT(&writes->unopened);
    TAILQ_INIT(&writes->uncreated);
    shard_folder->writes = writes;
    checkpoint_init(shard_folder);
}

void writers_close_files(struct shard_folder *shard_folder)
{
    struct disk *disk = shard_folder->storage->disk;
    struct writer *writer;

    /* writer_free would leave the closing to the loop, which no longer runs. */
    TAILQ_FOREACH(writer, &shard_folder->writes->writers, link) {
        if (writer->file >= 0)
            disk->close(disk, writer->file);
        writer->file = -1;
    }
}

void write_path_destroy(struct shard_folder *shard_folder)
{
    CHECK(writers_are_released(shard_folder));
    loop_cancel(shard_folder->storage->loop, &shard_folder->writes->checkpoint.advance);
    checkpoint_free(&shard_folder->writes->checkpoint);
    journal_close(shard_folder);
    free(shard_folder->writes);
}

bool write_path_is_hung(const struct shard_folder *shard_folder)
{
    const struct writer *writer;

    if (storage_operation_is_hung(shard_folder->storage, &shard_folder->writes->journal.operation))
        return true;
    TAILQ_FOREACH(writer, &shard_folder->writes->writers, link)
        if (storage_operation_is_hung(shard_folder->storage, &writer->operation))
            return true;
    return false;
}

bool writers_are_released(const struct shard_folder *shard_folder)
{
    return TAILQ_EMPTY(&shard_folder->writes->writers);
}

void writers_retry_stalled(struct shard_folder *shard_folder)
{
    struct writer *writer;

    TAILQ_FOREACH(writer, &shard_folder->writes->writers, link) {
        if (writer->state == DISK_STALLED) {
            writer->state = DISK_IDLE;
            writer_advance(writer);
        }
    }
}

void writers_drop_tails(struct shard_folder *shard_folder)
{
    struct writer *writer;

    TAILQ_FOREACH(writer, &shard_folder->writes->writers, link)
        tail_drop(&writer->segment->tail, &shard_folder->storage->cache);
}
