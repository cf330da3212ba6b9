/* The counts are atomic because the last hold may be released on the connection's shard. */
#include "shared_file.h"

#include "storage/read_path.h"

static struct shared_file *hold(struct shared_file *file)
{
    atomic_fetch_add(&file->holds, 1);
    atomic_fetch_add(file->all_holds, 1);
    return file;
}

void shared_file_release(struct shared_file *file, struct disk *disk)
{
    if (file == NULL)
        return;
    atomic_fetch_sub(file->all_holds, 1);
    if (atomic_fetch_sub(&file->holds, 1) > 1)
        return;
    if (file->descriptor >= 0)
        disk->close_later(disk, file->descriptor);
    free(file);
}

struct shared_file *segment_share_file(struct segment *segment)
{
    struct storage *storage = segment->log->shard_folder->storage;
    int64_t held = atomic_load(&storage->sending_files), most = storage->options.max_sending_files;
    struct shared_file *file = segment->shared_file;

    if (held >= most)
        return NULL;
    if (file == NULL) {
        file = NEW(struct shared_file);
        *file = (struct shared_file){.descriptor = -1, .all_holds = &storage->sending_files};
    }
    if (segment->shared_file == NULL && held < most / 2 && storage->stopped == NULL) {
        segment->shared_file = hold(file);
        LIST_INSERT_HEAD(&storage->sharing, segment, sharing_link);
    }
    segment->shared_ms = loop_now_ms(storage->loop);
    return hold(file);
}

void segment_forget_file(struct segment *segment)
{
    if (segment->shared_file == NULL)
        return;
    LIST_REMOVE(segment, sharing_link);
    shared_file_release(segment->shared_file, segment->log->shard_folder->storage->disk);
    segment->shared_file = NULL;
}

void storage_forget_files(struct storage *storage, int64_t since_ms)
{
    for (struct segment *segment = LIST_FIRST(&storage->sharing), *next; segment != NULL;
         segment = next) {
        next = LIST_NEXT(segment, sharing_link);
        if (segment->shared_ms <= since_ms)
            segment_forget_file(segment);
    }
}
