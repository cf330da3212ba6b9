/* Rewriting batches in a topic's codec, skimming large records, and budgets of effort. */
#include "batch_fixture.h"

enum { LARGE_BYTES = 600 * KIB };

static uint8_t content[5 * MIB];
static uint64_t seed = 1;

static size_t random_below(size_t limit)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (seed >> 33) % limit;
}

/* Runs of random letters, which compress, but not to nothing. */
static int make_content(void **state)
{
    (void)state;
    for (size_t at = 0; at < sizeof(content); at += 8)
        memset(content + at, 'a' + (int)random_below(26), 8);
    return 0;
}

static struct batch_validation rewrite(struct compressor *compressor, byte_vector *from,
                                       struct compression compression)
{
    rules.compressor = compressor;
    rules.compression = compression;
    return batch_validate(decompressor, from->items, from->count, &rules);
}

/* The sizes lie on both sides of a piece. One compressor serves every stream, as on a shard. */
static void any_codec_and_back_gives_the_same_bytes(void **state)
{
    const size_t sizes[] = {0, 70000, COMPRESS_PIECE_BYTES - 13, COMPRESS_PIECE_BYTES - 12,
                            5 * MIB};
    struct compressor *compressor = compressor_create();

    (void)state;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        add(NOW_MS, slice_of(NULL, 0), slice_of(content, sizes[i]));
        batch.count = 0;
        batch_builder_finish(&builder, CODEC_NONE,
                             (struct batch_producer){7, 2, 40, BATCH_TRANSACTIONAL}, &batch);

        struct batch_validation last = {0};

        pack_bytes(&last.rewritten, packed(&batch));
        for (int codec = CODEC_GZIP; codec <= CODEC_COUNT; codec++) {
            struct compression compression = {.codec = codec % CODEC_COUNT, .level = (int)i % 2};
            struct batch_validation next = rewrite(compressor, &last.rewritten, compression);

            assert_null(next.reason);
            assert_int_equal(batch_header_read(next.rewritten.items).attributes,
                             BATCH_TRANSACTIONAL | compression.codec);
            batch_validation_free(&last);
            last = next;
        }
        assert_true(slice_equal(packed(&last.rewritten), packed(&batch)));
        batch_validation_free(&last);
    }
    compressor_destroy(compressor);
}

static void an_abandoned_stream_does_not_spoil_the_next(void **state)
{
    struct compressor *compressor = compressor_create();

    (void)state;
    for (enum batch_codec codec = CODEC_GZIP; codec < CODEC_COUNT; codec++) {
        byte_vector abandoned = {0};

        compress_begin(compressor, (struct compression){.codec = codec}, &abandoned);
        compress_write(compressor, slice_of(content, sizeof(content)));
        compress_write(compressor, slice_of(content, 100));
        compress_end(compressor);
        VECTOR_FREE(&abandoned);
        add(NOW_MS, BYTES("key"), BYTES("value"));
        finish(CODEC_NONE);

        struct batch_validation result =
            rewrite(compressor, &batch, (struct compression){.codec = codec});

        assert_null(rewrite(NULL, &result.rewritten, rules.compression).reason);
        batch_validation_free(&result);
    }
    compressor_destroy(compressor);
}

/* An uncompressed record is parsed whole, so it shows what skimming the same bytes must find. */
static void skimming_agrees_with_parsing(void **state)
{
    const struct record_header headers[] = {{BYTES("a"), BYTES("b")}, {BYTES(""), {0}}};
    int valid_count = 0, rounds = 400;

    (void)state;
    rules.keys_required = true;
    for (int round = 0; round < rounds; round++) {
        batch_builder_add(&builder,
                          &(struct new_record){.timestamp = NOW_MS,
                                               .key = round % 8 ? BYTES("k") : slice_of(NULL, 0),
                                               .value = slice_of(content, LARGE_BYTES),
                                               .headers = headers,
                                               .header_count = COUNT_OF(headers)});

        byte_vector *records = &builder.records;
        size_t place = random_below(12);
        struct batch_builder twin = builder;

        if (round % 4 != 0)
            records->items[round % 2 ? place : records->count - 1 - place] ^= 1 << random_below(8);
        twin.records = (byte_vector){0};
        pack_bytes(&twin.records, packed(records));
        finish(CODEC_NONE);

        struct batch_validation parsed = validate();
        int64_t max_timestamp = batch_header_read(batch.items).max_timestamp;

        batch.count = 0;
        batch_builder_finish(&twin, CODEC_LZ4, BATCH_NO_PRODUCER, &batch);
        batch_builder_free(&twin);
        assert_int_equal(validate().verdict, parsed.verdict);
        assert_int_equal(batch_header_read(batch.items).max_timestamp, max_timestamp);
        valid_count += parsed.verdict == BATCH_VALID;
    }
    assert_in_range(valid_count, rounds / 10, rounds * 9 / 10);
}

static void a_budget_stops_validation_and_leaves_the_batch_alone(void **state)
{
    atomic_bool is_cancelled = true;

    (void)state;
    for (enum batch_codec codec = CODEC_NONE; codec < CODEC_COUNT; codec++) {
        add(NOW_MS, BYTES("key"), slice_of(content, 3 * MIB));
        finish(codec);
        rules.budget = (struct batch_budget){.effort = 2 * MIB, .held_bytes = 2 * MIB};
        assert_refused(BATCH_UNFINISHED, "stopped");
        assert_in_range(validate().decompressed_bytes, 0, 2 * MIB + 256 * KIB);
        rules.budget = (struct batch_budget){.is_cancelled = &is_cancelled};
        assert_refused(BATCH_UNFINISHED, "stopped");
        rules.budget = (struct batch_budget){.effort = 8 * MIB};
        assert_valid();
    }
}

static void blocks_that_yield_nothing_count_as_effort(void **state)
{
    byte_vector frame = {0};

    (void)state;
    add(NOW_MS, BYTES("key"), BYTES("value"));
    finish(CODEC_NONE);
    pack_bytes(&frame, BYTES("\x28\xb5\x2f\xfd\0\0"));
    for (int i = 0; i < 1000; i++)
        pack_bytes(&frame, BYTES("\0\0\0"));
    set_payload(CODEC_ZSTD, packed(&frame));
    VECTOR_FREE(&frame);
    rules.budget.effort = 2 * MIB;
    assert_refused(BATCH_UNFINISHED, "stopped");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BATCH_TEST(any_codec_and_back_gives_the_same_bytes),
        BATCH_TEST(an_abandoned_stream_does_not_spoil_the_next),
        BATCH_TEST(skimming_agrees_with_parsing),
        BATCH_TEST(a_budget_stops_validation_and_leaves_the_batch_alone),
        BATCH_TEST(blocks_that_yield_nothing_count_as_effort),
    };

    return cmocka_run_group_tests(tests, make_content, NULL);
}
