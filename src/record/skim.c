/*
 * Checks a record of a compressed batch as it streams past, for readers that need none of its
 * content. A few bytes can decompress to a record of any size, and this holds none of it. Runs on
 * the thread that owns the reader.
 */
#include "parse.h"

struct skim {
    struct record_reader *reader;
    size_t left_bytes; /* of the record */
};

static void consume(struct skim *skim, size_t size)
{
    skim->reader->unread = slice_skip(skim->reader->unread, size);
    skim->left_bytes -= size;
}

/* Makes `wanted` bytes unread, or the rest of the record if that is less. */
static bool need(struct skim *skim, size_t wanted)
{
    struct record_reader *reader = skim->reader;

    wanted = MIN(wanted, skim->left_bytes);
    return reader_fill(reader, wanted) &&
           (reader->unread.size >= wanted || reader_refuse(reader, record_past_the_end));
}

static bool skim_zigzag(struct skim *skim, int max_bytes, uint64_t *bits)
{
    if (!need(skim, (size_t)max_bytes))
        return false;

    struct slice unread = skim->reader->unread;
    struct record_cursor in =
        cursor_over(slice_of(unread.data, MIN(unread.size, skim->left_bytes)));

    if (!parse_zigzag(&in, max_bytes, bits))
        return reader_refuse(skim->reader, record_malformed);
    consume(skim, (size_t)(in.next - unread.data));
    return true;
}

static bool skim_field(struct skim *skim, bool nullable, struct slice *field)
{
    uint64_t bits = 0;

    if (!skim_zigzag(skim, VARINT_BYTES, &bits))
        return false;
    *field = slice_of(nullable && bits == 1 ? NULL : "", 0);

    size_t size = field->data != NULL ? zigzag_to_size(bits) : 0;

    if (size > skim->left_bytes)
        return reader_refuse(skim->reader, record_malformed);
    while (size > 0) {
        if (!need(skim, 1))
            return false;

        size_t skipped = MIN(size, skim->reader->unread.size);

        consume(skim, skipped);
        size -= skipped;
    }
    return true;
}

bool reader_skim_record(struct record_reader *reader, size_t size)
{
    struct skim skim = {.reader = reader, .left_bytes = size};
    struct record *record = &reader->skimmed;
    uint64_t time_delta = 0, offset_delta = 0, header_count = 0;

    CHECK(size > 0);
    if (!need(&skim, 1))
        return false;
    *record = (struct record){.attributes = reader->unread.data[0]};
    consume(&skim, 1);
    if (!skim_zigzag(&skim, VARLONG_BYTES, &time_delta) ||
        !skim_zigzag(&skim, VARINT_BYTES, &offset_delta) ||
        !skim_field(&skim, true, &record->key) || !skim_field(&skim, true, &record->value) ||
        !skim_zigzag(&skim, VARINT_BYTES, &header_count))
        return false;
    record->timestamp = unzigzag(time_delta);
    record->offset = unzigzag(offset_delta);
    record->header_count = (int32_t)zigzag_to_size(header_count);
    for (uint64_t left = zigzag_to_size(header_count); left > 0; left--) {
        struct record_header header;

        if (!skim_field(&skim, false, &header.key) || !skim_field(&skim, true, &header.value))
            return false;
    }
    return skim.left_bytes == 0 || reader_refuse(reader, record_malformed);
}
