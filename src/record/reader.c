/*
 * Reads a batch's records in order, on the thread that owns the reader. parse.h has the fast path,
 * for a record that is already whole in memory. This file has the rest, which decompresses more.
 */
#include "decompress.h"
#include "effort.h"
#include "parse.h"

/*
 * A reader that skims holds no larger record than this, unless one step of the decoder yields it.
 */
enum { SKIMMED_RECORD_BYTES = 256 * KIB };

static const char *check_header(const struct batch_header *header, size_t size)
{
    if (header->magic != BATCH_MAGIC)
        return "the batch is not in format 2";
    if (header->size_bytes < BATCH_HEADER_BYTES || header->size_bytes > (int64_t)size)
        return "the batch's length does not fit its bytes";
    if (header->record_count < 0)
        return "the record count is negative";
    if (batch_codec_of(header) >= CODEC_COUNT)
        return "the compression codec is unknown";
    return NULL;
}

void reader_open(struct record_reader *reader, struct decompressor *decompressor,
                 enum decompress_mode mode, struct slice batch, int64_t max_decompressed_bytes)
{
    *reader = (struct record_reader){0};
    if (batch.size < BATCH_HEADER_BYTES) {
        reader->problem = "the batch is shorter than its header";
        return;
    }
    reader->header = batch_header_read(batch.data);
    reader->problem = check_header(&reader->header, batch.size);
    if (reader->problem != NULL)
        return;
    batch.size = (size_t)reader->header.size_bytes;
    reader->records_left = reader->header.record_count;
    reader->unread = slice_skip(batch, BATCH_HEADER_BYTES);
    if (batch_codec_of(&reader->header) != CODEC_NONE) {
        decompress_begin(decompressor, batch_codec_of(&reader->header), mode, reader->unread,
                         max_decompressed_bytes);
        reader->decompressor = decompressor;
        reader->unread.size = 0;
    }
}

void record_reader_open(struct record_reader *reader, struct decompressor *decompressor,
                        struct slice batch, int64_t max_decompressed_bytes)
{
    reader_open(reader, decompressor, DECOMPRESS_LENIENT, batch, max_decompressed_bytes);
}

bool reader_fill(struct record_reader *reader, size_t wanted)
{
    if (reader->decompressor == NULL || reader->unread.size >= wanted)
        return true;

    enum decompress_status status = decompress_fill(reader->decompressor, &reader->unread, wanted);

    if (status == DECOMPRESS_MORE || status == DECOMPRESS_END)
        return true;
    reader->problem = decompress_problem(reader->decompressor);
    reader->too_large = status == DECOMPRESS_TOO_LARGE;
    return false;
}

/* Reads the size of the next record, and of the varint that states it. Both stay unread. */
static bool peek_size(struct record_reader *reader, size_t *prefix_bytes, size_t *size)
{
    if (!reader_fill(reader, VARINT_BYTES))
        return false;
    if (reader->unread.size == 0)
        return reader_refuse(reader, "the batch has fewer records than its count says");

    struct record_cursor in = cursor_over(reader->unread);
    uint64_t bits;

    if (!parse_zigzag(&in, VARINT_BYTES, &bits) || zigzag_to_size(bits) > INT32_MAX)
        return reader_refuse(reader, "a record has an impossible size");
    *prefix_bytes = (size_t)(in.next - reader->unread.data);
    *size = zigzag_to_size(bits);
    return true;
}

enum record_fill reader_fill_record(struct record_reader *reader)
{
    size_t prefix_bytes = 0, size = 0;

    if (!peek_size(reader, &prefix_bytes, &size))
        return RECORD_FAILED;

    size_t wanted = prefix_bytes + size;

