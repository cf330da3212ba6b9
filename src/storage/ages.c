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

/*
 * A span is a second long when it is made by appends. One that is copied from another replica may
 * be much longer, and then each of its batches comes with about the same latest time.
 */
static bool belongs_to(const struct age_span *span, struct age_span batch)
{
    return batch.last_ms - span->first_ms < SPAN_MS ||
           (batch.first_ms < span->last_ms && batch.last_ms - span->last_ms < SPAN_MS);
}

void ages_add(age_vector *ages, struct age_span batch, int64_t now_ms)
{
    while (ages->count > 0 && VECTOR_LAST(ages).first_offset >= batch.first_offset)
        ages->count--; /* it was truncated */
    if (ages->count > 0 && belongs_to(&VECTOR_LAST(ages), batch)) {
        VECTOR_LAST(ages).last_ms = MAX(VECTOR_LAST(ages).last_ms, batch.last_ms);
        return;
    }
    if (ages->count == SPANS_MAX)
        merge_two(ages, now_ms);
    VECTOR_PUSH(ages, batch);
}
