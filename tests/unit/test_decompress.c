/* The framings that clients use for each codec, damaged streams and bombs. */
#include "batch_fixture.h"

#include <lz4frame.h>
#include <snappy-c.h>
#include <zstd.h>

static const uint8_t zeroes[MIB];
static uint8_t scratch[MIB];

/* Returns the size of the records before compression. */
static int64_t build(enum batch_codec codec, int count, size_t value_bytes)
{
    for (int i = 0; i < count; i++)
        add(NOW_MS, BYTES("key"), slice_of(zeroes, value_bytes));

    int64_t size = (int64_t)builder.records.count;

    finish(codec);
    return size;
}

/* Compresses any bytes, by passing them off as a builder's records. */
static void append_compressed(enum batch_codec codec, struct slice bytes, byte_vector *out)
{
    struct batch_builder forger = {.record_count = 1};
    byte_vector forged = {0};

    pack_bytes(&forger.records, bytes);
    batch_builder_finish(&forger, codec, BATCH_NO_PRODUCER, &forged);
    pack_bytes(out, slice_skip(packed(&forged), BATCH_HEADER_BYTES));
    VECTOR_FREE(&forged);
    batch_builder_free(&forger);
}

static struct slice payload(void)
{
    return slice_skip(packed(&batch), BATCH_HEADER_BYTES);
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    for (enum batch_codec codec = CODEC_GZIP; codec < CODEC_COUNT; codec++) {
        build(codec, 20, 100);
        while (batch.count-- > BATCH_HEADER_BYTES) {
            reseal();
            assert_refused(BATCH_INVALID_RECORD, batch_codec_name(codec));
        }
        build(codec, 20, 100);
        assert_valid();
    }
}

static void trailing_bytes_are_refused(void **state)
{
    (void)state;
    for (enum batch_codec codec = CODEC_GZIP; codec < CODEC_COUNT; codec++) {
        build(codec, 20, 100);
        for (int extra = 0; extra < 24; extra++) {
            VECTOR_PUSH(&batch, 0);
            reseal();
            assert_refused(BATCH_INVALID_RECORD, batch_codec_name(codec));
        }
    }
}

static void the_count_must_match_inside_too(void **state)
{
    (void)state;
    for (enum batch_codec codec = CODEC_GZIP; codec < CODEC_COUNT; codec++) {
        build(codec, 20, 100);
        set_count(19);
        assert_refused(BATCH_INVALID_RECORD, "follow the last record");
        set_count(21);
        assert_refused(BATCH_INVALID_RECORD, "fewer records");
    }
}

/* A step is 256 KiB, so the stream ends just before, at and just after the end of one. */
static void a_stream_may_end_near_a_step(void **state)
{
    (void)state;
    for (enum batch_codec codec = CODEC_GZIP; codec < CODEC_COUNT; codec++) {
        for (size_t value_bytes = 256 * KIB - 20; value_bytes <= 256 * KIB; value_bytes++) {
            int64_t size = build(codec, 1, value_bytes);

            assert_valid();
            assert_int_equal(validate().decompressed_bytes, size);
        }
    }
}

static void the_limit_is_inclusive(void **state)
{
    (void)state;
    for (enum batch_codec codec = CODEC_GZIP; codec < CODEC_COUNT; codec++) {
        rules.max_decompressed_bytes = build(codec, 20, MIB);
        assert_valid();
        rules.max_decompressed_bytes--;
        assert_refused(BATCH_TOO_LARGE, "decompress");
    }
}

static void a_bomb_is_not_followed_past_the_limit(void **state)
{
    (void)state;
    rules.max_decompressed_bytes = MIB;
    for (enum batch_codec codec = CODEC_GZIP; codec < CODEC_COUNT; codec++) {
        build(codec, 16000, 1000);
        assert_refused(BATCH_TOO_LARGE, "decompress");
        assert_in_range(validate().decompressed_bytes, 0, 2 * MIB);
    }
}

