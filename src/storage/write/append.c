/*
 * Appends batches to a log, on the owning shard. It decides whether there is room and when the
 * active segment rolls. An append only copies the batch into the tail cache and updates the log's
 * state in memory. commit.c makes it durable.
 */
#include "internal.h"
#include "storage/cleaner.h"

static enum log_room find_room(struct log *log, bool is_essential)
{
    struct shard_folder *shard_folder = log->shard_folder;
    struct storage *storage = shard_folder->storage;
    const struct space *space = &shard_folder->space;

    log_check_owner(log);
    if (log_is_offline(log))
        return LOG_ROOM_OFFLINE;
    if (shard_folder->stalled || (space->full && !(is_essential && space->essential_bytes > 0)))
        return LOG_ROOM_DISK_FULL;

    enum log_room in_budget = is_essential ? LOG_ROOM_NOW : budget_room(log);

    if (in_budget == LOG_ROOM_OVER_BUDGET)
        return in_budget;
    /*
     * A cache that is full of unstored bytes needs checkpoints, in every folder, to unpin them. An
     * append also waits while the space allowance is spent, while earlier unflushed records are
     * being flushed, and while the journal has run far past its lap because the last checkpoint has
     * not ended.
     */
    if (storage->cache.pinned_bytes >= storage->cache.limit_bytes) {
        for (size_t i = 0; i < storage->shard_folder_count; i++)
            checkpoint_request(&storage->shard_folders[i]);
    } else if (in_budget == LOG_ROOM_NOW && (space->full || space->allowance_bytes > 0) &&
               lap_is_retired(shard_folder, log->unsynced_lap) &&
               shard_folder->writes->journal.position < 2 * journal_lap_limit(shard_folder)) {
        return LOG_ROOM_NOW;
    }
    storage->room_wanted = true;
    return storage->condition.is_hung ? LOG_ROOM_DISK_HUNG : LOG_ROOM_LATER;
}

enum log_room log_room(struct log *log)
{
    return find_room(log, log->essential);
}

enum log_room log_essential_room(struct log *log)
{
    return find_room(log, true);
}

void log_roll(struct log *log)
{
    struct segment *old = log_active(log);
    struct index_entries entries = summary_finish(&old->summary);

    index_add(old->indexes, &entries);
    segment_touch(old);
    writer_advance(segment_touch(log_add_empty_segment(log, old->summary.end_offset)));
    log_draw_roll_jitter(log);
}

/*
 * A follower that catches up appends batches with old append times, and by segment.ms each would be
 * due for a segment of its own. So a copy rolls where its original did. That also keeps records of
 * different ages from expiring together.
 */
static bool is_time_to_roll(const struct log *log, const struct batch_header *batch,
                            const struct original_spans *original, int64_t now_ms)
{
    const struct summary *summary = &log_active(log)->summary;

    if (original != NULL)
        return summary->base_offset < original->segment.base_offset &&
               batch->base_offset >= original->segment.base_offset;
    return now_ms - summary->first_append_ms > log->config->segment_ms - log->roll_jitter_ms ||
           cleanable_is_overdue(log, summary);
}

static bool must_roll(const struct log *log, const struct batch_header *batch,
                      const struct original_spans *original, int64_t now_ms)
{
    const struct summary *summary = &log_active(log)->summary;

    return summary->size_bytes > 0 &&
           (batch->size_bytes > budget_segment_bytes(log) - summary->size_bytes ||
            is_time_to_roll(log, batch, original, now_ms) ||
            summary_fills_index(summary, log->config->segment_index_bytes) ||
            !summary_can_take(summary, batch));
}

