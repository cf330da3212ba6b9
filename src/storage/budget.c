#include "internal.h"
#include "write_path.h"

enum {
    /* A shard adds to the shared count in steps, to leave its cache line alone. */
    STEP_BYTES = 64 * KIB,
    SEGMENTS_PER_LOG = 16,
    SEGMENT_MIN_BYTES = 64 * KIB,
};

void log_resize(struct log *log, int64_t change_bytes)
{
    struct storage *storage = log->volume->storage;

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
    struct storage *storage = log->volume->storage;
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

    log->volume->storage->evictable_logs += is_evictable - log->is_evictable;
    log->is_evictable = is_evictable;
}

/* Whole segments are given up, so they must be small beside the budget. */
int64_t budget_segment_bytes(const struct log *log)
{
    const struct storage *storage = log->volume->storage;

    if (!log->is_evictable)
        return log->config->segment_bytes;

    int64_t share = budget_limit(storage) / SEGMENTS_PER_LOG /
                    (storage->evictable_logs * storage->run.shard_count);

    return MIN(log->config->segment_bytes, MAX(share, SEGMENT_MIN_BYTES));
}

static int64_t spare_end(const struct log *log)
{
    if (!log->is_evictable || log_keeps_everything(log))
        return 0;
    return MIN(log_stable_offset(log), log->bounds.kept_offset);
}

void log_list_evictable(const struct log *log, int64_t wanted_bytes, evictable_vector *spare)
{
    int64_t append_ms = INT64_MIN;

    for (size_t i = 0; i < log->segments.count && wanted_bytes > 0 && !log_is_frozen(log); i++) {
        const struct summary *summary = &log->segments.items[i]->summary;

        if (summary->end_offset > MAX(spare_end(log), log->start_offset))
            break;
        if (summary->end_offset > log->start_offset)
            append_ms = MAX(append_ms + 1, summary->first_append_ms);
        if (summary->size_bytes > 0)
            VECTOR_PUSH(spare, (struct evictable_segment){log->id, summary->end_offset,
                                                          summary->size_bytes, append_ms});
        wanted_bytes -= summary->size_bytes;
    }
}

void log_evict(struct log *log, int64_t end_offset)
{
    if (log_is_frozen(log))
        return;
    if (end_offset <= spare_end(log))
        log_raise_start(log, end_offset);
    /* Only a sealed segment is removed. */
    if (log->segments.items[0]->summary.end_offset <= log->start_offset)
        checkpoint_request(log->volume);
}

void storage_budget_changed(struct storage *storage)
{
    storage_room_changed(storage);
}
