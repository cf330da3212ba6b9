/* Creates and destroys a log folder's write path, and visits all of its writers, on the shard. */
#include "internal.h"

void write_path_create(struct volume *volume)
{
    struct write_path *writes = NEW(struct write_path);

    writes->volume = volume;
    writes->commit.run = commit_run;
    writes->open.run = opener_run;
    TAILQ_INIT(&writes->writers);
    TAILQ_INIT(&writes->uncommitted);
    TAILQ_INIT(&writes->journalling);
    TAILQ_INIT(&writes->unopened);
    TAILQ_INIT(&writes->uncreated);
    volume->writes = writes;
    checkpoint_init(volume);
}

void writers_close_files(struct volume *volume)
{
    struct disk *disk = volume->storage->disk;
    struct writer *writer;

    /* writer_free would leave the closing to the loop, which no longer runs. */
    TAILQ_FOREACH(writer, &volume->writes->writers, link) {
        if (writer->file >= 0)
            disk->close(disk, writer->file);
        writer->file = -1;
    }
}

void write_path_destroy(struct volume *volume)
{
    CHECK(writers_are_released(volume));
    loop_cancel(volume->storage->loop, &volume->writes->checkpoint.advance);
    checkpoint_free(&volume->writes->checkpoint);
    journal_close(volume);
    free(volume->writes);
}

bool write_path_is_hung(const struct volume *volume)
{
    const struct writer *writer;

    if (storage_operation_is_hung(volume->storage, &volume->writes->journal.operation))
        return true;
    TAILQ_FOREACH(writer, &volume->writes->writers, link)
        if (storage_operation_is_hung(volume->storage, &writer->operation))
            return true;
    return false;
}

bool writers_are_released(const struct volume *volume)
{
    return TAILQ_EMPTY(&volume->writes->writers);
}

void writers_retry_stalled(struct volume *volume)
{
    struct writer *writer;

    TAILQ_FOREACH(writer, &volume->writes->writers, link) {
        if (writer->state == DISK_STALLED) {
            writer->state = DISK_IDLE;
            writer_advance(writer);
        }
    }
}

void writers_drop_tails(struct volume *volume)
{
    struct writer *writer;

    TAILQ_FOREACH(writer, &volume->writes->writers, link)
        tail_drop(&writer->segment->tail, &volume->storage->cache);
}
