/* An attempt's disk passes each call on to the real one, unless that would wait for a read. */
#include "attempt.h"

#include <errno.h>

enum {
    /* A bisection reads single entries, and would otherwise miss at nearly every step. */
    INDEX_READ_BYTES = 128 * KIB,
    /* A walk that runs off the end of one read gets a larger one next, up to a limit. */
    WALK_GROWTH = 4,
    WALK_MAX_BYTES = MIB,
};

static struct attempt *attempt_of(struct disk *disk)
{
    return CONTAINER_OF(disk, struct attempt, disk);
}

bool attempt_has_missed(const struct attempt *attempt)
{
    return attempt != NULL && attempt->miss.kind != MISS_NONE;
}

const struct loaded_bytes *attempt_find_bytes(const struct attempt *attempt, int64_t position,
                                              int64_t size_bytes)
{
    if (attempt == NULL)
        return NULL;
    VECTOR_EACH(each, &attempt->loaded)
        if (each->position <= position &&
            position + size_bytes <= each->position + each->size_bytes)
            return each;
    return NULL;
}

static int open_file(struct disk *disk, const char *path, int flags)
{
    struct disk *real = attempt_of(disk)->real;

    CHECK(!(flags & DISK_WRITE));
    return real->open(real, path, flags);
}

static void close_file(struct disk *disk, int file)
{
    struct attempt *attempt = attempt_of(disk);
    struct miss *miss = &attempt->miss;

    attempt->cached_file = -1;
    if ((miss->kind == MISS_BYTES || miss->kind == MISS_PAGES) && miss->file == file)
        miss->must_close_file = true;
    else
        attempt->real->close(attempt->real, file);
}

/* It never reaches past the block in which the file's bytes end, which may be about to be written.
 */
static struct miss miss_in_segment(const struct attempt *attempt, int64_t size, int64_t position)
{
    struct miss miss = {.kind = MISS_BYTES, .file = attempt->segment_file, .position = position};

    if (attempt->splice_bytes >= DISK_LOAD_MIN_BYTES) {
        miss.kind = MISS_RANGE;
        size = attempt->splice_bytes;
    } else if (attempt->loaded.count > 0) {
        const struct loaded_bytes *last = &VECTOR_LAST(&attempt->loaded);

        if (position >= last->position && position <= last->position + last->size_bytes)
            size = MAX(size, MIN(WALK_GROWTH * last->size_bytes, WALK_MAX_BYTES));
    }
    miss.size_bytes = block_ceiling(MIN(size, attempt->segment_file_bytes - position));
    return miss;
}

static struct miss miss_in_index(int file, int64_t size, int64_t position)
{
    int64_t start = position - position % INDEX_READ_BYTES;

    return (struct miss){.kind = MISS_PAGES,
                         .file = file,
                         .position = start,
                         .size_bytes = roundup(position + size - start, INDEX_READ_BYTES)};
}

static bool is_cached(struct attempt *attempt, int file, int64_t size, int64_t position)
{
    if (file == attempt->segment_file && attempt->is_direct)
        return false;
    if (file == attempt->cached_file && position >= attempt->cached_block &&
        position + size <= attempt->cached_block + DISK_BLOCK_BYTES)
        return true;
    if (!attempt->real->is_cached(attempt->real, file, size, position))
        return false;
    attempt->cached_file = file;
    attempt->cached_block = block_floor(position);
    return true;
}

static int64_t read_file(struct disk *disk, int file, void *bytes, int64_t size, int64_t position)
{
    struct attempt *attempt = attempt_of(disk);
    struct disk *real = attempt->real;
    bool is_segment = file == attempt->segment_file;
    /* A window asks for whole blocks, and needs nothing past the segment's bytes. */
    int64_t needed = is_segment ? MIN(size, attempt->segment_file_bytes - position) : size;

    if (attempt_has_missed(attempt))
        return -EAGAIN;
    attempt->read_count++;

    const struct loaded_bytes *loaded =
        is_segment ? attempt_find_bytes(attempt, position, needed) : NULL;

    if (loaded != NULL) {
        memcpy(bytes, loaded->buffer->data + (position - loaded->position), needed);
        return needed;
    }
    if (is_cached(attempt, file, needed, position))
        return real->read(real, file, bytes, size, position);
    attempt->miss =
        is_segment ? miss_in_segment(attempt, size, position) : miss_in_index(file, size, position);
    attempt->miss.read_number = attempt->read_count;
    return -EAGAIN;
}

static int inspect_file(struct disk *disk, int file, int64_t size, int64_t position,
                        void (*visit)(void *argument, struct slice bytes), void *argument)
{
    struct attempt *attempt = attempt_of(disk);
    struct disk *real = attempt->real;

    CHECK(file == attempt->segment_file);
    if (attempt_has_missed(attempt))
        return -EAGAIN;
    if (real->is_cached(real, file, size, position))
        return real->inspect(real, file, size, position, visit, argument);
    attempt->miss = (struct miss){.kind = size >= DISK_LOAD_MIN_BYTES ? MISS_RANGE : MISS_PAGES,
                                  .file = file,
                                  .position = position,
                                  .size_bytes = size};
    return -EAGAIN;
}

void attempt_begin(struct attempt *attempt, struct disk *real)
{
    attempt->disk = (struct disk){
        .open = open_file, .close = close_file, .read = read_file, .inspect = inspect_file};
    attempt->real = real;
    attempt->miss = (struct miss){0};
    attempt->read_count = 0;
    attempt->cached_file = attempt->segment_file = -1;
}

void attempt_give_up(struct attempt *attempt)
{
    if (!attempt_has_missed(attempt))
        attempt->miss.kind = MISS_MUST_WAIT;
}

void attempt_add_bytes(struct attempt *attempt, struct loaded_bytes bytes)
{
    VECTOR_PUSH(&attempt->loaded, bytes);
}

void attempt_free(struct attempt *attempt)
{
    VECTOR_EACH(each, &attempt->loaded)
        buffer_release(each->buffer);
    VECTOR_FREE(&attempt->loaded);
}
