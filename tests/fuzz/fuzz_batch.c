/*
 * An input is a byte of options and a batch. Whatever validation accepts must read back whole and
 * agree with its header, and whatever a strict decoder accepts must be what the codec's library
 * makes of it too. One decompressor serves every input, as on a shard.
 */
#include "fuzz.h"

#include "millrace/record/builder.h"
#include "millrace/record/legacy.h"
#include "millrace/record/validate.h"
#include "record/decompress.h"

#include <isa-l/crc.h>
#include <stdio.h>

enum option {
    RESEAL = 0x01,   /* mend the length and checksum, which few mutations would get past */
    COMPRESS = 0x02, /* apply the batch's codec to its bytes, so that mutated records reach it */
    LOG_APPEND_TIME = 0x04,
    KEYS_REQUIRED = 0x08,
    TIME_LIMITS = 0x10,
    LEGACY_REQUEST = 0x20,
    OLD_FORMAT = 0x40, /* the rest is one message, from its format on */
};

enum { NOW_MS = 1000, LIMIT_BYTES = MIB };

static struct decompressor *decompressor;

static void compress_payload(byte_vector *batch)
{
    struct batch_header header = batch_header_read(batch->items);
    struct batch_builder builder = {.record_count = 1};
    uint8_t saved[BATCH_HEADER_BYTES];

    if (batch_codec_of(&header) >= CODEC_COUNT || batch->count == BATCH_HEADER_BYTES)
        return;
    memcpy(saved, batch->items, sizeof(saved));
    pack_bytes(&builder.records, slice_skip(packed(batch), BATCH_HEADER_BYTES));
    batch->count = 0;
    batch_builder_finish(&builder, batch_codec_of(&header), BATCH_NO_PRODUCER, batch);
    memcpy(batch->items, saved, sizeof(saved));
    batch_builder_free(&builder);
}

static void check_headers(struct record record)
{
    struct record_header header;
    int32_t count = 0;

    while (record_take_header(&record.headers, &header))
        count++;
    CHECK(count == record.header_count && record.headers.size == 0);
}

static void check_accepted(struct slice batch, const struct batch_rules *rules)
{
    struct batch_header header = batch_header_read(batch.data);
    struct record_reader reader;
    struct record record;
    int64_t count = 0, max_timestamp = BATCH_NO_TIMESTAMP;

    CHECK(batch_header_is_plausible(&header) && header.size_bytes == (int64_t)batch.size);
    CHECK(batch_checksum_matches(batch));
    record_reader_open(&reader, decompressor, batch, LIMIT_BYTES);
    for (; record_reader_next(&reader, &record); count++) {
        CHECK(record.offset == count);
        CHECK(record.key.data != NULL || !rules->keys_required);
        check_headers(record);
        max_timestamp = MAX(max_timestamp, record.timestamp);
    }
    record_reader_close(&reader);
    CHECK(reader.problem == NULL && reader.decompressed_bytes <= LIMIT_BYTES);
    CHECK(count == header.record_count && max_timestamp == header.max_timestamp);
    CHECK(batch_has_log_append_time(&header) == rules->log_append_time);
}

/* False unless the batch's whole payload decodes. */
static bool decode(struct slice batch, enum decompress_mode mode, byte_vector *out)
{
    struct batch_header header = batch_header_read(batch.data);
    enum decompress_status status = DECOMPRESS_MORE;

    decompress_begin(decompressor, batch_codec_of(&header), mode,
                     slice_skip(batch, BATCH_HEADER_BYTES), LIMIT_BYTES);
    while (status == DECOMPRESS_MORE) {
        struct slice bytes = {0};

        status = decompress_fill(decompressor, &bytes, 1);
        pack_bytes(out, bytes);
    }
    decompress_end(decompressor);
    return status == DECOMPRESS_END;
}

