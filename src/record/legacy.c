/*
 * Converts a message set to one batch, a message at a time. A message has these fields, with their
 * sizes in bytes: offset 8, size 4, CRC-32 4, format 1, attributes 1, in format 1 a timestamp 8,
 * and then a key and a value, each after a size of 4. The value of a compressed message is a set of
 * uncompressed ones.
 */
#include "millrace/record/legacy.h"

#include "effort.h"
#include "millrace/record/builder.h"

#include <isa-l/crc.h>
#include <xxhash.h>

enum {
    AT_ATTRIBUTES = BATCH_AT_MAGIC + 1,
    LZ4_AT_FLAGS = 4,
    /* A message is held as it was decompressed, and again as a record. */
    HELD_COPIES = 2,
    /* One step of ISA-L can run through any number of empty blocks, so their cost is assumed. */
    GZIP_EFFORT_PER_BYTE = 128,
};

struct old_message {
    int format;
    enum batch_codec codec;
    struct new_record record;
};

struct conversion {
    struct decompress_observer observer;
    struct decompressor *decompressor;
    const struct batch_rules *rules;
    struct batch_builder builder;
    struct compression compression;
    int64_t effort_per_byte;
    struct batch_validation result;
};

static bool refuse(struct conversion *conversion, enum batch_verdict verdict, const char *reason)
{
    conversion->result.verdict = verdict;
    conversion->result.reason = reason;
    return false;
}

static struct slice unpack_field(struct unpacker *in)
{
    int32_t size = unpack_i32(in);

    return size == -1 ? slice_of(NULL, 0) : unpack_bytes(in, (uint32_t)size);
}

static bool take_message(struct conversion *conversion, struct unpacker *set,
                         struct old_message *message)
{
    unpack_i64(set); /* the offset, which is the broker's to give */

    struct unpacker in = {.rest = unpack_bytes(set, (uint32_t)unpack_i32(set))};
    uint32_t checksum = unpack_i32(&in);

    if (set->failed || in.failed)
        return refuse(conversion, BATCH_CORRUPT, "a message is cut short");
    if (crc32_gzip_refl(0, in.rest.data, in.rest.size) != checksum)
        return refuse(conversion, BATCH_CORRUPT, "a message's checksum does not match its bytes");

    uint16_t format_and_attributes = unpack_i16(&in);

    *message = (struct old_message){.format = format_and_attributes >> 8,
                                    .codec = format_and_attributes & BATCH_CODEC_MASK};
    message->record.timestamp = message->format == 0 ? BATCH_NO_TIMESTAMP : unpack_i64(&in);
    message->record.key = unpack_field(&in);
    message->record.value = unpack_field(&in);
    if (message->format >= BATCH_MAGIC || in.failed || in.rest.size > 0)
        return refuse(conversion, BATCH_INVALID_RECORD, "a message is malformed");
    return message->codec < CODEC_ZSTD ||
           refuse(conversion, BATCH_UNSUPPORTED_COMPRESSION,
                  "message formats 0 and 1 take only gzip, snappy and lz4");
}

/*
 * In format 0, clients took the frame's magic number into its header's checksum too (KIP-57).
 * Returns where an lz4 frame has that checksum, or NULL if it is too short to have one.
 */
static uint8_t *find_lz4_checksum(struct slice frame)
{
    enum { HAS_SIZE = 0x08 };
    bool has_size = frame.size > LZ4_AT_FLAGS && (frame.data[LZ4_AT_FLAGS] & HAS_SIZE);
    size_t at = LZ4_AT_FLAGS + 2 + (has_size ? sizeof(int64_t) : 0);

    return frame.size > at ? (uint8_t *)frame.data + at : NULL;
}

