#include "outcomes.h"

/* A scan of a whole log has no high watermark to go by. */
enum { UNSETTLED_MAX = 200 * 1000 };

static size_t marked_below(const ended_vector *ended, int64_t offset)
{
    return FIRST_WHERE(i, ended->count, ended->items[i].marker_offset >= offset);
}

const struct open_txn *outcomes_find_open(const struct outcomes *outcomes, int64_t producer_id)
{
    VECTOR_EACH(open, &outcomes->open)
        if (open->producer_id == producer_id)
            return open;
    return NULL;
}

static void end(struct outcomes *outcomes, const struct marker *marker, int64_t offset)
{
    const struct open_txn *open = outcomes_find_open(outcomes, marker->txn.producer_id);
    struct ended_txn ended = {marker->txn.producer_id,
                              open != NULL ? open->first_offset : offset,
                              offset,
                              outcomes->open.count > 0 ? outcomes->open.items[0].first_offset
                                                       : offset,
                              marker->txn.serial,
                              (int16_t)(open != NULL ? open->epoch : -1)};

    if (outcomes->unsettled.count >= UNSETTLED_MAX)
        outcomes_settle(outcomes, outcomes->unsettled.items[UNSETTLED_MAX / 2].marker_offset);
    VECTOR_PUSH(&outcomes->unsettled, ended);
    if (open == NULL)
        return;
    if (!marker->commits)
        VECTOR_PUSH(&outcomes->aborted, ended);

    size_t index = open - outcomes->open.items;

    memmove(outcomes->open.items + index, open + 1,
            (--outcomes->open.count - index) * sizeof(*open));
}

/* A batch that compaction has emptied opens nothing, since its marker may be gone. */
void outcomes_add(struct outcomes *outcomes, struct producers *producers,
                  const struct batch_header *batch, const uint8_t *bytes, int64_t now_ms)
{
    struct marker marker;

    if (!batch_is_control(batch)) {
        if (batch->record_count > 0 && outcomes_find_open(outcomes, batch->producer_id) == NULL)
            VECTOR_PUSH(&outcomes->open, (struct open_txn){batch->producer_id, batch->base_offset,
                                                           batch->producer_epoch});
    } else if (bytes != NULL && marker_parse(slice_of(bytes, batch->size_bytes), &marker)) {
        end(outcomes, &marker, batch->base_offset);
        producers_end_transaction(producers, marker.txn, now_ms);
    }
}

void outcomes_settle(struct outcomes *outcomes, int64_t offset)
{
    size_t count = marked_below(&outcomes->unsettled, offset);

    if (count == 0)
        return;
    outcomes->settled_offset = outcomes->unsettled.items[count - 1].marker_offset + 1;
    VECTOR_DROP_FIRST(&outcomes->unsettled, count);
    if (outcomes->unsettled.count == 0)
        VECTOR_FREE(&outcomes->unsettled);
}

static int compare_open(const void *left, const void *right)
{
    const struct open_txn *a = left, *b = right;

    return (a->first_offset > b->first_offset) - (a->first_offset < b->first_offset);
}

void outcomes_truncate(struct outcomes *outcomes, struct producers *producers, int64_t offset)
{
    size_t kept = marked_below(&outcomes->unsettled, offset);

    outcomes->open.count =
        FIRST_WHERE(i, outcomes->open.count, outcomes->open.items[i].first_offset >= offset);
    outcomes->aborted.count = marked_below(&outcomes->aborted, offset);
    while (outcomes->unsettled.count > kept) {
        const struct ended_txn *ended = &outcomes->unsettled.items[--outcomes->unsettled.count];

        producers_reopen_transaction(producers, ended->producer_id, ended->serial);
        if (ended->first_offset < offset)
            VECTOR_PUSH(&outcomes->open,
                        (struct open_txn){ended->producer_id, ended->first_offset, ended->epoch});
    }
    if (outcomes->open.count > 1)
        qsort(outcomes->open.items, outcomes->open.count, sizeof(struct open_txn), compare_open);
}

void outcomes_forget(struct outcomes *outcomes, int64_t offset)
{
    size_t count = marked_below(&outcomes->aborted, offset);

    if (count == outcomes->aborted.count)
        VECTOR_FREE(&outcomes->aborted);
    else
        VECTOR_DROP_FIRST(&outcomes->aborted, count);
}

int64_t outcomes_stable_offset(const struct outcomes *outcomes, int64_t end_offset)
{
    size_t unseen = marked_below(&outcomes->unsettled, end_offset);

    if (unseen < outcomes->unsettled.count)
        return MIN(end_offset, outcomes->unsettled.items[unseen].oldest_offset);
    return outcomes->open.count > 0 ? MIN(end_offset, outcomes->open.items[0].first_offset)
                                    : end_offset;
}

void outcomes_list_aborted(const struct outcomes *outcomes, int64_t offset, int64_t end_offset,
                           aborted_vector *out)
{
    const ended_vector *aborted = &outcomes->aborted;

    for (size_t i = marked_below(aborted, offset);
         i < aborted->count && aborted->items[i].oldest_offset < end_offset; i++)
        if (aborted->items[i].first_offset < end_offset)
            VECTOR_PUSH(out, (struct aborted_start){aborted->items[i].producer_id,
                                                    aborted->items[i].first_offset});
}

static int compare_by_producer(const void *left, const void *right)
{
    const struct ended_txn *a = left, *b = right;

    return (a->producer_id > b->producer_id) - (a->producer_id < b->producer_id)
               ?: (a->marker_offset > b->marker_offset) - (a->marker_offset < b->marker_offset);
}

ended_vector outcomes_copy_aborted(const struct outcomes *outcomes)
{
    ended_vector copy = {0};

    VECTOR_EACH(aborted, &outcomes->aborted)
        VECTOR_PUSH(&copy, *aborted);
    if (copy.count > 1)
        qsort(copy.items, copy.count, sizeof(*copy.items), compare_by_producer);
    return copy;
}

bool aborted_copy_has(const ended_vector *copy, const struct batch_header *batch)
{
    struct ended_txn wanted = {batch->producer_id, .marker_offset = batch->base_offset};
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

void outcomes_pack(const struct outcomes *outcomes, byte_vector *out)
{
    pack_i64(out, outcomes->settled_offset);
    pack_i32(out, (int32_t)outcomes->open.count);
    VECTOR_EACH(open, &outcomes->open) {
        pack_i64(out, open->producer_id);
        pack_i64(out, open->first_offset);
        pack_i16(out, open->epoch);
    }
    pack_ended(&outcomes->aborted, out);
    pack_ended(&outcomes->unsettled, out);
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

void outcomes_unpack(struct outcomes *outcomes, struct unpacker *in)
{
    outcomes->settled_offset = unpack_i64(in);
    for (int32_t left = unpack_i32(in); left > 0 && !in->failed; left--) {
        struct open_txn open = {.producer_id = unpack_i64(in)};

        open.first_offset = unpack_i64(in);
        open.epoch = unpack_i16(in);
        VECTOR_PUSH(&outcomes->open, open);
    }
    unpack_ended(&outcomes->aborted, in);
    unpack_ended(&outcomes->unsettled, in);
}

void outcomes_free(struct outcomes *outcomes)
{
    VECTOR_FREE(&outcomes->open);
    VECTOR_FREE(&outcomes->aborted);
    VECTOR_FREE(&outcomes->unsettled);
    outcomes->settled_offset = 0;
}
