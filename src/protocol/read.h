/*
 * The functions from which the generated decoders are built. One that fails returns false and sets
 * the reader's `problem`, and its caller then names the field with read_blame. `compact` selects
 * the encoding of flexible versions (KIP-482), and `classic_bytes` is the size of a length in the
 * others.
 */
#pragma once

#include "millrace/base/bytes.h"
#include "millrace/protocol/wire.h"

/* Records what is wrong with the input, and returns false. */
bool read_refuse(struct wire_reader *reader, const char *problem) __attribute__((cold));
/* Records which field was being read, unless a field within it already has, and returns false. */
bool read_blame(struct wire_reader *reader, const char *field) __attribute__((cold));

bool read_long_varint(struct wire_reader *reader, uint32_t *value);

static inline size_t read_bytes_left(const struct wire_reader *reader)
{
    return (size_t)(reader->end - reader->next);
}

static inline bool read_span(struct wire_reader *reader, size_t size, struct slice *span)
{
    if (size > read_bytes_left(reader)) {
        read_refuse(reader, "is cut short");
        return false;
    }
    *span = slice_of(reader->next, size);
    reader->next += size;
    return true;
}

#define DEFINE_READ(name, type, load)                                               \
    static inline bool read_##name(struct wire_reader *reader, typeof(type) *value) \
    {                                                                               \
        struct slice span;                                                          \
        if (!read_span(reader, sizeof(type), &span))                                \
            return false;                                                           \
        *value = (load);                                                            \
        return true;                                                                \
    }

static inline double load_float64(const uint8_t *from)
{
    union {
        int64_t bits;
        double value;
    } pun = {.bits = load_i64(from)};

    return pun.value;
}

DEFINE_READ(bool, bool, span.data[0] != 0)
DEFINE_READ(int8, int8_t, (int8_t)span.data[0])
DEFINE_READ(int16, int16_t, load_i16(span.data))
DEFINE_READ(uint16, uint16_t, (uint16_t)load_i16(span.data))
DEFINE_READ(int32, int32_t, load_i32(span.data))
DEFINE_READ(int64, int64_t, load_i64(span.data))
DEFINE_READ(float64, double, load_float64(span.data))
DEFINE_READ(uuid, struct uuid, *(const struct uuid *)span.data)

static inline bool read_varint(struct wire_reader *reader, uint32_t *value)
{
    if (reader->next == reader->end || *reader->next >= 0x80)
        return read_long_varint(reader, value);
    *value = *reader->next++;
    return true;
}

/* Reads the length of a string, of bytes or of an array. A negative one means null. */
static inline bool read_length(struct wire_reader *reader, bool compact, bool nullable,
                               size_t classic_bytes, int64_t *length)
{
    uint32_t plus_one;
    struct slice span;

    if (compact ? !read_varint(reader, &plus_one) : !read_span(reader, classic_bytes, &span))
        return false;
    if (compact)
        *length = (int64_t)plus_one - 1;
    else
        *length = classic_bytes == sizeof(int16_t) ? load_i16(span.data) : load_i32(span.data);
    return *length >= 0 || nullable || read_refuse(reader, "may not be null");
}

static inline bool read_sized(struct wire_reader *reader, bool compact, bool nullable,
                              size_t classic_bytes, struct slice *value)
{
    int64_t length;

    *value = slice_of(NULL, 0);
    return read_length(reader, compact, nullable, classic_bytes, &length) &&
           (length < 0 || read_span(reader, (size_t)length, value));
}

static inline bool read_string(struct wire_reader *reader, bool compact, bool nullable,
                               struct slice *value)
{
    if (!read_sized(reader, compact, nullable, sizeof(int16_t), value))
        return false;
    reader->string_bytes += value->size;
    return value->size <= WIRE_MAX_STRING_BYTES ||
           read_refuse(reader, "is longer than 32767 bytes");
}

static inline bool read_bytes(struct wire_reader *reader, bool compact, bool nullable,
                              struct slice *value)
{
    return read_sized(reader, compact, nullable, sizeof(int32_t), value);
}

static inline bool read_records(struct wire_reader *reader, bool compact, bool nullable,
                                union wire_records *value)
{
    return read_bytes(reader, compact, nullable, &value->bytes);
}

/* The least that an array's item takes on the wire, and exactly what it takes in memory. */
struct item_sizes {
    size_t wire_bytes;
    size_t memory_bytes;
};

/* Reads an array's count and allocates its items. */
bool read_array(struct wire_reader *reader, bool compact, bool nullable, struct item_sizes sizes,
                void **items, size_t *count);

/* Allocates a field that holds one struct, unless it is nullable and marked as null. */
bool read_struct(struct wire_reader *reader, bool nullable, size_t memory_bytes, void **item);

/* Reads the number and size of a tagged field, and narrows the reader to its value. */
bool read_tag(struct wire_reader *reader, uint32_t *tag);

/* Skips what is left of a tagged field, and widens the reader to `end` again. */
static inline void read_tag_end(struct wire_reader *reader, const uint8_t *end)
{
    reader->next = reader->end;
    reader->end = end;
}

/* Skips so many tagged fields. */
bool read_past_some_tags(struct wire_reader *reader, uint32_t count);

/* Skips the tagged fields of a struct that has no known ones. */
static inline bool read_past_tags(struct wire_reader *reader)
{
    uint32_t count;

    return read_varint(reader, &count) && (count == 0 || read_past_some_tags(reader, count));
}
