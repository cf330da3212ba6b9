/*
 * Each source batch is verified as a read would verify it, so that compaction never gives damaged
 * bytes a new, valid checksum.
 */
#include "cleaning.h"

/* One flush of a whole segment would hold up a stop, and the flushes that producers wait for. */
static const int64_t FLUSH_EVERY_BYTES = 8 * MIB;

static struct path source_path(const struct cleaning *cleaning)
{
    return segment_path(cleaning->log_path, cleaning->source.summary.base_offset, "log");
}

void cleaning_set_source(struct cleaning *cleaning, const struct summary *summary)
{
    CHECK(!cleaning->source.is_open);
    cleaning->source =
        (struct source_segment){.summary = *summary, .next_offset = summary->base_offset};
}

void cleaning_begin_draft(struct cleaning *cleaning, uint64_t id, int64_t min_free_bytes)
{
    const struct summary *first = &cleaning->source.summary;

    cleaning->draft = (struct draft){
        .is_begun = true,
        .name = {.base_offset = first->base_offset, .id = id},
        .min_free_bytes = min_free_bytes,
        .summary = summary_empty(first->base_offset, first->index_interval_bytes),
        .first_append_ms = first->first_append_ms,
        .file = -1,
    };
    cleaning->draft.summary.indexes_gaps = true;
}

/*
 * It uses direct I/O, so that a pass over a long log does not push readers out of the page cache.
 */
static bool open_source(struct cleaning *cleaning, struct disk *disk)
{
    struct source_segment *source = &cleaning->source;
    struct path path = source_path(cleaning);
    int64_t size = source->summary.size_bytes;
    int file = disk->open(disk, path.text, DISK_DIRECT);

    source->is_open = file >= 0;
    source->window = (struct window){.disk = disk,
                                     .file = file,
                                     .size_bytes = size,
                                     .file_bytes = size,
                                     .read_ahead_bytes = MIB};
    source->verifier = (struct verifier){.disk = disk,
                                         .log_path = cleaning->log_path,
                                         .summary = &source->summary,
                                         .epochs = &cleaning->epochs};
    return succeeded(file, "open", path.text, &cleaning->error);
}

static void close_source(struct source_segment *source)
{
    if (!source->is_open)
        return;
    verifier_free(&source->verifier);
    window_free(&source->window);
    source->window.disk->close(source->window.disk, source->window.file);
    source->is_open = false;
}

static bool fail_at_batch(struct cleaning *cleaning, const char *problem)
{
    return succeeded(cleaning->source.window.failure, "read", source_path(cleaning).text,
                     &cleaning->error) &&
           error_set(&cleaning->error, "%s is DAMAGED at offset %" PRId64 ": %s",
                     source_path(cleaning).text, cleaning->source.next_offset, problem);
}

/*
 * Returns a null slice unless the batch is sound. The checksum is verified before the batch is read
 * whole, so that a damaged length cannot make it take much memory.
 */
static struct slice read_batch(struct source_segment *source, struct batch_header *header)
{
    struct batch_place place = {.position = source->position, .offset = source->next_offset};
    bool sound = verifier_check_batch(&source->verifier, &source->window, place, header);

    return sound ? slice_of(window_read(&source->window, source->position, header->size_bytes),
                            header->size_bytes)
                 : slice_of(NULL, 0);
}

static int64_t effort(const struct cleaning *cleaning)
{
    return cleaning->read_bytes + cleaning->filter.decompressed_bytes;
}

/* `take` returns what is wrong with a batch, or NULL. */
static bool read_slice(struct cleaning *cleaning, struct disk *disk,
                       const char *(*take)(struct cleaning *, struct slice batch))
{
    struct source_segment *source = &cleaning->source;
    int64_t limit = effort(cleaning) + cleaning->slice_bytes;

    if (!source->is_open && !open_source(cleaning, disk))
        return false;
    while (!source_is_finished(source) && effort(cleaning) < limit) {
        struct batch_header header;
        struct slice batch = read_batch(source, &header);
        const char *problem =
            batch.data != NULL ? take(cleaning, batch) : "a batch fails its checks";

        filter_end_batch(&cleaning->filter);
        if (batch.data == NULL && window_has_met_damage(&source->window))
            cleaning->damaged_offset = source->next_offset;
        if (problem != NULL)
            return fail_at_batch(cleaning, problem);
        source->position += header.size_bytes;
        source->next_offset = batch_last_offset(&header) + 1;
        cleaning->read_bytes += header.size_bytes;
    }
    if (source_is_finished(source))
        close_source(source);
    return true;
}

static const char *map_batch(struct cleaning *cleaning, struct slice batch)
{
    struct batch_header header = batch_header_read(batch.data);

    return batch_last_offset(&header) < cleaning->filter.mapped_offset
               ? NULL
               : filter_map_keys(&cleaning->filter, batch);
}

bool cleaning_map_keys(struct cleaning *cleaning, struct disk *disk)
{
    if (!read_slice(cleaning, disk, map_batch))
        return false;
    if (cleaning->filter.full)
        cleaning_drop(cleaning, disk, false);
    return true;
}

