/*
 * A record batch in Kafka's format 2, viewed in place. The same bytes are on the wire and on disk.
 * The checksum leaves out the base offset and the leader epoch, so the broker can set those without
 * computing it again. Any thread may call these.
 */
#pragma once

#include "millrace/base/bytes.h"
#include "millrace/base/slice.h"

enum {
    BATCH_HEADER_BYTES = 61,
    BATCH_PREFIX_BYTES = 12,   /* the base offset and the length, which the length leaves out */
    BATCH_CHECKSUM_START = 21, /* the checksum covers everything from here on */
    BATCH_MAGIC = 2,
    BATCH_NO_TIMESTAMP = -1,
};

/* Where each field of the header starts. */
enum {
    BATCH_AT_BASE_OFFSET = 0,
    BATCH_AT_LENGTH = 8,
    BATCH_AT_LEADER_EPOCH = 12,
    BATCH_AT_MAGIC = 16,
    BATCH_AT_CHECKSUM = 17,
    BATCH_AT_ATTRIBUTES = 21,
    BATCH_AT_LAST_OFFSET_DELTA = 23,
    BATCH_AT_BASE_TIMESTAMP = 27,
    BATCH_AT_MAX_TIMESTAMP = 35,
    BATCH_AT_PRODUCER_ID = 43,
    BATCH_AT_PRODUCER_EPOCH = 51,
    BATCH_AT_BASE_SEQUENCE = 53,
    BATCH_AT_RECORD_COUNT = 57,
};

enum batch_attribute {
    BATCH_CODEC_MASK = 0x07,
    BATCH_LOG_APPEND_TIME = 0x08,
    BATCH_TRANSACTIONAL = 0x10,
    BATCH_CONTROL = 0x20,
    /* The base timestamp is the time from which the batch's tombstones may go (KIP-534). */
    BATCH_DELETE_HORIZON = 0x40,
};

enum batch_codec { CODEC_NONE, CODEC_GZIP, CODEC_SNAPPY, CODEC_LZ4, CODEC_ZSTD, CODEC_COUNT };

/* The name that compression.type gives it, or "unknown". */
const char *batch_codec_name(enum batch_codec codec);
MUST_CHECK bool batch_codec_parse(struct slice name, enum batch_codec *codec);

struct batch_header {
    int64_t base_offset;
    int64_t size_bytes; /* the whole batch, prefix included; may be nonsense */
    int32_t leader_epoch;
    int8_t magic;
    uint32_t checksum;
    int16_t attributes;
    int32_t last_offset_delta;
    int64_t base_timestamp;
    int64_t max_timestamp;
    int64_t producer_id;
    int16_t producer_epoch;
    int32_t base_sequence;
    int32_t record_count;
};

/* Reads BATCH_HEADER_BYTES and checks nothing. */
static inline struct batch_header batch_header_read(const uint8_t *bytes)
{
    return (struct batch_header){
        .base_offset = load_i64(bytes + BATCH_AT_BASE_OFFSET),
        .size_bytes = (int64_t)load_i32(bytes + BATCH_AT_LENGTH) + BATCH_PREFIX_BYTES,
        .leader_epoch = load_i32(bytes + BATCH_AT_LEADER_EPOCH),
        .magic = (int8_t)bytes[BATCH_AT_MAGIC],
        .checksum = (uint32_t)load_i32(bytes + BATCH_AT_CHECKSUM),
        .attributes = load_i16(bytes + BATCH_AT_ATTRIBUTES),
        .last_offset_delta = load_i32(bytes + BATCH_AT_LAST_OFFSET_DELTA),
        .base_timestamp = load_i64(bytes + BATCH_AT_BASE_TIMESTAMP),
        .max_timestamp = load_i64(bytes + BATCH_AT_MAX_TIMESTAMP),
        .producer_id = load_i64(bytes + BATCH_AT_PRODUCER_ID),
        .producer_epoch = load_i16(bytes + BATCH_AT_PRODUCER_EPOCH),
        .base_sequence = load_i32(bytes + BATCH_AT_BASE_SEQUENCE),
        .record_count = load_i32(bytes + BATCH_AT_RECORD_COUNT),
    };
}

/* Adds as Java does, so that garbage wraps and is never undefined behaviour. */
static inline int64_t wrapping_add(int64_t base, int64_t delta)
{
    return (int64_t)((uint64_t)base + (uint64_t)delta);
}

static inline int64_t batch_last_offset(const struct batch_header *header)
{
    return wrapping_add(header->base_offset, header->last_offset_delta);
}

/* Whether a scan may step over this batch and do arithmetic on its offsets. */
static inline bool batch_header_is_plausible(const struct batch_header *header)
{
    return header->magic == BATCH_MAGIC && header->size_bytes >= BATCH_HEADER_BYTES &&
           header->size_bytes <= INT32_MAX && header->last_offset_delta >= 0 &&
           header->base_offset >= 0 && header->base_offset <= INT64_MAX / 2;
}

/* CODEC_COUNT or more if the batch names no known codec. */
static inline enum batch_codec batch_codec_of(const struct batch_header *header)
{
    return (enum batch_codec)(header->attributes & BATCH_CODEC_MASK);
}

static inline bool batch_has_log_append_time(const struct batch_header *header)
{
    return (header->attributes & BATCH_LOG_APPEND_TIME) != 0;
}

static inline bool batch_is_transactional(const struct batch_header *header)
{
    return (header->attributes & BATCH_TRANSACTIONAL) != 0;
}

static inline bool batch_is_control(const struct batch_header *header)
{
    return (header->attributes & BATCH_CONTROL) != 0;
}

static inline bool batch_has_producer(const struct batch_header *header)
{
    return header->producer_id >= 0;
}

/* The sequence `steps` later. After INT32_MAX comes 0. */
static inline int32_t sequence_after(int32_t sequence, int32_t steps)
{
    return (int32_t)(((uint32_t)sequence + (uint32_t)steps) & INT32_MAX);
}

/* -1 if the batch has no sequence. */
static inline int32_t batch_last_sequence(const struct batch_header *header)
{
    if (header->base_sequence < 0)
        return -1;
    return sequence_after(header->base_sequence, header->last_offset_delta);
}

/* Gives a batch its place in a log. The checksum stays valid. */
static inline void batch_assign(uint8_t *batch, int64_t base_offset, int32_t leader_epoch)
{
    store_i64(batch + BATCH_AT_BASE_OFFSET, base_offset);
    store_i32(batch + BATCH_AT_LEADER_EPOCH, leader_epoch);
}

/* The slice is exactly one batch. False if it is shorter than a header. */
bool batch_checksum_matches(struct slice batch);

/* Writes the length and the checksum of a batch whose other bytes are final. */
void batch_seal(uint8_t *batch, size_t size);
