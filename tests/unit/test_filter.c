/* Tests which records compaction keeps of a batch, and the map from keys to offsets. */
#include "storage/compact/filter.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { BASE = 100, NOW_MS = 5000, RETENTION_MS = 700 };

static const uint8_t secret[OFFSET_MAP_SECRET_BYTES] = {1};
static struct compaction_filter filter;
static byte_vector batch;

static int free_all(void **state)
{
    (void)state;
    filter_free(&filter);
    VECTOR_FREE(&batch);
    return 0;
}

/* A letter is a key with a value, its capital is its tombstone, and a dash has no key. */
static void build(const char *records, enum batch_codec codec)
{
    struct batch_builder builder = {0};

    for (const char *at = records; *at != '\0'; at++) {
        char key = (char)(*at | 0x20);

        batch_builder_add(&builder,
                          &(struct new_record){1000 - (at - records),
                                               slice_of(*at == '-' ? NULL : &key, *at != '-'),
                                               slice_of(*at == key ? at : NULL, *at == key)});
    }
    batch.count = 0;
    batch_builder_finish(&builder, codec, (struct batch_producer){7, 2, 40}, &batch);
    batch_builder_free(&builder);
    batch_assign(batch.items, BASE, 3);
}

static void begin_pass(int64_t clean_offset, int64_t now_ms, int64_t map_bytes)
{
    filter_free(&filter);
    filter = (struct compaction_filter){clean_offset, clean_offset,
                                        -1,           now_ms,
                                        RETENTION_MS, .decompressor = decompressor_create()};
    offset_map_init(&filter.keys, secret, clean_offset, clean_offset + 100, map_bytes);
    assert_null(filter_map_keys(&filter, packed(&batch)));
}

/* Replaces the batch with what is left of it. In `expected`, a dot is a record that went. */
static struct filtered_batch assert_filters_to(const char *expected)
{
    char left[16] = {0};
    struct record_reader reader;
    struct record record;
    struct filtered_batch filtered;

    assert_null(filter_apply(&filter, packed(&batch), &filtered));
    assert_true(batch_checksum_matches(filtered.batch));
    memset(left, '.', batch_header_read(filtered.batch.data).last_offset_delta + 1);
    record_reader_open(&reader, filter.decompressor, filtered.batch, MIB);
    while (record_reader_next(&reader, &record)) {
        assert_int_equal(record.timestamp, 1000 - (record.offset - BASE));
        left[record.offset - BASE] =
            (char)(record.key.data ? record.key.data[0] ^ (record.value.data ? 0 : 0x20) : '-');
    }
    record_reader_close(&reader);
    assert_null(reader.problem);
    assert_string_equal(left, expected);
    if (filtered.batch.data != batch.items) {
        batch.count = 0;
        pack_bytes(&batch, filtered.batch);
    }
    return filtered;
}

static void a_filtered_batch_keeps_its_codec_and_its_producer(void **state)
{
    (void)state;
    for (enum batch_codec codec = CODEC_NONE; codec < CODEC_COUNT; codec++) {
        build("aba-cb-", codec);
        begin_pass(BASE, NOW_MS, MIB);
        assert_filters_to("..a.cb.");

        struct batch_header header = batch_header_read(batch.items);

        assert_int_equal(header.attributes, codec);
        assert_int_equal(header.max_timestamp, 998);
        assert_true(header.producer_id == 7 && header.producer_epoch == 2 &&
                    header.base_sequence == 40 && header.leader_epoch == 3);
    }
}

static void an_untouched_batch_is_not_rebuilt(void **state)
{
    (void)state;
    build("abc", CODEC_ZSTD);
    begin_pass(BASE, NOW_MS, MIB);
    assert_ptr_equal(assert_filters_to("abc").batch.data, batch.items);
}

