/* Keeps the spans of ages.h within a fixed count, on the owning shard. */
#include "ages.h"

#include <math.h>

enum { SPANS_MAX = 32, SPAN_MS = 1000 };

/* Merges the two neighbours whose joint span would be the shortest in proportion to its age. */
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
 * A span that local appends make is at most a second long. A span that is copied from another
 * replica may be much longer. Its batches all come with about the same `last_ms`, which is how the
 * second condition recognises them.
 */
static bool belongs_to(const struct age_span *span, struct age_span batch)
{
    return batch.last_ms - span->first_ms < SPAN_MS ||
           (batch.first_ms < span->last_ms && batch.last_ms - span->last_ms < SPAN_MS);
}

void ages_add(age_vector *ages, struct age_span batch, int64_t now_ms)
{
    while (ages->count > 0 && VECTOR_LAST(ages).first_offset >= batch.first_offset)
        ages->count--; /* those offsets were truncated, and are being written again */
    if (ages->count > 0 && belongs_to(&VECTOR_LAST(ages), batch)) {
        VECTOR_LAST(ages).last_ms = MAX(VECTOR_LAST(ages).last_ms, batch.last_ms);
        return;
    }
    if (ages->count == SPANS_MAX)
        merge_two(ages, now_ms);
    VECTOR_PUSH(ages, batch);
}
