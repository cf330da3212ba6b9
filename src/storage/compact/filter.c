/*
 * A batch is walked once to count what it keeps, and a second time only if it must be rebuilt. Its
 * records are never all in memory at once.
 */
#include "filter.h"

static const int64_t NEVER = INT64_MAX;

/* One walk over a batch's records. */
struct record_walk {
    struct record_reader reader;
    struct batch_header header;
    int64_t next_offset;
    struct record record;
    enum { KEEP_BY_KEY, KEEP_NONE, KEEP_ALL } rule;
};

/* What a first walk finds. */
struct kept_records {
    int32_t kept;
    int64_t first_timestamp;
    bool keeps_tombstone;
    bool keeps_tombstone_for_now; /* one that its horizon will remove */
};

static struct record_walk walk_begin(struct compaction_filter *filter, struct slice batch)
{
    struct record_walk walk = {.header = batch_header_read(batch.data)};

    walk.next_offset = walk.header.base_offset;
    if (aborted_copy_has(&filter->aborted, &walk.header))
        walk.rule = KEEP_NONE;
    if (batch_is_control(&walk.header))
        walk.rule = KEEP_ALL;
    /* The batch met whatever limit held when it was stored, so only the format's own applies. */
    record_reader_open(&walk.reader, filter->decompressor, batch, INT32_MAX);
    return walk;
}

static bool walk_next(struct record_walk *walk)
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

static const char *walk_end(struct compaction_filter *filter, struct record_walk *walk)
{
    record_reader_close(&walk->reader);
    filter->decompressed_bytes += walk->reader.decompressed_bytes;
    return walk->reader.problem;
}

const char *filter_map_keys(struct compaction_filter *filter, struct slice batch)
{
    struct record_walk walk = walk_begin(filter, batch);
    const struct record *record = &walk.record;

    while (!filter->full && walk.rule == KEEP_BY_KEY && walk_next(&walk)) {
        if (record->offset < filter->mapped_offset)
            continue;
        filter->full =
            record->key.data != NULL && !offset_map_put(&filter->keys, record->key, record->offset);
        filter->mapped_offset = record->offset + !filter->full;
    }
    if (!filter->full)
        filter->mapped_offset = MAX(filter->mapped_offset, batch_last_offset(&walk.header) + 1);
    return walk_end(filter, &walk);
}

/*
 * A batch's delete horizon, or NEVER. A producer could set the attribute itself, so it counts only
 * once a pass has been over the batch.
 */
static int64_t horizon_of(const struct compaction_filter *filter, const struct batch_header *header)
{
    return (header->attributes & BATCH_DELETE_HORIZON) &&
                   batch_last_offset(header) < filter->clean_offset
               ? header->base_timestamp
               : NEVER;
}

static bool keeps(const struct compaction_filter *filter, const struct record_walk *walk)
{
    const struct record *record = &walk->record;

    if (record->offset >= filter->mapped_offset || record->offset == filter->last_offset)
        return true;
    if (walk->rule != KEEP_BY_KEY)
        return walk->rule == KEEP_ALL;
    /*
     * As in Kafka, a record with no key goes: it is from before the topic was compacted. Any other
     * stays if it is its key's latest, unless it is a tombstone that is past its horizon and not
     * held.
     */
    return record->key.data != NULL &&
           offset_map_get(&filter->keys, record->key) <= record->offset &&
           (record->value.data != NULL || filter->now_ms < horizon_of(filter, &walk->header) ||
            record->offset >= filter->clean_offset - filter->held_offsets);
}

static const char *count_kept_records(struct compaction_filter *filter, struct slice batch,
                                      struct kept_records *kept_records)
{
    struct record_walk walk = walk_begin(filter, batch);

    while (walk_next(&walk)) {
        if (!keeps(filter, &walk))
            continue;
        if (kept_records->kept++ == 0)
            kept_records->first_timestamp = walk.record.timestamp;
        if (walk.record.value.data == NULL) {
            kept_records->keeps_tombstone = true;
            kept_records->keeps_tombstone_for_now |= walk.record.offset != filter->last_offset;
        }
    }
    return walk_end(filter, &walk);
}

