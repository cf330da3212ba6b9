/* Writes and reads the big-endian fields of Millrace's own files. */
#pragma once

#include "millrace/base/slice.h"
#include "millrace/base/uuid.h"
#include "millrace/base/vector.h"

typedef VECTOR(uint8_t) byte_vector;

/* Appends `size` bytes for the caller to fill. The pointer is valid until the vector next grows. */
uint8_t *pack_room(byte_vector *out, size_t size);
void pack_bytes(byte_vector *out, struct slice bytes);
void pack_i16(byte_vector *out, int16_t value);
void pack_i32(byte_vector *out, int32_t value);
void pack_i64(byte_vector *out, int64_t value);
void pack_uuid(byte_vector *out, struct uuid value);

static inline struct slice packed(const byte_vector *bytes)
{
    return slice_of(bytes->items, bytes->count);
}

/* Reading past the end gives zeroes and sets `failed`, so one check at the end is enough. */
struct unpacker {
    struct slice rest;
    bool failed;
};

struct slice unpack_bytes(struct unpacker *in, size_t size);
int16_t unpack_i16(struct unpacker *in);
int32_t unpack_i32(struct unpacker *in);
int64_t unpack_i64(struct unpacker *in);
struct uuid unpack_uuid(struct unpacker *in);
