/* The parts of write.h that are too rare or too long to inline. */
#include "write.h"

void write_grow(struct wire_writer *writer, size_t size)
{
    VECTOR_RESERVE(&writer->bytes, MAX(size, 256U));
}

/* Cuts between UTF-8 characters, because some clients refuse a string that ends inside one. */
static struct slice cut_to_fit(struct slice text)
{
    if (text.size <= WIRE_MAX_STRING_BYTES)
        return text;
    text.size = WIRE_MAX_STRING_BYTES;
    for (int backed = 0; backed < 3 && (text.data[text.size] & 0xc0) == 0x80; backed++)
        text.size--;
    return text;
}

void write_string(struct wire_writer *writer, bool compact, bool nullable, struct slice value)
{
    if (value.data != NULL)
        value = cut_to_fit(value);

    int32_t null_length = nullable ? -1 : 0;
    int32_t length = value.data != NULL ? (int32_t)value.size : null_length;
    uint8_t *at = write_begin(writer, LONGEST_LENGTH_BYTES + (size_t)MAX(length, 0));

    at = compact ? put_varint(at, (uint32_t)(length + 1)) : put_int16(at, (int16_t)length);
    write_end(writer, length > 0 ? mempcpy(at, value.data, value.size) : at);
    progress_report(length);
}

void write_bytes(struct wire_writer *writer, bool compact, bool nullable, struct slice value)
{
    write_length(writer, compact, nullable && value.data == NULL, value.size);
    if (value.size > 0)
        progress_copy(pack_room(&writer->bytes, value.size), value.data, value.size);
}

size_t write_tag(struct wire_writer *writer, uint32_t tag)
{
    write_varint(writer, tag);
    return writer->bytes.count;
}

/*
 * A tagged field's size precedes its value and is a varint, so the value is moved to make room for
 * it. That would misplace a gap, which is why the schema allows no records in a tagged field.
 */
void write_tag_end(struct wire_writer *writer, size_t start)
{
    uint8_t prefix[LONGEST_LENGTH_BYTES];
    size_t value_bytes = writer->bytes.count - start;
    size_t prefix_bytes = (size_t)(put_varint(prefix, (uint32_t)value_bytes) - prefix);
    uint8_t *value = write_begin(writer, prefix_bytes) - value_bytes;

    memmove(value + prefix_bytes, value, value_bytes);
    memcpy(value, prefix, prefix_bytes);
    writer->bytes.count += prefix_bytes;
}

void wire_writer_free(struct wire_writer *writer)
{
    VECTOR_FREE(&writer->bytes);
    VECTOR_FREE(&writer->gaps);
}

void wire_writer_flatten(const struct wire_writer *writer, byte_vector *out)
{
    size_t done = 0;

    for (size_t i = 0; i < writer->gaps.count; i++) {
        const struct wire_gap *gap = &writer->gaps.items[i];

        pack_bytes(out, slice_of(writer->bytes.items + done, gap->position - done));
        pack_bytes(out, slice_of(gap->source, gap->size));
        done = gap->position;
    }
    if (done < writer->bytes.count)
        pack_bytes(out, slice_skip(packed(&writer->bytes), done));
}
