#include "ledger.h"

#include "millrace/record/reader.h"

void ledger_start(struct world *world)
{
    world->ledger = NEW(struct ledger);
}

void ledger_free(struct world *world)
{
    for (int i = 0; i < PARTITIONS_MAX; i++)
        VECTOR_FREE(&world->ledger->books[i].pages);
    VECTOR_FREE(&world->ledger->producer_ids);
    free(world->ledger);
}

void ledger_note(struct world *world, int32_t partition, int64_t offset, struct mark_of_record mark,
                 bool acknowledged)
{
    struct book *book = &world->ledger->books[partition];

    if (offset < 0 || offset > 1000000) {
        world_fail(world, "a record of partition %d is said to be at offset %" PRId64, partition,
                   offset);
        return;
    }
    while ((int64_t)book->pages.count <= offset)
        VECTOR_PUSH(&book->pages, (struct page){0});

    struct page *page = &book->pages.items[offset];

    if (page->is_known && memcmp(&page->mark, &mark, sizeof(mark)) != 0)
        world_fail(world,
                   "offset %" PRId64 " of partition %d was %s as %d/%d, and is now %s as %d/%d",
                   offset, partition, page->is_acknowledged ? "acknowledged" : "read",
                   page->mark.producer, page->mark.sequence, acknowledged ? "acknowledged" : "read",
                   mark.producer, mark.sequence);
    *page = (struct page){true, page->is_acknowledged || acknowledged, mark};
    tally.acknowledged += acknowledged;
}

static struct mark_of_record mark_of(const struct record *record)
{
    struct slice headers = record->headers;
    struct record_header header;
    struct mark_of_record mark = {-1};

    if (record_take_header(&headers, &header) && header.value.size == sizeof(mark))
        memcpy(&mark, header.value.data, sizeof(mark));
    return mark;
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
            if (!world->has_rotted)
                world_fail(world, "partition %d has a bad batch at offset %" PRId64, partition,
                           offset);
            break;
        }
        record_reader_open(&reader, NULL, batches, INT32_MAX);
        while (record_reader_next(&reader, &record)) {
            if (record.offset < offset)
                continue;
            ledger_note(world, partition, record.offset, mark_of(&record), false);
            if (visit != NULL)
                visit(argument, record.offset);
        }
        record_reader_close(&reader);
        offset = batch_last_offset(&batch) + 1;
        batches = slice_skip(batches, batch.size_bytes);
    }
    return offset;
}