static const char *add_batch(struct draft *draft, struct slice batch)
{
    struct batch_header header = batch_header_read(batch.data);

    if (!summary_can_take(&draft->summary, &header))
        return "the cleaned segment would pass 2 GiB";

    struct index_entries entries = summary_add(&draft->summary, &header, 0);

    index_add(draft->indexes, &entries);
    pack_bytes(&draft->unwritten, batch);
    return NULL;
}

static const char *copy_batch(struct cleaning *cleaning, struct slice batch)
{
    struct batch_header header = batch_header_read(batch.data);
    struct draft *draft = &cleaning->draft;
    struct filtered_batch filtered;
    const char *problem = filter_apply(&cleaning->filter, batch, &filtered);

    if (problem != NULL)
        return problem;
    draft->last_dropped.count = 0;
    /*
     * An empty batch is dropped unless its producer's state needs the header. It is remembered, in
     * case it turns out to be the segment's last.
     */
    if (filtered.is_empty && !producers_need(&cleaning->producers, &header)) {
        pack_bytes(&draft->last_dropped, filtered.batch);
        return NULL;
    }
    draft->summary.delete_horizon_ms =
        MIN(draft->summary.delete_horizon_ms, filtered.delete_horizon_ms);
    return add_batch(draft, filtered.batch);
}

/* Takes at most half of what is left, because appends and other shards' cleaners take some too. */
static bool check_room(struct cleaning *cleaning, struct disk *disk, int64_t size_bytes)
{
    struct disk_space space;

    return succeeded(disk->space(disk, cleaning->log_path, &space), "measure", cleaning->log_path,
                     &cleaning->error) &&
           (2 * block_ceiling(size_bytes) <= space.free_bytes - cleaning->draft.min_free_bytes ||
            error_set(&cleaning->error, "the disk has too little room for a cleaned segment"));
}

static bool write_indexes(struct cleaning *cleaning, struct disk *disk)
{
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        struct index *index = &cleaning->draft.indexes[kind];
        struct path path =
            draft_path(cleaning->log_path, cleaning->draft.name, index_extensions[kind]);

        if (!index_write(index, disk, path.text))
            return error_set(&cleaning->error, "cannot write %s", path.text);
        index->file_bytes += index->pending_bytes;
        index_free(index);
    }
    return true;
}

static bool write_draft(struct cleaning *cleaning, struct disk *disk, bool is_last)
{
    struct draft *draft = &cleaning->draft;
    struct path path = draft_path(cleaning->log_path, draft->name, "log");
    int64_t size = (int64_t)draft->unwritten.count, end = draft->summary.size_bytes;
    struct error *error = &cleaning->error;

    if (!check_room(cleaning, disk, size))
        return false;
    if (draft->file < 0)
        draft->file = disk->open(disk, path.text, DISK_WRITE | DISK_CREATE);
    if (!succeeded(draft->file, "create", path.text, error) ||
        !succeeded(disk->write(disk, draft->file, draft->unwritten.items, size, end - size),
                   "write", path.text, error) ||
        !write_indexes(cleaning, disk))
        return false;
    draft->unwritten.count = 0;
    cleaning->written_bytes += size;
    if (!is_last && end - draft->flushed_bytes < FLUSH_EVERY_BYTES)
        return true;
    draft->flushed_bytes = end;
    return succeeded(disk->flush(disk, draft->file), "flush", path.text, error);
}

bool cleaning_copy(struct cleaning *cleaning, struct disk *disk)
{
    struct draft *draft = &cleaning->draft;

    draft->last_append_ms = MAX(draft->last_append_ms, cleaning->source.summary.last_append_ms);
    return read_slice(cleaning, disk, copy_batch) &&
           ((int64_t)draft->unwritten.count < cleaning->slice_bytes / 2 ||
            draft->unwritten.count == 0 || write_draft(cleaning, disk, false));
}

bool cleaning_finish_draft(struct cleaning *cleaning, struct disk *disk)
{
    struct draft *draft = &cleaning->draft;
    struct summary *summary = &draft->summary;

    /* A segment always ends with a batch that has its last offset. */
    const char *problem =
        draft->last_dropped.count > 0 ? add_batch(draft, packed(&draft->last_dropped)) : NULL;

    if (problem != NULL)
        return error_set(&cleaning->error, "%s", problem);
    CHECK(summary->end_offset == cleaning->source.summary.end_offset);

    struct index_entries entries = summary_finish(summary);

    index_add(draft->indexes, &entries);
    summary->first_append_ms = draft->first_append_ms;
    summary->last_append_ms = draft->last_append_ms;
    summary->cleaned_offset = MIN(summary->end_offset, cleaning->filter.mapped_offset);
    return write_draft(cleaning, disk, true);
}

void cleaning_drop(struct cleaning *cleaning, struct disk *disk, bool remove_draft)
{
    struct draft *draft = &cleaning->draft;

    close_source(&cleaning->source);
    cleaning->source = (struct source_segment){0};
    if (!draft->is_begun)
        return;
    if (draft->file >= 0)
        disk->close(disk, draft->file);
    if (remove_draft)
        draft_files_remove(disk, cleaning->log_path, draft->name);
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        index_free(&draft->indexes[kind]);
    VECTOR_FREE(&draft->unwritten);
    VECTOR_FREE(&draft->last_dropped);
    *draft = (struct draft){0};
}