static void a_tombstone_goes_at_its_horizon(void **state)
{
    (void)state;
    build("aA", CODEC_GZIP);
    begin_pass(BASE, NOW_MS, MIB);
    assert_int_equal(assert_filters_to(".A").delete_horizon_ms, NOW_MS + RETENTION_MS);
    begin_pass(BASE + 2, NOW_MS + RETENTION_MS - 1, MIB);
    assert_int_equal(assert_filters_to(".A").delete_horizon_ms, NOW_MS + RETENTION_MS);
    begin_pass(BASE + 2, NOW_MS + RETENTION_MS, MIB);
    assert_true(assert_filters_to("..").is_empty);
    assert_int_equal(batch.count, BATCH_HEADER_BYTES);
    assert_int_equal(batch_header_read(batch.items).attributes, 0);
}

static void a_horizon_that_a_producer_set_is_ignored(void **state)
{
    (void)state;
    build("A", CODEC_NONE);
    store_i16(batch.items + BATCH_AT_ATTRIBUTES, BATCH_DELETE_HORIZON);
    begin_pass(BASE, NOW_MS, MIB);
    assert_int_equal(assert_filters_to("A").delete_horizon_ms, NOW_MS + RETENTION_MS);
}

static void the_last_record_of_a_log_stays_and_asks_for_no_pass(void **state)
{
    (void)state;
    build("AB", CODEC_NONE);
    begin_pass(BASE, NOW_MS, MIB);
    assert_filters_to("AB");
    begin_pass(BASE + 2, NOW_MS + RETENTION_MS, MIB);
    filter.last_offset = BASE + 1;
    assert_int_equal(assert_filters_to(".B").delete_horizon_ms, INT64_MAX);
}

static void a_full_map_stops_inside_a_batch(void **state)
{
    (void)state;
    build("aAbbA", CODEC_LZ4);
    begin_pass(BASE, NOW_MS, 1);
    assert_int_equal(filter.mapped_offset, BASE + 2);
    assert_int_equal(assert_filters_to(".AbbA").delete_horizon_ms, INT64_MAX);
    begin_pass(BASE + 2, NOW_MS, 1);
    assert_filters_to(".A.bA");
    begin_pass(BASE + 4, NOW_MS, 1);
    assert_int_equal(assert_filters_to("...bA").delete_horizon_ms, NOW_MS + RETENTION_MS);
}

static void a_map_holds_a_key_in_25_bytes(void **state)
{
    struct offset_map map;
    int64_t key = 0;

    (void)state;
    offset_map_init(&map, secret, BASE, INT64_MAX / 4, 25000);
    while (offset_map_put(&map, slice_of(&key, sizeof(key)), BASE + key))
        key++;
    assert_int_equal(key, 1000);
    assert_int_equal(offset_map_get(&map, slice_of(&key, sizeof(key))), -1);
    while (key-- > 0)
        assert_int_equal(offset_map_get(&map, slice_of(&key, sizeof(key))), BASE + key);
    key = 0;
    assert_true(offset_map_put(&map, slice_of(&key, sizeof(key)), BASE + (int64_t)UINT32_MAX - 1));
    assert_false(offset_map_put(&map, slice_of(&key, sizeof(key)), BASE + (int64_t)UINT32_MAX));
    assert_int_equal(offset_map_get(&map, slice_of(&key, sizeof(key))),
                     BASE + (int64_t)UINT32_MAX - 1);
    offset_map_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_filtered_batch_keeps_its_codec_and_its_producer),
        cmocka_unit_test(an_untouched_batch_is_not_rebuilt),
        cmocka_unit_test(a_tombstone_goes_at_its_horizon),
        cmocka_unit_test(a_horizon_that_a_producer_set_is_ignored),
        cmocka_unit_test(the_last_record_of_a_log_stays_and_asks_for_no_pass),
        cmocka_unit_test(a_full_map_stops_inside_a_batch),
        cmocka_unit_test(a_map_holds_a_key_in_25_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, free_all);
}
