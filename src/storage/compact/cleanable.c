/* Everything here goes by the segments' summaries and the topic's settings, and reads no file. */
#include "cleanable.h"

enum {
    /* This puts an overdue log ahead of any dirty ratio, which is at most 1. */
    OVERDUE_URGENCY = 2,
    /*
     * Retention goes by a segment's last append, so merging keeps the earlier records for longer.
     * It may add this fraction of retention.ms at most.
     */
    RETENTION_FRACTION = 8,
};

static int64_t age_ms(const struct log *log, int64_t append_ms)
{
    return loop_wall_ms(log->shard_folder->storage->loop) - append_ms;
}

bool cleanable_is_overdue(const struct log *log, const struct summary *summary)
{
    return (log->config->cleanup_policy & CLEANUP_COMPACT) && summary->size_bytes > 0 &&
           age_ms(log, summary->first_append_ms) > log->config->max_compaction_lag_ms;
}

/*
 * A pass ends before the first segment for which this is false. Compaction removes a record because
 * a later one has its key, so the later one must be there for good. That holds in a sealed segment
 * below the last stable offset: it is durable, and will be neither truncated nor aborted.
 */
static bool may_clean(const struct segment *segment)
{
    int64_t lag_ms = segment->log->config->min_compaction_lag_ms;

    return segment->sealed && segment->summary.end_offset <= log_stable_offset(segment->log) &&
           (lag_ms == 0 || age_ms(segment->log, segment->summary.last_append_ms) >= lag_ms);
}

bool cleanable_may_merge(const struct topic_config *config, const struct summary *first,
                         const struct summary *next)
{
    bool expires = (config->cleanup_policy & CLEANUP_DELETE) && config->retention_ms >= 0;

    for (int kind = 0; kind < INDEX_KINDS; kind++)
        if (first->index_bytes[kind] + next->index_bytes[kind] > config->segment_index_bytes)
            return false;
    return first->size_bytes > 0 && next->size_bytes > 0 &&
           first->size_bytes + next->size_bytes <= MIN(config->segment_bytes, GIB) &&
           next->end_offset - first->base_offset <= INT32_MAX &&
           (!expires || next->last_append_ms - first->first_append_ms <=
                            config->retention_ms / RETENTION_FRACTION);
}

bool cleanable_needs_rewrite(const struct log *log, size_t number)
{
    const struct summary *summary = &log->segments.items[number]->summary;

    if (!summary_is_cleaned(summary))
        return false;

    /* The active segment is never cleaned, so there is a next. */
    const struct summary *next = &log->segments.items[number + 1]->summary;

    return (summary->delete_horizon_ms <= loop_wall_ms(log->shard_folder->storage->loop) &&
            summary->cleaned_offset <= log->bounds.tombstone_offset) ||
           (summary_is_cleaned(next) && summary->cleaned_offset == summary->end_offset &&
            cleanable_may_merge(log->config, summary, next));
}

struct cleanable cleanable_survey(const struct log *log)
{
    struct segment *const *segments = log->segments.items;
    int64_t clean_bytes = 0, dirty_bytes = 0;
    bool needs_rewrite = false;
    size_t i = 0;

    for (; segments[i]->sealed &&
           segments[i]->summary.cleaned_offset == segments[i]->summary.end_offset;
         i++) {
        clean_bytes += segments[i]->summary.size_bytes;
        needs_rewrite = needs_rewrite || cleanable_needs_rewrite(log, i);
    }

    const struct summary *first_dirty = &segments[i]->summary;
    struct cleanable found = {.clean_offset = first_dirty->cleaned_offset,
                              .end_offset = first_dirty->cleaned_offset};
    int64_t end_offset = found.end_offset;

    for (; may_clean(segments[i]); i++) {
        dirty_bytes += segments[i]->summary.size_bytes;
        end_offset = segments[i]->summary.end_offset;
    }

    double ratio = (double)dirty_bytes / (double)MAX(clean_bytes + dirty_bytes, 1);
    bool overdue = cleanable_is_overdue(log, first_dirty);

    /* A segment is partly clean if the last pass filled its map there. That work always goes on. */
    if (dirty_bytes > 0 && (overdue || summary_is_cleaned(first_dirty) ||
                            ratio * 1e6 > (double)log->config->min_cleanable_dirty_ppm)) {
        found.end_offset = end_offset;
        found.urgency = ratio + (overdue ? OVERDUE_URGENCY : 0);
    }
    found.is_due = needs_rewrite || found.end_offset > found.clean_offset;
    return found;
}
