/*
 * Compares what a compacted log returns with the original batches, record by record. Each offset
 * that is skipped must be one that compaction was allowed to remove.
 */
#include "compaction_model.h"

static const struct past_record *record_at(const struct history *history, int64_t offset)
{
    CHECK(offset >= 0 && (size_t)offset < history->keyed.records.count);
    return &history->keyed.records.items[offset];
}

void compaction_model_note_config(struct history *history)
{
    struct keyed_history *keyed = &history->keyed;
    int64_t retention_ms = history->config.delete_retention_ms;

    if (!(history->config.cleanup_policy & CLEANUP_COMPACT))
        return;
    CHECK(keyed->key_count > 0);
    keyed->shortest_delete_retention_ms =
        keyed->was_compacted ? MIN(keyed->shortest_delete_retention_ms, retention_ms)
                             : retention_ms;
    keyed->was_compacted = true;
}

void compaction_model_choose_key(struct history *history, struct new_record *record)
{
    static const uint8_t zeroes[HISTORY_MAX_KEYS];
    static const struct record_header header = {.key = {zeroes, 2}, .value = {zeroes, 3}};
    struct machine *machine = &history->harness->machine;
    struct rng *rng = machine->rng;
    struct past_record past = {
        .key = rng_one_in(rng, 20) ? NO_KEY : (int)rng_scaled(rng, 1, history->keyed.key_count) - 1,
        .is_tombstone = rng_one_in(rng, 4),
        .timestamp = record->timestamp,
        .append_ms = machine_wall_ms(machine)};

    if (past.key != NO_KEY)
        record->key = slice_of(zeroes, past.key);
    if (past.is_tombstone)
        record->value = slice_of(NULL, 0);
    record->headers = &header;
    record->header_count = rng_one_in(rng, 3);
    VECTOR_PUSH(&history->keyed.records, past);
}

static bool is_superseded(const struct history *history, int64_t offset, int64_t end_offset)
{
    int key = record_at(history, offset)->key;

    while (key != NO_KEY && ++offset < end_offset)
        if (record_at(history, offset)->key == key)
            return true;
    return key == NO_KEY;
}

static const char *note_missing(struct history *history, int64_t offset)
{
    const struct past_record *record = record_at(history, offset);
    const struct machine *machine = &history->harness->machine;
    struct keyed_history *keyed = &history->keyed;
    bool superseded = is_superseded(history, offset, log_offsets(history->log).durable);

    if (!superseded && !record->is_tombstone)
        return "a key's latest value was lost";
    if (!superseded &&
        machine_wall_ms(machine) - record->append_ms < keyed->shortest_delete_retention_ms)
        return "a tombstone went too soon";
    if (!machine->crashed && offset >= keyed->gone_below[record->key]) {
        keyed->gone_below[record->key] = offset + 1;
        keyed->removed_tombstones += !superseded;
    }
    return NULL;
}

static const char *note_missing_up_to(struct history *history, int64_t *offset, int64_t end_offset)
{
    const char *problem = NULL;

    while (problem == NULL && *offset < end_offset)
        problem = note_missing(history, (*offset)++);
    return problem;
}

static bool is_same_field(struct slice a, struct slice b)
{
    return (a.data == NULL) == (b.data == NULL) && slice_equal(a, b);
}

/* Advances through the original batch to the record's offset, and compares the two records. */
static const char *verify_record(const struct history *history, struct record_reader *originals,
                                 const struct record *record)
{
    struct record original;

    do {
        if (!record_reader_next(originals, &original) || original.offset > record->offset)
            return "a record is out of order";
    } while (original.offset < record->offset);
    if (record->offset < history->keyed.gone_below[record_at(history, record->offset)->key])
        return "a removed record came back";
    return original.timestamp == record->timestamp && is_same_field(original.key, record->key) &&
                   is_same_field(original.value, record->value) &&
                   original.header_count == record->header_count &&
                   slice_equal(original.headers, record->headers)
               ? NULL
               : "a record was changed";
}

