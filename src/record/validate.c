/*
 * The checks run in Kafka's order, so a batch with several faults gets the error that Kafka would
 * give it. A compressed batch is checked, and recompressed, as it streams through the decompressor.
 */
#include "millrace/record/validate.h"

#include "effort.h"
#include "parse.h"

/* The smallest message of any format. Up to the magic byte, all formats agree. */
enum { SMALLEST_MESSAGE_BYTES = BATCH_PREFIX_BYTES + 14 };

/* librdkafka refuses to read the headers of a record that has more. */
enum { MOST_HEADERS = 100000 };

/* One batch whose records are being checked. */
struct batch_check {
    struct decompress_observer observer;
    const struct batch_rules *rules;
    struct batch_validation result;
    struct record_reader reader;
    bool rewrites;
    int64_t effort_per_byte;
    /* The timestamps that the rules allow. If there is none, the earliest is after the latest. */
    int64_t earliest_ms;
    int64_t latest_ms;
    int64_t max_timestamp;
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
    return valid;
}

/* Returns the problem, or NULL. */
static const char *check_header(const struct batch_header *header)
{
    if (header->record_count <= 0)
        return "the batch counts no records";
    if (header->last_offset_delta != header->record_count - 1)
        return "the batch's offset range does not match its record count";
    if (batch_is_control(header))
        return "clients may not write control batches";
    if (batch_has_producer(header) && header->base_sequence < 0)
        return "the batch has a producer id but no sequence";
    if (batch_has_producer(header) && header->producer_epoch < 0)
        return "the batch has a producer id but no producer epoch";
    if (batch_is_transactional(header) && !batch_has_producer(header))
        return "the batch is transactional but has no producer id";
    return NULL;
}

static bool refuse(struct batch_check *self, enum batch_verdict verdict, const char *reason)
{
    self->result.verdict = verdict;
    self->result.reason = reason;
    return false;
}

static int64_t saturating_add(int64_t base, int64_t delta)
{
    int64_t sum;

    if (__builtin_add_overflow(base, delta, &sum))
        return delta < 0 ? INT64_MIN : INT64_MAX;
    return sum;
}

static void bound_timestamps(struct batch_check *self, const struct batch_header *header)
{
    const struct batch_rules *rules = self->rules;

    self->earliest_ms = INT64_MIN;
    self->latest_ms = INT64_MAX;
    if (rules->log_append_time) {
        /*
         * A producer may not set this attribute, so the range is left empty and every record fails.
         */
        if (batch_has_log_append_time(header)) {
            self->earliest_ms = INT64_MAX;
            self->latest_ms = INT64_MIN;
        }
        return;
    }
    if (rules->timestamp_before_max_ms != INT64_MAX)
        self->earliest_ms = saturating_add(rules->now_ms, -rules->timestamp_before_max_ms);
    self->latest_ms = saturating_add(rules->now_ms, rules->timestamp_after_max_ms);
}

/* As in Kafka, the batch fails with INVALID_TIMESTAMP if any of its records does. */
static void refuse_record(struct batch_check *self, int64_t index, enum batch_verdict verdict,
                          const char *reason)
{
    struct batch_validation *result = &self->result;

    if (result->verdict == BATCH_VALID ||
        (result->verdict == BATCH_INVALID_RECORD && verdict == BATCH_INVALID_TIMESTAMP))
        refuse(self, verdict, reason);
    if (result->record_errors.count < self->rules->max_record_errors)
        VECTOR_PUSH(&result->record_errors,
                    (struct record_error){.index = (int32_t)index, .reason = reason});
}

static void refuse_timestamp(struct batch_check *self, int64_t index, int64_t timestamp)
{
    const char *reason = "a record is newer than message.timestamp.after.max.ms allows";

    if (self->rules->log_append_time)
        reason = "only the broker may set LogAppendTime";
    else if (timestamp == BATCH_NO_TIMESTAMP)
        return;
    else if (timestamp < self->earliest_ms)
        reason = "a record is older than message.timestamp.before.max.ms allows";
    refuse_record(self, index, BATCH_INVALID_TIMESTAMP, reason);
}

