/* Walks a segment batch by batch, and checks each checksum and each record. */
#include "dump.h"

enum { BLOCK_BYTES = 4096 };

struct log_dump {
    const struct dump_options *options;
    const struct dump_file *file;
    struct decompressor *decompressor;
    byte_vector batch;
    struct batch_header header;
    int64_t position;
    int64_t next_offset; /* the lowest offset that may follow; compaction leaves gaps */
};

static const char *time_name(const struct batch_header *header)
{
    return batch_has_log_append_time(header) ? "LogAppendTime" : "CreateTime";
}

static void put(json_t *fields, const char *name, int64_t number)
{
    json_object_set_new(fields, name, json_integer(number));
}

static void print_batch(const struct log_dump *dump, bool is_valid)
{
    const struct batch_header *header = &dump->header;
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
    put(fields, "position", dump->position);
    put(fields, time_name(header), header->max_timestamp);
    put(fields, "size", header->size_bytes);
    put(fields, "magic", header->magic);
    json_object_set_new(fields, "compresscodec",
                        json_string(batch_codec_name(batch_codec_of(header))));
    put(fields, "crc", header->checksum);
    json_object_set_new(fields, "isvalid", json_boolean(is_valid));
    dump_print(dump->options, dump->file, "batch", fields);
}

static void put_metadata(const struct log_dump *dump, json_t *fields, const struct record *record)
{
    const struct batch_header *header = &dump->header;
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
        json_array_append_new(names, dump_bytes(dump->options, each.key));
    json_object_set_new(fields, "headerKeys", names);
}

static void put_data(const struct log_dump *dump, json_t *fields, const struct record *record)
{
    /*
     * A transaction marker's key is a version and a type, and its value is a version and the
     * coordinator's epoch.
     */
    if (batch_is_control(&dump->header) && record->key.size >= 4 && record->value.size >= 6 &&
        (uint16_t)load_i16(record->key.data + 2) <= 1) {
        json_object_set_new(fields, "endTxnMarker",
                            json_string(load_i16(record->key.data + 2) ? "COMMIT" : "ABORT"));
        put(fields, "coordinatorEpoch", load_i32(record->value.data + 2));
        return;
    }
    if (dump->options->offsets_decoder && dump_put_group_record(dump->options, fields, record))
        return;
    if (record->key.data != NULL || dump->options->common.json)
        json_object_set_new(fields, "key", dump_bytes(dump->options, record->key));
    if (record->value.data != NULL || dump->options->common.json)
        json_object_set_new(fields, "payload", dump_bytes(dump->options, record->value));
}

static void print_record(const struct log_dump *dump, const struct record *record)
{
    json_t *fields = json_object();

    if (!dump->options->skip_record_metadata)
        put_metadata(dump, fields, record);
    if (dump->options->data)
        put_data(dump, fields, record);
    dump_print(dump->options, dump->file, "record", fields);
}

static void report_damage(const struct log_dump *dump, const char *problem)
{
    output_problem("%s: the batch at position %" PRId64 " (offset %" PRId64 "): %s",
                   dump->file->path, dump->position, dump->header.base_offset, problem);
}

/* Returns the problem, or NULL. */
static const char *dump_records(const struct log_dump *dump)
{
    int64_t least = dump->header.base_offset;
    struct record_reader reader;
    struct record record;
    bool in_order = true;

    record_reader_open(&reader, dump->decompressor, packed(&dump->batch), INT32_MAX);
    while (in_order && record_reader_next(&reader, &record)) {
        in_order = record.offset >= least && record.offset <= batch_last_offset(&dump->header);
        least = wrapping_add(record.offset, 1);
        if (in_order && dump->options->records)
            print_record(dump, &record);
    }
    record_reader_close(&reader);
    return in_order ? reader.problem : "a record's offset is out of order";
}

/*
 * The broker writes whole blocks to a segment, and keeps the rest of the last batch in its journal.
 * So a batch that is cut off at a block boundary in an unsealed segment is not damage.
 */
