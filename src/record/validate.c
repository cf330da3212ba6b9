/* The checks run in Kafka's order, so a batch with several faults gets the error it gets there. */
#include "millrace/record/validate.h"

#include "parse.h"

/* The smallest message of any format. Up to the magic byte, all formats agree. */
enum { SMALLEST_MESSAGE_BYTES = BATCH_PREFIX_BYTES + 14 };

/* librdkafka refuses to read the headers of a record that has more. */
enum { MOST_HEADERS = 100000 };

/* What a walk over the records learns. Records without a timestamp count towards neither bound. */
struct summary {
    int64_t min_timestamp;
    int64_t max_timestamp;
    bool has_null_key;
};

static const struct batch_validation valid = {.verdict = BATCH_VALID};

static struct batch_validation refusal(enum batch_verdict verdict, const char *reason)
{
    return (struct batch_validation){.verdict = verdict, .reason = reason};
}

static struct batch_validation invalid(const char *reason)
{
    return refusal(BATCH_INVALID_RECORD, reason);
}

static struct batch_validation check_framing(struct slice bytes)
{
    if (bytes.size < BATCH_PREFIX_BYTES)
        return invalid("the partition has no record batch");

    int64_t size = (int64_t)load_i32(bytes.data + BATCH_AT_LENGTH) + BATCH_PREFIX_BYTES;

    if (size < SMALLEST_MESSAGE_BYTES)
        return refusal(BATCH_CORRUPT, "the batch's length is impossibly small");
    if (bytes.size > BATCH_AT_MAGIC && bytes.data[BATCH_AT_MAGIC] > BATCH_MAGIC)
        return refusal(BATCH_CORRUPT, "the batch's format is unknown");
    if (size > (int64_t)bytes.size)
        return invalid("the batch is cut short");
    if (bytes.data[BATCH_AT_MAGIC] != BATCH_MAGIC)
        return invalid("Produce 3 and later take only batches in format 2");
    if (size < BATCH_HEADER_BYTES)
        return refusal(BATCH_CORRUPT, "the batch is shorter than its header");
    return valid;
}

static struct batch_validation check_envelope(const struct batch_header *header, struct slice bytes,
                                              const struct batch_rules *rules)
{
    if (batch_codec_of(header) >= CODEC_COUNT)
        return refusal(BATCH_UNSUPPORTED_COMPRESSION, "the compression codec is unknown");
    if (batch_codec_of(header) == CODEC_ZSTD && !rules->zstd_allowed)
        return refusal(BATCH_UNSUPPORTED_COMPRESSION, "zstd needs Produce 7 or later");
    if (header->size_bytes != (int64_t)bytes.size)
        return invalid("a partition takes exactly one batch in each request");
    if (header->base_offset != 0)
        return invalid("the batch's base offset is not 0");
    if (header->size_bytes > rules->max_batch_bytes)
        return refusal(BATCH_TOO_LARGE, "the batch is larger than max.message.bytes");
    if (!batch_checksum_matches(bytes))
        return refusal(BATCH_CORRUPT, "the batch's checksum does not match its bytes");
    return valid;
}

static struct batch_validation check_header(const struct batch_header *header)
{
    if (header->record_count <= 0)
        return invalid("the batch counts no records");
    if (header->last_offset_delta != header->record_count - 1)
        return invalid("the batch's offset range does not match its record count");
    if (batch_is_control(header))
        return invalid("clients may not write control batches");
    if (batch_has_producer(header) && header->base_sequence < 0)
        return invalid("the batch has a producer id but no sequence");
    if (batch_has_producer(header) && header->producer_epoch < 0)
        return invalid("the batch has a producer id but no producer epoch");
    if (batch_is_transactional(header) && !batch_has_producer(header))
        return invalid("the batch is transactional but has no producer id");
    return valid;
}

/* The broker's hottest loop. The summary means nothing if the reader has a problem afterwards. */
static struct summary walk_records(struct record_reader *reader)
{
    struct summary summary = {.min_timestamp = INT64_MAX, .max_timestamp = BATCH_NO_TIMESTAMP};
    struct cursor in = cursor_over(reader->unread);

