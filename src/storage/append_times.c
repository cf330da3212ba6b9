/*
 * Says when a log's records were appended, from its segments' summaries and its spans (ages.h), and
 * corrects the times that recovery had to guess. It runs on the owning shard.
 */
#include "internal.h"
#include "write_path.h"

static struct append_span span_of(const struct summary *summary)
{
    return (struct append_span){.base_offset = summary->base_offset,
                                .end_offset = summary->end_offset,
                                .first_ms = summary->first_append_ms,
                                .last_ms = summary->last_append_ms};
}

int64_t append_span_estimate(struct append_span span, int64_t offset)
{
    double share = (double)MAX(offset - span.base_offset, 0) /
                   (double)MAX(span.end_offset - 1 - span.base_offset, 1);

    return span.first_ms + (int64_t)(MIN(share, 1.0) * (double)(span.last_ms - span.first_ms));
}

bool log_segment_span(const struct log *log, int64_t offset, struct append_span *span)
{
    const struct segment *segment = log_find_segment(log, offset);

    if (segment != NULL)
        *span = span_of(&segment->summary);
    return segment != NULL;
}

bool log_records_span(const struct log *log, int64_t offset, struct append_span *span)
{
    struct append_span segment;

    if (!log_segment_span(log, offset, &segment))
        return false;
    offset = MAX(offset, segment.base_offset);
    *span = segment;

    const age_vector *ages = &log->ages;
    size_t next = FIRST_WHERE(i, ages->count, ages->items[i].first_offset > offset);

    if (next < ages->count)
        span->end_offset = MIN(segment.end_offset, ages->items[next].first_offset);
    if (next > 0) {
        const struct age_span *found = &ages->items[next - 1];

        span->base_offset = MAX(segment.base_offset, found->first_offset);
        span->first_ms = clamp(found->first_ms, segment.first_ms, segment.last_ms);
        span->last_ms = clamp(found->last_ms, span->first_ms, segment.last_ms);
    }
    return true;
}

int64_t log_append_ms_at(const struct log *log, int64_t offset)
{
    struct append_span span;

    return log_records_span(log, offset, &span) ? append_span_estimate(span, offset) : -1;
}

static struct segment *first_undated(const struct log *log)
{
    return log->undated_offset >= 0 ? log_find_segment(log, log->undated_offset) : NULL;
}

int64_t log_undated_offset(const struct log *log)
{
    const struct segment *segment = first_undated(log);

    /* Retention goes by a segment's last record, so that is the one to ask about. */
    return segment != NULL ? segment->summary.end_offset - 1 : -1;
}

void log_correct_append_times(struct log *log, struct append_span original_segment)
{
    struct segment *segment = first_undated(log);

    log_check_owner(log);
    /* The answer says nothing of records that have come since the question. */
    if (segment == NULL || segment->summary.end_offset > original_segment.end_offset)
        return;

    struct summary *summary = &segment->summary;
    int64_t first_ms = summary->base_offset >= log->undated_offset
                           ? append_span_estimate(original_segment, summary->base_offset)
                           : original_segment.last_ms;

    /* Both replicas know a time after which nothing was appended, so the earlier one holds. */
    summary->last_append_ms = MIN(summary->last_append_ms, original_segment.last_ms);
    summary->first_append_ms = MIN(summary->first_append_ms, first_ms);
    log->undated_offset = summary->end_offset;
    if (first_undated(log) == NULL)
        log->undated_offset = -1;
    checkpoint_note_change(log->shard_folder);
}
