/*
 * The records of __transaction_state. They are in version 0 of Kafka's formats, so that its tools
 * can read them. A header holds what those formats lack: the transaction's serial, and the
 * producer's previous id and epoch.
 */
#include "internal.h"

#define EXTRAS_HEADER "millrace"

static void pack_text(byte_vector *out, struct slice text)
{
    pack_i16(out, (int16_t)text.size);
    pack_bytes(out, text);
}

static void pack_partitions(const struct txn *txn, byte_vector *out)
{
    /* Kafka writes a null array in the state Empty, and an empty array after a transaction. */
    pack_i32(out, txn->state == TXN_EMPTY ? -1 : (int32_t)partitions_count_topics(txn));
    for (size_t i = 0, left = 0; i < txn->partitions.count; i++, left--) {
        if (left == 0) {
            left = partitions_of_topic(txn, i);
            pack_text(out, txn->partitions.items[i].topic);
            pack_i32(out, (int32_t)left);
        }
        pack_i32(out, txn->partitions.items[i].index);
    }
}

static void pack_value(const struct txn *txn, byte_vector *out)
{
    pack_i16(out, 0);
    pack_i64(out, txn->id.producer_id);
    pack_i16(out, txn->id.epoch);
    pack_i32(out, txn->timeout_ms);
    VECTOR_PUSH(out, (uint8_t)txn->state);
    pack_partitions(txn, out);
    pack_i64(out, txn->changed_ms);
    pack_i64(out, txn->began_ms);
}

void txn_store(const struct txn *txn, struct txn_context *context)
{
    byte_vector key = {0}, value = {0}, extras = {0};

    pack_i16(&key, 0);
    pack_text(&key, txn->transactional_id);
    if (txn->state != TXN_DEAD) {
        pack_value(txn, &value);
        pack_i32(&extras, txn->id.serial);
        pack_i64(&extras, txn->previous_producer_id);
        pack_i16(&extras, txn->previous_epoch);
    }

    struct record_header header = {.key = slice_of_text(EXTRAS_HEADER), .value = packed(&extras)};

    batch_queue_add(context->records,
                    &(struct new_record){.timestamp = context->wall_ms,
                                         .key = packed(&key),
                                         .value = slice_of(value.items, value.count),
                                         .headers = &header,
                                         .header_count = txn->state != TXN_DEAD});
    VECTOR_FREE(&key);
    VECTOR_FREE(&value);
    VECTOR_FREE(&extras);
}

bool txn_parse_key(const struct record *stored, struct slice *transactional_id)
{
    struct unpacker in = {.rest = stored->key};
    int16_t version = unpack_i16(&in);

    *transactional_id = unpack_bytes(&in, (size_t)unpack_i16(&in));
    return version == 0 && !in.failed;
}

static void unpack_partitions(struct txn *txn, struct unpacker *in)
{
    VECTOR(struct txn_partition) found = {0};

    for (int32_t topics = unpack_i32(in); topics > 0 && !in->failed; topics--) {
        struct slice topic = unpack_bytes(in, (size_t)unpack_i16(in));

        for (int32_t left = unpack_i32(in); left > 0 && !in->failed; left--)
            VECTOR_PUSH(&found, (struct txn_partition){.topic = topic, .index = unpack_i32(in)});
    }
    partitions_add(txn, found.items, found.count);
    VECTOR_FREE(&found);
}

static bool unpack_extras(struct txn *txn, struct slice headers)
{
    struct record_header header;

    if (!record_take_header(&headers, &header))
        return false;

    struct unpacker in = {.rest = header.value};

    txn->id.serial = unpack_i32(&in);
    txn->previous_producer_id = unpack_i64(&in);
    txn->previous_epoch = unpack_i16(&in);
    return !in.failed;
}

bool txn_restore(struct txn *txn, const struct record *stored)
{
    struct unpacker in = {.rest = stored->value};

    partitions_clear(txn);
    txn->state = TXN_DEAD;
    if (stored->value.data == NULL)
        return true;

    int16_t version = unpack_i16(&in);

    txn->id.producer_id = unpack_i64(&in);
    txn->id.epoch = unpack_i16(&in);
    txn->timeout_ms = unpack_i32(&in);

    struct slice state = unpack_bytes(&in, 1);

    unpack_partitions(txn, &in);
    txn->changed_ms = unpack_i64(&in);
    txn->began_ms = unpack_i64(&in);
    if (version != 0 || in.failed || state.data[0] >= TXN_DEAD ||
        !unpack_extras(txn, stored->headers))
        return false;
    txn->state = state.data[0];
    return true;
}