/* The broker's hottest loop. It goes on past a record that breaks a rule, to name the others. */
static void walk_records(struct batch_check *self)
{
    struct record_reader *reader = &self->reader;
    struct record_cursor in = cursor_over(reader->unread);
    int64_t max_timestamp = BATCH_NO_TIMESTAMP;

    for (int64_t index = 0; index < reader->header.record_count; index++) {
        struct record record;

        if (!reader_take(reader, &in, &record))
            return;
        if (!LIKELY(record.offset == index)) {
            reader->problem = "the records' offset deltas do not count up from 0";
            return;
        }

        int64_t timestamp = wrapping_add(reader->header.base_timestamp, record.timestamp);

        max_timestamp = MAX(max_timestamp, timestamp);
        /* librdkafka would give this record the batch's largest timestamp, and Java its own. */
        if (!LIKELY((record.attributes & BATCH_LOG_APPEND_TIME) == 0))
            refuse_record(self, index, BATCH_INVALID_RECORD,
                          "a record has the LogAppendTime attribute, which is only for batches");
        else if (!LIKELY(record.header_count <= MOST_HEADERS))
            refuse_record(self, index, BATCH_INVALID_RECORD,
                          "a record has more than 100,000 headers, which librdkafka cannot read");
        else if (!LIKELY(record.key.data != NULL || !self->rules->keys_required))
            refuse_record(self, index, BATCH_INVALID_RECORD,
                          "a compacted topic takes only records with a key");
        else if (!LIKELY(timestamp >= self->earliest_ms && timestamp <= self->latest_ms))
            refuse_timestamp(self, index, timestamp);
    }
    self->max_timestamp = max_timestamp;
    reader->unread = cursor_rest(in);
    reader_expect_end(reader);
}

static bool still_fits(struct batch_check *self)
{
    return (int64_t)self->result.rewritten.count <= self->rules->max_batch_bytes ||
           refuse(self, BATCH_TOO_LARGE,
                  "the batch is larger than max.message.bytes in the topic's compression.type");
}

static bool may_hold(struct decompress_observer *observer, size_t size)
{
    struct batch_check *self = CONTAINER_OF(observer, struct batch_check, observer);

    return hold_bytes(&self->result, self->rules, (int64_t)size);
}

/* The records are compressed again as they are decompressed, so that they are never all held. */
static bool take_step(struct decompress_observer *observer, struct slice produced)
{
    struct batch_check *self = CONTAINER_OF(observer, struct batch_check, observer);

    if (!spend_effort(&self->result, self->rules,
                      STEP_EFFORT + (int64_t)produced.size * self->effort_per_byte))
        return false;
    if (!self->rewrites || self->result.verdict != BATCH_VALID)
        return true;
    compress_write(self->rules->compressor, produced);
    return still_fits(self);
}

static void check_records(struct batch_check *self, struct decompressor *decompressor,
                          struct slice batch)
{
    struct record_reader *reader = &self->reader;
    struct batch_validation *result = &self->result;

    reader_open(reader, decompressor, DECOMPRESS_STRICT, batch,
                self->rules->max_decompressed_bytes);
    reader->skims = true;
    reader->max_record_bytes = self->rules->max_held_bytes;
    if (reader->decompressor != NULL)
        decompress_observe(decompressor, &self->observer);
    walk_records(self);
    record_reader_close(reader);
    result->decompressed_bytes = reader->decompressed_bytes;
    if (reader->problem == NULL)
        return;
    /* The whole batch is at fault. If the observer stopped the stream, it has given the verdict. */
    VECTOR_FREE(&result->record_errors);
    if (result->verdict != BATCH_UNFINISHED && result->verdict != BATCH_TOO_LARGE)
        refuse(self, reader->too_large ? BATCH_TOO_LARGE : BATCH_INVALID_RECORD, reader->problem);
}

