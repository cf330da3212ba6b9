#include "sieve.h"

static const int64_t NEVER = INT64_MAX;

/* One walk over a batch's records. */
struct walk {
    struct record_reader reader;
    struct batch_header header;
    int64_t next_offset;
    struct record record;
    enum { FATE_BY_KEY, FATE_ALL_GO, FATE_ALL_STAY } fate;
};

/* What a first walk finds. */
struct census {
    int32_t kept;
    int64_t first_timestamp;
    bool keeps_tombstone;
    bool keeps_tombstone_for_now; /* one that its horizon will remove */
};

static struct walk walk_begin(struct sieve *sieve, struct slice batch)
{
    struct walk walk = {.header = batch_header_read(batch.data)};

    walk.next_offset = walk.header.base_offset;
    if (aborted_copy_has(&sieve->aborted, &walk.header))
        walk.fate = FATE_ALL_GO;
    if (batch_is_control(&walk.header))
        walk.fate = FATE_ALL_STAY;
    /* The batch met whatever limit held when it was stored, so only the format's own applies. */
    record_reader_open(&walk.reader, sieve->decompressor, batch, INT32_MAX);
    return walk;
}

static bool walk_next(struct walk *walk)
{
    if (!record_reader_next(&walk->reader, &walk->record))
        return false;
    if (walk->record.offset < walk->next_offset ||
        walk->record.offset > batch_last_offset(&walk->header)) {
        walk->reader.problem = "a record's offset is out of order";
        return false;
    }
    walk->next_offset = walk->record.offset + 1;
    return true;
}

static const char *walk_end(struct sieve *sieve, struct walk *walk)
{
    record_reader_close(&walk->reader);
    sieve->decompressed_bytes += walk->reader.decompressed_bytes;
    return walk->reader.problem;
}

const char *sieve_learn(struct sieve *sieve, struct slice batch)
{
    struct walk walk = walk_begin(sieve, batch);
    const struct record *record = &walk.record;

    while (!sieve->full && walk.fate == FATE_BY_KEY && walk_next(&walk)) {
        if (record->offset < sieve->mapped_offset)
            continue;
        sieve->full =
            record->key.data != NULL && !keymap_put(&sieve->keys, record->key, record->offset);
        sieve->mapped_offset = record->offset + !sieve->full;
    }
    if (!sieve->full)
        sieve->mapped_offset = MAX(sieve->mapped_offset, batch_last_offset(&walk.header) + 1);
    return walk_end(sieve, &walk);
}

/* A producer can set the attribute too, so it counts only once a pass has been over the batch. */
static int64_t horizon_of(const struct sieve *sieve, const struct batch_header *header)
{
    return (header->attributes & BATCH_DELETE_HORIZON) &&
                   batch_last_offset(header) < sieve->clean_offset
               ? header->base_timestamp
               : NEVER;
}

static bool keeps(const struct sieve *sieve, const struct walk *walk)
{
    const struct record *record = &walk->record;

    if (record->offset >= sieve->mapped_offset || record->offset == sieve->last_offset)
        return true;
    if (walk->fate != FATE_BY_KEY)
        return walk->fate == FATE_ALL_STAY;
    /* As in Kafka, a record with no key goes. It is from before the topic was compacted. */
    return record->key.data != NULL && keymap_get(&sieve->keys, record->key) <= record->offset &&
           (record->value.data != NULL || sieve->now_ms < horizon_of(sieve, &walk->header) ||
            record->offset >= sieve->clean_offset - sieve->held_offsets);
}

static const char *take_census(struct sieve *sieve, struct slice batch, struct census *census)
{
    struct walk walk = walk_begin(sieve, batch);

    while (walk_next(&walk)) {
        if (!keeps(sieve, &walk))
            continue;
        if (census->kept++ == 0)
            census->first_timestamp = walk.record.timestamp;
        if (walk.record.value.data == NULL) {
            census->keeps_tombstone = true;
            census->keeps_tombstone_for_now |= walk.record.offset != sieve->last_offset;
        }
    }
    return walk_end(sieve, &walk);
}