static void compare_decoders(struct slice batch)
{
    struct batch_header header = batch_header_read(batch.data);
    byte_vector strict = {0}, lenient = {0};

    if (batch_codec_of(&header) == CODEC_NONE || batch_codec_of(&header) >= CODEC_COUNT)
        return;
    if (decode(batch, DECOMPRESS_STRICT, &strict)) {
        CHECK(decode(batch, DECOMPRESS_LENIENT, &lenient));
        CHECK(slice_equal(packed(&strict), packed(&lenient)));
    }
    VECTOR_FREE(&strict);
    VECTOR_FREE(&lenient);
}

static void run_batch(uint8_t *batch, size_t size, int options)
{
    struct batch_rules rules = {
        .max_batch_bytes = LIMIT_BYTES,
        .max_decompressed_bytes = LIMIT_BYTES,
        .now_ms = NOW_MS,
        .timestamp_before_max_ms = options & TIME_LIMITS ? 100 : INT64_MAX,
        .timestamp_after_max_ms = options & TIME_LIMITS ? 100 : INT64_MAX,
        .log_append_time = options & LOG_APPEND_TIME,
        .keys_required = options & KEYS_REQUIRED,
        .zstd_allowed = !(options & LEGACY_REQUEST),
    };
    struct batch_validation result = batch_validate(decompressor, batch, size, &rules);
    struct time_search search = {0, NOW_MS + 1};

    CHECK((result.verdict == BATCH_VALID) == (result.reason == NULL));
    if (result.verdict == BATCH_VALID)
        check_accepted(slice_of(batch, size), &rules);
    if (size >= BATCH_HEADER_BYTES)
        compare_decoders(slice_of(batch, size));
    /* A lookup meets whatever is on the disk, so it gets the refused batches too. */
    if (batch_find_time(decompressor, slice_of(batch, size), &search) && search.found)
        CHECK(search.max_timestamp > NOW_MS);
}

static void pack_message(byte_vector *set, struct slice body)
{
    pack_i64(set, 0);
    pack_i32(set, (int32_t)(sizeof(uint32_t) + body.size));
    pack_i32(set, (int32_t)crc32_gzip_refl(0, body.data, body.size));
    pack_bytes(set, body);
}

/* Leaves the batch that it is converted to, or the set if it is refused. */
static void convert(byte_vector *batch)
{
    struct batch_rules rules = {.max_batch_bytes = LIMIT_BYTES,
                                .max_decompressed_bytes = LIMIT_BYTES};
    byte_vector set = {0};

    pack_message(&set, packed(batch));
    set.items = memory_resize(set.items, set.count);
    batch->count = 0;
    if (legacy_convert(decompressor, set.items, set.count, &rules, batch).verdict != BATCH_VALID)
        pack_bytes(batch, packed(&set));
    free(set.items);
}

void fuzz_run(struct slice input)
{
    byte_vector batch = {0};

    if (input.size == 0)
        return;
    if (decompressor == NULL)
        decompressor = decompressor_create();
    pack_bytes(&batch, slice_skip(input, 1));
    if (input.data[0] & OLD_FORMAT)
        convert(&batch);
    if (batch.count >= BATCH_HEADER_BYTES && input.data[0] & COMPRESS)
        compress_payload(&batch);
    if (batch.count >= BATCH_HEADER_BYTES && input.data[0] & RESEAL)
        batch_seal(batch.items, batch.count);
    /* With no slack, the sanitizer sees a read just past the end. */
    batch.items = memory_resize(batch.items, batch.count);
    run_batch(batch.items, batch.count, input.data[0]);
    free(batch.items);
}

