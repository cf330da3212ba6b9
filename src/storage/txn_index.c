/* Ended transactions are kept in order of their markers, so every lookup is a binary search. */
#include "txn_index.h"

/*
 * Recovery scans a log with no high watermark to go by, so nothing would ever leave the
 * unreplicated list. At this length, its older half is taken to be replicated.
 */
enum { UNREPLICATED_MAX = 200 * 1000 };

/* The number of transactions whose markers are below an offset. */
static size_t marked_below(const ended_vector *ended, int64_t offset)
{
    return FIRST_WHERE(i, ended->count, ended->items[i].marker_offset >= offset);
}

const struct open_txn *txn_index_find_open(const struct txn_index *txn_index, int64_t producer_id)
{
    VECTOR_EACH(open, &txn_index->open)
        if (open->producer_id == producer_id)
            return open;
    return NULL;
}

static void end(struct txn_index *txn_index, const struct marker *marker, int64_t offset)
{
    const struct open_txn *open = txn_index_find_open(txn_index, marker->txn.producer_id);
    struct ended_txn ended = {
        .producer_id = marker->txn.producer_id,
        .first_offset = open != NULL ? open->first_offset : offset,
        .marker_offset = offset,
        .oldest_offset = txn_index->open.count > 0 ? txn_index->open.items[0].first_offset : offset,
        .serial = marker->txn.serial,
        .epoch = (int16_t)(open != NULL ? open->epoch : -1)};

    if (txn_index->unreplicated.count >= UNREPLICATED_MAX)
        txn_index_mark_replicated(
            txn_index, txn_index->unreplicated.items[UNREPLICATED_MAX / 2].marker_offset);
    VECTOR_PUSH(&txn_index->unreplicated, ended);
    if (open == NULL)
        return;
    if (!marker->commits)
        VECTOR_PUSH(&txn_index->aborted, ended);

    size_t index = open - txn_index->open.items;

    memmove(txn_index->open.items + index, open + 1,
            (--txn_index->open.count - index) * sizeof(*open));
}

/* A batch that compaction has emptied opens nothing, since its marker may be gone. */
void txn_index_add(struct txn_index *txn_index, struct producers *producers,
                   const struct batch_header *batch, const uint8_t *bytes, int64_t now_ms)
{
    struct marker marker;

    if (!batch_is_control(batch)) {
        if (batch->record_count > 0 && txn_index_find_open(txn_index, batch->producer_id) == NULL)
            VECTOR_PUSH(&txn_index->open, (struct open_txn){.producer_id = batch->producer_id,
                                                            .first_offset = batch->base_offset,
                                                            .epoch = batch->producer_epoch});
    } else if (bytes != NULL && marker_parse(slice_of(bytes, batch->size_bytes), &marker)) {
        end(txn_index, &marker, batch->base_offset);
        producers_end_transaction(producers, marker.txn, now_ms);
    }
}

void txn_index_mark_replicated(struct txn_index *txn_index, int64_t offset)
{
    size_t count = marked_below(&txn_index->unreplicated, offset);

    if (count == 0)
        return;
    txn_index->replicated_offset = txn_index->unreplicated.items[count - 1].marker_offset + 1;
    VECTOR_DROP_FIRST(&txn_index->unreplicated, count);
    if (txn_index->unreplicated.count == 0)
        VECTOR_FREE(&txn_index->unreplicated);
}

static int compare_open(const void *left, const void *right)
{
    const struct open_txn *a = left, *b = right;

    return (a->first_offset > b->first_offset) - (a->first_offset < b->first_offset);
}

void txn_index_truncate(struct txn_index *txn_index, struct producers *producers, int64_t offset)
{
    size_t kept = marked_below(&txn_index->unreplicated, offset);

    CHECK(offset >= txn_index->replicated_offset);
    txn_index->open.count =
        FIRST_WHERE(i, txn_index->open.count, txn_index->open.items[i].first_offset >= offset);
    txn_index->aborted.count = marked_below(&txn_index->aborted, offset);
    while (txn_index->unreplicated.count > kept) {
        const struct ended_txn *ended =
            &txn_index->unreplicated.items[--txn_index->unreplicated.count];

        producers_reopen_transaction(producers, ended->producer_id, ended->serial);
        if (ended->first_offset < offset)
            VECTOR_PUSH(&txn_index->open, (struct open_txn){.producer_id = ended->producer_id,
                                                            .first_offset = ended->first_offset,
                                                            .epoch = ended->epoch});
    }
    if (txn_index->open.count > 1)
        qsort(txn_index->open.items, txn_index->open.count, sizeof(struct open_txn), compare_open);
}

void txn_index_forget(struct txn_index *txn_index, int64_t offset)
{
    size_t count = marked_below(&txn_index->aborted, offset);

    if (count == txn_index->aborted.count)
        VECTOR_FREE(&txn_index->aborted);
    else
        VECTOR_DROP_FIRST(&txn_index->aborted, count);
}

