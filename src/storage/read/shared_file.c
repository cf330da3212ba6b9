/* The counts are atomic because the last hold may be released on the connection's shard. */
#include "shared_file.h"

#include "storage/read_path.h"

enum {
    PIPE_DESCRIPTORS = 2,
    /* A larger index takes longer to load than to bisect in its file. */
    KEPT_INDEXES_MAX_BYTES = 32 * KIB,
    /* All of a shard's kept indexes stay within this fraction of its cache's size. */
    CACHE_BYTES_PER_INDEX_BYTE = 16,
};

static struct shared_file *hold(struct shared_file *file)
{
    atomic_fetch_add(&file->holds, 1);
    return file;
}

void shared_file_release(struct shared_file *file, bool was_for_splice, struct disk *disk)
{
    if (file == NULL)
        return;
    if (was_for_splice)
        atomic_fetch_sub(file->descriptors, PIPE_DESCRIPTORS);
    if (atomic_fetch_sub(&file->holds, 1) > 1)
        return;
    atomic_fetch_sub(file->descriptors, 1);
    if (file->descriptor >= 0)
        disk->close_later(disk, file->descriptor);
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        index_free(&file->indexes[kind]);
    free(file);
}

static struct shared_file *create(const struct segment *segment, struct storage *storage)
{
    struct shared_file *file = NEW(struct shared_file);

    *file = (struct shared_file){.descriptors = &storage->reading_descriptors,
                                 .is_sealed = segment->sealed,
                                 .descriptor = -1};
    atomic_fetch_add(file->descriptors, 1);
    return file;
}

/* The limit leaves an active segment's indexes some room to grow. */
static void allow_indexes(const struct segment *segment, struct storage *storage)
{
    const int64_t *sizes = segment->summary.index_bytes;
    int64_t limit = roundup(sizes[INDEX_OFFSET] + sizes[INDEX_TIME] + 1, KIB);

    if (limit > KEPT_INDEXES_MAX_BYTES ||
        storage->kept_index_bytes + limit > storage->cache.limit_bytes / CACHE_BYTES_PER_INDEX_BYTE)
        return;
    segment->shared_file->index_limit_bytes = limit;
    storage->kept_index_bytes += limit;
}

struct shared_file *segment_keep_file(struct segment *segment)
{
    struct storage *storage = segment->log->shard_folder->storage;

    if (segment->shared_file != NULL && segment->shared_file->is_sealed != segment->sealed)
        segment_forget_file(segment);
    if (segment->shared_file == NULL) {
        /* Half of the descriptors are left for splices. */
        if (storage->stopped != NULL || atomic_load(&storage->reading_descriptors) >=
                                            storage->options.max_reading_descriptors / 2)
            return NULL;
        segment->shared_file = hold(create(segment, storage));
        allow_indexes(segment, storage);
        LIST_INSERT_HEAD(&storage->sharing, segment, sharing_link);
    }
    segment->shared_ms = loop_now_ms(storage->loop);
    return hold(segment->shared_file);
}

struct shared_file *segment_share_file(struct segment *segment)
{
    struct storage *storage = segment->log->shard_folder->storage;

    if (atomic_load(&storage->reading_descriptors) + 1 + PIPE_DESCRIPTORS >
        storage->options.max_reading_descriptors)
        return NULL;

    struct shared_file *file = segment_keep_file(segment) ?: hold(create(segment, storage));

    atomic_fetch_add(file->descriptors, PIPE_DESCRIPTORS);
    return file;
}

void segment_forget_file(struct segment *segment)
{
    struct storage *storage = segment->log->shard_folder->storage;

    if (segment->shared_file == NULL)
        return;
    LIST_REMOVE(segment, sharing_link);
    storage->kept_index_bytes -= segment->shared_file->index_limit_bytes;
    shared_file_release(segment->shared_file, false, storage->disk);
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
