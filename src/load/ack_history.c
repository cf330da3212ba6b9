/*
 * Verifying keeps a position in each producer's list of offsets. The next batch of that producer in
 * the log must be the one at that position.
 */
#include "millrace/load/ack_history.h"

struct ack_history ack_history_create(int32_t producers, int32_t partitions,
                                      int32_t records_per_batch, size_t limit)
{
    size_t pair_count = (size_t)producers * partitions;
    size_t offsets_per_pair = MAX(2U, limit / MAX(pair_count, 1U));

    return (struct ack_history){.producers = producers,
                                .partitions = partitions,
                                .records_per_batch = records_per_batch,
                                .offsets_per_pair = offsets_per_pair,
                                .pairs = NEW_ARRAY(struct partition_acks, pair_count)};
}

void ack_history_free(struct ack_history *history)
{
    for (size_t i = 0; i < (size_t)history->producers * history->partitions; i++)
        free(history->pairs[i].offsets.items);
    free(history->pairs);
}

void ack_history_acknowledge(const struct ack_history *history, struct partition_acks *acks,
                             int64_t offset)
{
    if (acks->offsets.count == history->offsets_per_pair) {
        size_t half = acks->offsets.count / 2;

        VECTOR_DROP_FIRST(&acks->offsets, half);
        acks->forgotten_batches += (int64_t)half;
    }
    VECTOR_PUSH(&acks->offsets, offset);
}

int64_t ack_history_sent_records(const struct ack_history *history, int32_t partition)
{
    int64_t batches = 0;

    for (int32_t producer = 0; producer < history->producers; producer++)
        batches += ack_history_of(history, producer, partition)->sent_batches;
    return batches * history->records_per_batch;
}

int64_t ack_history_remembered_from(const struct ack_history *history, int32_t partition)
{
    int64_t offset = 0;

    for (int32_t producer = 0; producer < history->producers; producer++) {
        const struct partition_acks *acks = ack_history_of(history, producer, partition);

        if (acks->forgotten_batches > 0)
            offset = MAX(offset, acks->offsets.items[0]);
    }
    return offset;
}

void ack_history_verify_skip_to(struct ack_history *history, int32_t partition, int64_t offset)
{
    for (int32_t producer = 0; producer < history->producers; producer++) {
        struct partition_acks *acks = ack_history_of(history, producer, partition);

        while (acks->verified_count < acks->offsets.count &&
               acks->offsets.items[acks->verified_count] < offset)
            acks->verified_count++;
    }
}

bool ack_history_verify_batch(struct ack_history *history, int32_t producer, int32_t partition,
                              int32_t sequence, int64_t offset, struct error *error)
{
    struct partition_acks *acks = ack_history_of(history, producer, partition);
    int32_t due =
        ack_history_sequence(history, acks->forgotten_batches + (int64_t)acks->verified_count);
    /*
     * Sequences wrap at 2^31, so one counts as behind if it is less than half of that range back.
     */
    bool is_behind = (((int64_t)sequence - due) & INT32_MAX) > INT32_MAX / 2;

    if (is_behind || acks->verified_count == acks->offsets.count)
        return error_set(
            error, "a batch is duplicated: offset %" PRId64 " repeats producer %d's sequence %d",
            offset, producer, sequence);
    if (sequence != due)
        return error_set(error,
                         "a batch is lost or out of order: offset %" PRId64
                         " has producer %d's sequence %d where %d was due",
                         offset, producer, sequence, due);
    if (offset != acks->offsets.items[acks->verified_count])
        return error_set(error,
                         "a batch has moved: it was acknowledged at offset %" PRId64
                         " and is at %" PRId64,
                         acks->offsets.items[acks->verified_count], offset);
    acks->verified_count++;
    return true;
}

bool ack_history_verify_end(const struct ack_history *history, int32_t partition,
                            struct error *error)
{
    for (int32_t producer = 0; producer < history->producers; producer++) {
        const struct partition_acks *acks = ack_history_of(history, producer, partition);

        if (acks->verified_count < acks->offsets.count)
            return error_set(error, "a batch is lost: it was acknowledged at offset %" PRId64,
                             acks->offsets.items[acks->verified_count]);
    }
    return true;
}
