#include "ages.h"

#include <math.h>

enum { SPANS_MAX = 32, SPAN_MS = 1000 };

/* The two neighbours that would make the shortest span for their age. */
static void merge_two(age_vector *ages, int64_t now_ms)
{
    struct age_span *best = ages->items;
    double least = INFINITY;

    for (struct age_span *span = ages->items; span < &VECTOR_LAST(ages); span++) {
        double error =
            (double)(span[1].last_ms - span->first_ms) / (double)MAX(now_ms - span[1].last_ms, 1);

        if (error < least) {
            least = error;
            best = span;
        }
    }
    best->last_ms = best[1].last_ms;
    memmove(best + 1, best + 2, (&VECTOR_LAST(ages) - best - 1) * sizeof(*best));
    ages->count--;
}

void ages_add(age_vector *ages, int64_t base_offset, int64_t now_ms)
{
    while (ages->count > 0 && VECTOR_LAST(ages).first_offset >= base_offset)
        ages->count--; /* it was truncated */
    if (ages->count > 0 && now_ms - VECTOR_LAST(ages).first_ms < SPAN_MS) {
        VECTOR_LAST(ages).last_ms = MAX(VECTOR_LAST(ages).last_ms, now_ms);
        return;
    }
    if (ages->count == SPANS_MAX)
        merge_two(ages, now_ms);
    VECTOR_PUSH(ages, (struct age_span){base_offset, now_ms, now_ms});
}

int64_t age_span_find(struct age_span span, int64_t end_offset, int64_t offset)
{
    double share =
        (double)(offset - span.first_offset) / (double)MAX(end_offset - 1 - span.first_offset, 1);

    return span.first_ms + (int64_t)(MIN(share, 1.0) * (double)(span.last_ms - span.first_ms));
}

int64_t ages_find(const age_vector *ages, int64_t end_offset, int64_t offset)
{
    size_t next = FIRST_WHERE(i, ages->count, ages->items[i].first_offset > offset);

    return age_span_find(ages->items[next - 1],
                         next < ages->count ? ages->items[next].first_offset : end_offset, offset);
}
