/*
 * A message is an offset 8, a size 4, a CRC-32 4, the format 1, attributes 1, in format 1 a
 * timestamp 8, and a key and a value with sizes of 4. A compressed one has a set of plain ones as
 * its value.
 */
#include "millrace/record/legacy.h"

#include "decompress.h"
#include "millrace/record/builder.h"

#include <isa-l/crc.h>
#include <xxhash.h>

struct old_message {
    int format;
    enum batch_codec codec;
    struct new_record record;
};

struct conversion {
    struct decompressor *decompressor;
    const struct batch_rules *rules;
    struct batch_builder builder;
    enum batch_codec codec;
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

    struct unpacker in = {unpack_bytes(set, (uint32_t)unpack_i32(set))};
    uint32_t checksum = unpack_i32(&in);

    if (set->failed || in.failed)
        return refuse(conversion, BATCH_CORRUPT, "a message is cut short");
    if (crc32_gzip_refl(0, in.rest.data, in.rest.size) != checksum)
        return refuse(conversion, BATCH_CORRUPT, "a message's checksum does not match its bytes");

    uint16_t format_and_attributes = unpack_i16(&in);

    *message =
        (struct old_message){format_and_attributes >> 8, format_and_attributes & BATCH_CODEC_MASK};
    message->record.timestamp = message->format == 0 ? BATCH_NO_TIMESTAMP : unpack_i64(&in);
    message->record.key = unpack_field(&in);
    message->record.value = unpack_field(&in);
    if (message->format >= BATCH_MAGIC || in.failed || in.rest.size > 0)
        return refuse(conversion, BATCH_INVALID_RECORD, "a message is malformed");
    return message->codec < CODEC_ZSTD ||
           refuse(conversion, BATCH_UNSUPPORTED_COMPRESSION,
                  "message formats 0 and 1 take only gzip, snappy and lz4");
}

/* In format 0, clients took the frame's magic number into its header's checksum too (KIP-57). */
static void mend_lz4_header(struct slice frame)
{
    enum { AT_FLAGS = 4, HAS_SIZE = 0x08 };
    size_t size =
        frame.size > AT_FLAGS && (frame.data[AT_FLAGS] & HAS_SIZE) ? 2 + sizeof(int64_t) : 2;

    if (frame.size > AT_FLAGS + size)
        ((uint8_t *)frame.data)[AT_FLAGS + size] = XXH32(frame.data + AT_FLAGS, size, 0) >> 8;
}

static bool take_inner(struct conversion *conversion, const struct old_message *wrapper,
                       struct unpacker set)
{
    struct old_message message;

    if (set.rest.size == 0)
        return refuse(conversion, BATCH_INVALID_RECORD, "a compressed message holds none");
    while (set.rest.size > 0) {
        if (!take_message(conversion, &set, &message))
            return false;
        if (message.format != wrapper->format || message.codec != CODEC_NONE)
            return refuse(
                conversion, BATCH_INVALID_RECORD,
                "a compressed message holds one that is compressed too, or of another format");
        batch_builder_add(&conversion->builder, &message.record);
    }
    return true;
}

static bool unwrap(struct conversion *conversion, const struct old_message *wrapper)
{
    struct decompressor *decompressor = conversion->decompressor;
    struct slice inner = {0};

    if (wrapper->record.value.size == 0)
        return refuse(conversion, BATCH_INVALID_RECORD, "a compressed message has no value");
    if (wrapper->format == 0 && wrapper->codec == CODEC_LZ4)
        mend_lz4_header(wrapper->record.value);
    conversion->codec = wrapper->codec;
    decompress_begin(decompressor, wrapper->codec, DECOMPRESS_LENIENT, wrapper->record.value,
                     MIN(conversion->rules->max_decompressed_bytes, GIB / 2) -
                         conversion->result.decompressed_bytes);

    enum decompress_status status = decompress_fill(decompressor, &inner, SIZE_MAX);
    bool ok = status == DECOMPRESS_END
                  ? take_inner(conversion, wrapper, (struct unpacker){inner})
                  : refuse(conversion,
                           status == DECOMPRESS_TOO_LARGE ? BATCH_TOO_LARGE : BATCH_INVALID_RECORD,
                           decompress_problem(decompressor));

    conversion->result.decompressed_bytes += decompress_end(decompressor);
    return ok;
}

struct batch_validation legacy_convert(struct decompressor *decompressor, uint8_t *bytes,
                                       size_t size, const struct batch_rules *rules,
                                       byte_vector *out)
{
    struct conversion conversion = {decompressor, rules};
    struct unpacker set = {slice_of(bytes, size)};
    struct old_message message;
    /* No message is five times its record, so a larger set could only be refused afterwards. */
    bool ok =
        (int64_t)size <= MIN(5 * rules->max_batch_bytes, GIB / 2) ||
        refuse(&conversion, BATCH_TOO_LARGE, "the messages are larger than max.message.bytes");

    while (ok && set.rest.size > 0) {
        ok = take_message(&conversion, &set, &message) &&
             (message.codec == CODEC_NONE || unwrap(&conversion, &message));
        if (ok && message.codec == CODEC_NONE)
            batch_builder_add(&conversion.builder, &message.record);
    }
    if (ok)
        batch_builder_finish(&conversion.builder, conversion.codec, BATCH_NO_PRODUCER, out);
    batch_builder_free(&conversion.builder);
    return conversion.result;
}
