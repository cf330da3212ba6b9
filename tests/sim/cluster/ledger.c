/* Checks that an offset always holds the same record, whichever broker reports it and whenever. */
#include "ledger.h"

#include "millrace/record/reader.h"

void ledger_start(struct world *world)
{
    world->ledger = NEW(struct ledger);
}

void ledger_free(struct world *world)
{
    for (int i = 0; i < PARTITIONS_MAX; i++)
        VECTOR_FREE(&world->ledger->partitions[i].entries);
    VECTOR_FREE(&world->ledger->producer_ids);
    free(world->ledger);
}

void ledger_note(struct world *world, int32_t partition, int64_t offset, struct record_id id,
                 bool acknowledged)
{
    struct partition_ledger *ledger = &world->ledger->partitions[partition];

    if (offset < 0 || offset > 1000000) {
        world_fail(world, "a record of partition %d is said to be at offset %" PRId64, partition,
                   offset);
        return;
    }
    while ((int64_t)ledger->entries.count <= offset)
        VECTOR_PUSH(&ledger->entries, (struct ledger_entry){0});

    struct ledger_entry *entry = &ledger->entries.items[offset];

    if (entry->is_known && memcmp(&entry->id, &id, sizeof(id)) != 0)
        world_fail(
            world, "offset %" PRId64 " of partition %d was %s as %d/%d, and is now %s as %d/%d",
            offset, partition, entry->is_acknowledged ? "acknowledged" : "read", entry->id.producer,
            entry->id.sequence, acknowledged ? "acknowledged" : "read", id.producer, id.sequence);
    *entry = (struct ledger_entry){
        .is_known = true, .is_acknowledged = entry->is_acknowledged || acknowledged, .id = id};
    tally.acknowledged += acknowledged;
}

static struct record_id record_id_of(const struct record *record)
{
    struct slice headers = record->headers;
    struct record_header header;
    struct record_id id = {.producer = -1};

    if (record_take_header(&headers, &header) && header.value.size == sizeof(id))
        memcpy(&id, header.value.data, sizeof(id));
    return id;
}

int64_t ledger_read(struct world *world, int32_t partition, int64_t offset, struct slice batches,
                    void (*visit)(void *argument, int64_t offset), void *argument)
{
    while (batches.size >= BATCH_HEADER_BYTES) {
        struct batch_header batch = batch_header_read(batches.data);
        struct record_reader reader;
        struct record record;

        if (!batch_header_is_plausible(&batch) || batch.size_bytes > (int64_t)batches.size ||
            !batch_checksum_matches(slice_of(batches.data, batch.size_bytes))) {
            if (!world->has_flipped_bit)
                world_fail(world, "partition %d has a bad batch at offset %" PRId64, partition,
                           offset);
            break;
        }
        record_reader_open(&reader, NULL, batches, INT32_MAX);
        while (record_reader_next(&reader, &record)) {
            if (record.offset < offset)
                continue;
            ledger_note(world, partition, record.offset, record_id_of(&record), false);
            if (visit != NULL)
                visit(argument, record.offset);
        }
        record_reader_close(&reader);
        offset = batch_last_offset(&batch) + 1;
        batches = slice_skip(batches, batch.size_bytes);
    }
    return offset;
}