static const char *rebuild(struct compaction_filter *filter, struct slice batch,
                           const struct kept_records *kept_records, int64_t horizon_ms)
{
    struct record_walk walk = walk_begin(filter, batch);
    struct batch_builder *builder = &filter->builder;

    builder->base_timestamp = horizon_ms != NEVER ? horizon_ms : kept_records->first_timestamp;
    while (builder->record_count < kept_records->kept &&
           (int64_t)builder->compressed.count <= GIB && walk_next(&walk)) {
        if (keeps(filter, &walk))
            batch_builder_keep(builder, &walk.header, &walk.record);
        /* A small batch can decompress to more than there is memory for. */
        if (builder->records.count >= COMPRESS_PIECE_BYTES)
            batch_builder_compress(builder,
                                   (struct compression){.codec = batch_codec_of(&walk.header)});
    }

    const char *problem = walk_end(filter, &walk);

    if (problem == NULL && (int64_t)builder->compressed.count > GIB)
        problem = "its records come to more than 1 GiB";
    filter->rebuilt.count = 0;
    if (problem == NULL)
        batch_builder_finish_as(builder, &walk.header, horizon_ms != NEVER, &filter->rebuilt);
    else
        batch_builder_free(builder);
    return problem;
}

/* Takes a producer off the `unmarked` list, and returns whether it was there. */
static bool take_unmarked(struct compaction_filter *filter, int64_t producer_id)
{
    VECTOR_EACH(id, &filter->unmarked) {
        if (*id == producer_id) {
            *id = filter->unmarked.items[--filter->unmarked.count];
            return true;
        }
    }
    return false;
}

/*
 * A marker gets its horizon once its transaction has no record left. Only a pass with new keys goes
 * over every earlier batch, so only such a pass can know that.
 */
static const char *filter_marker(struct compaction_filter *filter,
                                 const struct batch_header *header, struct filtered_batch *filtered)
{
    bool has_records = take_unmarked(filter, header->producer_id);
    int64_t horizon_ms = has_records ? NEVER : horizon_of(filter, header);
    bool is_last = header->base_offset == filter->last_offset;
    bool goes = filter->now_ms >= horizon_ms && !is_last &&
                header->base_offset < filter->clean_offset - filter->held_offsets;

    if (!has_records && horizon_ms == NEVER && filter->mapped_offset > filter->clean_offset)
        horizon_ms = filter->now_ms + MIN(filter->delete_retention_ms, NEVER / 4);

    const char *problem =
        rebuild(filter, filtered->batch,
                &(struct kept_records){.kept = !goes, .first_timestamp = header->max_timestamp},
                horizon_ms);

    *filtered = (struct filtered_batch){.batch = packed(&filter->rebuilt),
                                        .is_empty = goes,
                                        .delete_horizon_ms = goes || is_last ? NEVER : horizon_ms};
    return problem;
}

const char *filter_apply(struct compaction_filter *filter, struct slice batch,
                         struct filtered_batch *filtered)
{
    struct batch_header header = batch_header_read(batch.data);
    struct kept_records kept_records = {0};

    *filtered = (struct filtered_batch){
        .batch = batch, .is_empty = header.record_count == 0, .delete_horizon_ms = NEVER};
    if (header.base_offset >= filter->mapped_offset)
        return NULL;
    if (batch_is_control(&header) && header.record_count > 0)
        return filter_marker(filter, &header, filtered);

    const char *problem = count_kept_records(filter, batch, &kept_records);
    int64_t horizon_ms = kept_records.keeps_tombstone ? horizon_of(filter, &header) : NEVER;
    bool gains_horizon = kept_records.keeps_tombstone && horizon_ms == NEVER &&
                         batch_last_offset(&header) < filter->mapped_offset;

    if (gains_horizon)
        horizon_ms = filter->now_ms + MIN(filter->delete_retention_ms, NEVER / 4);
    if (problem == NULL && (gains_horizon || kept_records.kept < header.record_count)) {
        problem = rebuild(filter, batch, &kept_records, horizon_ms);
        filtered->batch = packed(&filter->rebuilt);
    }
    if (batch_is_transactional(&header) && kept_records.kept > 0) {
        take_unmarked(filter, header.producer_id);
        VECTOR_PUSH(&filter->unmarked, header.producer_id);
    }
    filtered->is_empty = kept_records.kept == 0;
    filtered->delete_horizon_ms = kept_records.keeps_tombstone_for_now ? horizon_ms : NEVER;
    return problem;
}

void filter_end_batch(struct compaction_filter *filter)
{
    if (!decompressor_has_turn(filter->decompressor))
        return;
    batch_builder_free(&filter->builder);
    decompressor_end_turn(filter->decompressor);
}

void filter_free(struct compaction_filter *filter)
{
    offset_map_free(&filter->keys);
    decompressor_destroy(filter->decompressor);
    filter->decompressor = NULL;
    batch_builder_free(&filter->builder);
    VECTOR_FREE(&filter->rebuilt);
    VECTOR_FREE(&filter->aborted);
    VECTOR_FREE(&filter->unmarked);
}