static bool add_record(struct conversion *conversion, const struct new_record *record)
{
    struct batch_builder *builder = &conversion->builder;

    batch_builder_add(builder, record);
    if (builder->records.count >= COMPRESS_PIECE_BYTES)
        batch_builder_compress(builder, conversion->compression);
    return (int64_t)builder->compressed.count <= MIN(conversion->rules->max_batch_bytes, GIB) ||
           refuse(conversion, BATCH_TOO_LARGE, "the messages are larger than max.message.bytes");
}

static bool may_hold(struct decompress_observer *observer, size_t size)
{
    struct conversion *conversion = CONTAINER_OF(observer, struct conversion, observer);

    return hold_bytes(&conversion->result, conversion->rules, (int64_t)size);
}

static bool take_step(struct decompress_observer *observer, struct slice produced)
{
    struct conversion *conversion = CONTAINER_OF(observer, struct conversion, observer);

    return spend_effort(&conversion->result, conversion->rules,
                        STEP_EFFORT + (int64_t)produced.size * conversion->effort_per_byte);
}

/* Tries for `wanted` unread bytes. Getting fewer is no failure: the messages may just end. */
static bool fill(struct conversion *conversion, struct slice *unread, size_t wanted)
{
    if (unread->size >= wanted)
        return true;

    enum decompress_status status = decompress_fill(conversion->decompressor, unread, wanted);

    if (status == DECOMPRESS_DAMAGED || status == DECOMPRESS_TOO_LARGE)
        refuse(conversion, status == DECOMPRESS_TOO_LARGE ? BATCH_TOO_LARGE : BATCH_INVALID_RECORD,
               decompress_problem(conversion->decompressor));
    return conversion->result.verdict == BATCH_VALID;
}

/* Makes the next message whole, unless the stream ends within it. */
static bool fill_message(struct conversion *conversion, struct slice *unread)
{
    if (!fill(conversion, unread, BATCH_PREFIX_BYTES))
        return false;
    if (unread->size < BATCH_PREFIX_BYTES)
        return true;

    int32_t size = load_i32(unread->data + BATCH_AT_LENGTH);

    return size < 0 || (may_hold(&conversion->observer, (size_t)size * HELD_COPIES) &&
                        fill(conversion, unread, BATCH_PREFIX_BYTES + (size_t)size));
}

static bool take_inner(struct conversion *conversion, const struct old_message *wrapper)
{
    struct unpacker set = {0};
    struct old_message message;

    if (!fill_message(conversion, &set.rest))
        return false;
    if (set.rest.size == 0)
        return refuse(conversion, BATCH_INVALID_RECORD, "a compressed message holds none");
    while (set.rest.size > 0) {
        if (!take_message(conversion, &set, &message))
            return false;
        if (message.format != wrapper->format || message.codec != CODEC_NONE)
            return refuse(
                conversion, BATCH_INVALID_RECORD,
                "a compressed message holds one that is compressed too, or of another format");
        if (!add_record(conversion, &message.record) || !fill_message(conversion, &set.rest))
            return false;
    }
    return true;
}

static bool unwrap(struct conversion *conversion, const struct old_message *wrapper)
{
    struct decompressor *decompressor = conversion->decompressor;
    struct slice value = wrapper->record.value;

    if (value.size == 0)
        return refuse(conversion, BATCH_INVALID_RECORD, "a compressed message has no value");
    if (wrapper->codec == CODEC_GZIP && !spend_effort(&conversion->result, conversion->rules,
                                                      (int64_t)value.size * GZIP_EFFORT_PER_BYTE))
        return false;

    uint8_t *checksum =
        wrapper->format == 0 && wrapper->codec == CODEC_LZ4 ? find_lz4_checksum(value) : NULL;
    uint8_t sent_checksum = checksum != NULL ? *checksum : 0;

    if (checksum != NULL) {
        const uint8_t *flags = value.data + LZ4_AT_FLAGS;

        *checksum = (uint8_t)(XXH32(flags, (size_t)(checksum - flags), 0) >> 8);
    }
    decompress_begin(decompressor, wrapper->codec, DECOMPRESS_LENIENT, value,
                     conversion->rules->max_decompressed_bytes -
                         conversion->result.decompressed_bytes);
    decompress_observe(decompressor, &conversion->observer);

    bool ok = take_inner(conversion, wrapper);

    conversion->result.decompressed_bytes += decompress_end(decompressor);
    /* The message must still match its own checksum if it is converted again. */
    if (checksum != NULL)
        *checksum = sent_checksum;
    return ok;
}

