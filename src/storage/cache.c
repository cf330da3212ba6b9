/*
 * A tail's chunks are contiguous, and are stored and evicted in order. So each tail is a run of
 * stored chunks followed by a run of pinned ones. It runs on the owning shard.
 */
#include "cache.h"

enum {
    SMALL_CHUNK_MAX_BYTES = 16 * KIB,
    CHUNK_MAX_BYTES = DISK_BLOCK_BYTES << (CHUNK_SIZE_COUNT - 1),
    /* A full cache leaves one part in this many of its limit for spare chunks. */
    SPARE_SHARE = 32,
};

/*
 * As FIRST_WHERE, but it looks at the end first. Most searches are for the newest batches, and
 * bisecting a whole tail would miss the processor's cache at nearly every step.
 */
#define FIRST_WHERE_FROM_END(index, count, condition)                           \
    ({                                                                          \
        size_t index = (count), range_ = 0;                                     \
                                                                                \
        do {                                                                    \
            range_ = MIN(index, 4 * range_ + 2);                                \
            index -= range_;                                                    \
        } while (index > 0 && (condition));                                     \
                                                                                \
        size_t from_ = index;                                                   \
                                                                                \
        from_ + FIRST_WHERE(step_, range_, (index = from_ + step_, condition)); \
    })

struct chunk {
    struct buffer *buffer;
    int64_t position;
    int64_t end;
    struct tail *tail;
    int64_t stored_ms;
    TAILQ_ENTRY(chunk) link;
};

void cache_init(struct cache *cache, int64_t limit_bytes)
{
    *cache = (struct cache){.limit_bytes = limit_bytes};
    TAILQ_INIT(&cache->stored);
    for (int i = 0; i < CHUNK_SIZE_COUNT; i++)
        TAILQ_INIT(&cache->spares[i]);
}

static struct chunk_list *spares_of_size(struct cache *cache, int64_t size_bytes)
{
    return &cache->spares[__builtin_ctzll(size_bytes / DISK_BLOCK_BYTES)];
}

static int64_t unused_bytes(const struct cache *cache)
{
    return cache->limit_bytes - cache->pinned_bytes - cache->stored_bytes - cache->spare_bytes;
}

/* Returns NULL if the list is empty. */
static struct chunk *take_spare(struct cache *cache, struct chunk_list *spares)
{
    struct chunk *chunk = TAILQ_FIRST(spares);

    if (chunk != NULL) {
        TAILQ_REMOVE(spares, chunk, link);
        cache->spare_bytes -= chunk->end - chunk->position;
    }
    return chunk;
}

static void free_chunk(struct chunk *chunk)
{
    buffer_release(chunk->buffer);
    free(chunk);
}

/* Frees spare chunks until so much of the limit is unused, or none is left. */
static void free_spares_for(struct cache *cache, int64_t wanted_bytes)
{
    for (int i = 0; i < CHUNK_SIZE_COUNT; i++)
        while (unused_bytes(cache) < wanted_bytes && !TAILQ_EMPTY(&cache->spares[i]))
            free_chunk(take_spare(cache, &cache->spares[i]));
}

void cache_free_spares(struct cache *cache)
{
    free_spares_for(cache, INT64_MAX);
}

/* A buffer that a reply or a write still holds must not be filled again. */
static void recycle(struct cache *cache, struct chunk *chunk)
{
    int64_t size_bytes = chunk->end - chunk->position;

    if (buffer_is_shared(chunk->buffer) || unused_bytes(cache) < size_bytes) {
        free_chunk(chunk);
        return;
    }
    TAILQ_INSERT_HEAD(spares_of_size(cache, size_bytes), chunk, link);
    cache->spare_bytes += size_bytes;
}

static void free_first_chunk(struct tail *tail, struct cache *cache)
{
    struct chunk *chunk = tail->chunks.items[tail->first_chunk];

    if (tail->first_chunk++ < tail->first_pinned_chunk) {
        TAILQ_REMOVE(&cache->stored, chunk, link);
        cache->stored_bytes -= chunk->end - chunk->position;
    } else {
        cache->pinned_bytes -= chunk->end - chunk->position;
    }
    recycle(cache, chunk);
}

