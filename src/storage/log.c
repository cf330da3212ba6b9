/*
 * Opens and frees logs, and keeps their lists of segments, on the owning shard. It touches no file:
 * a log's folder is created for its first record (write/opener.c).
 */
#include "cleaner.h"
#include "read_path.h"
#include "write_path.h"

static struct segment *segment_create(struct log *log, struct summary summary,
                                      int64_t earlier_max_timestamp)
{
    struct segment *segment = NEW(struct segment);

    segment->log = log;
    segment->summary = summary;
    segment->damaged_offset = -1;
    segment->durable_bytes = summary.size_bytes;
    segment->durable_max_timestamp = summary.max_timestamp;
    segment->earlier_max_timestamp = earlier_max_timestamp;
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        segment->indexes[kind].file_bytes = summary.index_bytes[kind];
    log_resize(log, summary.size_bytes);
    return segment;
}

struct segment *log_add_segment(struct log *log, struct summary summary)
{
    const struct segment *last = log->segments.count > 0 ? log_active(log) : NULL;
    struct segment *segment = segment_create(
        log, summary, last ? MAX(last->earlier_max_timestamp, last->summary.max_timestamp) : -1);

    VECTOR_PUSH(&log->segments, segment);
    return segment;
}

struct segment *log_add_empty_segment(struct log *log, int64_t base_offset)
{
    struct segment *segment =
        log_add_segment(log, summary_empty(base_offset, log->config->index_interval_bytes));

    segment->indexes_checked = true;
    return segment;
}

void segment_free(struct segment *segment)
{
    if (segment->writer != NULL)
        writer_free(segment->writer);
    if (segment->sealed)
        scrub_remove(segment);
    segment_forget_file(segment);
    segment->log->damaged_segments -= segment->damaged_offset >= 0;
    tail_drop(&segment->tail, &segment->log->shard_folder->storage->cache);
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        index_free(&segment->indexes[kind]);
    free(segment);
}

void log_drop_last_segment(struct log *log)
{
    log_resize(log, -log_active(log)->summary.size_bytes);
    segment_free(log_active(log));
    log->segments.count--;
}

void log_replace_segments(struct log *log, size_t first, size_t count, struct summary summary)
{
    struct segment **replaced = log->segments.items + first;
    struct segment *segment = segment_create(log, summary, replaced[0]->earlier_max_timestamp);

    CHECK(summary.base_offset == replaced[0]->summary.base_offset);
    CHECK(summary.end_offset == replaced[count - 1]->summary.end_offset);
    segment->file_exists = segment->sealed = true;
    scrub_add(segment, false);
    for (size_t i = 0; i < count; i++) {
        CHECK(replaced[i]->sealed);
        log_resize(log, -replaced[i]->summary.size_bytes);
        segment_free(replaced[i]);
    }
    replaced[0] = segment;
    log->segments.count -= count - 1;
    memmove(replaced + 1, replaced + count,
            (log->segments.count - first - 1) * VECTOR_ITEM_SIZE(&log->segments));
}

void log_forget_damaged_state(struct log *log)
{
    log->shard_folder->damaged_log_count -= log->damaged_state.count > 0;
    VECTOR_FREE(&log->damaged_state);
}

/* Builds the log from the state that recovery packed for it. */
static void restore(struct log *log, struct slice bytes)
{
    struct log_state state = {0};

    CHECK(log_state_unpack(bytes, &state, &log->producers)); /* recovery has just packed it */
    if (state.damaged || log->is_inaccessible) {
        pack_bytes(&log->damaged_state, bytes);
        log->shard_folder->damaged_log_count++;
    }
    VECTOR_EACH(summary, &state.segments) {
        struct segment *segment = log_add_segment(log, *summary);

        segment->file_exists = true;
        segment->sealed = summary != &VECTOR_LAST(&state.segments);
        if (segment->sealed)
            scrub_add(segment, true);
    }
    log->start_offset = state.start_offset;
    log->incomplete = state.incomplete;
    log->stored_high_watermark = state.high_watermark;
    log->epochs = state.epochs;
    log->txn_index = state.txn_index;
    log->in_checkpoints = log->folder_exists = true;
    VECTOR_FREE(&state.segments);
}

/* The healthy folder with the fewest of this shard's logs. Shards break ties differently. */
static struct shard_folder *choose_shard_folder(struct storage *storage)
{
    struct shard_folder *best = NULL;
    int64_t best_load = 0;

    for (size_t i = 0; i < storage->shard_folder_count; i++) {
        struct shard_folder *shard_folder =
            &storage->shard_folders[(storage->options.shard + i) % storage->shard_folder_count];
        int64_t load = shard_folder->log_count + (shard_folder->space.full ? INT32_MAX : 0);

        if (shard_folder->failed)
            load = INT64_MAX;
        if (best == NULL || load < best_load) {
            best = shard_folder;
            best_load = load;
        }
    }
    return best;
}

void log_draw_roll_jitter(struct log *log)
{
    struct io *io = loop_io(log->shard_folder->storage->loop);
    int64_t range_ms = MIN(log->config->segment_jitter_ms, log->config->segment_ms);
    uint64_t random;

    log->roll_jitter_ms = 0;
    if (range_ms <= 0)
        return;
    io->random(io, &random, sizeof(random));
    log->roll_jitter_ms = (int64_t)(random % (uint64_t)range_ms);
}

