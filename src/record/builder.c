/*
 * Records are encoded as they are added, and the header is written last, once their count and
 * timestamps are known. It runs on the thread that owns the builder.
 */
#include "millrace/record/builder.h"

enum { LONGEST_VARINT_BYTES = 10 };

static uint64_t zigzag(int64_t value)
{
    return ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0);
}

static size_t varint_size(int64_t value)
{
    return howmany((size_t)(64 - __builtin_clzll(zigzag(value) | 1)), 7);
}

static void pack_varint(byte_vector *out, int64_t value)
{
    uint64_t bits = zigzag(value);

    VECTOR_RESERVE(out, LONGEST_VARINT_BYTES);
    for (; bits >= 0x80; bits >>= 7)
        out->items[out->count++] = (uint8_t)(bits | 0x80);
    out->items[out->count++] = (uint8_t)bits;
}

/* Null and empty take the same room. */
static size_t field_size(struct slice field)
{
    return varint_size((int64_t)field.size) + field.size;
}

static void pack_field(byte_vector *out, struct slice field)
{
    pack_varint(out, field.data ? (int64_t)field.size : -1);
    pack_bytes(out, field);
}

static size_t content_size(const struct new_record *record)
{
    size_t size = field_size(record->key) + field_size(record->value) +
                  varint_size((int64_t)record->header_count);

    for (size_t i = 0; i < record->header_count; i++)
        size += field_size(record->headers[i].key) + field_size(record->headers[i].value);
    return size;
}

static void pack_content(byte_vector *out, const struct new_record *record)
{
    pack_field(out, record->key);
    pack_field(out, record->value);
    pack_varint(out, (int64_t)record->header_count);
    for (size_t i = 0; i < record->header_count; i++) {
        CHECK(record->headers[i].key.data != NULL);
        pack_field(out, record->headers[i].key);
        pack_field(out, record->headers[i].value);
    }
}

static int64_t wrapping_subtract(int64_t value, int64_t base)
{
    return (int64_t)((uint64_t)value - (uint64_t)base);
}

/* Writes the fields before the key. `content_bytes` is the size of the key and all that follows. */
static void begin_record(struct batch_builder *builder, int64_t timestamp, int64_t offset_delta,
                         size_t content_bytes)
{
    byte_vector *out = &builder->records;
    int64_t time_delta = wrapping_subtract(timestamp, builder->base_timestamp);
    size_t size = 1 + varint_size(time_delta) + varint_size(offset_delta) + content_bytes;

    builder->max_timestamp = MAX(builder->max_timestamp, timestamp);
    builder->record_count++;
    /* Growing the vector partway through a large record would copy that record again. */
    VECTOR_RESERVE(out, size + 2 * (size_t)LONGEST_VARINT_BYTES);
    pack_varint(out, (int64_t)size);
    VECTOR_PUSH(out, 0); /* attributes, none of them in use */
    pack_varint(out, time_delta);
    pack_varint(out, offset_delta);
}

void batch_builder_add(struct batch_builder *builder, const struct new_record *record)
{
    if (builder->record_count == 0)
        builder->base_timestamp = builder->max_timestamp = record->timestamp;
    begin_record(builder, record->timestamp, builder->record_count, content_size(record));
    pack_content(&builder->records, record);
}

static void store_producer(uint8_t *batch, struct batch_producer producer)
{
    store_i64(batch + BATCH_AT_PRODUCER_ID, producer.id);
    store_i16(batch + BATCH_AT_PRODUCER_EPOCH, producer.epoch);
    store_i32(batch + BATCH_AT_BASE_SEQUENCE, producer.base_sequence);
}

static void begin_compressing(struct batch_builder *builder, struct compression compression,
                              byte_vector *out)
{
    builder->compressor = compressor_create();
    compress_begin(builder->compressor, compression, out);
}

void batch_builder_compress(struct batch_builder *builder, struct compression compression)
{
    if (builder->compressor == NULL)
        begin_compressing(builder, compression, &builder->compressed);
    compress_write(builder->compressor, packed(&builder->records));
    builder->records.count = 0;
}

static void end_compressing(struct batch_builder *builder)
{
    compressor_destroy(builder->compressor);
    builder->compressor = NULL;
    VECTOR_FREE(&builder->compressed);
}

