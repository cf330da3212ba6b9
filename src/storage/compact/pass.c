/* The shard's side of a pass: it chooses each step, and puts each finished draft into the log. */
#include "pass.h"

#include "millrace/base/logger.h"

enum { SLICE_MAX_BYTES = 2 * MIB, SLICES_PER_SECOND = 10 };

static struct storage *storage_of(const struct pass *pass)
{
    return pass->log->shard_folder->storage;
}

static void start(struct pass *pass, enum pass_step step)
{
    pass->step = step;
    pass->step_began_ns = loop_now_ns(storage_of(pass)->loop);
    pass->cleaning.read_bytes = pass->cleaning.written_bytes = 0;
    /*
     * The rename goes to the helper for reads, which first finishes the reads before it. Reads that
     * were given the old segment therefore open the old file, and reads that were given the new one
     * open the new file.
     */
    storage_start_job(storage_of(pass), step == PASS_RENAME ? HELPER_READS : HELPER_CLEANING,
                      &pass->job);
}

/* The index of the first segment that ends past an offset. */
static size_t segment_number(const struct log *log, int64_t offset)
{
    return FIRST_WHERE(i, log->segments.count, log->segments.items[i]->summary.end_offset > offset);
}

/* The next segment with bytes, if it starts below a limit. */
static const struct summary *next_source(const struct pass *pass, int64_t offset, int64_t limit)
{
    const struct segment *segment = offset < limit ? log_find_segment(pass->log, offset) : NULL;

    return segment != NULL && segment->summary.base_offset < limit ? &segment->summary : NULL;
}

static bool map_more_keys(struct pass *pass)
{
    struct cleaning *cleaning = &pass->cleaning;

    if (cleaning->filter.full)
        return false;
    if (source_is_finished(&cleaning->source)) {
        const struct summary *next =
            next_source(pass, cleaning->filter.mapped_offset, pass->found.end_offset);

        if (next == NULL)
            return false;
        cleaning_set_source(cleaning, next);
    }
    start(pass, PASS_MAP_KEYS);
    return true;
}

static void begin_draft(struct pass *pass)
{
    const struct shard_folder *shard_folder = pass->log->shard_folder;
    struct io *io = loop_io(shard_folder->storage->loop);
    int64_t floor_bytes = shard_folder->folder->floor_bytes;
    uint64_t id;

    io->random(io, &id, sizeof(id));
    /*
     * A draft must not take the disk down to its floor. But a disk that is there already needs
     * compaction most, so then a draft may use a quarter of the floor.
     */
    cleaning_begin_draft(&pass->cleaning, id,
                         shard_folder->space.full ? floor_bytes / 4 * 3 : floor_bytes);
    pass->base_offsets.count = 0;
}

/*
 * The swap record lists the log's segments as they will be, up to the last cleaned one. The helper
 * fills in the draft's summary, at `first_replaced`, once the draft is complete.
 */
static void begin_swap(struct pass *pass)
{
    struct log *log = pass->log;
    const struct draft *draft = &pass->cleaning.draft;
    struct log_state *state = &pass->record.state;
    size_t after = segment_number(log, pass->next_offset - 1) + 1, end = after;

    for (size_t i = after; i < log->segments.count; i++)
        if (summary_is_cleaned(&log->segments.items[i]->summary))
            end = i + 1;
    pass->first_replaced = segment_number(log, draft->name.base_offset);
    pass->record.draft = draft->name;
    state->segments.count = 0;
    for (size_t i = 0; i < end; i++)
        if (i <= pass->first_replaced || i >= after)
            VECTOR_PUSH(&state->segments, log->segments.items[i]->summary);
    state->start_offset = MIN(log->start_offset, log->segments.items[end - 1]->summary.end_offset);
    pass->swap_result = SWAP_NOT_COMMITTED;
    log->swapping = true;
    start(pass, PASS_COMMIT);
}