/*
 * Drops the aborted transactions that lie wholly in the removed or compacted part of the log. The
 * checkpoint may still list them, if it is older than the retention or compaction that did that.
 */
static void forget_removed_aborts(struct log *log)
{
    struct segment *const *first_dirty = log->segments.items;

    while ((*first_dirty)->sealed &&
           (*first_dirty)->summary.cleaned_offset == (*first_dirty)->summary.end_offset)
        first_dirty++;
    txn_index_forget(&log->txn_index, (*first_dirty)->summary.cleaned_offset);
}

struct log *log_open(struct storage *storage, const struct log_options *options)
{
    const struct recovered_log *found = options->found;
    struct log *log = NEW(struct log);

    CHECK(loop_is_current(storage->loop));
    log->shard_folder =
        found->folder >= 0 ? &storage->shard_folders[found->folder] : choose_shard_folder(storage);
    log->id = found->id;
    log->is_inaccessible = found->is_inaccessible;
    log->path = memory_format("%s/%s-%d", log->shard_folder->folder->path, found->topic,
                              found->id.partition);
    log->config = found->config;
    log->changed = options->changed;
    log->owner = options->owner;
    log->essential = options->essential;
    log->durability = log->config->durability;
    log->unsynced_lap = log->start_lap = -1;
    log->bounds = (struct log_bounds){
        .high_watermark = INT64_MAX, .tombstone_offset = INT64_MAX, .kept_offset = INT64_MAX};
    log->producers.pool = &storage->producers;
    log->undated_offset = found->has_undated ? found->undated_offset : -1;
    if (found->folder >= 0)
        restore(log, packed(&found->state));
    if (log->segments.count == 0)
        log_add_empty_segment(log, log->start_offset);
    log->durable_offset = log_active(log)->summary.end_offset;
    forget_removed_aborts(log);
    log_draw_roll_jitter(log);
    TAILQ_INSERT_TAIL(&log->shard_folder->logs, log, link);
    log->shard_folder->log_count++;
    cleaner_update(log);
    budget_take_policy(log);
    return log;
}

void log_reconfigure(struct log *log)
{
    log_check_owner(log);
    /*
     * After a crash, a log ends at its first missing record. So before any append is acknowledged
     * as flushed, a checkpoint must flush the records that were written without a flush.
     */
    if (log->durability != DURABILITY_SYNC && log->config->durability == DURABILITY_SYNC &&
        log_active(log)->writer != NULL) {
        log->unsynced_lap = journal_lap(log->shard_folder);
        checkpoint_request(log->shard_folder);
    }
    log->durability = log->config->durability;
    log_draw_roll_jitter(log);
    retention_apply(log);
    cleaner_update(log);
    budget_take_policy(log);
}

void log_enqueue(struct log *log, struct log_list *queue)
{
    if (log->queue != NULL)
        TAILQ_REMOVE(log->queue, log, queue_link);
    if (queue != NULL)
        TAILQ_INSERT_TAIL(queue, log, queue_link);
    log->queue = queue;
}

void log_free(struct log *log)
{
    log_enqueue(log, NULL);
    VECTOR_EACH(segment, &log->segments)
        segment_free(*segment);
    VECTOR_FREE(&log->segments);
    log_forget_damaged_state(log);
    log_resize(log, -log->size_bytes);
    VECTOR_FREE(&log->epochs);
    VECTOR_FREE(&log->ages);
    VECTOR_FREE(&log->truncation.removed_bases);
    producers_clear(&log->producers);
    txn_index_free(&log->txn_index);
    free(log->path);
    free(log);
}

struct log_offsets log_offsets(const struct log *log)
{
    return (struct log_offsets){.start = log->start_offset,
                                .durable = log->durable_offset,
                                .end = log_active(log)->summary.end_offset,
                                .first = log->segments.items[0]->summary.base_offset};
}

void log_check_offsets(const struct log *log)
{
    struct log_offsets offsets = log_offsets(log);

    CHECK(offsets.first <= offsets.start);
    CHECK(offsets.start <= offsets.durable);
    CHECK(offsets.durable <= offsets.end);
}

int32_t log_last_epoch(const struct log *log)
{
    return epochs_last(&log->epochs);
}

int32_t log_epoch_at(const struct log *log, int64_t offset)
{
    return epochs_at(&log->epochs, offset);
}

struct epoch_end log_epoch_end(const struct log *log, int32_t epoch)
{
    return epochs_find_end(&log->epochs, epoch, log_active(log)->summary.end_offset);
}

struct log_usage log_usage(const struct log *log)
{
    return (struct log_usage){.folder =
                                  log->shard_folder - log->shard_folder->storage->shard_folders,
                              .size_bytes = log->size_bytes};
}

bool log_is_offline(const struct log *log)
{
    return log->shard_folder->failed || log->damaged_state.count > 0;
}

struct segment *log_find_segment(const struct log *log, int64_t offset)
{
    struct segment *const *segments = log->segments.items;
    size_t found = FIRST_WHERE(i, log->segments.count, segments[i]->summary.end_offset > offset);

    /* Where segments were lost, an empty one may follow the gap. */
    while (found < log->segments.count && segments[found]->summary.size_bytes == 0)
        found++;
    return found < log->segments.count ? segments[found] : NULL;
}

bool log_knows_producer(const struct log *log, int64_t producer_id)
{
    return producers_index_of(&log->producers, producer_id) >= 0;
}
