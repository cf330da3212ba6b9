/* A marker has one record, in Kafka's format: its key gives the type, and its value the serial. */
#include "millrace/record/marker.h"

#include "millrace/record/builder.h"

/* The key and the value both start with a version, which is 0. */
enum { AFTER_VERSION = 2, KEY_BYTES = 4, VALUE_BYTES = 6 };

void marker_build(const struct marker *marker, int64_t now_ms, byte_vector *out)
{
    uint8_t key[KEY_BYTES] = {0}, value[VALUE_BYTES] = {0};
    struct batch_builder builder = {0};

    store_i16(key + AFTER_VERSION, marker->commits);
    store_i32(value + AFTER_VERSION, marker->txn.serial);
    batch_builder_add(&builder, &(struct new_record){.timestamp = now_ms,
                                                     .key = slice_of(key, sizeof(key)),
                                                     .value = slice_of(value, sizeof(value))});
    batch_builder_finish(&builder, CODEC_NONE,
                         (struct batch_producer){.id = marker->txn.producer_id,
                                                 .epoch = marker->txn.epoch,
                                                 .base_sequence = -1,
                                                 .attributes = BATCH_TRANSACTIONAL | BATCH_CONTROL},
                         out);
    batch_builder_free(&builder);
}

bool marker_parse(struct slice batch, struct marker *marker)
{
    struct batch_header header = batch_header_read(batch.data);
    struct record_reader reader;
    struct record record;

    *marker = (struct marker){
        .txn = {.producer_id = header.producer_id, .epoch = header.producer_epoch, .serial = -1},
        .commits = true};
    if (batch_codec_of(&header) != CODEC_NONE)
        return false;
    record_reader_open(&reader, NULL, batch, INT32_MAX);

    bool is_whole = record_reader_next(&reader, &record) && record.key.size >= KEY_BYTES &&
                    record.value.size >= VALUE_BYTES;

    if (is_whole) {
        marker->commits = load_i16(record.key.data + AFTER_VERSION) != 0;
        marker->txn.serial = load_i32(record.value.data + AFTER_VERSION) & INT32_MAX;
    }
    record_reader_close(&reader);
    return is_whole;
}