static bool is_same_batch(const struct batch_header *batch, struct batch_header original)
{
    return batch->base_offset == original.base_offset &&
           batch->last_offset_delta == original.last_offset_delta &&
           batch->producer_id == original.producer_id &&
           batch->producer_epoch == original.producer_epoch &&
           batch->base_sequence == original.base_sequence &&
           (batch->record_count == 0 || batch_codec_of(batch) == batch_codec_of(&original));
}

static const char *verify_batch(struct history *history, struct slice batch, int64_t *offset)
{
    struct batch_header header = batch_header_read(batch.data);

    if (!batch_checksum_matches(batch) || batch_last_offset(&header) < *offset ||
        batch_last_offset(&header) >= log_offsets(history->log).durable)
        return "a read returned a batch that does not belong";

    struct slice original = history_batch(history, history_find_batch(history, header.base_offset));

    if (!is_same_batch(&header, batch_header_read(original.data)))
        return "a batch's header was changed";

    struct decompressor *decompressors[2] = {decompressor_create(), decompressor_create()};
    struct record_reader reader, originals;
    const char *problem = NULL;
    struct record record;

    record_reader_open(&reader, decompressors[0], batch, INT32_MAX);
    record_reader_open(&originals, decompressors[1], original, INT32_MAX);
    while (problem == NULL && record_reader_next(&reader, &record)) {
        problem = verify_record(history, &originals, &record)
                      ?: note_missing_up_to(history, offset, record.offset);
        *offset = MAX(*offset, record.offset + 1);
    }
    record_reader_close(&reader);
    record_reader_close(&originals);
    decompressor_destroy(decompressors[0]);
    decompressor_destroy(decompressors[1]);
    if (problem == NULL)
        problem = reader.problem;
    return problem ?: note_missing_up_to(history, offset, batch_last_offset(&header) + 1);
}

const char *compaction_model_check_read(struct history *history, struct log_read read,
                                        int64_t durable_offset, struct slice got,
                                        int64_t *next_offset)
{
    const char *problem = NULL;

    if (got.size < BATCH_HEADER_BYTES)
        return read.at_least_one || got.size > 0 ? "a read returned no batch" : NULL;

    struct batch_header first = batch_header_read(got.data);

    if ((int64_t)got.size > MAX(read.max_bytes, read.at_least_one ? first.size_bytes : 0))
        return "a read passed its limit";
    if (first.record_count == 0 && batch_last_offset(&first) + 1 < durable_offset)
        return "a read began with an empty batch";
    for (*next_offset = read.offset; problem == NULL && got.size > 0;) {
        size_t size = got.size >= BATCH_HEADER_BYTES ? batch_header_read(got.data).size_bytes : 0;

        if (size < BATCH_HEADER_BYTES || size > got.size)
            return "a read did not end with a whole batch";
        problem = verify_batch(history, slice_of(got.data, size), next_offset);
        got = slice_skip(got, size);
    }
    return problem;
}

const char *compaction_model_check_search(struct history *history, struct log_offsets offsets,
                                          const struct log_search *search)
{
    bool found = search->found_offset >= 0;
    int64_t wanted = search->largest ? search->found_timestamp : search->timestamp;
    const char *problem = NULL;

    if (found) {
        const struct past_record *record = record_at(history, search->found_offset);

        if (record->timestamp != search->found_timestamp || record->timestamp < wanted)
            return "a search by time found the wrong record";
    }
    /* Every better answer must be a record that compaction removed. */
    for (int64_t offset = offsets.start; offset < offsets.durable && problem == NULL; offset++) {
        int64_t timestamp = record_at(history, offset)->timestamp;

        if (!found || offset < search->found_offset ? timestamp >= wanted
                                                    : search->largest && timestamp > wanted)
            problem = note_missing(history, offset);
    }
    return problem;
}

int64_t compaction_model_count_stale(const struct history *history, int64_t end_offset)
{
    int64_t count = 0;

    for (int64_t offset = log_offsets(history->log).start; offset < end_offset; offset++) {
        const struct past_record *record = record_at(history, offset);

        count += offset >= history->keyed.gone_below[record->key] &&
                 (record->is_tombstone || is_superseded(history, offset, end_offset));
    }
    return count;
}