static bool is_being_written(const struct log_dump *dump, int64_t size_bytes)
{
    int64_t last = MIN(dump->position + size_bytes - 1, dump->file->size_bytes);
    int64_t boundary = last - last % BLOCK_BYTES;

    if (boundary <= dump->position || !dump_file_is_zero_from(dump->file, boundary) ||
        !dump_may_be_unsealed(dump->file->path))
        return false;
    output_note("%s: the batch at position %" PRId64 " is unfinished; until the broker stops "
                "cleanly, the newest bytes may be only in its journal",
                dump->file->path, dump->position);
    return true;
}

enum outcome { BATCH_FOUND, LOG_ENDED, LOG_BROKEN };

static enum outcome read_batch(struct log_dump *dump, struct error *error)
{
    int64_t left = dump->file->size_bytes - dump->position;
    uint8_t bytes[BATCH_HEADER_BYTES] = {0};

    if (!dump_file_read(dump->file, dump->position, bytes, MIN(left, BATCH_HEADER_BYTES), error))
        return LOG_BROKEN;
    dump->header = batch_header_read(bytes);

    bool plausible = left >= BATCH_HEADER_BYTES && batch_header_is_plausible(&dump->header);

    if (plausible && dump->header.size_bytes <= left) {
        dump->batch.count = 0;
        return dump_file_read(dump->file, dump->position,
                              pack_room(&dump->batch, dump->header.size_bytes),
                              dump->header.size_bytes, error)
                   ? BATCH_FOUND
                   : LOG_BROKEN;
    }
    if (dump_file_is_zero_from(dump->file, dump->position) ||
        is_being_written(dump, plausible ? dump->header.size_bytes : BATCH_HEADER_BYTES))
        return LOG_ENDED;
    error_describe(error, 0, "%s at position %" PRId64 ", so the last %" PRId64 " bytes are unread",
                   plausible || left < BATCH_HEADER_BYTES ? "a batch is cut short"
                                                          : "there is no batch in format 2",
                   dump->position, left);
    return LOG_BROKEN;
}

static enum outcome dump_next_batch(struct log_dump *dump, struct error *error)
{
    const struct optional_number *most = &dump->options->max_bytes;
    enum outcome outcome = read_batch(dump, error);

    if (outcome != BATCH_FOUND)
        return outcome;

    bool is_valid = batch_checksum_matches(packed(&dump->batch));

    if ((most->given && dump->position + dump->header.size_bytes > most->value) ||
        (!is_valid && is_being_written(dump, dump->header.size_bytes)))
        return LOG_ENDED;
    print_batch(dump, is_valid);

    /* What can still be read of a damaged batch is worth showing. */
    const char *problem = dump_records(dump);

    if (!is_valid || problem != NULL)
        report_damage(dump, is_valid ? problem : "its checksum does not match");
    if (dump->header.base_offset < dump->next_offset)
        report_damage(dump, "its offset is below those before it, or the file's name");
    if (is_valid)
        dump->next_offset = batch_last_offset(&dump->header) + 1;
    dump->position += dump->header.size_bytes;
    return BATCH_FOUND;
}

bool dump_log(const struct dump_options *options, const struct dump_file *file, struct error *error)
{
    struct log_dump dump = {.options = options,
                            .file = file,
                            .decompressor = decompressor_create(),
                            .next_offset = file->base_offset};
    enum outcome outcome = BATCH_FOUND;

    if (!options->common.json && file->base_offset >= 0)
        printf("Log starting offset: %" PRId64 "\n", file->base_offset);
    while (outcome == BATCH_FOUND && dump.position < file->size_bytes && !ferror(stdout))
        outcome = dump_next_batch(&dump, error);
    decompressor_destroy(dump.decompressor);
    VECTOR_FREE(&dump.batch);
    return outcome != LOG_BROKEN;
}
