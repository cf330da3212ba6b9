/*
 * Pending entries are only ever added past the end that any copy knows of, or moved to a new
 * buffer. That is why a helper can read a copy without a lock while the shard appends.
 */
#include "index.h"

#include "millrace/base/bytes.h"
#include "millrace/base/checksum.h"

enum { FIRST_CAPACITY_BYTES = 96, CHECK_STEP_BYTES = 256 * KIB };

static const int64_t entry_bytes[INDEX_KINDS] = {OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};

/*
 * Moves the pending entries, less the first `skipped` bytes, to a new buffer. The old one is left
 * as it is, because a copy may hold it.
 */
static void move_pending(struct index *index, int64_t skipped)
{
    struct buffer *old = index->pending;

    index->pending_bytes -= skipped;
    index->pending = buffer_create(MAX(2 * index->pending_bytes, FIRST_CAPACITY_BYTES));
    if (old != NULL)
        memcpy(index->pending->data, old->data + skipped, index->pending_bytes);
    buffer_release(old);
}

void index_add(struct index indexes[INDEX_KINDS], const struct index_entries *entries)
{
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        struct index *index = &indexes[kind];
        size_t size = entries->sizes[kind];

        if (size == 0)
            continue;
        if (index->pending == NULL || index->pending_bytes + size > index->pending->capacity)
            move_pending(index, 0);
        memcpy(index->pending->data + index->pending_bytes, entries->bytes[kind], size);
        index->pending_bytes += (int64_t)size;
    }
}

struct index index_copy(const struct index *index)
{
    if (index->pending != NULL)
        buffer_hold(index->pending);
    return *index;
}

void index_mark_written(struct index *index, const struct index *copy)
{
    CHECK(index->file_bytes == copy->file_bytes);
    index->file_bytes += copy->pending_bytes;
    if (index->pending_bytes == copy->pending_bytes)
        index_free(index);
    else
        move_pending(index, copy->pending_bytes);
}

void index_free(struct index *index)
{
    buffer_release(index->pending);
    index->pending = NULL;
    index->pending_bytes = 0;
}

bool index_write(const struct index *index, struct disk *disk, const char *path)
{
    int file = disk->open(disk, path, DISK_WRITE | DISK_CREATE);
    int64_t size = index->file_bytes + index->pending_bytes;
    struct disk_status status;

    if (file < 0)
        return false;

    bool written =
        (index->pending == NULL || disk->write(disk, file, index->pending->data,
                                               index->pending_bytes, index->file_bytes) == 0) &&
        disk->status(disk, file, &status) == 0 &&
        (status.size_bytes == size || disk->truncate(disk, file, size) == 0);

    disk->close(disk, file);
    return written;
}

struct index_reader index_reader_open(const struct index *index, enum index_kind kind,
                                      struct disk *disk, const char *path)
{
    int file = index->file_bytes > 0 ? disk->open(disk, path, DISK_READ) : -1;

    return (struct index_reader){.index = index,
                                 .kind = kind,
                                 .disk = disk,
                                 .file = file,
                                 .failed = index->file_bytes > 0 && file < 0};
}

size_t index_count(const struct index_reader *reader)
{
    return (reader->index->file_bytes + reader->index->pending_bytes) / entry_bytes[reader->kind];
}

static void read_file(struct index_reader *reader, uint8_t *bytes, int64_t size, int64_t position)
{
    reader->failed = reader->failed ||
                     reader->disk->read(reader->disk, reader->file, bytes, size, position) != size;
    if (reader->failed)
        memset(bytes, 0, size);
}

static struct index_entry decode_entry(enum index_kind kind, const uint8_t *entry)
{
    if (kind == INDEX_OFFSET)
        return (struct index_entry){.relative_offset = load_i32(entry),
                                    .value = load_i32(entry + 4)};
    return (struct index_entry){.relative_offset = load_i32(entry + 8), .value = load_i64(entry)};
}

struct index_entry index_entry(struct index_reader *reader, size_t number)
{
    const struct index *index = reader->index;
    int64_t size = entry_bytes[reader->kind], position = (int64_t)number * size;
    uint8_t entry[TIME_ENTRY_BYTES];

    if (position < index->file_bytes)
        read_file(reader, entry, size, position);
    else
        memcpy(entry, index->pending->data + (position - index->file_bytes), size);
    return decode_entry(reader->kind, entry);
}

void index_read_entries(struct index_reader *reader, size_t first, size_t count,
                        struct index_entry *entries)
{
    size_t size = entry_bytes[reader->kind];

    if (count == 0)
        return;

    uint8_t *bytes = memory_allocate(count * size);

    read_file(reader, bytes, (int64_t)(count * size), (int64_t)(first * size));
    for (size_t i = 0; i < count; i++)
        entries[i] = decode_entry(reader->kind, bytes + i * size);
    free(bytes);
}

uint32_t index_checksum(struct index_reader *reader, int64_t size_bytes)
{
    const struct index *index = reader->index;
    int64_t in_file = MIN(size_bytes, index->file_bytes);
    uint8_t *bytes = memory_allocate(CHECK_STEP_BYTES);
    uint32_t found = 0;

    for (int64_t position = 0; position < in_file; position += CHECK_STEP_BYTES) {
        int64_t size = MIN(in_file - position, CHECK_STEP_BYTES);

        read_file(reader, bytes, size, position);
        found = checksum_extend(found, slice_of(bytes, size));
    }
    free(bytes);
    if (size_bytes > in_file)
        found = checksum_extend(found, slice_of(index->pending->data, size_bytes - in_file));
    return found;
}

bool index_has_checksum(struct index_reader *reader, uint32_t checksum)
{
    const struct index *index = reader->index;

    return index_checksum(reader, index->file_bytes + index->pending_bytes) == checksum &&
           !reader->failed;
}

struct index index_load(struct index_reader *reader, uint32_t checksum)
{
    const struct index *index = reader->index;
    int64_t size = index->file_bytes + index->pending_bytes;

    if (size == 0)
        return (struct index){0};

    struct index loaded = {.pending_bytes = size, .pending = buffer_create(size)};

    if (index->file_bytes > 0)
        read_file(reader, loaded.pending->data, index->file_bytes, 0);
    if (index->pending_bytes > 0)
        memcpy(loaded.pending->data + index->file_bytes, index->pending->data,
               index->pending_bytes);
    if (reader->failed || checksum_extend(0, slice_of(loaded.pending->data, size)) != checksum)
        index_free(&loaded);
    return loaded;
}

void index_reader_close(struct index_reader *reader)
{
    if (reader->file >= 0)
        reader->disk->close(reader->disk, reader->file);
    reader->file = -1;
}