static void add_batch(struct segment *segment, const struct batch_header *batch,
                      const uint8_t *bytes, int64_t append_ms)
{
    struct summary *summary = &segment->summary;
    struct writer *writer = segment_touch(segment);
    struct batch_mark mark = {.relative_offset =
                                  (int32_t)(batch->base_offset - summary->base_offset),
                              .position = (int32_t)summary->size_bytes,
                              .earlier_max_timestamp = summary->max_timestamp};

    CHECK(!segment->sealed && batch->base_offset == summary->end_offset);
    if (tail_is_empty(&segment->tail))
        writer->head_missing = summary->size_bytes % DISK_BLOCK_BYTES != 0;
    tail_append(&segment->tail, &segment->log->shard_folder->storage->cache, mark,
                slice_of(bytes, batch->size_bytes), summary->size_bytes - writer->stored_bytes);

    struct index_entries entries = summary_add(summary, batch, append_ms);

    index_add(segment->indexes, &entries);
    /* Opening the file starts now. Everything else waits for the commit. */
    if (writer->head_missing || !segment->file_exists)
        writer_advance(writer);
}

/*
 * The spans are not stored, so at the first append after a start only the active segment's summary
 * knows when its earlier records were appended. That append overwrites the time, so a span saves
 * it.
 */
static void add_span_of_earlier_run(struct log *log, int64_t now_ms)
{
    const struct summary *summary = &log_active(log)->summary;

    if (summary->size_bytes > 0)
        ages_add(&log->ages,
                 (struct age_span){.first_offset = summary->base_offset,
                                   .first_ms = summary->first_append_ms,
                                   .last_ms = summary->last_append_ms},
                 now_ms);
}

void log_add_batch(struct log *log, const struct batch_header *batch, const uint8_t *bytes,
                   const struct original_spans *original)
{
    struct shard_folder *shard_folder = log->shard_folder;
    int64_t now_ms = loop_wall_ms(shard_folder->storage->loop);
    struct age_span age = {
        .first_offset = batch->base_offset, .first_ms = now_ms, .last_ms = now_ms};

    log_check_owner(log);
    CHECK(!log_is_truncating(log));
    if (log->ages.count == 0)
        add_span_of_earlier_run(log, now_ms);
    if (must_roll(log, batch, original, now_ms))
        log_roll(log);
    if (original != NULL) {
        struct summary *summary = &log_active(log)->summary;

        age.first_ms = append_span_estimate(original->records, batch->base_offset);
        age.last_ms = original->records.last_ms;
        /* However this segment ends, its records are kept for as long as the original's. */
        summary->last_append_ms = MAX(summary->last_append_ms, original->segment.last_ms);
    }
    add_batch(log_active(log), batch, bytes, age.first_ms);
    producers_add(&log->producers, batch, age.last_ms);
    if (batch_is_transactional(batch))
        txn_index_add(&log->txn_index, &log->producers, batch, bytes, age.last_ms);
    epochs_add(&log->epochs, batch);
    log->in_checkpoints = true;
    ages_add(&log->ages, age, now_ms);
    log_resize(log, batch->size_bytes);
    shard_folder->writes->checkpoint.appended_bytes += batch->size_bytes;
    space_spend(shard_folder, batch->size_bytes);
    commit_request(log);
}

struct append log_append_resumed(struct log *log, uint8_t *bytes, int32_t leader_epoch)
{
    batch_assign(bytes, log_active(log)->summary.end_offset, leader_epoch);

    struct batch_header batch = batch_header_read(bytes);

    CHECK(!log_knows_producer(log, batch.producer_id));
    log_add_batch(log, &batch, bytes, NULL);
    return (struct append){.status = APPEND_NEW,
                           .base_offset = batch.base_offset,
                           .end_offset = batch.base_offset + batch.last_offset_delta + 1,
                           .max_timestamp = batch.max_timestamp};
}

struct append log_append(struct log *log, uint8_t *bytes, int32_t leader_epoch)
{
    batch_assign(bytes, log_active(log)->summary.end_offset, leader_epoch);

    struct batch_header batch = batch_header_read(bytes);
    struct append append = producers_check(&log->producers, &batch);

    if (append.status == APPEND_NEW)
        log_add_batch(log, &batch, bytes, NULL);
    return append;
}
