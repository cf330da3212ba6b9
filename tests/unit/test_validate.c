/* Each rule that a producer's batch must meet. */
#include "batch_fixture.h"

static void build(void)
{
    add(NOW_MS, BYTES("key"), BYTES("first"));
    add(NOW_MS + 10, BYTES("key"), BYTES("second"));
    add(NOW_MS - 10, BYTES("key"), BYTES("third"));
    finish(CODEC_NONE);
}

static void set_attributes(int16_t attributes)
{
    store_i16(batch.items + BATCH_AT_ATTRIBUTES, attributes);
    reseal();
}

static void a_correct_batch_is_left_as_it_came(void **state)
{
    (void)state;
    build();
    batch_assign(batch.items, 0, 12345); /* whatever leader epoch a client sends is overwritten */

    uint32_t checksum = batch_header_read(batch.items).checksum;

    assert_valid();
    assert_int_equal(batch_header_read(batch.items).checksum, checksum);
    assert_int_equal(validate().decompressed_bytes, 0);
}

static void there_must_be_exactly_one_batch(void **state)
{
    (void)state;
    assert_refused(BATCH_INVALID_RECORD, "no record batch");
    build();

    size_t size = batch.count;

    for (batch.count = BATCH_PREFIX_BYTES; batch.count < size; batch.count++)
        assert_refused(BATCH_INVALID_RECORD, "cut short");
    add(NOW_MS, BYTES("key"), BYTES("fourth"));
    batch_builder_finish(&builder, CODEC_NONE, BATCH_NO_PRODUCER, &batch);
    assert_refused(BATCH_INVALID_RECORD, "exactly one batch");
    batch.count = size + 1;
    assert_refused(BATCH_INVALID_RECORD, "exactly one batch");
}

static void the_length_must_cover_a_header(void **state)
{
    (void)state;
    build();
    store_i32(batch.items + BATCH_AT_LENGTH, -1);
    assert_refused(BATCH_CORRUPT, "impossibly small");
    store_i32(batch.items + BATCH_AT_LENGTH, BATCH_HEADER_BYTES - BATCH_PREFIX_BYTES - 1);
    assert_refused(BATCH_CORRUPT, "shorter than its header");
}

static void only_format_2_is_taken(void **state)
{
    (void)state;
    build();
    batch.items[BATCH_AT_MAGIC] = 3;
    assert_refused(BATCH_CORRUPT, "format is unknown");
    batch.items[BATCH_AT_MAGIC] = 1;
    assert_refused(BATCH_INVALID_RECORD, "format 2");
}

static void the_size_limit_is_inclusive(void **state)
{
    (void)state;
    build();
    rules.max_batch_bytes = (int64_t)batch.count;
    assert_valid();
    rules.max_batch_bytes--;
    assert_refused(BATCH_TOO_LARGE, "max.message.bytes");
}

static void the_checksum_covers_every_later_byte(void **state)
{
    (void)state;
    build();
    for (size_t i = BATCH_AT_CHECKSUM; i < batch.count; i++) {
        batch.items[i] ^= 0x40;
        assert_refused(BATCH_CORRUPT, "checksum");
        batch.items[i] ^= 0x40;
    }
}

static void the_base_offset_must_be_0(void **state)
{
    (void)state;
    build();
    batch_assign(batch.items, 1, 0);
    assert_refused(BATCH_INVALID_RECORD, "base offset");
}

static void the_count_must_match(void **state)
{
    (void)state;
    build();
    set_count(0);
    assert_refused(BATCH_INVALID_RECORD, "no records");
    set_count(2);
    assert_refused(BATCH_INVALID_RECORD, "follow the last record");
    set_count(INT32_MAX);
    assert_refused(BATCH_INVALID_RECORD, "fewer records");
    store_i32(batch.items + BATCH_AT_RECORD_COUNT, 3);
    reseal();
    assert_refused(BATCH_INVALID_RECORD, "offset range");
}

static void attributes_are_checked(void **state)
{
    (void)state;
    build();
    set_attributes(BATCH_CONTROL);
    assert_refused(BATCH_INVALID_RECORD, "control");
    set_attributes(BATCH_TRANSACTIONAL);
    assert_refused(BATCH_INVALID_RECORD, "transactional");
    set_attributes(CODEC_COUNT);
    assert_refused(BATCH_UNSUPPORTED_COMPRESSION, "unknown");
    set_attributes(CODEC_ZSTD);
    rules.zstd_allowed = false;
    assert_refused(BATCH_UNSUPPORTED_COMPRESSION, "Produce 7");
}

static void a_producer_needs_an_epoch_and_a_sequence(void **state)
{
    (void)state;
    build();
    batch_restamp(batch.items, (struct batch_producer){0, 0, -1}, NOW_MS);
    assert_refused(BATCH_INVALID_RECORD, "no sequence");
    batch_restamp(batch.items, (struct batch_producer){0, -1, 0}, NOW_MS);
    assert_refused(BATCH_INVALID_RECORD, "no producer epoch");
    batch_restamp(batch.items, (struct batch_producer){0, 0, INT32_MAX}, NOW_MS);
    assert_valid();
}

