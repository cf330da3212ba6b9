/* Every read goes through unpack_bytes, which holds the only bounds check. */
#include "millrace/base/packing.h"

#include "millrace/base/bytes.h"

uint8_t *pack_room(byte_vector *out, size_t size)
{
    VECTOR_RESERVE(out, size);
    out->count += size;
    return out->items + out->count - size;
}

void pack_bytes(byte_vector *out, struct slice bytes)
{
    if (bytes.size > 0)
        memcpy(pack_room(out, bytes.size), bytes.data, bytes.size);
}

void pack_i16(byte_vector *out, int16_t value)
{
    store_i16(pack_room(out, sizeof(value)), value);
}

void pack_i32(byte_vector *out, int32_t value)
{
    store_i32(pack_room(out, sizeof(value)), value);
}

void pack_i64(byte_vector *out, int64_t value)
{
    store_i64(pack_room(out, sizeof(value)), value);
}

void pack_uuid(byte_vector *out, struct uuid value)
{
    pack_bytes(out, slice_of(value.bytes, sizeof(value.bytes)));
}

struct slice unpack_bytes(struct unpacker *in, size_t size)
{
    if (in->failed || size > in->rest.size) {
        in->failed = true;
        return slice_of(NULL, 0);
    }

    struct slice bytes = slice_of(in->rest.data, size);

    in->rest = slice_skip(in->rest, size);
    return bytes;
}

int16_t unpack_i16(struct unpacker *in)
{
    struct slice bytes = unpack_bytes(in, sizeof(int16_t));

    return (int16_t)(in->failed ? 0 : load_i16(bytes.data));
}

int32_t unpack_i32(struct unpacker *in)
{
    struct slice bytes = unpack_bytes(in, sizeof(int32_t));

    return bytes.data ? load_i32(bytes.data) : 0;
}

int64_t unpack_i64(struct unpacker *in)
{
    struct slice bytes = unpack_bytes(in, sizeof(int64_t));

    return bytes.data ? load_i64(bytes.data) : 0;
}

struct uuid unpack_uuid(struct unpacker *in)
{
    struct uuid uuid = {0};
    struct slice bytes = unpack_bytes(in, sizeof(uuid.bytes));

    if (bytes.data != NULL)
        memcpy(uuid.bytes, bytes.data, bytes.size);
    return uuid;
}
