/*
 * Gives out producer ids, on the control thread. As in Kafka, each broker reserves them from the
 * store in blocks, so no id is given out twice and most need no commit. What is left of a block is
 * skipped when the broker restarts or takes the next one.
 */
#include "internal.h"

/* Enough to go on giving ids out through a long outage of the store. */
enum { BLOCK_IDS = 1000 * 1000 };

int64_t producer_ids_next(struct control *control)
{
    struct producer_id_block *block = &control->producer_ids;

    if (block->remaining == 0)
        return -1;
    block->remaining--;
    return block->next_id++;
}

bool producer_ids_request_block(struct control *control, struct store_batch *batch)
{
    struct store_entry entry = catalog_get(&control->catalog, PRODUCER_IDS_KEY);
    int64_t first_id = 0;

    if (entry.value.data != NULL && !decode_producer_ids(entry.value, &first_id))
        return false;
    store_batch_put(batch, key_format(PRODUCER_IDS_KEY),
                    encode_producer_ids(&batch->arena, first_id + BLOCK_IDS), entry.revision);
    control->producer_ids.requested_first_id = first_id;
    return true;
}

void producer_ids_take_block(struct control *control)
{
    control->producer_ids.next_id = control->producer_ids.requested_first_id;
    control->producer_ids.remaining = BLOCK_IDS;
}

static void on_committed(struct control *control, int64_t outcome)
{
    if (outcome > 0)
        producer_ids_take_block(control);
}

/* The next block is taken early, so that an outage always finds half a block or so in hand. */
void producer_ids_plan(struct control *control, struct store_batch *batch)
{
    if (control->producer_ids.remaining < BLOCK_IDS / 2 &&
        producer_ids_request_block(control, batch))
        control->store_writer.ended = on_committed;
}
