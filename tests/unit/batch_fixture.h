/* One batch under test and the rules for it, fresh for each test of the record module. */
#pragma once

#include "millrace/record/builder.h"
#include "millrace/record/validate.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BYTES(literal) slice_of(literal, sizeof(literal) - 1)
#define BATCH_TEST(name) cmocka_unit_test_setup_teardown(name, fixture_open, fixture_close)

enum { NOW_MS = 1000000 };

static struct decompressor *decompressor;
static struct batch_builder builder;
static struct batch_rules rules;
static byte_vector batch;

static inline int fixture_open(void **state)
{
    (void)state;
    decompressor = decompressor_create();
    rules = (struct batch_rules){
        .max_batch_bytes = 8 * MIB,
        .max_decompressed_bytes = 64 * MIB,
        .now_ms = NOW_MS,
        .timestamp_before_max_ms = INT64_MAX,
        .timestamp_after_max_ms = INT64_MAX,
        .zstd_allowed = true,
    };
    return 0;
}

static inline int fixture_close(void **state)
{
    (void)state;
    decompressor_destroy(decompressor);
    batch_builder_free(&builder);
    VECTOR_FREE(&batch);
    return 0;
}

static inline void add(int64_t timestamp, struct slice key, struct slice value)
{
    batch_builder_add(&builder, &(struct new_record){timestamp, key, value});
}

static inline void finish(enum batch_codec codec)
{
    batch.count = 0;
    batch_builder_finish(&builder, codec, BATCH_NO_PRODUCER, &batch);
}

static inline void reseal(void)
{
    batch_seal(batch.items, batch.count);
}

static inline void set_count(int32_t record_count)
{
    store_i32(batch.items + BATCH_AT_RECORD_COUNT, record_count);
    store_i32(batch.items + BATCH_AT_LAST_OFFSET_DELTA, record_count - 1);
    reseal();
}

/* Keeps the header, and puts other bytes after it. */
static inline void set_payload(enum batch_codec codec, struct slice payload)
{
    batch.count = BATCH_HEADER_BYTES;
    pack_bytes(&batch, payload);
    store_i16(batch.items + BATCH_AT_ATTRIBUTES, (int16_t)codec);
    reseal();
}

static inline struct batch_validation validate(void)
{
    return batch_validate(decompressor, batch.items, batch.count, &rules);
}

static inline void assert_valid(void)
{
    struct batch_validation result = validate();

    if (result.verdict != BATCH_VALID)
        fail_msg("refused: %s", result.reason);
    assert_true(batch_checksum_matches(packed(&batch)));
}

/* The reason must contain `words`, and the batch must be left alone. */
static inline void assert_refused(enum batch_verdict verdict, const char *words)
{
    byte_vector before = {0};

    pack_bytes(&before, packed(&batch));

    struct batch_validation result = validate();

    if (result.verdict != verdict || strstr(result.reason, words) == NULL)
        fail_msg("wanted \"%s\", got verdict %d: %s", words, result.verdict,
                 result.reason ? result.reason : "valid");
    assert_true(slice_equal(packed(&before), packed(&batch)));
    VECTOR_FREE(&before);
}
