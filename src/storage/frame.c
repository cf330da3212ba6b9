/* The fields' positions are those in docs/disk-format.md, under "Journal". */
#include "frame.h"

#include "files.h"
#include "millrace/base/bytes.h"
#include "millrace/base/checksum.h"

enum { MAGIC = 0x4d524a4e /* "MRJN" */, HEADER_CHECKSUM_AT = FRAME_HEADER_BYTES - 4 };

static uint32_t entries_checksum(const uint8_t *frame, const struct frame_header *header)
{
    return checksum_extend(0, slice_of(frame + FRAME_HEADER_BYTES, header->entries_bytes));
}

static int32_t header_checksum(const uint8_t *frame)
{
    return (int32_t)checksum_extend(0, slice_of(frame, HEADER_CHECKSUM_AT));
}

void frame_seal(uint8_t *frame, struct frame_header header)
{
    store_i32(frame, MAGIC);
    store_i32(frame + 4, FORMAT_VERSION);
    store_i64(frame + 8, header.run_id);
    store_i64(frame + 16, header.lap);
    store_i64(frame + 24, header.position);
    store_i64(frame + 32, header.flushed_position);
    store_i32(frame + 40, (int32_t)header.entries_bytes);
    store_i32(frame + 44, (int32_t)entries_checksum(frame, &header));
    store_i32(frame + HEADER_CHECKSUM_AT, header_checksum(frame));
}

bool frame_read_header(const uint8_t *frame, struct frame_header *header)
{
    *header = (struct frame_header){
        .run_id = load_i64(frame + 8),
        .lap = load_i64(frame + 16),
        .position = load_i64(frame + 24),
        .flushed_position = load_i64(frame + 32),
        .entries_bytes = (uint32_t)load_i32(frame + 40),
        .entries_checksum = (uint32_t)load_i32(frame + 44),
    };
    return load_i32(frame) == MAGIC && format_is_known(load_i32(frame + 4)) &&
           load_i32(frame + HEADER_CHECKSUM_AT) == header_checksum(frame) &&
           header->entries_bytes <= FRAME_MAX_BYTES - FRAME_HEADER_BYTES;
}

bool frame_entries_are_intact(const uint8_t *frame, const struct frame_header *header)
{
    return entries_checksum(frame, header) == header->entries_checksum;
}

uint8_t *frame_put_entry(uint8_t *at, const struct frame_entry *entry)
{
    memcpy(at, entry->log.topic_id.bytes, sizeof(struct uuid));
    store_i32(at + 16, entry->log.partition);
    store_i64(at + 20, entry->base_offset);
    store_i32(at + 28, (int32_t)entry->position);
    store_i32(at + 32, (int32_t)entry->size_bytes);
    return at + ENTRY_HEADER_BYTES;
}

bool frame_next_entry(struct unpacker *entries, struct frame_entry *entry, struct slice *bytes)
{
    entry->log.topic_id = unpack_uuid(entries);
    entry->log.partition = unpack_i32(entries);
    entry->base_offset = unpack_i64(entries);
    entry->position = (uint32_t)unpack_i32(entries);
    entry->size_bytes = (uint32_t)unpack_i32(entries);
    *bytes = unpack_bytes(entries, entry->size_bytes);
    return !entries->failed && entry->base_offset >= 0 && entry->base_offset <= INT64_MAX / 8 &&
           entry->position + entry->size_bytes <= INT32_MAX;
}
