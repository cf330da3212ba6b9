/* Walks a segment batch by batch, and checks each checksum and each record. */
#include "dump.h"

enum { BLOCK_BYTES = 4096 };

struct walk {
    const struct dump_options *options;
    const struct dump_file *file;
    struct decompressor *decompressor;
    byte_vector batch;
    struct batch_header header;
    int64_t position;
    int64_t next_offset; /* the least that may follow; compaction leaves gaps */
};

static const char *time_name(const struct batch_header *header)
{
    return batch_has_log_append_time(header) ? "LogAppendTime" : "CreateTime";
}

static void put(json_t *fields, const char *name, int64_t number)
{
    json_object_set_new(fields, name, json_integer(number));
}

static void print_batch(const struct walk *walk, bool is_valid)
{
    const struct batch_header *header = &walk->header;
    json_t *fields = json_object();

    put(fields, "baseOffset", header->base_offset);
    put(fields, "lastOffset", batch_last_offset(header));
    put(fields, "count", header->record_count);
    put(fields, "baseSequence", header->base_sequence);
    put(fields, "lastSequence", batch_last_sequence(header));
    put(fields, "producerId", header->producer_id);
    put(fields, "producerEpoch", header->producer_epoch);
    put(fields, "partitionLeaderEpoch", header->leader_epoch);
    json_object_set_new(fields, "isTransactional", json_boolean(batch_is_transactional(header)));
    json_object_set_new(fields, "isControl", json_boolean(batch_is_control(header)));
    put(fields, "position", walk->position);
    put(fields, time_name(header), header->max_timestamp);
    put(fields, "size", header->size_bytes);
    put(fields, "magic", header->magic);
    json_object_set_new(fields, "compresscodec",
                        json_string(batch_codec_name(batch_codec_of(header))));
    put(fields, "crc", header->checksum);
    json_object_set_new(fields, "isvalid", json_boolean(is_valid));
    dump_print(walk->options, walk->file, "batch", fields);
}

static void put_metadata(const struct walk *walk, json_t *fields, const struct record *record)
{
    const struct batch_header *header = &walk->header;
    struct slice headers = record->headers;
    struct record_header each;
    json_t *names = json_array();

    put(fields, "offset", record->offset);
    put(fields, time_name(header), record->timestamp);
    put(fields, "keySize", record->key.data != NULL ? (int64_t)record->key.size : -1);
    put(fields, "valueSize", record->value.data != NULL ? (int64_t)record->value.size : -1);
    put(fields, "sequence",
        header->base_sequence < 0
            ? -1
            : sequence_after(header->base_sequence,
                             (int32_t)(record->offset - header->base_offset)));
    while (record_take_header(&headers, &each))
        json_array_append_new(names, dump_bytes(walk->options, each.key));
    json_object_set_new(fields, "headerKeys", names);
}

static void put_data(const struct walk *walk, json_t *fields, const struct record *record)
{
    if (batch_is_control(&walk->header) && record->key.size >= 4 && record->value.size >= 6 &&
        (uint16_t)load_i16(record->key.data + 2) <= 1) {
        json_object_set_new(fields, "endTxnMarker",
                            json_string(load_i16(record->key.data + 2) ? "COMMIT" : "ABORT"));
        put(fields, "coordinatorEpoch", load_i32(record->value.data + 2));
        return;
    }
    if (record->key.data != NULL || walk->options->common.json)
        json_object_set_new(fields, "key", dump_bytes(walk->options, record->key));
    if (record->value.data != NULL || walk->options->common.json)
        json_object_set_new(fields, "payload", dump_bytes(walk->options, record->value));
}

static void print_record(const struct walk *walk, const struct record *record)
{
    json_t *fields = json_object();

    if (!walk->options->skip_record_metadata)
        put_metadata(walk, fields, record);
    if (walk->options->data)
        put_data(walk, fields, record);
    dump_print(walk->options, walk->file, "record", fields);
}

static void complain(const struct walk *walk, const char *problem)
{
    output_problem("%s: the batch at position %" PRId64 " (offset %" PRId64 "): %s",
                   walk->file->path, walk->position, walk->header.base_offset, problem);
}

