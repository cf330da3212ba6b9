/* The batch header, the builder and the reader. */
#include "batch_fixture.h"

static const struct slice null_slice;

static void assert_field(struct slice actual, struct slice expected)
{
    assert_int_equal(actual.data == NULL, expected.data == NULL);
    assert_true(slice_equal(actual, expected));
}

static void a_batch_is_laid_out_as_kafka_does(void **state)
{
    struct record_header header = {BYTES("h"), null_slice};

    (void)state;
    batch_builder_add(&builder, &(struct new_record){256, BYTES("k"), BYTES("v"), &header, 1});
    add(255, null_slice, BYTES(""));
    batch_builder_finish(&builder, CODEC_NONE, (struct batch_producer){5, 6, 7}, &batch);
    assert_field(packed(&batch),
                 BYTES("\0\0\0\0\0\0\0\0\0\0\0\x44\xff\xff\xff\xff\2" /* offset to magic */
                       "\x93\xbb\xa5\x70\0\0\0\0\0\1"                 /* checksum to last delta */
                       "\0\0\0\0\0\0\1\0\0\0\0\0\0\0\1\0"             /* timestamps */
                       "\0\0\0\0\0\0\0\5\0\6\0\0\0\7\0\0\0\2"         /* producer, count */
                       "\x16\0\0\0\2k\2v\2\2h\1"
                       "\x0c\0\1\2\1\0\0"));
}

static void assigning_keeps_the_checksum(void **state)
{
    (void)state;
    add(1, null_slice, null_slice);
    add(2, null_slice, null_slice);
    finish(CODEC_NONE);
    batch_assign(batch.items, 40, 3);

    struct batch_header header = batch_header_read(batch.items);

    assert_int_equal(batch_last_offset(&header), 41);
    assert_int_equal(header.leader_epoch, 3);
    assert_int_equal(header.size_bytes, batch.count);
    assert_true(batch_checksum_matches(packed(&batch)));
    assert_false(batch_checksum_matches(slice_of(batch.items, 20)));
}

static void nonsense_is_not_plausible(void **state)
{
    const struct batch_header good = {.magic = 2, .size_bytes = BATCH_HEADER_BYTES};
    struct batch_header bad[] = {good, good, good, good, good};

    (void)state;
    bad[0].magic = 1;
    bad[1].size_bytes--;
    bad[2].last_offset_delta = -1;
    bad[3].base_offset = -1;
    bad[4].base_offset = INT64_MAX - 1;
    assert_true(batch_header_is_plausible(&good));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(batch_header_is_plausible(&bad[i]));
}

static void sequences_wrap_to_zero(void **state)
{
    (void)state;
    assert_int_equal(sequence_after(INT32_MAX - 1, 1), INT32_MAX);
    assert_int_equal(sequence_after(INT32_MAX, 1), 0);
    assert_int_equal(batch_last_sequence(&(struct batch_header){.base_sequence = INT32_MAX - 1,
                                                                .last_offset_delta = 4}),
                     2);
    assert_int_equal(
        batch_last_sequence(&(struct batch_header){.base_sequence = -1, .last_offset_delta = 4}),
        -1);
}

static void codecs_have_kafka_names(void **state)
{
    enum batch_codec codec;

    (void)state;
    assert_true(batch_codec_parse(BYTES("lz4"), &codec));
    assert_int_equal(codec, 3);
    assert_false(batch_codec_parse(BYTES("lz"), &codec));
    assert_string_equal(batch_codec_name(CODEC_ZSTD), "zstd");
    assert_string_equal(batch_codec_name(CODEC_COUNT), "unknown");
}

enum { NOISE_BYTES = MIB, MOST_HEADERS = 3 };

/* Sizes on both sides of each varint length, and now and then past a decompression step. */
static struct slice random_field(unsigned short *seed, const uint8_t *noise, bool nullable)
{
    size_t limit = nrand48(seed) % 400 == 0 ? NOISE_BYTES / 2 : 1U << (nrand48(seed) % 15);

    if (nullable && nrand48(seed) % 5 == 0)
        return null_slice;

    size_t start = (size_t)nrand48(seed) % (NOISE_BYTES / 2);

    return slice_of(noise + start, (size_t)nrand48(seed) % limit);
}

static struct new_record random_record(unsigned short *seed, const uint8_t *noise,
                                       struct record_header *headers)
{
    struct new_record record = {.headers = headers};

    record.timestamp = (int64_t)nrand48(seed) << 30;
    record.timestamp >>= nrand48(seed) % 62;
    record.key = random_field(seed, noise, true);
    record.value = random_field(seed, noise, true);
    record.header_count = (size_t)nrand48(seed) % (MOST_HEADERS + 1);
    for (size_t i = 0; i < record.header_count; i++) {
        headers[i].key = random_field(seed, noise, false);
        headers[i].value = random_field(seed, noise, true);
    }
    return record;
}

