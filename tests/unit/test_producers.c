/* Tests the state of idempotent producers: its limit, its expiry and its packed form. */
#include "storage/producers.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { LOGS = 3, LIMIT = 4000 };

static struct batch_header batch_of(int64_t id, int32_t sequence)
{
    return (struct batch_header){
        .base_offset = id + 1, .producer_id = id, .base_sequence = sequence};
}

static bool is_remembered(const struct producers *producers, int64_t id)
{
    struct batch_header retry = batch_of(id, 0);
    struct append append = producers_check(producers, &retry);

    return append.status == APPEND_DUPLICATE && append.base_offset == id + 1;
}

static void add(struct producers *producers, int64_t id, int64_t now_ms)
{
    struct batch_header batch = batch_of(id, 0);

    producers_add(producers, &batch, now_ms);
}

static void expire(struct producer_pool *pool, int64_t before_ms)
{
    producer_pool_begin_expiry(pool, before_ms);
    assert_false(producer_pool_expire(pool, INT64_MAX));
}

static void at_the_limit_only_the_oldest_are_forgotten(void **state)
{
    struct producer_pool pool;
    struct producers logs[LOGS] = {{&pool}, {&pool}, {&pool}};

    (void)state;
    producer_pool_init(&pool, LIMIT, 1);
    for (int64_t id = 0; id < 10 * (int64_t)LIMIT; id++) {
        add(&logs[id % LOGS], id, id / 7);
        assert_true(pool.count <= LIMIT);
    }
    for (int64_t age = 1; age <= 2 * (int64_t)LIMIT; age++) {
        int64_t id = 10 * (int64_t)LIMIT - age;

        if (age <= LIMIT * 3 / 4 || age > LIMIT + 7)
            assert_int_equal(is_remembered(&logs[id % LOGS], id), age <= LIMIT);
    }
    expire(&pool, INT64_MAX);
    assert_int_equal(pool.count, 0);
}

static void a_large_pool_forgets_a_few_at_a_time(void **state)
{
    enum { LARGE_LIMIT = 40000, TOTAL = 4 * LARGE_LIMIT };
    static struct producers logs[LARGE_LIMIT];
    static const int64_t log_counts[] = {1, 300, LARGE_LIMIT};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(log_counts); i++) {
        struct producer_pool pool;
        int64_t remembered = 0;

        producer_pool_init(&pool, LARGE_LIMIT, 1);
        for (int64_t log = 0; log < log_counts[i]; log++)
            logs[log] = (struct producers){.pool = &pool};
        for (int64_t id = 0; id < TOTAL; id++) {
            int64_t before = pool.count;

            add(&logs[id % log_counts[i]], id, id / 7);
            assert_in_range(pool.count, MAX(before - 128, 0), LARGE_LIMIT);
        }
        for (int64_t id = 0; id < TOTAL; id++) {
            bool is_kept = is_remembered(&logs[id % log_counts[i]], id);

            assert_true(is_kept || id < TOTAL - LARGE_LIMIT * 3 / 4);
            remembered += is_kept;
        }
        assert_int_equal(remembered, pool.count);
        expire(&pool, INT64_MAX);
        assert_int_equal(pool.count, 0);
    }
}

static void an_expiry_goes_on_past_a_log_that_was_removed_meanwhile(void **state)
{
    struct producer_pool pool;
    struct producers logs[LOGS] = {{&pool}, {&pool}, {&pool}};

    (void)state;
    producer_pool_init(&pool, LIMIT, 1);
    for (int64_t id = 0; id < 300; id++)
        add(&logs[id % LOGS], id, id);
    producer_pool_begin_expiry(&pool, 150);
    assert_true(producer_pool_expire(&pool, 10));
    assert_in_range(pool.count, 290, 299);
    producers_clear(pool.expiry.table);
    while (producer_pool_expire(&pool, 10))
        continue;
    assert_int_equal(pool.count, 100);
    expire(&pool, INT64_MAX);
}

static void producers_of_one_age_are_not_all_forgotten_at_once(void **state)
{
    struct producer_pool pool;
    struct producers log = {&pool};

    (void)state;
    producer_pool_init(&pool, 80, 1);
    for (int64_t id = 0; id <= 80; id++)
        add(&log, id, 5);
    assert_int_equal(pool.count, 71);
    assert_true(is_remembered(&log, 80));
    producers_clear(&log);
}

static void a_packed_table_answers_as_the_original(void **state)
{
    struct producer_pool pool;
    struct producers log = {&pool}, copy = {&pool};
    struct batch_header gap = batch_of(9, 2);
    byte_vector bytes = {0};

    (void)state;
    producer_pool_init(&pool, LIMIT, 1);
    for (int64_t id = 0; id < 50; id++)
        add(&log, id, id);
    producers_pack(&log, &bytes);
    producers_unpack(&copy, &(struct unpacker){packed(&bytes)});
    producers_clear(&log);
    expire(&pool, 9);
    for (int64_t id = 0; id < 60; id++)
        assert_int_equal(is_remembered(&copy, id), id >= 9 && id < 50);
    assert_int_equal(producers_check(&copy, &gap).status, APPEND_OUT_OF_SEQUENCE);
    producers_clear(&copy);
    VECTOR_FREE(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(at_the_limit_only_the_oldest_are_forgotten),
        cmocka_unit_test(a_large_pool_forgets_a_few_at_a_time),
        cmocka_unit_test(an_expiry_goes_on_past_a_log_that_was_removed_meanwhile),
        cmocka_unit_test(producers_of_one_age_are_not_all_forgotten_at_once),
        cmocka_unit_test(a_packed_table_answers_as_the_original),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