/* `rest` is the records of an uncompressed batch. Those of any other have been written already. */
static void finish_rewriting(struct batch_check *self, struct slice rest)
{
    struct compressor *compressor = self->rules->compressor;

    for (; rest.size > COMPRESS_PIECE_BYTES; rest = slice_skip(rest, COMPRESS_PIECE_BYTES)) {
        compress_write(compressor, slice_of(rest.data, COMPRESS_PIECE_BYTES));
        if (!spend_effort(&self->result, self->rules, 0))
            return;
    }
    compress_finish(compressor, rest);
    still_fits(self);
}

/* Corrects the header of the batch that is to be stored, and its checksum if anything changed. */
static void stamp(const struct batch_check *self, uint8_t *batch, size_t size)
{
    const struct batch_rules *rules = self->rules;
    const struct batch_header *header = &self->reader.header;
    int64_t max_timestamp = rules->log_append_time ? rules->now_ms : self->max_timestamp;
    int attributes = header->attributes & ~BATCH_LOG_APPEND_TIME;

    if (rules->log_append_time)
        attributes |= BATCH_LOG_APPEND_TIME;
    if (self->rewrites)
        attributes = (attributes & ~BATCH_CODEC_MASK) | (int)rules->compression.codec;
    if (header->max_timestamp == max_timestamp && header->attributes == attributes)
        return;
    store_i16(batch + BATCH_AT_ATTRIBUTES, (int16_t)attributes);
    store_i64(batch + BATCH_AT_MAX_TIMESTAMP, max_timestamp);
    batch_seal(batch, size);
}

struct batch_validation batch_validate(struct decompressor *decompressor, uint8_t *bytes,
                                       size_t size, const struct batch_rules *rules)
{
    struct slice batch = slice_of(bytes, size);
    struct batch_check self = {.observer = {.may_hold = may_hold, .take_step = take_step},
                               .rules = rules,
                               .result = check_framing(batch),
                               .effort_per_byte = 1};
    struct batch_validation *result = &self.result;

    if (result->verdict != BATCH_VALID)
        return *result;

    struct batch_header header = batch_header_read(bytes);
    bool is_compressed = batch_codec_of(&header) != CODEC_NONE;

    *result = check_envelope(&header, batch, rules);
    self.rewrites =
        rules->compressor != NULL && rules->compression.codec != batch_codec_of(&header);
    if (self.rewrites)
        self.effort_per_byte += compression_effort(rules->compression);
    if (result->verdict != BATCH_VALID ||
        !spend_effort(result, rules, (int64_t)size * (is_compressed ? 1 : self.effort_per_byte)))
        return *result;

    const char *problem = check_header(&header);

    if (!batch_checksum_matches(batch))
        refuse(&self, BATCH_CORRUPT, "the batch's checksum does not match its bytes");
    else if (problem != NULL)
        refuse(&self, BATCH_INVALID_RECORD, problem);
    if (result->verdict != BATCH_VALID)
        return *result;

    if (self.rewrites) {
        pack_bytes(&result->rewritten, slice_of(bytes, BATCH_HEADER_BYTES));
        compress_begin(rules->compressor, rules->compression, &result->rewritten);
    }
    bound_timestamps(&self, &header);
    check_records(&self, decompressor, batch);
    if (self.rewrites) {
        if (result->verdict == BATCH_VALID)
            finish_rewriting(&self, slice_skip(batch, is_compressed ? size : BATCH_HEADER_BYTES));
        compress_end(rules->compressor);
        bytes = result->rewritten.items;
        size = result->rewritten.count;
    }
    if (result->verdict == BATCH_VALID)
        stamp(&self, bytes, size);
    else
        VECTOR_FREE(&result->rewritten);
    return *result;
}

void batch_validation_free(struct batch_validation *validation)
{
    VECTOR_FREE(&validation->rewritten);
    VECTOR_FREE(&validation->record_errors);
}
