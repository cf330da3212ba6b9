/* The batch_queue of builder.h. It runs on the thread that owns the queue. */
#include "millrace/record/builder.h"

enum { BATCH_TARGET_BYTES = 512 * KIB };

void batch_queue_seal(struct batch_queue *queue)
{
    if (queue->open.record_count > 0)
        batch_builder_finish(&queue->open, CODEC_NONE,
                             queue->producer.attributes != 0 ? queue->producer : BATCH_NO_PRODUCER,
                             &queue->sealed);
    batch_builder_free(&queue->open);
}

void batch_queue_switch(struct batch_queue *queue, const struct txn_id *txn)
{
    batch_queue_seal(queue);
    queue->producer = txn != NULL ? (struct batch_producer){.id = txn->producer_id,
                                                            .epoch = txn->epoch,
                                                            .base_sequence = -1,
                                                            .attributes = BATCH_TRANSACTIONAL}
                                  : BATCH_NO_PRODUCER;
}

void batch_queue_add(struct batch_queue *queue, const struct new_record *record)
{
    if (queue->open.records.count + record->key.size + record->value.size > BATCH_TARGET_BYTES)
        batch_queue_seal(queue);
    batch_builder_add(&queue->open, record);
}

void batch_queue_free(struct batch_queue *queue)
{
    batch_builder_free(&queue->open);
    VECTOR_FREE(&queue->sealed);
}
