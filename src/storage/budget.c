/*
 * A shard's side of the disk budget: it counts its logs' bytes, says whether an append fits, and
 * lists and evicts segments when the broker asks. The broker chooses among all shards' segments.
 */
#include "internal.h"
#include "write_path.h"

enum {
    /* A shard adds to the shared count in steps, so that appends do not contend for that word. */
    STEP_BYTES = 64 * KIB,
    SEGMENTS_PER_LOG = 16,
    SEGMENT_MIN_BYTES = 64 * KIB,
};

void log_resize(struct log *log, int64_t change_bytes)
{
    struct storage *storage = log->shard_folder->storage;

    log->size_bytes += change_bytes;
    storage->uncounted_bytes += change_bytes;
    if (change_bytes < 0 || storage->uncounted_bytes >= STEP_BYTES) {
        atomic_fetch_add(&storage->options.budget->used_bytes, storage->uncounted_bytes);
        storage->uncounted_bytes = 0;
    }
}

void budget_watch(struct storage *storage)
{
    atomic_fetch_add(&storage->options.budget->used_bytes, storage->uncounted_bytes);
    storage->uncounted_bytes = 0;
    if (budget_is_nearly_full(storage->options.budget))
        loop_defer(storage->loop, storage->options.budget_pressed);
}

enum log_room budget_room(const struct log *log)
{
    struct storage *storage = log->shard_folder->storage;
    struct disk_budget *budget = storage->options.budget;

    if (budget_limit(storage) == INT64_MAX || !budget_is_nearly_full(budget))
        return LOG_ROOM_NOW;
    budget_watch(storage);
    if (atomic_load(&budget->used_bytes) < budget_limit(storage))
        return LOG_ROOM_NOW;
    return atomic_load(&budget->is_exhausted) ? LOG_ROOM_OVER_BUDGET : LOG_ROOM_LATER;
}

void budget_take_policy(struct log *log)
{
    bool is_evictable = log->removal == NULL &&
                        log->config->budget_policy == BUDGET_DELETE_OLDEST &&
                        (log->config->cleanup_policy & CLEANUP_DELETE);

    log->shard_folder->storage->evictable_logs += is_evictable - log->is_evictable;
    log->is_evictable = is_evictable;
}

/*
 * Eviction takes whole segments, so they must be small beside the budget. The size is chosen so
 * that each evictable log would have about SEGMENTS_PER_LOG of them, if all shards had as many logs
 * as this one.
 */
int64_t budget_segment_bytes(const struct log *log)
{
    const struct storage *storage = log->shard_folder->storage;

    if (!log->is_evictable)
        return log->config->segment_bytes;

    int64_t share = budget_limit(storage) / SEGMENTS_PER_LOG /
                    (storage->evictable_logs * storage->run.shard_count);

    return MIN(log->config->segment_bytes, MAX(share, SEGMENT_MIN_BYTES));
}

/* Eviction must stay below this offset. */
static int64_t evictable_end(const struct log *log)
{
    if (!log->is_evictable || log_keeps_everything(log))
        return 0;
    return MIN(log_stable_offset(log), log->bounds.kept_offset);
}

void log_list_evictable(const struct log *log, int64_t wanted_bytes, evictable_vector *evictable)
{
    int64_t append_ms = INT64_MIN;

    log_check_owner(log);
    for (size_t i = 0; i < log->segments.count && wanted_bytes > 0 && !log_is_frozen(log); i++) {
        const struct summary *summary = &log->segments.items[i]->summary;

        if (summary->end_offset > MAX(evictable_end(log), log->start_offset))
            break;
        if (summary->end_offset > log->start_offset)
            /*
             * The broker evicts in order of this time, and a log can lose only its oldest segments.
             */
            append_ms = MAX(append_ms + 1, summary->first_append_ms);
        if (summary->size_bytes > 0)
            VECTOR_PUSH(evictable, (struct evictable_segment){.id = log->id,
                                                              .end_offset = summary->end_offset,
                                                              .size_bytes = summary->size_bytes,
                                                              .first_append_ms = append_ms});
        wanted_bytes -= summary->size_bytes;
    }
}

void log_evict(struct log *log, int64_t end_offset)
{
    log_check_owner(log);
    if (log_is_frozen(log))
        return;
    if (end_offset <= evictable_end(log))
        log_raise_start(log, end_offset);
    /* If the first segment is still here, it may be waiting for a checkpoint to seal it. */
    if (log->segments.items[0]->summary.end_offset <= log->start_offset)
        checkpoint_request(log->shard_folder);
}

void storage_budget_changed(struct storage *storage)
{
    storage_room_changed(storage);
}
