/*
 * The tail cache holds the newest bytes of each segment, in block-aligned chunks. One limit covers
 * all of a shard's segments, and only that shard may call it.
 *
 * A chunk serves first as the buffer of a direct write, and then as what fetches send by reference.
 * It is pinned until the segment's file holds all of it. From then on it counts as stored, and
 * stored chunks are evicted oldest first. An evicted chunk is kept for a moment as a spare, since
 * memory that has gone back to the kernel must be faulted in and zeroed before its next use.
 */
#pragma once

#include "millrace/base/slice.h"
#include "millrace/io/io.h"

#include <sys/queue.h>

/* A chunk's size is one block, doubled fewer than this many times. */
enum { CHUNK_SIZE_COUNT = 7 };

TAILQ_HEAD(chunk_list, chunk);

struct cache {
    int64_t limit_bytes;
    int64_t pinned_bytes;
    int64_t stored_bytes;
    int64_t spare_bytes;      /* these fit in what the other two leave of the limit */
    struct chunk_list stored; /* the chunks that may be evicted, oldest first */
    struct chunk_list spares[CHUNK_SIZE_COUNT];
};

/* Where one batch starts: its base offset less the segment's, and its position in the segment. */
struct batch_mark {
    int32_t relative_offset;
    int32_t position;
    int64_t
        earlier_max_timestamp; /* over the segment's batches before it, so time can be bisected */
};

/* One segment's cached bytes: a run that ends where the segment does. All zeroes is none. */
struct tail {
    VECTOR(struct chunk *) chunks;
    VECTOR(struct batch_mark) marks; /* of every batch that starts in them */
    /* Evicted items stay at the front of both vectors until removing them is cheap. */
    size_t first_chunk;
    size_t first_pinned_chunk;
    size_t first_mark;
};

/*
 * The kernel pins each page of a direct write's buffer. With small pages, that is about a seventh
 * of the cost of a bulk load, so a cache of some size asks for huge ones.
 */
static inline bool cache_wants_huge_pages(const struct cache *cache)
{
    return cache->pinned_bytes + cache->stored_bytes >= 8 * MIB;
}

void cache_init(struct cache *cache, int64_t limit_bytes);
/* Evicts chunks until the cache is within its limit and holds none stored before the given time. */
void cache_trim(struct cache *cache, int64_t stored_before_ms);
/* Call it regularly, so that an idle cache shrinks, and once the last tail has been dropped. */
void cache_free_spares(struct cache *cache);

/*
 * Adds a batch at the segment's end. If the tail is empty and the batch starts inside a block, the
 * earlier bytes of that block are left for tail_fill_head to supply. A segment with more
 * `unstored_bytes` is being written faster, so it gets larger chunks.
 */
void tail_append(struct tail *tail, struct cache *cache, struct batch_mark mark, struct slice batch,
                 int64_t unstored_bytes);
void tail_fill_head(struct tail *tail, struct slice head);
/* The last four steps of log_prefetch, numbered from 0, for an append at a position. */
void tail_prefetch(const struct tail *tail, int64_t position, int step);

/* Unpins the chunks that lie wholly below a position. */
void tail_mark_stored(struct tail *tail, struct cache *cache, int64_t position, int64_t now_ms);
void tail_drop(struct tail *tail, struct cache *cache);

static inline bool tail_is_empty(const struct tail *tail)
{
    return tail->first_chunk == tail->chunks.count;
}

/* The position of the batch that holds an offset, or -1 if that batch is not cached. */
int64_t tail_find(const struct tail *tail, int64_t relative_offset);
/*
 * The position of the segment's first batch to reach a timestamp, or -1 if that batch is not
 * cached. Some batch of the segment must reach it.
 */
int64_t tail_find_time(const struct tail *tail, int64_t timestamp);
/* The start of the last batch at or before a cached position, and of the first after it (or -1). */
int64_t tail_batch_at(const struct tail *tail, int64_t position);
int64_t tail_batch_after(const struct tail *tail, int64_t position);

/*
 * Both take the bytes from `from` up to `to`, which must be cached. tail_lend does not copy them:
 * it adds pieces that each hold a reference to a chunk's buffer.
 */
void tail_copy(const struct tail *tail, int64_t from, int64_t to, uint8_t *out);
void tail_lend(const struct tail *tail, int64_t from, int64_t to, piece_vector *pieces);

/* Releases the buffers and empties the vector. */
void pieces_release(piece_vector *pieces);
