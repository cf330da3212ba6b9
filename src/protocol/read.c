/*
 * The parts of read.h that are too rare or too long to inline. Every count comes from the network,
 * so it is checked against the bytes left and the memory budget before anything is allocated.
 */
#include "read.h"

#include "millrace/protocol/messages.h"

enum { ARENA_ALIGNMENT = 16 };

const max_align_t wire_no_items;

bool read_refuse(struct wire_reader *reader, const char *problem)
{
    reader->problem = problem;
    return false;
}

bool read_blame(struct wire_reader *reader, const char *field)
{
    if (reader->field == NULL)
        reader->field = field;
    return false;
}

bool read_long_varint(struct wire_reader *reader, uint32_t *value)
{
    uint64_t bits = 0;

    *value = 0;
    for (int shift = 0; shift < 32; shift += 7) {
        struct slice byte;

        if (!read_span(reader, 1, &byte))
            return false;
        bits |= (uint64_t)(byte.data[0] & 0x7f) << shift;
        if (byte.data[0] < 0x80 && bits <= UINT32_MAX) {
            *value = (uint32_t)bits;
            return true;
        }
    }
    return read_refuse(reader, "has a varint of more than 32 bits");
}

static bool allocate(struct wire_reader *reader, size_t size, void **memory)
{
    size = roundup(size, ARENA_ALIGNMENT);
    if (size > reader->budget_bytes)
        return read_refuse(reader, "needs more memory than one message may take");
    reader->budget_bytes -= size;
    *memory = size > 0 ? arena_allocate(reader->arena, size) : (void *)&wire_no_items;
    return true;
}

bool read_array(struct wire_reader *reader, bool compact, bool nullable, struct item_sizes sizes,
                void **items, size_t *count)
{
    int64_t length;

    *items = NULL;
    *count = 0;
    if (!read_length(reader, compact, nullable, sizeof(int32_t), &length))
        return false;
    if (length < 0)
        return true;
    /* A length has 32 bits, so neither product overflows. */
    if ((size_t)length * sizes.wire_bytes > read_bytes_left(reader))
        return read_refuse(reader, "counts more items than its bytes can hold");
    *count = (size_t)length;
    reader->item_count += *count;
    return allocate(reader, *count * sizes.memory_bytes, items);
}

bool read_struct(struct wire_reader *reader, bool nullable, size_t memory_bytes, void **item)
{
    int8_t marker = 1;

    *item = NULL;
    if (nullable && !read_int8(reader, &marker))
        return false;
    return marker < 0 || allocate(reader, memory_bytes, item);
}

bool read_tag(struct wire_reader *reader, uint32_t *tag)
{
    uint32_t size;
    struct slice value;

    if (!read_varint(reader, tag) || !read_varint(reader, &size) ||
        !read_span(reader, size, &value))
        return false;
    reader->next = value.data;
    reader->end = value.data + value.size;
    return true;
}

bool read_past_some_tags(struct wire_reader *reader, uint32_t count)
{
    const uint8_t *end = reader->end;

    for (uint32_t tag; count > 0; count--) {
        if (!read_tag(reader, &tag))
            return false;
        read_tag_end(reader, end);
        progress_report_item();
    }
    return true;
}