static void a_giant_record_is_refused_by_its_size(void **state)
{
    byte_vector bomb = {0};

    (void)state;
    build(CODEC_NONE, 1, 0);
    append_compressed(CODEC_ZSTD, BYTES("\x80\x80\x80\x80\x08"), &bomb); /* 1 GiB follows */
    for (int i = 0; i < 100; i++)
        append_compressed(CODEC_ZSTD, slice_of(zeroes, MIB), &bomb);
    set_payload(CODEC_ZSTD, packed(&bomb));
    assert_refused(BATCH_TOO_LARGE, "decompress");
    assert_in_range(validate().decompressed_bytes, 0, MIB);
    VECTOR_FREE(&bomb);
}

/* Compresses two records as two streams, which meet at `split`. False once that is past the end. */
static bool build_in_two_parts(enum batch_codec codec, size_t split)
{
    byte_vector parts = {0};

    if (split >= (size_t)build(CODEC_NONE, 2, 70))
        return false;
    append_compressed(codec, slice_of(payload().data, split), &parts);
    append_compressed(codec, slice_skip(payload(), split), &parts);
    set_payload(codec, packed(&parts));
    VECTOR_FREE(&parts);
    return true;
}

static void zstd_frames_may_split_anywhere(void **state)
{
    (void)state;
    for (size_t split = 1; build_in_two_parts(CODEC_ZSTD, split); split++)
        assert_valid();
}

/* Earlier releases accepted these, so compaction and lookups may meet them. */
static void gzip_members_are_refused_but_can_be_read_once_stored(void **state)
{
    (void)state;
    for (size_t split = 1; build_in_two_parts(CODEC_GZIP, split); split++) {
        struct record_reader reader;
        struct record record;
        int count = 0;

        assert_refused(BATCH_INVALID_RECORD, "first gzip member");
        record_reader_open(&reader, decompressor, packed(&batch), INT32_MAX);
        while (record_reader_next(&reader, &record))
            count++;
        record_reader_close(&reader);
        assert_null(reader.problem);
        assert_int_equal(count, 2);
    }
}

static void gzip_has_its_own_checksum(void **state)
{
    (void)state;
    build(CODEC_GZIP, 20, 100);
    batch.items[batch.count - 8] ^= 1;
    reseal();
    assert_refused(BATCH_INVALID_RECORD, "gzip stream's checksum");
}

static void wrap_in_xerial(size_t block_bytes)
{
    byte_vector framed = {0};

    pack_bytes(&framed, BYTES("\x82SNAPPY\0\0\0\0\1\0\0\0\1"));
    for (struct slice rest = payload(); rest.size > 0;) {
        size_t taken = MIN(rest.size, block_bytes), size = sizeof(scratch);

        assert_int_equal(snappy_compress((const char *)rest.data, taken, (char *)scratch, &size),
                         SNAPPY_OK);
        pack_i32(&framed, (int32_t)size);
        pack_bytes(&framed, slice_of(scratch, size));
        rest = slice_skip(rest, taken);
    }
    set_payload(CODEC_SNAPPY, packed(&framed));
    VECTOR_FREE(&framed);
}

static void snappy_may_have_xerial_framing(void **state)
{
    (void)state;
    for (size_t block_bytes = 32 * KIB; block_bytes > 0; block_bytes /= 8) {
        build(CODEC_NONE, 4, 20000 / (block_bytes > 8 ? 1 : 200));
        wrap_in_xerial(block_bytes);
        assert_valid();
    }
    while (batch.count-- > BATCH_HEADER_BYTES) {
        reseal();
        assert_int_equal(validate().verdict, BATCH_INVALID_RECORD);
    }
}

static void snappy_cannot_claim_an_impossible_length(void **state)
{
    (void)state;
    build(CODEC_NONE, 1, 0);
    set_payload(CODEC_SNAPPY, BYTES("\x80\x80\x80\x10\0\0"));
    assert_refused(BATCH_INVALID_RECORD, "impossible length");
}