static void assert_record(struct record actual, struct new_record expected)
{
    struct record_header header;

    assert_int_equal(actual.timestamp, expected.timestamp);
    assert_field(actual.key, expected.key);
    assert_field(actual.value, expected.value);
    assert_int_equal(actual.header_count, expected.header_count);
    for (size_t i = 0; i < expected.header_count; i++) {
        assert_true(record_take_header(&actual.headers, &header));
        assert_field(header.key, expected.headers[i].key);
        assert_field(header.value, expected.headers[i].value);
    }
    assert_false(record_take_header(&actual.headers, &header));
}

static void check_round_trip(enum batch_codec codec, unsigned short round, const uint8_t *noise)
{
    unsigned short writing[3] = {1, 2, round}, reading[3] = {1, 2, round};
    struct record_header headers[MOST_HEADERS];
    int count = 1 + round * round * 4;

    for (int i = 0; i < count; i++) {
        struct new_record record = random_record(writing, noise, headers);

        batch_builder_add(&builder, &record);
    }
    finish(codec);
    assert_valid();
    batch_assign(batch.items, 100, 0);

    struct record_reader reader;
    struct record record;

    record_reader_open(&reader, decompressor, packed(&batch), GIB);
    for (int i = 0; i < count; i++) {
        assert_true(record_reader_next(&reader, &record));
        assert_int_equal(record.offset, 100 + i);
        assert_record(record, random_record(reading, noise, headers));
    }
    assert_false(record_reader_next(&reader, &record));
    record_reader_close(&reader);
    assert_null(reader.problem);
}

static void random_records_come_back_in_every_codec(void **state)
{
    unsigned short seed[3] = {1, 2, 3};
    uint8_t *noise = memory_allocate(NOISE_BYTES);

    (void)state;
    /* Half of it compresses, so that each codec writes both kinds of block. */
    for (size_t i = 0; i < NOISE_BYTES; i++)
        noise[i] = (uint8_t)(nrand48(seed) % (i < NOISE_BYTES / 4 ? 256 : 3));
    for (enum batch_codec codec = CODEC_NONE; codec < CODEC_COUNT; codec++)
        for (unsigned short round = 0; round < 12; round++)
            check_round_trip(codec, round, noise);
    free(noise);
}

static void assert_found(int64_t timestamp, int64_t wanted_offset, int64_t wanted_timestamp)
{
    struct time_search search = {0, timestamp};

    assert_true(batch_find_time(decompressor, packed(&batch), &search) && search.found);
    assert_int_equal(search.found_offset, wanted_offset);
    assert_int_equal(search.max_timestamp, wanted_timestamp);
}

static void build_unordered(enum batch_codec codec)
{
    add(20, null_slice, BYTES("a"));
    add(10, null_slice, BYTES("b"));
    add(40, null_slice, BYTES("c"));
    add(30, null_slice, BYTES("d"));
    finish(codec);
}

static void a_time_finds_the_first_record_at_or_after_it(void **state)
{
    (void)state;
    for (enum batch_codec codec = CODEC_NONE; codec < CODEC_COUNT; codec++) {
        struct time_search past_the_largest = {103, 31};

        build_unordered(codec);
        batch_assign(batch.items, 100, 0);
        assert_found(10, 100, 20);
        assert_found(21, 102, 40);
        assert_found(40, 102, 40);
        assert_true(batch_find_time(decompressor, packed(&batch), &past_the_largest));
        assert_false(past_the_largest.found);
        assert_int_equal(past_the_largest.max_timestamp, 30);
        for (size_t size = 0; size < batch.count; size++)
            assert_false(batch_find_time(decompressor, slice_of(batch.items, size),
                                         &(struct time_search){0}));
    }
}

static void log_append_time_overrides_the_records(void **state)
{
    (void)state;
    build_unordered(CODEC_LZ4);
    rules.log_append_time = true;
    assert_valid();
    assert_found(41, 0, NOW_MS);
}

static void restamping_moves_every_timestamp(void **state)
{
    (void)state;
    build_unordered(CODEC_ZSTD);
    batch_restamp(batch.items, (struct batch_producer){9, 1, 77}, 520);

    struct batch_header header = batch_header_read(batch.items);

    assert_int_equal(header.producer_id, 9);
    assert_int_equal(header.producer_epoch, 1);
    assert_int_equal(batch_last_sequence(&header), 80);
    assert_int_equal(header.max_timestamp, 540);
    assert_valid();
    assert_found(521, 2, 540);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BATCH_TEST(a_batch_is_laid_out_as_kafka_does),
        BATCH_TEST(assigning_keeps_the_checksum),
        BATCH_TEST(nonsense_is_not_plausible),
        BATCH_TEST(sequences_wrap_to_zero),
        BATCH_TEST(codecs_have_kafka_names),
        BATCH_TEST(random_records_come_back_in_every_codec),
        BATCH_TEST(a_time_finds_the_first_record_at_or_after_it),
        BATCH_TEST(log_append_time_overrides_the_records),
        BATCH_TEST(restamping_moves_every_timestamp),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
