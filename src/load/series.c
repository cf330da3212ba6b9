/* Merging keeps the totals exact, and errs upwards on percentiles. */
#include "millrace/load/series.h"

static struct series_sample merge(struct series_sample earlier, struct series_sample later)
{
    return (struct series_sample){.end_ns = later.end_ns,
                                  .records = earlier.records + later.records,
                                  .batch_bytes = earlier.batch_bytes + later.batch_bytes,
                                  .p50_ns = MAX(earlier.p50_ns, later.p50_ns),
                                  .p99_ns = MAX(earlier.p99_ns, later.p99_ns),
                                  .max_ns = MAX(earlier.max_ns, later.max_ns)};
}

void series_add(struct series *series, struct series_sample sample)
{
    struct series_sample *samples = series->samples;

    if (series->added_count++ % (INT64_C(1) << series->halvings) != 0) {
        samples[series->count - 1] = merge(samples[series->count - 1], sample);
        return;
    }
    if (series->count == SERIES_MAX_SAMPLES) {
        series->count /= 2;
        series->halvings++;
        for (size_t i = 0; i < series->count; i++)
            samples[i] = merge(samples[2 * i], samples[2 * i + 1]);
    }
    samples[series->count++] = sample;
}

void series_finish(struct series *series)
{
    if (series->count < 2)
        return;

    struct series_sample *last = &series->samples[series->count - 1], *before = last - 1;
    int64_t before_ns = before->end_ns - series_start_ns(series, series->count - 2);

    if (last->end_ns - before->end_ns < before_ns / 2) {
        *before = merge(*before, *last);
        series->count--;
    }
}