    for (int64_t index = 0; index < reader->header.record_count; index++) {
        struct record record;

        if (!reader_take(reader, &in, &record))
            return summary;
        if (!LIKELY(record.offset == index)) {
            reader->problem = "the records' offset deltas do not count up from 0";
            return summary;
        }
        /* librdkafka would give this record the batch's largest timestamp, and Java its own. */
        if (!LIKELY((record.attributes & BATCH_LOG_APPEND_TIME) == 0)) {
            reader->problem = "a record has the LogAppendTime attribute, which is only for batches";
            return summary;
        }
        if (!LIKELY(record.header_count <= MOST_HEADERS)) {
            reader->problem =
                "a record has more than 100,000 headers, which librdkafka cannot read";
            return summary;
        }

        int64_t timestamp = wrapping_add(reader->header.base_timestamp, record.timestamp);

        summary.max_timestamp = MAX(summary.max_timestamp, timestamp);
        if (LIKELY(timestamp != BATCH_NO_TIMESTAMP))
            summary.min_timestamp = MIN(summary.min_timestamp, timestamp);
        summary.has_null_key |= record.key.data == NULL;
    }
    reader->unread = cursor_rest(in);
    reader_expect_end(reader);
    return summary;
}

static bool is_further_apart(int64_t earlier, int64_t later, int64_t limit_ms)
{
    return limit_ms != INT64_MAX && earlier < later &&
           (uint64_t)later - (uint64_t)earlier > (uint64_t)limit_ms;
}

static struct batch_validation check_records(const struct record_reader *reader,
                                             const struct summary *summary,
                                             const struct batch_rules *rules)
{
    if (reader->problem != NULL)
        return refusal(reader->too_large ? BATCH_TOO_LARGE : BATCH_INVALID_RECORD, reader->problem);
    if (rules->log_append_time) {
        if (batch_has_log_append_time(&reader->header))
            return refusal(BATCH_INVALID_TIMESTAMP, "only the broker may set LogAppendTime");
    } else if (is_further_apart(summary->min_timestamp, rules->now_ms,
                                rules->timestamp_before_max_ms)) {
        return refusal(BATCH_INVALID_TIMESTAMP,
                       "a record is older than message.timestamp.before.max.ms allows");
    } else if (is_further_apart(rules->now_ms, summary->max_timestamp,
                                rules->timestamp_after_max_ms)) {
        return refusal(BATCH_INVALID_TIMESTAMP,
                       "a record is newer than message.timestamp.after.max.ms allows");
    }
    if (rules->keys_required && summary->has_null_key)
        return invalid("a compacted topic takes only records with a key");
    return valid;
}

static void stamp(uint8_t *batch, const struct batch_header *header, int64_t max_timestamp,
                  bool log_append_time)
{
    if (header->max_timestamp == max_timestamp &&
        batch_has_log_append_time(header) == log_append_time)
        return;

    int others = header->attributes & ~BATCH_LOG_APPEND_TIME;

    store_i16(batch + BATCH_AT_ATTRIBUTES,
              (int16_t)(others | (log_append_time ? BATCH_LOG_APPEND_TIME : 0)));
    store_i64(batch + BATCH_AT_MAX_TIMESTAMP, max_timestamp);
    batch_seal(batch, (size_t)header->size_bytes);
}

struct batch_validation batch_validate(struct decompressor *decompressor, uint8_t *bytes,
                                       size_t size, const struct batch_rules *rules)
{
    struct slice batch = slice_of(bytes, size);
    struct batch_validation result = check_framing(batch);

    if (result.verdict != BATCH_VALID)
        return result;

    struct batch_header header = batch_header_read(bytes);

    result = check_envelope(&header, batch, rules);
    if (result.verdict == BATCH_VALID)
        result = check_header(&header);
    if (result.verdict != BATCH_VALID)
        return result;

    struct record_reader reader;

    reader_open(&reader, decompressor, DECOMPRESS_STRICT, batch, rules->max_decompressed_bytes);

    struct summary summary = walk_records(&reader);

    record_reader_close(&reader);
    result = check_records(&reader, &summary, rules);
    result.decompressed_bytes = reader.decompressed_bytes;
    if (result.verdict == BATCH_VALID)
        stamp(bytes, &header, rules->log_append_time ? rules->now_ms : summary.max_timestamp,
              rules->log_append_time);
    return result;
}
