/*
 * The one parser of records, for the thread that owns the reader. It is all inline, so that
 * validation's loop keeps its cursor in registers and drops the fields that it does not look at.
 */
#pragma once

#include "decompress.h"

#define PARSE_INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)

enum { VARINT_BYTES = 5, VARLONG_BYTES = 10 };

struct record_cursor {
    const uint8_t *next;
    const uint8_t *end;
};

PARSE_INLINE struct record_cursor cursor_over(struct slice bytes)
{
    return (struct record_cursor){.next = bytes.data, .end = bytes.data + bytes.size};
}

PARSE_INLINE struct slice cursor_rest(struct record_cursor cursor)
{
    return slice_of(cursor.next, (size_t)(cursor.end - cursor.next));
}

/* Reads a variable-length integer and leaves it in zigzag form, where the low bit is the sign. */
PARSE_INLINE bool parse_zigzag(struct record_cursor *in, int max_bytes, uint64_t *bits)
{
    if (!LIKELY(in->next < in->end))
        return false;
    *bits = *in->next++;
    if (*bits < 0x80)
        return true;
    *bits &= 0x7f;
    if (LIKELY(in->next < in->end && *in->next < 0x80)) {
        *bits |= (uint64_t)*in->next++ << 7;
        return true;
    }
    for (int shift = 7; shift < 7 * max_bytes && in->next < in->end; shift += 7) {
        uint64_t byte = *in->next++;

        *bits |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

PARSE_INLINE int64_t unzigzag(uint64_t bits)
{
    return (int64_t)((bits >> 1) ^ -(bits & 1));
}

/* Rotating the sign to the top makes a negative size too large for any bounds check. */
PARSE_INLINE uint64_t zigzag_to_size(uint64_t bits)
{
    return (bits >> 1) | (bits << 63);
}

/* Parses a size and that many bytes. A size of -1, which is 1 in zigzag form, means null. */
PARSE_INLINE bool parse_field(struct record_cursor *in, bool nullable, struct slice *field)
{
    uint64_t bits;

    if (!parse_zigzag(in, VARINT_BYTES, &bits))
        return false;
    if (nullable && bits == 1) {
        *field = slice_of(NULL, 0);
        return true;
    }
    *field = slice_of(in->next, zigzag_to_size(bits));
    if (!LIKELY(field->size <= cursor_rest(*in).size))
        return false;
    in->next += field->size;
    return true;
}

PARSE_INLINE bool parse_header(struct record_cursor *in, struct record_header *header)
{
    return parse_field(in, false, &header->key) && parse_field(in, true, &header->value);
}

/* Parses what follows a record's size. Leaves `offset` and `timestamp` as deltas. */
PARSE_INLINE bool parse_record(struct slice body, struct record *record)
{
    struct record_cursor in = cursor_over(body);
    uint64_t time_delta, offset_delta, header_count;

    if (!LIKELY(body.size > 0))
        return false;
    record->attributes = *in.next++;
    if (!LIKELY(parse_zigzag(&in, VARLONG_BYTES, &time_delta) &&
                parse_zigzag(&in, VARINT_BYTES, &offset_delta) &&
                parse_field(&in, true, &record->key) && parse_field(&in, true, &record->value) &&
                parse_zigzag(&in, VARINT_BYTES, &header_count)))
        return false;
    record->timestamp = unzigzag(time_delta);
    record->offset = unzigzag(offset_delta);
    record->header_count = (int32_t)zigzag_to_size(header_count);
    record->headers = cursor_rest(in);
    for (uint64_t left = zigzag_to_size(header_count); left > 0; left--) {
        struct record_header header;

        if (!parse_header(&in, &header))
            return false;
    }
    return in.next == in.end;
}

/* As record_reader_open, which is this with DECOMPRESS_LENIENT. */
void reader_open(struct record_reader *reader, struct decompressor *decompressor,
                 enum decompress_mode mode, struct slice batch, int64_t max_decompressed_bytes);

/* Tries for `wanted` unread bytes. Getting fewer is no failure: the records may just end. */
bool reader_fill(struct record_reader *reader, size_t wanted);

static inline bool reader_refuse(struct record_reader *reader, const char *problem)
{
    reader->problem = problem;
    return false;
}

static const char record_past_the_end[] = "a record runs past the batch's end";
static const char record_malformed[] = "a record's fields do not add up to its size";

/*
 * Consumes the `size` bytes that follow a record's size, without holding them, and checks them as
 * parse_record does. In `reader->skimmed`, the key and the value are either null or empty.
 */
bool reader_skim_record(struct record_reader *reader, size_t size);

enum record_fill { RECORD_FAILED, RECORD_WHOLE, RECORD_SKIMMED };

/* Makes `reader->unread` start with a whole record, or skims that record, or sets the problem. */
enum record_fill reader_fill_record(struct record_reader *reader);

/* Sets the problem unless the batch ends where `reader->unread` starts. */
void reader_expect_end(struct record_reader *reader);

/* Takes one record off `in`, the caller's copy of `reader->unread`, or sets the problem. */
PARSE_INLINE bool reader_take(struct record_reader *reader, struct record_cursor *in,
                              struct record *record)
{
    const uint8_t *start = in->next;
    struct slice body;

    while (!LIKELY(parse_field(in, false, &body))) {
        reader->unread = slice_of(start, (size_t)(in->end - start));

        enum record_fill fill = reader_fill_record(reader);

        if (fill == RECORD_FAILED)
            return false;
        *in = cursor_over(reader->unread);
        start = in->next;
        if (fill == RECORD_SKIMMED) {
            *record = reader->skimmed;
            return true;
        }
    }
    return LIKELY(parse_record(body, record)) || reader_refuse(reader, record_malformed);
}