/* With no new keys, only segments that have tombstones due or that can merge are rewritten. */
static const struct summary *next_to_copy(struct pass *pass)
{
    const struct compaction_filter *filter = &pass->cleaning.filter;
    const struct summary *next;

    while ((next = next_source(pass, pass->next_offset, filter->mapped_offset)) != NULL &&
           filter->mapped_offset == filter->clean_offset && !pass->cleaning.draft.is_begun &&
           !cleanable_needs_rewrite(pass->log, segment_number(pass->log, next->base_offset)))
        pass->next_offset = next->end_offset;
    return next;
}

static bool draft_may_take(const struct pass *pass, const struct summary *next)
{
    struct summary draft = pass->cleaning.draft.summary;

    draft.first_append_ms = pass->cleaning.draft.first_append_ms;
    draft.size_bytes += (int64_t)pass->cleaning.draft.last_dropped.count;
    return next != NULL && cleanable_may_merge(pass->log->config, &draft, next);
}

static void copy_next_source(struct pass *pass)
{
    struct cleaning *cleaning = &pass->cleaning;
    const struct summary *next = next_to_copy(pass);

    if (cleaning->draft.is_begun && !draft_may_take(pass, next)) {
        begin_swap(pass);
    } else if (next == NULL) {
        start(pass, PASS_FINISH);
    } else {
        cleaning_set_source(cleaning, next);
        if (!cleaning->draft.is_begun)
            begin_draft(pass);
        VECTOR_PUSH(&pass->base_offsets, next->base_offset);
        pass->next_offset = next->end_offset;
        start(pass, PASS_COPY);
    }
}

static bool is_wanted(const struct pass *pass)
{
    return pass->log->compacted && !log_is_offline(pass->log) && storage_of(pass)->stopped == NULL;
}

/* Whether retention has removed a segment that is being read or replaced. */
static bool is_overtaken(const struct pass *pass)
{
    const struct cleaning *cleaning = &pass->cleaning;
    int64_t first_offset = pass->log->segments.items[0]->summary.base_offset;

    if (cleaning->draft.is_begun)
        return cleaning->draft.name.base_offset < first_offset;
    return !source_is_finished(&cleaning->source) &&
           cleaning->source.summary.base_offset < first_offset;
}

bool pass_may_wait(const struct pass *pass)
{
    return is_wanted(pass) && !pass->failed && !pass->log->swapping;
}

void pass_advance(struct pass *pass)
{
    struct cleaning *cleaning = &pass->cleaning;

    if (pass->log->swapping) {
        start(pass, pass->step == PASS_COMMIT ? PASS_RENAME : PASS_REMOVE_SOURCES);
    } else if (is_wanted(pass) && is_overtaken(pass) && pass->step != PASS_COMMIT) {
        pass->failed = false;
        pass->next_offset = 0;
        start(pass, PASS_DISCARD);
    } else if (!is_wanted(pass) || pass->failed) {
        start(pass, PASS_FINISH);
    } else if (cleaning->draft.is_begun && !source_is_finished(&cleaning->source)) {
        start(pass, PASS_COPY);
    } else if (!pass->mapping_keys || !map_more_keys(pass)) {
        pass->mapping_keys = false;
        copy_next_source(pass);
    }
}

static void end_swap(struct pass *pass)
{
    struct log *log = pass->log;

    log->swapping = false;
    /* The log is sound whether or not the next start finds the swap, but the disk may not be. */
    if (pass->failed && pass->swap_result != SWAP_NOT_COMMITTED)
        shard_folder_stall_or_fail(log->shard_folder, &pass->cleaning.error);
    if (log->removal == NULL)
        retention_apply(log);
    if (log->shard_folder->space.full)
        space_refresh(log->shard_folder);
}

static void install(struct pass *pass)
{
    struct log *log = pass->log;
    int64_t size_bytes = log->size_bytes;

    log_replace_segments(log, pass->first_replaced,
                         segment_number(log, pass->next_offset - 1) + 1 - pass->first_replaced,
                         pass->record.state.segments.items[pass->first_replaced]);
    pass->saved_bytes += size_bytes - log->size_bytes;
    checkpoint_note_change(log->shard_folder);
}

