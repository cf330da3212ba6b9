/* However little room a table has, its rows are exact, and together with the others hold it all. */
#include "millrace/broker/stats_table.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { GROUPS = 200, PARTITIONS = 5, SUM = 0, GREATEST = 1 };

static void check_with_room(int64_t max_rows, unsigned seed)
{
    struct stats_table table = {.max_rows = max_rows, .maximum_values = 1U << GREATEST};
    int64_t values[PARTITIONS][GROUPS], sums[GROUPS] = {0}, greatest[GROUPS] = {0}, total = 0;
    int passes = 0;

    for (int i = 0; i < PARTITIONS * GROUPS; i++) {
        int64_t value = values[i / GROUPS][i % GROUPS] = rand_r(&seed) % 1000;

        sums[i % GROUPS] += value;
        greatest[i % GROUPS] = MAX(greatest[i % GROUPS], value);
        total += value;
    }
    do {
        assert_true(++passes <= 3);
        for (int i = 0; i < PARTITIONS * GROUPS; i++) {
            uint8_t group = (uint8_t)(i % GROUPS);
            int64_t value = values[i / GROUPS][group];

            stats_table_add(&table, (struct stats_item){.group = slice_of(&group, 1),
                                                        .topic = slice_of_text("t"),
                                                        .partition = i / GROUPS,
                                                        .rank = value,
                                                        .values = {value, value}});
            assert_true(HASH_COUNT(table.rows) <= max_rows + 1);
        }
    } while (!stats_table_end_pass(&table));

    int64_t rows_above_others = 0;

    assert_int_equal(table.is_summed, max_rows < (int64_t)PARTITIONS * GROUPS);
    assert_int_equal(table.is_truncated, max_rows < GROUPS);
    for (const struct stats_row *row = table.rows; row != NULL; row = row->hh.next) {
        uint8_t group = row->sum.group.data[0];

        total -= row->sum.values[SUM];
        rows_above_others += row->sum.values[GREATEST] >= table.others.values[GREATEST];
        assert_int_equal(row->sum.values[SUM],
                         table.is_summed ? sums[group] : values[row->sum.partition][group]);
        assert_true(!table.is_summed || row->sum.values[GREATEST] == greatest[group]);
    }
    assert_int_equal(total, table.others.values[SUM]);
    assert_true(rows_above_others >= MIN(max_rows / 2, GROUPS));
    stats_table_free(&table);
}

static void nothing_is_lost_and_the_highest_are_named(void **state)
{
    static const int64_t rooms[] = {2, 25, 199, 200, 999, 1000};

    (void)state;
    for (unsigned seed = 0; seed < 20; seed++)
        for (size_t i = 0; i < COUNT_OF(rooms); i++)
            check_with_room(rooms[i], seed);
}

static void a_sum_of_huge_offsets_does_not_wrap(void **state)
{
    struct stats_table table = {.max_rows = 2, .is_summed = true};

    (void)state;
    for (int32_t i = 0; i < 2; i++)
        stats_table_add(&table, (struct stats_item){.topic = slice_of_text("t"),
                                                    .partition = i,
                                                    .values = {INT64_MAX, INT64_MIN}});
    assert_true(table.rows->sum.values[0] == INT64_MAX && table.rows->sum.values[1] == INT64_MIN);
    stats_table_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_lost_and_the_highest_are_named),
        cmocka_unit_test(a_sum_of_huge_offsets_does_not_wrap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