/* Returns the problem, or NULL. */
static const char *walk_records(const struct walk *walk)
{
    int64_t least = walk->header.base_offset;
    struct record_reader reader;
    struct record record;
    bool in_order = true;

    record_reader_open(&reader, walk->decompressor, packed(&walk->batch), INT32_MAX);
    while (in_order && record_reader_next(&reader, &record)) {
        in_order = record.offset >= least && record.offset <= batch_last_offset(&walk->header);
        least = wrapping_add(record.offset, 1);
        if (in_order && walk->options->records)
            print_record(walk, &record);
    }
    record_reader_close(&reader);
    return in_order ? reader.problem : "a record's offset is out of order";
}

/* A direct write takes whole blocks, and leaves the rest of its last batch to the journal. */
static bool is_being_written(const struct walk *walk, int64_t size_bytes)
{
    int64_t last = MIN(walk->position + size_bytes - 1, walk->file->size_bytes);
    int64_t boundary = last - last % BLOCK_BYTES;

    if (boundary <= walk->position || !dump_file_is_zero_from(walk->file, boundary) ||
        !dump_may_be_unsealed(walk->file->path))
        return false;
    output_note("%s: the batch at position %" PRId64 " is unfinished; until the broker stops "
                "cleanly, the newest bytes may be only in its journal",
                walk->file->path, walk->position);
    return true;
}

enum outcome { BATCH_FOUND, LOG_ENDED, LOG_BROKEN };

static enum outcome read_batch(struct walk *walk, struct error *error)
{
    int64_t left = walk->file->size_bytes - walk->position;
    uint8_t bytes[BATCH_HEADER_BYTES] = {0};

    if (!dump_file_read(walk->file, walk->position, bytes, MIN(left, BATCH_HEADER_BYTES), error))
        return LOG_BROKEN;
    walk->header = batch_header_read(bytes);

    bool plausible = left >= BATCH_HEADER_BYTES && batch_header_is_plausible(&walk->header);

    if (plausible && walk->header.size_bytes <= left) {
        walk->batch.count = 0;
        return dump_file_read(walk->file, walk->position,
                              pack_room(&walk->batch, walk->header.size_bytes),
                              walk->header.size_bytes, error)
                   ? BATCH_FOUND
                   : LOG_BROKEN;
    }
    if (dump_file_is_zero_from(walk->file, walk->position) ||
        is_being_written(walk, plausible ? walk->header.size_bytes : BATCH_HEADER_BYTES))
        return LOG_ENDED;
    error_describe(error, 0, "%s at position %" PRId64 ", so the last %" PRId64 " bytes are unread",
                   plausible || left < BATCH_HEADER_BYTES ? "a batch is cut short"
                                                          : "there is no batch in format 2",
                   walk->position, left);
    return LOG_BROKEN;
}

static enum outcome step(struct walk *walk, struct error *error)
{
    const struct optional_number *most = &walk->options->max_bytes;
    enum outcome outcome = read_batch(walk, error);

    if (outcome != BATCH_FOUND)
        return outcome;

    bool is_valid = batch_checksum_matches(packed(&walk->batch));

    if ((most->given && walk->position + walk->header.size_bytes > most->value) ||
        (!is_valid && is_being_written(walk, walk->header.size_bytes)))
        return LOG_ENDED;
    print_batch(walk, is_valid);

    /* What can still be read of a damaged batch is worth showing. */
    const char *problem = walk_records(walk);

    if (!is_valid || problem != NULL)
        complain(walk, is_valid ? problem : "its checksum does not match");
    if (walk->header.base_offset < walk->next_offset)
        complain(walk, "its offset is below those before it, or the file's name");
    if (is_valid)
        walk->next_offset = batch_last_offset(&walk->header) + 1;
    walk->position += walk->header.size_bytes;
    return BATCH_FOUND;
}

bool dump_log(const struct dump_options *options, const struct dump_file *file, struct error *error)
{
    struct walk walk = {options, file, decompressor_create(), .next_offset = file->base_offset};
    enum outcome outcome = BATCH_FOUND;

    if (!options->common.json && file->base_offset >= 0)
        printf("Log starting offset: %" PRId64 "\n", file->base_offset);
    while (outcome == BATCH_FOUND && walk.position < file->size_bytes && !ferror(stdout))
        outcome = step(&walk, error);
    decompressor_destroy(walk.decompressor);
    VECTOR_FREE(&walk.batch);
    return outcome != LOG_BROKEN;
}