static void report_damage(const struct log *log, int64_t offset)
{
    struct segment *segment = log_find_segment(log, offset);

    /* Retention may have removed it meanwhile. */
    if (segment != NULL && segment->summary.base_offset <= offset)
        segment_found_damage(segment, offset);
}

static void end(struct pass *pass)
{
    struct log *log = pass->log;

    if (!pass->failed && is_wanted(pass))
        logger_info("%s: compacted below offset %" PRId64 " in %" PRId64 " ms, which freed %" PRId64
                    " bytes",
                    log->path, pass->cleaning.filter.mapped_offset,
                    loop_now_ms(storage_of(pass)->loop) - pass->began_ms, pass->saved_bytes);
    if (pass->cleaning.damaged_offset >= 0 && is_wanted(pass))
        report_damage(log, pass->cleaning.damaged_offset);
    cleaner_pass_ended(log, pass->failed && is_wanted(pass) ? &pass->cleaning.error : NULL);
    log_release(log);
    VECTOR_FREE(&pass->record.state.segments);
    VECTOR_FREE(&pass->base_offsets);
    free(pass);
}

static void on_step(struct job *job)
{
    struct pass *pass = CONTAINER_OF(job, struct pass, job);
    const struct cleaning *cleaning = &pass->cleaning;

    storage_of(pass)->in_flight--;
    if (pass->step == PASS_FINISH) {
        end(pass);
        return;
    }
    if (cleaning->written_bytes > 0)
        space_spend(pass->log->shard_folder, cleaning->written_bytes);
    if (pass->step == PASS_COMMIT && !pass->failed)
        install(pass);
    /* After a failed rename, the file is not the one that the segment's summary describes. */
    else if (pass->step == PASS_RENAME && pass->failed)
        shard_folder_fail(pass->log->shard_folder, &cleaning->error);
    else if (pass->step == PASS_COMMIT || pass->step == PASS_REMOVE_SOURCES)
        end_swap(pass);
    cleaner_pace(storage_of(pass), pass->step_began_ns,
                 cleaning->read_bytes + cleaning->written_bytes);
}

struct pass *pass_create(struct log *log, struct cleanable found)
{
    const struct storage *storage = log->shard_folder->storage;
    int64_t rate = storage->options.cleaner.max_bytes_per_second;
    struct pass *pass = NEW(struct pass);

    /*
     * Readers must not be told of an aborted transaction whose marker this pass may remove. An
     * earlier pass removed its records, and no read of those is still under way.
     */
    txn_index_forget(&log->txn_index, found.clean_offset);
    *pass = (struct pass){.job = {.work = pass_work, .done = on_step},
                          .log = log,
                          .found = found,
                          .mapping_keys = true};
    pass->map_bytes = storage->options.cleaner.map_bytes;
    pass->began_ms = loop_now_ms(storage->loop);
    pass->cleaning = (struct cleaning){
        .log_path = log->path,
        .slice_bytes = clamp(rate / SLICES_PER_SECOND, 1, SLICE_MAX_BYTES),
        .filter = {.clean_offset = found.clean_offset,
                   .mapped_offset = found.clean_offset,
                   .last_offset = log_readable_end(log) - 1,
                   .held_offsets = MAX(found.clean_offset - log->bounds.tombstone_offset, 0),
                   .now_ms = loop_wall_ms(storage->loop),
                   .delete_retention_ms = log->config->delete_retention_ms,
                   .aborted = txn_index_copy_aborted(&log->txn_index),
                   .decompressor = decompressor_create_taking_turns()},
        .producers = producers_copy(&log->producers),
        .epochs = epochs_copy(&log->epochs, 0, INT64_MAX),
        .damaged_offset = -1,
    };
    log->holds++;
    return pass;
}
