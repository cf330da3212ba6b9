/* Converts between a log's append times and the ages in a fetch's reply. */
#include "millrace/broker/replica_ages.h"

/* Younger records are sent without their age, so that following the tail costs nothing more. */
enum { NEW_RECORD_MS = 2000 };

static int64_t now_ms(const struct partition *partition)
{
    return loop_wall_ms(partition->shard->loop);
}

static struct fetch_response_age_span to_ages(struct append_span span, int64_t sent_ms)
{
    return (struct fetch_response_age_span){.base_offset = span.base_offset,
                                            .end_offset = span.end_offset,
                                            .first_age_ms = sent_ms - span.first_ms,
                                            .last_age_ms = sent_ms - span.last_ms};
}

bool replica_ages_answer(struct replica_ages *ages, const struct partition *partition,
                         const struct fetch_request_partition *in,
                         struct fetch_response_partition *out)
{
    struct append_span segment;

    if (in->undated_offset < 0 || !log_segment_span(partition->log, in->undated_offset, &segment))
        return false;
    ages->undated_segment = to_ages(segment, now_ms(partition));
    out->undated_segment = &ages->undated_segment;
    return true;
}

void replica_ages_describe(struct replica_ages *ages, const struct partition *partition,
                           int64_t offset, struct fetch_response_partition *out)
{
    struct append_span span, segment;

    if (!log_records_span(partition->log, offset, &span) ||
        now_ms(partition) - span.first_ms < NEW_RECORD_MS ||
        !log_segment_span(partition->log, offset, &segment))
        return;

    /* One read for a follower stays within a segment, so the spans to its end are enough. */
    ages->records_spans.count = 0;
    do
        VECTOR_PUSH(&ages->records_spans, to_ages(span, now_ms(partition)));
    while (span.end_offset < segment.end_offset &&
           log_records_span(partition->log, span.end_offset, &span));
    ages->records_segment = to_ages(segment, now_ms(partition));
    out->records_segment = &ages->records_segment;
    out->records_spans.items = ages->records_spans.items;
    out->records_spans.count = ages->records_spans.count;
}

void replica_ages_free(struct replica_ages *ages)
{
    VECTOR_FREE(&ages->records_spans);
}

/* The ages are clamped, because one is negative if the leader's clock has been set back. */
struct append_span replica_ages_to_span(const struct fetch_response_age_span *span,
                                        int64_t received_ms)
{
    int64_t last_ms = received_ms - clamp(span->last_age_ms, 0, received_ms);

    return (struct append_span){
        .base_offset = MAX(span->base_offset, 0),
        .end_offset = MAX(span->end_offset, 0),
        .first_ms = MIN(received_ms - clamp(span->first_age_ms, 0, received_ms), last_ms),
        .last_ms = last_ms,
    };
}

bool replica_ages_find(const struct fetch_response_partition *in, int64_t offset,
                       int64_t received_ms, struct original_spans *original)
{
    const struct fetch_response_age_span *spans = in->records_spans.items;
    size_t found = FIRST_WHERE(i, in->records_spans.count, spans[i].end_offset > offset);

    if (in->records_segment == NULL || found == in->records_spans.count)
        return false;
    *original = (struct original_spans){
        .segment = replica_ages_to_span(in->records_segment, received_ms),
        .records = replica_ages_to_span(&spans[found], received_ms),
    };
    return true;
}
