/*
 * The functions from which the generated encoders are built. A run of fixed-size fields takes one
 * write_begin, a put for each, and one write_end. `compact` selects the encoding of flexible
 * versions.
 */
#pragma once

#include "millrace/base/bytes.h"
#include "millrace/protocol/wire.h"

enum { LONGEST_LENGTH_BYTES = 5 };

void write_grow(struct wire_writer *writer, size_t size) __attribute__((cold));

/*
 * Makes room for up to `size` bytes, and returns where they go. write_end says how many were put.
 */
static inline uint8_t *write_begin(struct wire_writer *writer, size_t size)
{
    if (size > writer->bytes.capacity - writer->bytes.count)
        write_grow(writer, size);
    return writer->bytes.items + writer->bytes.count;
}

static inline void write_end(struct wire_writer *writer, const uint8_t *end)
{
    writer->bytes.count = (size_t)(end - writer->bytes.items);
}

#define DEFINE_PUT(name, type, store)                          \
    static inline uint8_t *put_##name(uint8_t *at, type value) \
    {                                                          \
        (store);                                               \
        return at + sizeof(type);                              \
    }

static inline void store_float64(uint8_t *to, double value)
{
    union {
        double value;
        int64_t bits;
    } pun = {.value = value};

    store_i64(to, pun.bits);
}

DEFINE_PUT(bool, bool, *at = value)
DEFINE_PUT(int8, int8_t, *at = (uint8_t)value)
DEFINE_PUT(int16, int16_t, store_i16(at, value))
DEFINE_PUT(uint16, uint16_t, store_i16(at, (int16_t)value))
DEFINE_PUT(int32, int32_t, store_i32(at, value))
DEFINE_PUT(int64, int64_t, store_i64(at, value))
DEFINE_PUT(float64, double, store_float64(at, value))
DEFINE_PUT(uuid, struct uuid, memcpy(at, value.bytes, sizeof(value.bytes)))

static inline uint8_t *put_varint(uint8_t *at, uint32_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static inline void write_varint(struct wire_writer *writer, uint32_t value)
{
    write_end(writer, put_varint(write_begin(writer, LONGEST_LENGTH_BYTES), value));
}

/*
 * Writes the length of bytes or of an array. One that overflows needs no check here, since its
 * whole frame is then too large and is refused.
 */
static inline void write_length(struct wire_writer *writer, bool compact, bool null, size_t length)
{
    uint8_t *at = write_begin(writer, LONGEST_LENGTH_BYTES);
    uint32_t value = null ? UINT32_MAX : (uint32_t)length;

    write_end(writer, compact ? put_varint(at, value + 1) : put_int32(at, (int32_t)value));
}

void write_string(struct wire_writer *writer, bool compact, bool nullable, struct slice value);
void write_bytes(struct wire_writer *writer, bool compact, bool nullable, struct slice value);

static inline void write_records(struct wire_writer *writer, bool compact, union wire_records value)
{
    write_length(writer, compact, false, value.size);
    if (value.size > 0)
        VECTOR_PUSH(&writer->gaps, (struct wire_gap){.position = writer->bytes.count,
                                                     .size = value.size,
                                                     .source = value.source});
}

/* A tagged field's value goes between these two. The second takes what the first returns. */
size_t write_tag(struct wire_writer *writer, uint32_t tag);
void write_tag_end(struct wire_writer *writer, size_t start);