static void every_field_of_a_record_is_checked(void **state)
{
    const struct {
        struct slice record;
        const char *words;
    } cases[] = {
        {BYTES("\1"), "impossible size"},
        {BYTES("\x80\x80\x80\x80\x80\0"), "impossible size"},
        {BYTES("\x0e\0\0\0\1\1\0"), "past the batch's end"},
        {BYTES("\0"), "do not add up"},
        {BYTES("\x0a\0\0\0\1\1\0"), "do not add up"},     /* the size is too small */
        {BYTES("\x0e\0\0\0\1\1\0\0"), "do not add up"},   /* a byte to spare */
        {BYTES("\x0c\0\0\0\3\1\0"), "do not add up"},     /* a key of size -2 */
        {BYTES("\x0c\0\0\0\1\4\0"), "do not add up"},     /* a value past the end */
        {BYTES("\x0c\0\0\0\1\1\1"), "do not add up"},     /* -1 headers */
        {BYTES("\x10\0\0\0\1\1\4\0\0"), "do not add up"}, /* one header of two */
        {BYTES("\x10\0\0\0\1\1\2\1\0"), "do not add up"}, /* a header with a null key */
        {BYTES("\x16\0\0\x80\x80\x80\x80\x80\0\1\1\0"), "do not add up"}, /* a 6-byte varint */
        {BYTES("\x0c\0\0\2\1\1\0"), "offset deltas"},
    };

    (void)state;
    build();
    set_count(1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set_payload(CODEC_NONE, cases[i].record);
        assert_refused(BATCH_INVALID_RECORD, cases[i].words);
    }
    /* Varints may be longer than they need be. */
    set_payload(CODEC_NONE, BYTES("\x94\0\0\0\x80\x80\0\1\1\2\0\1"));
    assert_valid();
}

static void keys_can_be_required(void **state)
{
    (void)state;
    rules.keys_required = true;
    add(NOW_MS, BYTES(""), slice_of(NULL, 0));
    finish(CODEC_NONE);
    assert_valid();
    add(NOW_MS, slice_of(NULL, 0), BYTES("value"));
    add(NOW_MS, BYTES("key"), BYTES("value"));
    finish(CODEC_NONE);
    assert_refused(BATCH_INVALID_RECORD, "with a key");
}

static void timestamp_limits_are_inclusive(void **state)
{
    (void)state;
    build();
    rules.timestamp_before_max_ms = rules.timestamp_after_max_ms = 10;
    assert_valid();
    rules.now_ms = NOW_MS + 1;
    assert_refused(BATCH_INVALID_TIMESTAMP, "before.max.ms");
    rules.now_ms = NOW_MS - 1;
    assert_refused(BATCH_INVALID_TIMESTAMP, "after.max.ms");
}

static void extreme_and_missing_timestamps(void **state)
{
    (void)state;
    add(INT64_MIN, BYTES("key"), BYTES("value"));
    add(INT64_MAX, BYTES("key"), BYTES("value"));
    finish(CODEC_NONE);
    assert_valid();
    rules.timestamp_before_max_ms = INT64_MAX - 1;
    assert_refused(BATCH_INVALID_TIMESTAMP, "before.max.ms");

    rules.timestamp_before_max_ms = rules.timestamp_after_max_ms = 0;
    add(BATCH_NO_TIMESTAMP, BYTES("key"), BYTES("value"));
    finish(CODEC_NONE);
    assert_valid();
    assert_int_equal(batch_header_read(batch.items).max_timestamp, BATCH_NO_TIMESTAMP);
}

/* sarama before 1.45.1 sends -1. */
static void the_largest_timestamp_comes_from_the_records(void **state)
{
    (void)state;
    build();
    store_i64(batch.items + BATCH_AT_MAX_TIMESTAMP, -1);
    reseal();
    assert_valid();
    assert_int_equal(batch_header_read(batch.items).max_timestamp, NOW_MS + 10);
    set_attributes(BATCH_LOG_APPEND_TIME);
    assert_valid();
    assert_int_equal(batch_header_read(batch.items).attributes, 0);
}

static void log_append_time_is_stamped_by_the_broker_alone(void **state)
{
    (void)state;
    build();
    rules.log_append_time = true;
    rules.timestamp_before_max_ms = rules.timestamp_after_max_ms = 0;
    assert_valid();
    assert_int_equal(batch_header_read(batch.items).attributes, BATCH_LOG_APPEND_TIME);
    assert_int_equal(batch_header_read(batch.items).max_timestamp, NOW_MS);
    assert_refused(BATCH_INVALID_TIMESTAMP, "only the broker");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BATCH_TEST(a_correct_batch_is_left_as_it_came),
        BATCH_TEST(there_must_be_exactly_one_batch),
        BATCH_TEST(the_length_must_cover_a_header),
        BATCH_TEST(only_format_2_is_taken),
        BATCH_TEST(the_size_limit_is_inclusive),
        BATCH_TEST(the_checksum_covers_every_later_byte),
        BATCH_TEST(the_base_offset_must_be_0),
        BATCH_TEST(the_count_must_match),
        BATCH_TEST(attributes_are_checked),
        BATCH_TEST(a_producer_needs_an_epoch_and_a_sequence),
        BATCH_TEST(every_field_of_a_record_is_checked),
        BATCH_TEST(keys_can_be_required),
        BATCH_TEST(timestamp_limits_are_inclusive),
        BATCH_TEST(extreme_and_missing_timestamps),
        BATCH_TEST(the_largest_timestamp_comes_from_the_records),
        BATCH_TEST(log_append_time_is_stamped_by_the_broker_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