static void pack_records(struct batch_builder *builder, enum batch_codec codec, byte_vector *out)
{
    if (builder->compressor == NULL && codec == CODEC_NONE) {
        pack_bytes(out, packed(&builder->records));
        return;
    }
    if (builder->compressor == NULL)
        begin_compressing(builder, (struct compression){.codec = codec}, out);
    compress_finish(builder->compressor, packed(&builder->records));
    pack_bytes(out, packed(&builder->compressed));
    end_compressing(builder);
}

/* Takes the length, the checksum and the record count from the records, not from the header. */
static void pack_batch(struct batch_builder *builder, const struct batch_header *header,
                       byte_vector *out)
{
    uint8_t bytes[BATCH_HEADER_BYTES] = {[BATCH_AT_MAGIC] = BATCH_MAGIC};
    size_t start = out->count;

    batch_assign(bytes, header->base_offset, header->leader_epoch);
    store_i16(bytes + BATCH_AT_ATTRIBUTES, header->attributes);
    store_i32(bytes + BATCH_AT_LAST_OFFSET_DELTA, header->last_offset_delta);
    store_i64(bytes + BATCH_AT_BASE_TIMESTAMP, header->base_timestamp);
    store_i64(bytes + BATCH_AT_MAX_TIMESTAMP, header->max_timestamp);
    store_producer(bytes, (struct batch_producer){.id = header->producer_id,
                                                  .epoch = header->producer_epoch,
                                                  .base_sequence = header->base_sequence});
    store_i32(bytes + BATCH_AT_RECORD_COUNT, builder->record_count);
    pack_bytes(out, slice_of(bytes, sizeof(bytes)));
    if (builder->record_count > 0)
        pack_records(builder, batch_codec_of(header), out);
    batch_seal(out->items + start, out->count - start);
    builder->records.count = 0;
    builder->record_count = 0;
}

void batch_builder_finish(struct batch_builder *builder, enum batch_codec codec,
                          struct batch_producer producer, byte_vector *out)
{
    struct batch_header header = {
        .leader_epoch = -1,
        .attributes = (int16_t)((int)codec | producer.attributes),
        .last_offset_delta = builder->record_count - 1,
        .base_timestamp = builder->base_timestamp,
        .max_timestamp = builder->max_timestamp,
        .producer_id = producer.id,
        .producer_epoch = producer.epoch,
        .base_sequence = producer.base_sequence,
    };

    CHECK(builder->record_count > 0);
    pack_batch(builder, &header, out);
}

void batch_builder_keep(struct batch_builder *builder, const struct batch_header *original,
                        const struct record *record)
{
    byte_vector *out = &builder->records;

    if (builder->record_count == 0)
        builder->max_timestamp = record->timestamp;
    begin_record(builder, record->timestamp,
                 wrapping_subtract(record->offset, original->base_offset),
                 field_size(record->key) + field_size(record->value) +
                     varint_size(record->header_count) + record->headers.size);
    pack_field(out, record->key);
    pack_field(out, record->value);
    pack_varint(out, record->header_count);
    pack_bytes(out, record->headers);
}

void batch_builder_finish_as(struct batch_builder *builder, const struct batch_header *original,
                             bool has_delete_horizon, byte_vector *out)
{
    struct batch_header header = *original;

    header.attributes &= ~BATCH_DELETE_HORIZON;
    if (builder->record_count == 0) {
        header.attributes &= ~BATCH_CODEC_MASK;
        header.base_timestamp = BATCH_NO_TIMESTAMP;
    } else {
        header.attributes |= has_delete_horizon ? BATCH_DELETE_HORIZON : 0;
        header.base_timestamp = builder->base_timestamp;
        header.max_timestamp = builder->max_timestamp;
    }
    pack_batch(builder, &header, out);
}

void batch_builder_free(struct batch_builder *builder)
{
    VECTOR_FREE(&builder->records);
    end_compressing(builder);
    builder->record_count = 0;
}

void batch_restamp(uint8_t *batch, struct batch_producer producer, int64_t base_timestamp)
{
    struct batch_header header = batch_header_read(batch);
    int64_t span_ms = wrapping_subtract(header.max_timestamp, header.base_timestamp);

    store_producer(batch, producer);
    store_i64(batch + BATCH_AT_BASE_TIMESTAMP, base_timestamp);
    store_i64(batch + BATCH_AT_MAX_TIMESTAMP, wrapping_add(base_timestamp, span_ms));
    batch_seal(batch, (size_t)header.size_bytes);
}
