/*
 * Lets a producer carry its sequence on from a deleted topic into a new one of the same name. The
 * shard that owns the partition runs it.
 *
 * Such a producer's first batch here has a sequence above 0, and refusing it would be fatal to
 * librdkafka: it gives up on OUT_OF_ORDER_SEQUENCE_NUMBER for its oldest batch, and on
 * UNKNOWN_PRODUCER_ID for any batch that it has retried. But taking the first batch that arrives is
 * wrong too. An earlier one may have been refused a moment ago, while the topic did not exist, and
 * could then never be stored.
 *
 * So the batch is refused once, with an error that every client retries. Clients retry from their
 * oldest unacknowledged batch. When the lowest sequence that has been seen comes a second time,
 * nothing can be missing before it.
 */
#include "internal.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/record/batch.h"

enum {
    SLOTS = 16384,
    /* A producer that has not retried after this long may lose its slot to another. */
    SLOT_EXPIRY_MS = 5000,
};

/* It has no padding, so that it can be hashed and compared as bytes. */
struct resumption_key {
    struct uuid topic_id;
    int32_t partition;
    int32_t epoch;
    int64_t producer_id;
};

/*
 * A producer that has been refused once. It is a slot in a hash table of fixed size, with no
 * chains.
 */
struct resumption {
    struct resumption_key key;
    int64_t expiry_ms;
    int32_t lowest_sequence; /* 0 in a free slot */
};

enum resumption_result resumption_check(struct partition *partition, const uint8_t *bytes)
{
    struct shard *shard = partition->shard;
    struct shard_partitions *partitions = partitions_of(shard);

    if (!private_of(partition)->is_recreated)
        return RESUMPTION_NONE;

    struct batch_header batch = batch_header_read(bytes);

    if (!batch_has_producer(&batch) || batch.base_sequence <= 0 ||
        log_knows_producer(partition->log, batch.producer_id))
        return RESUMPTION_NONE;
    if (partitions->resumptions == NULL)
        partitions->resumptions = NEW_ARRAY(struct resumption, SLOTS);

    struct resumption_key key = {.topic_id = partition->id.topic_id,
                                 .partition = partition->id.partition,
                                 .epoch = batch.producer_epoch,
                                 .producer_id = batch.producer_id};
    struct resumption *slot =
        &partitions->resumptions[keyed_hash(slice_of(&key, sizeof(key))) % SLOTS];
    bool is_free = slot->lowest_sequence == 0;
    bool is_own = !is_free && memcmp(&slot->key, &key, sizeof(key)) == 0;
    int64_t now_ms = loop_now_ms(shard->loop);

    if (is_own && batch.base_sequence == slot->lowest_sequence) {
        slot->lowest_sequence = 0;
        return RESUMPTION_ALLOWED;
    }
    /*
     * If another producer holds the slot, this one gets it at a later retry. The holder frees it
     * when its own retry arrives, or else it expires.
     */
    if (is_own ? batch.base_sequence < slot->lowest_sequence : is_free || now_ms >= slot->expiry_ms)
        *slot = (struct resumption){.key = key,
                                    .expiry_ms = now_ms + SLOT_EXPIRY_MS,
                                    .lowest_sequence = batch.base_sequence};
    return RESUMPTION_MUST_RETRY;
}