static const char *rebuild(struct sieve *sieve, struct slice batch, const struct census *census,
                           int64_t horizon_ms)
{
    struct walk walk = walk_begin(sieve, batch);
    struct batch_builder *builder = &sieve->builder;

    builder->base_timestamp = horizon_ms != NEVER ? horizon_ms : census->first_timestamp;
    while (builder->record_count < census->kept && (int64_t)builder->compressed.count <= GIB &&
           walk_next(&walk)) {
        if (keeps(sieve, &walk))
            batch_builder_keep(builder, &walk.header, &walk.record);
        /* A small batch can decompress to more than there is memory for. */
        if (builder->records.count >= COMPRESS_PIECE_BYTES)
            batch_builder_compress(builder,
                                   (struct compression){.codec = batch_codec_of(&walk.header)});
    }

    const char *problem = walk_end(sieve, &walk);

    if (problem == NULL && (int64_t)builder->compressed.count > GIB)
        problem = "its records come to more than 1 GiB";
    sieve->rebuilt.count = 0;
    if (problem == NULL)
        batch_builder_finish_as(builder, &walk.header, horizon_ms != NEVER, &sieve->rebuilt);
    else
        batch_builder_free(builder);
    return problem;
}

/* Returns whether it was there. */
static bool take_unmarked(struct sieve *sieve, int64_t producer_id)
{
    VECTOR_EACH(id, &sieve->unmarked) {
        if (*id == producer_id) {
            *id = sieve->unmarked.items[--sieve->unmarked.count];
            return true;
        }
    }
    return false;
}

/* Only a pass that has new keys goes over every batch, so only that knows what is left. */
static const char *sift_marker(struct sieve *sieve, const struct batch_header *header,
                               struct sifted *sifted)
{
    bool has_records = take_unmarked(sieve, header->producer_id);
    int64_t horizon_ms = has_records ? NEVER : horizon_of(sieve, header);
    bool is_last = header->base_offset == sieve->last_offset;
    bool goes = sieve->now_ms >= horizon_ms && !is_last &&
                header->base_offset < sieve->clean_offset - sieve->held_offsets;

    if (!has_records && horizon_ms == NEVER && sieve->mapped_offset > sieve->clean_offset)
        horizon_ms = sieve->now_ms + MIN(sieve->delete_retention_ms, NEVER / 4);

    const char *problem =
        rebuild(sieve, sifted->batch, &(struct census){!goes, header->max_timestamp}, horizon_ms);

    *sifted = (struct sifted){packed(&sieve->rebuilt), goes, goes || is_last ? NEVER : horizon_ms};
    return problem;
}

const char *sieve_sift(struct sieve *sieve, struct slice batch, struct sifted *sifted)
{
    struct batch_header header = batch_header_read(batch.data);
    struct census census = {0};

    *sifted = (struct sifted){batch, header.record_count == 0, NEVER};
    if (header.base_offset >= sieve->mapped_offset)
        return NULL;
    if (batch_is_control(&header) && header.record_count > 0)
        return sift_marker(sieve, &header, sifted);

    const char *problem = take_census(sieve, batch, &census);
    int64_t horizon_ms = census.keeps_tombstone ? horizon_of(sieve, &header) : NEVER;
    bool gains_horizon = census.keeps_tombstone && horizon_ms == NEVER &&
                         batch_last_offset(&header) < sieve->mapped_offset;

    if (gains_horizon)
        horizon_ms = sieve->now_ms + MIN(sieve->delete_retention_ms, NEVER / 4);
    if (problem == NULL && (gains_horizon || census.kept < header.record_count)) {
        problem = rebuild(sieve, batch, &census, horizon_ms);
        sifted->batch = packed(&sieve->rebuilt);
    }
    if (batch_is_transactional(&header) && census.kept > 0) {
        take_unmarked(sieve, header.producer_id);
        VECTOR_PUSH(&sieve->unmarked, header.producer_id);
    }
    sifted->is_empty = census.kept == 0;
    sifted->delete_horizon_ms = census.keeps_tombstone_for_now ? horizon_ms : NEVER;
    return problem;
}

void sieve_free(struct sieve *sieve)
{
    keymap_free(&sieve->keys);
    decompressor_destroy(sieve->decompressor);
    sieve->decompressor = NULL;
    batch_builder_free(&sieve->builder);
    VECTOR_FREE(&sieve->rebuilt);
    VECTOR_FREE(&sieve->aborted);
    VECTOR_FREE(&sieve->unmarked);
}