/* The topic's compression or, if it has none, the codec of the set's first compressed message. */
static struct compression choose_compression(struct unpacker set, const struct batch_rules *rules)
{
    if (rules->compressor != NULL)
        return rules->compression;
    while (set.rest.size > AT_ATTRIBUTES && !set.failed) {
        enum batch_codec codec = set.rest.data[AT_ATTRIBUTES] & BATCH_CODEC_MASK;

        if (codec != CODEC_NONE && codec < CODEC_ZSTD)
            return (struct compression){.codec = codec};
        unpack_i64(&set);
        unpack_bytes(&set, (uint32_t)unpack_i32(&set));
    }
    return (struct compression){.codec = CODEC_NONE};
}

struct batch_validation legacy_convert(struct decompressor *decompressor, uint8_t *bytes,
                                       size_t size, const struct batch_rules *rules,
                                       byte_vector *out)
{
    struct conversion conversion = {.observer = {.may_hold = may_hold, .take_step = take_step},
                                    .decompressor = decompressor,
                                    .rules = rules};
    struct unpacker set = {.rest = slice_of(bytes, size)};
    struct old_message message;

    /*
     * No message is five times the size of the record that it becomes, so a larger set could only
     * be refused after its conversion.
     */
    if ((int64_t)size > MIN(5 * rules->max_batch_bytes, GIB / 2))
        refuse(&conversion, BATCH_TOO_LARGE, "the messages are larger than max.message.bytes");
    if (conversion.result.verdict != BATCH_VALID ||
        !spend_effort(&conversion.result, rules, (int64_t)size))
        return conversion.result;
    conversion.compression = choose_compression(set, rules);
    conversion.effort_per_byte = 1 + compression_effort(conversion.compression);

    bool ok = true;

    while (ok && set.rest.size > 0) {
        size_t before = set.rest.size;

        if (!take_message(&conversion, &set, &message))
            ok = false;
        else if (message.codec != CODEC_NONE)
            ok = unwrap(&conversion, &message);
        else
            ok = spend_effort(&conversion.result, rules,
                              (int64_t)(before - set.rest.size) * conversion.effort_per_byte) &&
                 add_record(&conversion, &message.record);
    }
    if (ok) {
        batch_builder_compress(&conversion.builder, conversion.compression);
        batch_builder_finish(&conversion.builder, conversion.compression.codec, BATCH_NO_PRODUCER,
                             out);
    }
    batch_builder_free(&conversion.builder);
    return conversion.result;
}

struct batch_validation legacy_validate(struct decompressor *decompressor, uint8_t *bytes,
                                        size_t size, const struct batch_rules *rules)
{
    byte_vector batch = {0};
    struct batch_validation converted = legacy_convert(decompressor, bytes, size, rules, &batch);

    if (converted.verdict != BATCH_VALID)
        return converted;

    /* If the batch is in zstd, that is the topic's choice and not the client's. */
    struct batch_rules own_rules = *rules;

    own_rules.zstd_allowed = true;

    struct batch_validation result =
        batch_validate(decompressor, batch.items, batch.count, &own_rules);

    CHECK(result.rewritten.count == 0);
    result.effort += converted.effort;
    result.held_bytes = MAX(result.held_bytes, converted.held_bytes);
    if (result.verdict == BATCH_VALID)
        result.rewritten = batch;
    else
        VECTOR_FREE(&batch);
    return result;
}
