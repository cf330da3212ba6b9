/* Tests that a series stays bounded, and keeps its totals and its spikes, over a long run. */
#include "millrace/load/series.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void a_long_run_keeps_even_samples_and_exact_totals(void **state)
{
    enum { ADDED = 10 * SERIES_MAX_SAMPLES + 3, SPIKE = 777, MERGED = 16 };
    struct series series = {0};
    int64_t records = 0;

    (void)state;
    for (int64_t i = 0; i < ADDED; i++)
        series_add(&series, (struct series_sample){
                                .end_ns = i + 1, .records = 2, .p99_ns = i == SPIKE ? 9 : 1});
    series_finish(&series);
    assert_int_equal(series.count, ADDED / MERGED);
    for (size_t i = 0; i < series.count; i++) {
        assert_int_equal(series_start_ns(&series, i), i * MERGED);
        assert_int_equal(series.samples[i].p99_ns, i == SPIKE / MERGED ? 9 : 1);
        records += series.samples[i].records;
    }
    assert_int_equal(series.samples[series.count - 1].end_ns, ADDED);
    assert_int_equal(records, 2 * ADDED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_run_keeps_even_samples_and_exact_totals)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