void tail_drop(struct tail *tail, struct cache *cache)
{
    while (!tail_is_empty(tail))
        free_first_chunk(tail, cache);
    VECTOR_FREE(&tail->chunks);
    VECTOR_FREE(&tail->marks);
    *tail = (struct tail){0};
}

/* The number of marks, evicted ones included, of batches that start at or before a position. */
static size_t marks_up_to(const struct tail *tail, int64_t position)
{
    return FIRST_WHERE_FROM_END(i, tail->marks.count, tail->marks.items[i].position > position);
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): it cannot see that eviction unlinks the chunk
static void evict(const struct chunk *chunk, struct cache *cache)
{
    struct tail *tail = chunk->tail;

    /* A tail's chunks are stored in order, so the oldest in the cache is the first of its tail. */
    CHECK(chunk == tail->chunks.items[tail->first_chunk] &&
          tail->first_chunk < tail->first_pinned_chunk);
    while (tail->first_mark < tail->marks.count &&
           tail->marks.items[tail->first_mark].position < chunk->end)
        tail->first_mark++;
    free_first_chunk(tail, cache);
    if (tail_is_empty(tail)) {
        tail_drop(tail, cache);
    } else if (tail->first_chunk > tail->chunks.count / 2) {
        VECTOR_DROP_FIRST(&tail->chunks, tail->first_chunk);
        VECTOR_DROP_FIRST(&tail->marks, tail->first_mark);
        tail->first_pinned_chunk -= tail->first_chunk;
        tail->first_chunk = tail->first_mark = 0;
    }
}

void cache_trim(struct cache *cache, int64_t stored_before_ms)
{
    int64_t most_bytes = cache->limit_bytes - cache->limit_bytes / SPARE_SHARE;
    const struct chunk *oldest;

    while ((oldest = TAILQ_FIRST(&cache->stored)) != NULL &&
           (cache->pinned_bytes + cache->stored_bytes > most_bytes ||
            oldest->stored_ms < stored_before_ms))
        evict(oldest, cache);
    if (unused_bytes(cache) < 0)
        free_spares_for(cache, 0);
}
// NOLINTEND(clang-analyzer-unix.Malloc)

/*
 * Whole blocks of a large batch get chunks that they fill at once. The rest gets a small chunk,
 * because a chunk stays pinned for as long as it is still filling. Sizes are powers of two, so that
 * a spare chunk is likely to fit. They are rounded down, and further chunks take what is left.
 */
static int64_t chunk_size(int64_t needed_bytes, int64_t unstored_bytes)
{
    int64_t size_bytes =
        needed_bytes >= SMALL_CHUNK_MAX_BYTES
            ? MIN(needed_bytes, CHUNK_MAX_BYTES)
            : block_ceiling(clamp(unstored_bytes / 8, needed_bytes, SMALL_CHUNK_MAX_BYTES));

    return (int64_t)1 << (63 - __builtin_clzll(size_bytes));
}

static void add_chunk(struct tail *tail, struct cache *cache, int64_t position, int64_t size)
{
    struct chunk *chunk = take_spare(cache, spares_of_size(cache, size));

    if (chunk == NULL) {
        chunk = NEW(struct chunk);
        chunk->buffer = buffer_create_aligned(DISK_BLOCK_BYTES, size);
    }
    chunk->position = position;
    chunk->end = position + size;
    chunk->tail = tail;
    VECTOR_PUSH(&tail->chunks, chunk);
    cache->pinned_bytes += size;
    if (cache_wants_huge_pages(cache))
        memory_use_huge_pages(true);
}

void tail_append(struct tail *tail, struct cache *cache, struct batch_mark mark, struct slice batch,
                 int64_t unstored_bytes)
{
    int64_t position = mark.position, end = position + (int64_t)batch.size;

    VECTOR_PUSH(&tail->marks, mark);
    while (position < end) {
        if (tail_is_empty(tail) || VECTOR_LAST(&tail->chunks)->end == position)
            add_chunk(tail, cache, block_floor(position),
                      chunk_size(end - block_floor(position), unstored_bytes));

        struct chunk *chunk = VECTOR_LAST(&tail->chunks);
        int64_t size = MIN(end, chunk->end) - position;

        memcpy(chunk->buffer->data + (position - chunk->position),
               batch.data + (position - mark.position), size);
        position += size;
    }
    cache_trim(cache, INT64_MIN);
}