int64_t txn_index_stable_offset(const struct txn_index *txn_index, int64_t end_offset)
{
    size_t unseen = marked_below(&txn_index->unreplicated, end_offset);

    /* To a reader who cannot see a marker yet, its transaction is still open. */
    if (unseen < txn_index->unreplicated.count)
        return MIN(end_offset, txn_index->unreplicated.items[unseen].oldest_offset);
    return txn_index->open.count > 0 ? MIN(end_offset, txn_index->open.items[0].first_offset)
                                     : end_offset;
}

void txn_index_list_aborted(const struct txn_index *txn_index, int64_t offset, int64_t end_offset,
                            aborted_vector *out)
{
    const ended_vector *aborted = &txn_index->aborted;

    for (size_t i = marked_below(aborted, offset);
         i < aborted->count && aborted->items[i].oldest_offset < end_offset; i++)
        if (aborted->items[i].first_offset < end_offset)
            VECTOR_PUSH(out, (struct aborted_txn){.producer_id = aborted->items[i].producer_id,
                                                  .first_offset = aborted->items[i].first_offset});
}

static int compare_by_producer(const void *left, const void *right)
{
    const struct ended_txn *a = left, *b = right;

    return (a->producer_id > b->producer_id) - (a->producer_id < b->producer_id)
               ?: (a->marker_offset > b->marker_offset) - (a->marker_offset < b->marker_offset);
}

ended_vector txn_index_copy_aborted(const struct txn_index *txn_index)
{
    ended_vector copy = {0};

    VECTOR_EACH(aborted, &txn_index->aborted)
        VECTOR_PUSH(&copy, *aborted);
    if (copy.count > 1)
        qsort(copy.items, copy.count, sizeof(*copy.items), compare_by_producer);
    return copy;
}

bool aborted_copy_has(const ended_vector *copy, const struct batch_header *batch)
{
    struct ended_txn wanted = {.producer_id = batch->producer_id,
                               .marker_offset = batch->base_offset};
    size_t next = FIRST_WHERE(i, copy->count, compare_by_producer(&copy->items[i], &wanted) > 0);

    return batch_is_transactional(batch) && next < copy->count &&
           copy->items[next].producer_id == batch->producer_id &&
           copy->items[next].first_offset <= batch->base_offset;
}

static void pack_ended(const ended_vector *all, byte_vector *out)
{
    pack_i32(out, (int32_t)all->count);
    VECTOR_EACH(ended, all) {
        pack_i64(out, ended->producer_id);
        pack_i64(out, ended->first_offset);
        pack_i64(out, ended->marker_offset);
        pack_i64(out, ended->oldest_offset);
        pack_i32(out, ended->serial);
        pack_i16(out, ended->epoch);
    }
}

void txn_index_pack(const struct txn_index *txn_index, byte_vector *out)
{
    pack_i64(out, txn_index->replicated_offset);
    pack_i32(out, (int32_t)txn_index->open.count);
    VECTOR_EACH(open, &txn_index->open) {
        pack_i64(out, open->producer_id);
        pack_i64(out, open->first_offset);
        pack_i16(out, open->epoch);
    }
    pack_ended(&txn_index->aborted, out);
    pack_ended(&txn_index->unreplicated, out);
}

static void unpack_ended(ended_vector *all, struct unpacker *in)
{
    for (int32_t left = unpack_i32(in); left > 0 && !in->failed; left--) {
        struct ended_txn ended = {.producer_id = unpack_i64(in)};

        ended.first_offset = unpack_i64(in);
        ended.marker_offset = clamp(unpack_i64(in), 0, INT64_MAX / 2);
        ended.oldest_offset = unpack_i64(in);
        ended.serial = unpack_i32(in);
        ended.epoch = unpack_i16(in);
        VECTOR_PUSH(all, ended);
    }
}

void txn_index_unpack(struct txn_index *txn_index, struct unpacker *in)
{
    txn_index->replicated_offset = unpack_i64(in);
    for (int32_t left = unpack_i32(in); left > 0 && !in->failed; left--) {
        struct open_txn open = {.producer_id = unpack_i64(in)};

        open.first_offset = unpack_i64(in);
        open.epoch = unpack_i16(in);
        VECTOR_PUSH(&txn_index->open, open);
    }
    unpack_ended(&txn_index->aborted, in);
    unpack_ended(&txn_index->unreplicated, in);
}

void txn_index_free(struct txn_index *txn_index)
{
    VECTOR_FREE(&txn_index->open);
    VECTOR_FREE(&txn_index->aborted);
    VECTOR_FREE(&txn_index->unreplicated);
    txn_index->replicated_offset = 0;
}