static void build_lz4(int count, LZ4F_frameInfo_t frame)
{
    build(CODEC_NONE, count, 1000);

    size_t room = LZ4F_compressFrameBound(payload().size, &(LZ4F_preferences_t){frame});
    uint8_t *out = memory_allocate(room);
    size_t size =
        LZ4F_compressFrame(out, room, payload().data, payload().size, &(LZ4F_preferences_t){frame});

    assert_false(LZ4F_isError(size));
    set_payload(CODEC_LZ4, slice_of(out, size));
    free(out);
}

static void lz4_takes_what_java_consumers_read(void **state)
{
    LZ4F_frameInfo_t frame = {
        .blockSizeID = LZ4F_max4MB,
        .blockMode = LZ4F_blockIndependent,
        .contentChecksumFlag = LZ4F_contentChecksumEnabled,
        .blockChecksumFlag = LZ4F_blockChecksumEnabled,
        .contentSize = 1, /* the library puts in the true size */
    };

    (void)state;
    build_lz4(5000, frame);
    assert_valid();
    frame.dictID = 1;
    build_lz4(1, frame);
    assert_refused(BATCH_INVALID_RECORD, "dictionary");
    build_lz4(100, (LZ4F_frameInfo_t){.blockMode = LZ4F_blockLinked});
    assert_refused(BATCH_INVALID_RECORD, "linked blocks");
}

static void an_abandoned_lz4_frame_does_not_spoil_the_next(void **state)
{
    (void)state;
    build_lz4(1000, (LZ4F_frameInfo_t){.blockMode = LZ4F_blockIndependent, .contentSize = 1});
    set_count(1);
    assert_refused(BATCH_INVALID_RECORD, "follow the last record");
    build(CODEC_LZ4, 1, 10);
    assert_valid();
}

/* Streams as the Java client does: with the size unknown, the frame declares the whole window. */
static void build_zstd(int window_bits)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();

    build(CODEC_NONE, 10, 100);

    ZSTD_inBuffer in = {payload().data, payload().size, 0};
    ZSTD_outBuffer out = {scratch, sizeof(scratch), 0};

    assert_false(ZSTD_isError(ZSTD_CCtx_setParameter(context, ZSTD_c_windowLog, window_bits)));
    assert_false(ZSTD_isError(ZSTD_compressStream(context, &out, &in)));
    assert_int_equal(ZSTD_endStream(context, &out), 0);
    set_payload(CODEC_ZSTD, slice_of(scratch, out.pos));
    ZSTD_freeCCtx(context);
}

static void zstd_takes_the_window_of_its_highest_level(void **state)
{
    (void)state;
    build_zstd(27);
    assert_valid();
    build_zstd(28);
    assert_refused(BATCH_INVALID_RECORD, "window");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BATCH_TEST(every_truncation_is_refused),
        BATCH_TEST(trailing_bytes_are_refused),
        BATCH_TEST(the_count_must_match_inside_too),
        BATCH_TEST(a_stream_may_end_near_a_step),
        BATCH_TEST(the_limit_is_inclusive),
        BATCH_TEST(a_bomb_is_not_followed_past_the_limit),
        BATCH_TEST(a_giant_record_is_refused_by_its_size),
        BATCH_TEST(zstd_frames_may_split_anywhere),
        BATCH_TEST(gzip_members_are_refused_but_can_be_read_once_stored),
        BATCH_TEST(gzip_has_its_own_checksum),
        BATCH_TEST(snappy_may_have_xerial_framing),
        BATCH_TEST(snappy_cannot_claim_an_impossible_length),
        BATCH_TEST(lz4_takes_what_java_consumers_read),
        BATCH_TEST(an_abandoned_lz4_frame_does_not_spoil_the_next),
        BATCH_TEST(zstd_takes_the_window_of_its_highest_level),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
