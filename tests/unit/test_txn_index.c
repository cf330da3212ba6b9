/* A log's transactions, against a model that keeps every batch and works each answer out anew. */
#include "storage/txn_index.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEEDS = 200, STEPS = 300, PRODUCER_COUNT = 4 };
enum kind { RECORD, COMMIT, ABORT };

static struct {
    struct {
        int64_t producer_id;
        enum kind kind;
    } batches[STEPS];
    int64_t end;
    int64_t high_watermark;
    struct producer_pool pool;
    struct producers producers;
    struct txn_index txn_index;
    unsigned random;
} model;

static int64_t roll(int64_t count)
{
    return rand_r(&model.random) % count;
}

/* The offset of the marker that ends a record's transaction, or the log's end. */
static int64_t marker_of(int64_t offset)
{
    int64_t marker = offset;

    while (marker < model.end &&
           (model.batches[marker].kind == RECORD ||
            model.batches[marker].producer_id != model.batches[offset].producer_id))
        marker++;
    return marker;
}

static bool is_aborted(int64_t offset)
{
    return marker_of(offset) < model.end && model.batches[marker_of(offset)].kind == ABORT;
}

static void append(void)
{
    int64_t id = roll(PRODUCER_COUNT);
    enum kind kind = roll(2) ? RECORD : COMMIT + roll(2);
    byte_vector bytes = {0};

    marker_build(&(struct marker){{id, 0, (int32_t)model.end}, kind == COMMIT}, 0, &bytes);

    struct batch_header batch = batch_header_read(bytes.items);

    batch.base_offset = model.end;
    batch.attributes &= kind == RECORD ? ~BATCH_CONTROL : ~0;
    txn_index_add(&model.txn_index, &model.producers, &batch, bytes.items, 0);
    model.batches[model.end].producer_id = id;
    model.batches[model.end++].kind = kind;
    VECTOR_FREE(&bytes);
}

static void restart(void)
{
    byte_vector bytes = {0};

    txn_index_pack(&model.txn_index, &bytes);
    txn_index_free(&model.txn_index);

    struct unpacker in = {packed(&bytes)};

    txn_index_unpack(&model.txn_index, &in);
    assert_true(!in.failed && in.rest.size == 0);
    VECTOR_FREE(&bytes);
}

static void check_stable_offset(void)
{
    int64_t stable = 0;

    while (stable < model.high_watermark && marker_of(stable) < model.high_watermark)
        stable++;
    assert_int_equal(txn_index_stable_offset(&model.txn_index, model.high_watermark), stable);
}

static void check_aborted(int64_t offset)
{
    struct batch_header batch = {offset, .attributes = BATCH_TRANSACTIONAL,
                                 .producer_id = model.batches[offset].producer_id};
    ended_vector copy = txn_index_copy_aborted(&model.txn_index);
    aborted_vector listed = {0};
    bool is_listed = false;

    txn_index_list_aborted(&model.txn_index, offset, offset + 1, &listed);
    VECTOR_EACH(each, &listed)
        is_listed = is_listed || each->producer_id == batch.producer_id;
    assert_int_equal(is_listed, is_aborted(offset));
    assert_int_equal(aborted_copy_has(&copy, &batch), is_aborted(offset));
    VECTOR_FREE(&listed);
    VECTOR_FREE(&copy);
}

static void take_step(void)
{
    int64_t choice = roll(20),
            above = model.high_watermark + roll(model.end - model.high_watermark + 1);

    if (choice < 15)
        append();
    else if (choice < 18)
        txn_index_mark_replicated(&model.txn_index, model.high_watermark = above);
    else if (choice < 19)
        txn_index_truncate(&model.txn_index, &model.producers, model.end = above);
    else
        restart();
}

static void it_agrees_with_the_model_through_truncations_and_restarts(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        model = (typeof(model)){.producers.pool = &model.pool, .random = seed};
        producer_pool_init(&model.pool, PRODUCER_COUNT, seed);
        for (int step = 0; step < STEPS; step++) {
            take_step();
            check_stable_offset();

            int64_t offset = roll(model.end + 1);

            if (offset < model.end && model.batches[offset].kind == RECORD)
                check_aborted(offset);
        }
        txn_index_free(&model.txn_index);
        producers_clear(&model.producers);
    }
}

static void serials_wrap(void **state)
{
    (void)state;
    assert_true(serial_is_over(5, 5) && serial_is_over(INT32_MAX, 0));
    assert_false(serial_is_over(6, 5) || serial_is_over(0, INT32_MAX) || serial_is_over(0, -1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_the_model_through_truncations_and_restarts),
        cmocka_unit_test(serials_wrap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
