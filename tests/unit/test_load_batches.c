/* Tests that the load generator's batches are valid, and that it notices a changed one. */
#include "millrace/load/batches.h"
#include "millrace/record/validate.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { NOW_MS = 1000000 };

static byte_vector stamp(const struct prepared_batches *batches, struct batch_producer producer)
{
    struct stamped_batch stamped;
    byte_vector bytes = {0};

    batches_stamp(batches, producer, NOW_MS, &stamped);
    pack_bytes(&bytes, slice_of(stamped.whole->data, stamped.whole->capacity));
    memcpy(bytes.items, stamped.header, BATCH_HEADER_BYTES);
    return bytes;
}

static void stamped_batches_are_valid(void **state)
{
    struct batch_rules rules = {.max_batch_bytes = MIB,
                                .max_decompressed_bytes = MIB,
                                .now_ms = NOW_MS,
                                .zstd_allowed = true};
    struct decompressor *decompressor = decompressor_create();

    (void)state;
    for (enum batch_codec codec = 0; codec < CODEC_COUNT; codec++) {
        struct prepared_batches batches = batches_build(&(struct load_plan){
            .record_bytes = 300, .batch_bytes = 5000, .codec = codec, .payload = LOAD_LOG_LINES});

        for (int32_t i = 0; i < 100; i++) {
            byte_vector bytes = stamp(&batches, (struct batch_producer){i * GIB, 1, i * 9973});

            assert_true(batch_checksum_matches(packed(&bytes)));
            assert_null(batch_validate(decompressor, bytes.items, bytes.count, &rules).reason);
            assert_int_equal(batch_header_read(bytes.items).base_sequence, i * 9973);
            assert_true(batches_recognise(&batches, packed(&bytes)));
            VECTOR_FREE(&bytes);
        }
        batches_free(&batches);
    }
    decompressor_destroy(decompressor);
}

static int32_t records_per_batch(int64_t batch_bytes, int64_t records)
{
    struct prepared_batches batches = batches_build(
        &(struct load_plan){.record_bytes = 10, .batch_bytes = batch_bytes, .records = records});

    batches_free(&batches);
    return batches.records_per_batch;
}

static void a_batch_is_as_full_as_its_limits_allow(void **state)
{
    enum { ENCODED_RECORD_BYTES = 17, THREE = BATCH_HEADER_BYTES + 3 * ENCODED_RECORD_BYTES };

    (void)state;
    assert_int_equal(records_per_batch(THREE, 0), 3);
    assert_int_equal(records_per_batch(THREE - 1, 0), 2);
    assert_int_equal(records_per_batch(0, 0), 1);
    assert_int_equal(records_per_batch(MIB, 5), 5);
}

static void any_change_to_the_records_is_noticed(void **state)
{
    struct prepared_batches batches =
        batches_build(&(struct load_plan){.record_bytes = 50, .batch_bytes = 300});
    byte_vector bytes = stamp(&batches, (struct batch_producer){7});

    (void)state;
    for (size_t i = BATCH_AT_RECORD_COUNT; i < bytes.count; i++) {
        bytes.items[i] ^= 1;
        assert_false(batches_recognise(&batches, packed(&bytes)));
        bytes.items[i] ^= 1;
    }
    assert_false(batches_recognise(&batches, slice_of(bytes.items, bytes.count - 1)));
    VECTOR_FREE(&bytes);
    batches_free(&batches);
}

static bool recognises_in_zstd(enum load_payload payload)
{
    struct load_plan plan = {.record_bytes = 50, .batch_bytes = 300, .payload = LOAD_RANDOM_BYTES};
    struct prepared_batches sent = batches_build(&plan);

    plan.codec = CODEC_ZSTD;
    plan.payload = payload;

    struct prepared_batches stored = batches_build(&plan);
    byte_vector bytes = stamp(&stored, (struct batch_producer){7});
    bool is_recognised = batches_recognise(&sent, packed(&bytes));

    VECTOR_FREE(&bytes);
    batches_free(&stored);
    batches_free(&sent);
    return is_recognised;
}

static void a_recompressed_batch_is_known_by_its_records(void **state)
{
    (void)state;
    assert_true(recognises_in_zstd(LOAD_RANDOM_BYTES));
    assert_false(recognises_in_zstd(LOAD_LOG_LINES));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stamped_batches_are_valid),
        cmocka_unit_test(a_recompressed_batch_is_known_by_its_records),
        cmocka_unit_test(a_batch_is_as_full_as_its_limits_allow),
        cmocka_unit_test(any_change_to_the_records_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