    /* A record that cannot fit is refused by its size alone, before any of it takes memory. */
    if (reader->decompressor != NULL && wanted > reader->unread.size) {
        if (reader->max_record_bytes > 0 && (int64_t)size > reader->max_record_bytes) {
            reader->problem = "a record decompresses to more than the broker allows for one";
            reader->too_large = true;
            return RECORD_FAILED;
        }
        decompress_expect(reader->decompressor, wanted - reader->unread.size);
        if (reader->skims && size > SKIMMED_RECORD_BYTES) {
            reader->unread = slice_skip(reader->unread, prefix_bytes);
            return reader_skim_record(reader, size) ? RECORD_SKIMMED : RECORD_FAILED;
        }
    }
    if (reader_fill(reader, wanted) && reader->unread.size < wanted)
        reader->problem = record_past_the_end;
    return reader->problem == NULL ? RECORD_WHOLE : RECORD_FAILED;
}

void reader_expect_end(struct record_reader *reader)
{
    if (reader_fill(reader, 1) && reader->unread.size > 0)
        reader->problem = "bytes follow the last record that the batch counts";
}

bool record_reader_next(struct record_reader *reader, struct record *record)
{
    if (reader->problem != NULL)
        return false;
    if (reader->records_left == 0) {
        reader_expect_end(reader);
        return false;
    }

    const struct batch_header *header = &reader->header;
    struct record_cursor in = cursor_over(reader->unread);

    if (!reader_take(reader, &in, record))
        return false;
    reader->unread = cursor_rest(in);
    reader->records_left--;
    record->offset = wrapping_add(header->base_offset, record->offset);
    record->timestamp = batch_has_log_append_time(header)
                            ? header->max_timestamp
                            : wrapping_add(header->base_timestamp, record->timestamp);
    return true;
}

void record_reader_close(struct record_reader *reader)
{
    if (reader->decompressor != NULL)
        reader->decompressed_bytes = decompress_end(reader->decompressor);
    reader->decompressor = NULL;
}

bool record_take_header(struct slice *headers, struct record_header *header)
{
    struct record_cursor in = cursor_over(*headers);

    if (!parse_header(&in, header))
        return false;
    *headers = cursor_rest(in);
    return true;
}

/* What a search has spent on one batch. */
struct search_meter {
    struct decompress_observer observer;
    const struct batch_budget *budget;
    int64_t effort;
};

static bool search_may_hold(struct decompress_observer *observer, size_t size)
{
    return budget_allows_holding(CONTAINER_OF(observer, struct search_meter, observer)->budget,
                                 (int64_t)size);
}

static bool search_take_step(struct decompress_observer *observer, struct slice produced)
{
    struct search_meter *meter = CONTAINER_OF(observer, struct search_meter, observer);

    meter->effort += STEP_EFFORT + (int64_t)produced.size;
    return budget_allows_effort(meter->budget, meter->effort);
}

bool batch_find_time(struct decompressor *decompressor, struct slice batch,
                     struct time_search *search)
{
    static const struct batch_budget unlimited;
    struct search_meter meter = {
        .observer = {.may_hold = search_may_hold, .take_step = search_take_step},
        .budget = search->budget ?: &unlimited,
        .effort = (int64_t)batch.size};
    /*
     * Only the strict decoders take steps that are sure to be brief. They may refuse a batch that
     * an earlier release stored, so whatever they fail on is left for a search with no limit.
     */
    bool is_limited = meter.budget->effort > 0;
    struct record_reader reader;
    struct record record;

    search->is_unfinished = !budget_allows_effort(meter.budget, meter.effort);
    if (search->is_unfinished)
        return false;
    /* The batch met whatever limit held when it was stored, so only the format's own applies. */
    reader_open(&reader, decompressor, is_limited ? DECOMPRESS_STRICT : DECOMPRESS_LENIENT, batch,
                INT32_MAX);
    reader.skims = true;
    if (reader.decompressor != NULL)
        decompress_observe(decompressor, &meter.observer);
    while (!search->found && record_reader_next(&reader, &record)) {
        if (record.offset < search->from_offset)
            continue;
        search->found = record.timestamp >= search->timestamp;
        search->found_offset = record.offset;
        search->max_timestamp = MAX(search->max_timestamp, record.timestamp);
    }
    search->is_unfinished = reader.problem != NULL && reader.decompressor != NULL &&
                            (is_limited || !budget_allows_effort(meter.budget, meter.effort));
    record_reader_close(&reader);
    return reader.problem == NULL;
}