void tail_prefetch(const struct tail *tail, int64_t position, int step)
{
    if (tail_is_empty(tail))
        return;

    struct chunk *const *last = &VECTOR_LAST(&tail->chunks);

    if (step == 0) {
        memory_prefetch(last, 1);
        memory_prefetch(tail->marks.items + tail->marks.count, 1);
    } else if (step == 1) {
        memory_prefetch(*last, sizeof(**last));
    } else if (step == 2) {
        memory_prefetch((*last)->buffer, 1);
    } else {
        memory_prefetch((*last)->buffer->data + (position - (*last)->position), 1);
    }
}

void tail_fill_head(struct tail *tail, struct slice head)
{
    memcpy(tail->chunks.items[tail->first_chunk]->buffer->data, head.data, head.size);
}

void tail_mark_stored(struct tail *tail, struct cache *cache, int64_t position, int64_t now_ms)
{
    for (; tail->first_pinned_chunk < tail->chunks.count; tail->first_pinned_chunk++) {
        struct chunk *chunk = tail->chunks.items[tail->first_pinned_chunk];

        if (chunk->end > position)
            break;
        chunk->stored_ms = now_ms;
        TAILQ_INSERT_TAIL(&cache->stored, chunk, link);
        cache->pinned_bytes -= chunk->end - chunk->position;
        cache->stored_bytes += chunk->end - chunk->position;
    }
}

int64_t tail_find(const struct tail *tail, int64_t relative_offset)
{
    size_t after = FIRST_WHERE_FROM_END(i, tail->marks.count,
                                        tail->marks.items[i].relative_offset > relative_offset);

    return after > tail->first_mark ? tail->marks.items[after - 1].position : -1;
}

int64_t tail_find_time(const struct tail *tail, int64_t timestamp)
{
    size_t after =
        FIRST_WHERE(i, tail->marks.count, tail->marks.items[i].earlier_max_timestamp >= timestamp);

    return after > tail->first_mark ? tail->marks.items[after - 1].position : -1;
}

int64_t tail_batch_at(const struct tail *tail, int64_t position)
{
    size_t after = marks_up_to(tail, position);

    CHECK(after > tail->first_mark);
    return tail->marks.items[after - 1].position;
}

int64_t tail_batch_after(const struct tail *tail, int64_t position)
{
    size_t after = marks_up_to(tail, position);

    return after < tail->marks.count ? tail->marks.items[after].position : -1;
}

static struct chunk *const *find_chunk(const struct tail *tail, int64_t position)
{
    struct chunk *const *chunks = tail->chunks.items + tail->first_chunk;
    size_t count = tail->chunks.count - tail->first_chunk;
    /* Commits and tailing readers want the last chunk; this spares them a search's cache misses. */
    size_t found = chunks[count - 1]->position <= position
                       ? count - 1
                       : FIRST_WHERE_FROM_END(i, count, chunks[i]->end > position);

    CHECK(chunks[found]->position <= position);
    return chunks + found;
}

static struct piece piece_of(const struct chunk *chunk, int64_t from, int64_t to)
{
    return (struct piece){.buffer = chunk->buffer,
                          .file = -1,
                          .position = from - chunk->position,
                          .size_bytes = MIN(to, chunk->end) - from};
}

void tail_copy(const struct tail *tail, int64_t from, int64_t to, uint8_t *out)
{
    for (struct chunk *const *chunk = from < to ? find_chunk(tail, from) : NULL; from < to;
         chunk++) {
        struct piece piece = piece_of(*chunk, from, to);

        out = mempcpy(out, piece.buffer->data + piece.position, piece.size_bytes);
        from += piece.size_bytes;
    }
}

void tail_lend(const struct tail *tail, int64_t from, int64_t to, piece_vector *pieces)
{
    for (struct chunk *const *chunk = from < to ? find_chunk(tail, from) : NULL; from < to;
         chunk++) {
        VECTOR_PUSH(pieces, piece_of(*chunk, from, to));
        buffer_hold((*chunk)->buffer);
        from += VECTOR_LAST(pieces).size_bytes;
    }
}

void pieces_release(piece_vector *pieces)
{
    VECTOR_EACH(piece, pieces)
        buffer_release(piece->buffer);
    VECTOR_FREE(pieces);
}