static void add_seed(enum batch_codec codec, int options, int record_count, size_t value_bytes)
{
    static const uint8_t value[100 * KIB];
    struct record_header headers[] = {{slice_of_text("a"), slice_of_text("b")},
                                      {slice_of_text("c")}};
    struct batch_builder builder = {0};
    byte_vector seed = {0};

    for (int i = 0; i < record_count; i++) {
        struct slice key = slice_of_text(i % 4 == 3 ? NULL : "key");

        batch_builder_add(&builder,
                          &(struct new_record){NOW_MS + i, key, slice_of(value, value_bytes),
                                               headers, (size_t)i % 3});
    }
    VECTOR_PUSH(&seed, (uint8_t)options);
    batch_builder_finish(&builder, options & COMPRESS ? CODEC_NONE : codec,
                         (struct batch_producer){1, 2, 3}, &seed);
    store_i16(seed.items + 1 + BATCH_AT_ATTRIBUTES, (int16_t)codec);
    fuzz_add_seed(packed(&seed));
    VECTOR_FREE(&seed);
    batch_builder_free(&builder);
}

/* Text makes compressors use Huffman codes and tables of their own, which zeroes do not. */
static void add_text_seed(enum batch_codec codec, int record_count)
{
    struct batch_builder builder = {0};
    byte_vector seed = {0};

    for (int i = 0; i < record_count; i++) {
        char line[100];

        snprintf(line, sizeof(line), "host=web-%d took=%d trace=%x", i % 7, i * i % 251, i * 40503);
        batch_builder_add(&builder, &(struct new_record){.value = slice_of_text(line)});
    }
    VECTOR_PUSH(&seed, RESEAL);
    batch_builder_finish(&builder, codec, BATCH_NO_PRODUCER, &seed);
    fuzz_add_seed(packed(&seed));
    VECTOR_FREE(&seed);
    batch_builder_free(&builder);
}

static void add_xerial_seed(void)
{
    const char framing[] = "\x82SNAPPY\0\0\0\0\1\0\0\0\1"
                           "\0\0\0\5\3\x08\x0c\0\0"  /* the start of a record, as a literal */
                           "\0\0\0\6\4\x0c\0\1\1\0"; /* and its end */
    uint8_t header[BATCH_HEADER_BYTES] = {[BATCH_AT_MAGIC] = BATCH_MAGIC};
    byte_vector seed = {0};

    store_i16(header + BATCH_AT_ATTRIBUTES, CODEC_SNAPPY);
    store_i32(header + BATCH_AT_RECORD_COUNT, 1);
    VECTOR_PUSH(&seed, RESEAL);
    pack_bytes(&seed, slice_of(header, sizeof(header)));
    pack_bytes(&seed, slice_of(framing, sizeof(framing) - 1));
    fuzz_add_seed(packed(&seed));
    VECTOR_FREE(&seed);
}

static void add_old_seeds(void)
{
    static const char plain[] = "\0\0\0\0\0\1k\0\0\0\1v";
    byte_vector seed = {0}, set = {0};

    VECTOR_PUSH(&seed, OLD_FORMAT);
    pack_bytes(&seed, slice_of(plain, sizeof(plain) - 1));
    fuzz_add_seed(packed(&seed));
    pack_message(&set, slice_of(plain, sizeof(plain) - 1));
    seed.count = 1;
    pack_i16(&seed, CODEC_SNAPPY);
    pack_i32(&seed, -1);
    pack_i32(&seed, (int32_t)set.count + 2);
    pack_i16(&seed, (int16_t)(set.count << 8 | (set.count - 1) << 2)); /* one literal */
    pack_bytes(&seed, packed(&set));
    fuzz_add_seed(packed(&seed));
    VECTOR_FREE(&seed);
    VECTOR_FREE(&set);
}

void fuzz_make_seeds(void)
{
    for (enum batch_codec codec = CODEC_NONE; codec < CODEC_COUNT; codec++) {
        add_seed(codec, RESEAL, 1, 5);
        add_seed(codec, RESEAL | TIME_LIMITS, 8, 200);
        add_seed(codec, RESEAL | COMPRESS, 4, 20);
        add_text_seed(codec, 15);
        add_text_seed(codec, 150);
        if (codec != CODEC_NONE)
            add_seed(codec, RESEAL, 3, 100 * KIB); /* long enough for the window to slide */
    }
    add_xerial_seed();
    add_old_seeds();
}
