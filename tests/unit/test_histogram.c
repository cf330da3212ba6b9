/* Tests the accuracy of the load generator's histogram. */
#include "millrace/base/memory.h"
#include "millrace/load/histogram.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static int compare_values(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void is_exact_for_small_values(void **state)
{
    static struct histogram histogram;

    (void)state;
    assert_int_equal(histogram_percentile(&histogram, 990), 0);
    for (int value = 1; value <= 200; value++)
        histogram_add(&histogram, value);
    assert_int_equal(histogram_percentile(&histogram, 500), 100);
    assert_int_equal(histogram_percentile(&histogram, 990), 198);
    assert_int_equal(histogram_percentile(&histogram, 999), 200);
}

static void takes_the_extremes(void **state)
{
    static struct histogram histogram;

    (void)state;
    histogram_add(&histogram, -5);
    histogram_add(&histogram, INT64_MAX);
    assert_int_equal(histogram_percentile(&histogram, 500), 0);
    assert_int_equal(histogram_percentile(&histogram, 1000), INT64_MAX);
}

static void merged_halves_are_within_one_percent_of_a_sort(void **state)
{
    enum { COUNT = 10000 };
    static struct histogram halves[2];
    static int64_t values[COUNT];
    unsigned short seed[3] = {1, 2, 3};

    (void)state;
    for (int i = 0; i < COUNT; i++) {
        int64_t bits = nrand48(seed) << 20;

        values[i] = bits >> nrand48(seed) % 50;
        histogram_add(&halves[i % 2], values[i]);
    }
    histogram_merge(&halves[0], &halves[1]);
    qsort(values, COUNT, sizeof(*values), compare_values);
    for (int per_mille = 1; per_mille <= 1000; per_mille++) {
        int64_t exact = values[per_mille * COUNT / 1000 - 1];

        assert_in_range(histogram_percentile(&halves[0], per_mille), exact, exact + exact / 100);
    }
    assert_int_equal(halves[0].maximum, values[COUNT - 1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(is_exact_for_small_values),
        cmocka_unit_test(takes_the_extremes),
        cmocka_unit_test(merged_halves_are_within_one_percent_of_a_sort),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
