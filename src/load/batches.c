/*
 * A batch's records are chosen from a small set by hashing its producer id and sequence. The check
 * can therefore tell what any batch should hold without a copy of it.
 */
#include "millrace/load/batches.h"

#include "millrace/base/checksum.h"
#include "millrace/record/reader.h"
#include "payload.h"

/*
 * There are enough batches that a broker's branch predictor cannot learn them, and few enough to
 * stay in the CPU's cache.
 */
enum { MOST_BATCHES = 64, FEWEST_BATCHES = 2, TOTAL_BYTES = 2 * MIB, CHECKSUM_BITS = 32 };

struct prepared_batch {
    struct buffer *whole;
    /*
     * A CRC is affine in the value that it continues from. So its value after the records is their
     * own checksum, changed by a fixed pattern for each bit that is set in the header's checksum.
     */
    uint32_t records_checksum;
    uint32_t bit_effects[CHECKSUM_BITS];
};

struct record_source {
    const struct load_plan *plan;
    uint64_t seed;
    uint8_t *value; /* has room for a key after the value */
    struct batch_builder builder;
};

static void add_record(struct record_source *source)
{
    struct slice value = slice_of(source->value, source->plan->record_bytes);
    size_t key_bytes = source->plan->key_bytes;
    uint8_t *key = key_bytes > 0 ? source->value + value.size : NULL;

    payload_fill(source->plan->payload, &source->seed, source->value, value.size);
    payload_fill_key(&source->seed, key, key_bytes);
    batch_builder_add(&source->builder,
                      &(struct new_record){.key = slice_of(key, key_bytes), .value = value});
}

/* As many records as fit in the plan's batch size, but no more than its total, and at least one. */
static int32_t count_records_per_batch(struct record_source source)
{
    const struct load_plan *plan = source.plan;
    int32_t count = 0;

    do
        add_record(&source);
    while (BATCH_HEADER_BYTES + (int64_t)source.builder.records.count <= plan->batch_bytes &&
           ++count != plan->records);
    batch_builder_free(&source.builder);
    return MAX(count, 1);
}

static struct slice records_of(const struct buffer *whole)
{
    return slice_skip(slice_of(whole->data, whole->capacity), BATCH_HEADER_BYTES);
}

static void prepare(struct record_source *source, int32_t record_count,
                    struct prepared_batch *batch)
{
    byte_vector bytes = {0};

    for (int32_t i = 0; i < record_count; i++)
        add_record(source);
    batch_builder_finish(&source->builder, source->plan->codec, BATCH_NO_PRODUCER, &bytes);
    batch->whole = buffer_create_aligned(PAGE_BYTES, bytes.count);
    memcpy(batch->whole->data, bytes.items, bytes.count);
    VECTOR_FREE(&bytes);

    struct slice records = records_of(batch->whole);

    batch->records_checksum = checksum_extend(0, records);
    for (int bit = 0; bit < CHECKSUM_BITS; bit++)
        batch->bit_effects[bit] = checksum_extend(1U << bit, records) ^ batch->records_checksum;
}

struct prepared_batches batches_build(const struct load_plan *plan)
{
    struct record_source source = {.plan = plan, .value = memory_allocate(load_record_bytes(plan))};
    struct prepared_batches batches = {.records_per_batch = count_records_per_batch(source)};

    batches.count = clamp(TOTAL_BYTES / (batches.records_per_batch * load_record_bytes(plan)),
                          FEWEST_BATCHES, MOST_BATCHES);
    batches.prepared = NEW_ARRAY(struct prepared_batch, batches.count);
    for (size_t i = 0; i < batches.count; i++)
        prepare(&source, batches.records_per_batch, &batches.prepared[i]);
    batch_builder_free(&source.builder);
    free(source.value);
    return batches;
}

void batches_free(struct prepared_batches *batches)
{
    for (size_t i = 0; i < batches->count; i++)
        buffer_release(batches->prepared[i].whole);
    free(batches->prepared);
}

static const struct prepared_batch *choose(const struct prepared_batches *batches,
                                           int64_t producer_id, int32_t sequence)
{
    uint64_t identity = (uint64_t)producer_id << 32 | (uint32_t)sequence;

    return &batches->prepared[scramble(identity) % batches->count];
}

static uint32_t checksum_with(const struct prepared_batch *batch, const uint8_t *header)
{
    struct slice covered = slice_skip(slice_of(header, BATCH_HEADER_BYTES), BATCH_CHECKSUM_START);
    uint32_t bits = checksum_extend(0, covered), checksum = batch->records_checksum;

    for (; bits != 0; bits &= bits - 1)
        checksum ^= batch->bit_effects[__builtin_ctz(bits)];
    return checksum;
}

void batches_stamp(const struct prepared_batches *batches, struct batch_producer producer,
                   int64_t timestamp_ms, struct stamped_batch *stamped)
{
    const struct prepared_batch *batch = choose(batches, producer.id, producer.base_sequence);
    uint8_t *header = stamped->header;

    stamped->whole = batch->whole;
    memcpy(header, batch->whole->data, BATCH_HEADER_BYTES);
    store_i64(header + BATCH_AT_BASE_TIMESTAMP, timestamp_ms);
    store_i64(header + BATCH_AT_MAX_TIMESTAMP, timestamp_ms);
    store_i64(header + BATCH_AT_PRODUCER_ID, producer.id);
    store_i16(header + BATCH_AT_PRODUCER_EPOCH, producer.epoch);
    store_i32(header + BATCH_AT_BASE_SEQUENCE, producer.base_sequence);
    store_i32(header + BATCH_AT_CHECKSUM, (int32_t)checksum_with(batch, header));
}

static bool same_records(struct slice first, struct slice second)
{
    struct decompressor *decompressors[] = {decompressor_create(), decompressor_create()};
    struct record_reader readers[2];
    struct record a, b;
    bool are_same = true;

    record_reader_open(&readers[0], decompressors[0], first, INT32_MAX);
    record_reader_open(&readers[1], decompressors[1], second, INT32_MAX);
    while (are_same && record_reader_next(&readers[0], &a))
        are_same = record_reader_next(&readers[1], &b) && slice_equal(a.key, b.key) &&
                   slice_equal(a.value, b.value) && a.header_count == b.header_count;
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        record_reader_close(&readers[i]);
        decompressor_destroy(decompressors[i]);
        are_same &= readers[i].problem == NULL;
    }
    return are_same;
}

bool batches_recognise(const struct prepared_batches *batches, struct slice batch)
{
    struct batch_header found = batch_header_read(batch.data);
    const struct buffer *whole = choose(batches, found.producer_id, found.base_sequence)->whole;
    struct batch_header sent = batch_header_read(whole->data);

    /* A topic may ask the broker to set the timestamps and the codec, so those may differ. */
    if ((found.attributes ^ sent.attributes) & ~(BATCH_LOG_APPEND_TIME | BATCH_CODEC_MASK) ||
        found.record_count != sent.record_count ||
        found.last_offset_delta != sent.last_offset_delta)
        return false;
    if (batch_codec_of(&found) != batch_codec_of(&sent))
        return same_records(batch, slice_of(whole->data, whole->capacity));
    return slice_equal(slice_skip(batch, BATCH_HEADER_BYTES), records_of(whole));
}
