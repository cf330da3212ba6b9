#include "millrace/load/ledger.h"

struct ledger ledger_create(int32_t producers, int32_t partitions, int32_t records_per_batch,
                            size_t limit)
{
    size_t lane_count = (size_t)producers * partitions;
    size_t lane_limit = MAX(2U, limit / MAX(lane_count, 1U));

    return (struct ledger){producers, partitions, records_per_batch, lane_limit,
                           NEW_ARRAY(struct lane, lane_count)};
}

void ledger_free(struct ledger *ledger)
{
    for (size_t i = 0; i < (size_t)ledger->producers * ledger->partitions; i++)
        free(ledger->lanes[i].offsets.items);
    free(ledger->lanes);
}

void ledger_acknowledge(const struct ledger *ledger, struct lane *lane, int64_t offset)
{
    if (lane->offsets.count == ledger->lane_limit) {
        size_t half = lane->offsets.count / 2;

        VECTOR_DROP_FIRST(&lane->offsets, half);
        lane->forgotten_batches += (int64_t)half;
    }
    VECTOR_PUSH(&lane->offsets, offset);
}

int64_t ledger_sent_records(const struct ledger *ledger, int32_t partition)
{
    int64_t batches = 0;

    for (int32_t producer = 0; producer < ledger->producers; producer++)
        batches += ledger_lane(ledger, producer, partition)->sent_batches;
    return batches * ledger->records_per_batch;
}

int64_t ledger_remembered_from(const struct ledger *ledger, int32_t partition)
{
    int64_t offset = 0;

    for (int32_t producer = 0; producer < ledger->producers; producer++) {
        const struct lane *lane = ledger_lane(ledger, producer, partition);

        if (lane->forgotten_batches > 0)
            offset = MAX(offset, lane->offsets.items[0]);
    }
    return offset;
}

void ledger_audit_skip_to(struct ledger *ledger, int32_t partition, int64_t offset)
{
    for (int32_t producer = 0; producer < ledger->producers; producer++) {
        struct lane *lane = ledger_lane(ledger, producer, partition);

        while (lane->audited < lane->offsets.count && lane->offsets.items[lane->audited] < offset)
            lane->audited++;
    }
}

bool ledger_audit_batch(struct ledger *ledger, int32_t producer, int32_t partition,
                        int32_t sequence, int64_t offset, struct error *error)
{
    struct lane *lane = ledger_lane(ledger, producer, partition);
    int32_t due = ledger_sequence(ledger, lane->forgotten_batches + (int64_t)lane->audited);
    bool is_behind = (((int64_t)sequence - due) & INT32_MAX) > INT32_MAX / 2;

    if (is_behind || lane->audited == lane->offsets.count)
        return error_set(
            error, "a batch is duplicated: offset %" PRId64 " repeats producer %d's sequence %d",
            offset, producer, sequence);
    if (sequence != due)
        return error_set(error,
                         "a batch is lost or out of order: offset %" PRId64
                         " has producer %d's sequence %d where %d was due",
                         offset, producer, sequence, due);
    if (offset != lane->offsets.items[lane->audited])
        return error_set(error,
                         "a batch has moved: it was acknowledged at offset %" PRId64
                         " and is at %" PRId64,
                         lane->offsets.items[lane->audited], offset);
    lane->audited++;
    return true;
}

bool ledger_audit_end(const struct ledger *ledger, int32_t partition, struct error *error)
{
    for (int32_t producer = 0; producer < ledger->producers; producer++) {
        const struct lane *lane = ledger_lane(ledger, producer, partition);

        if (lane->audited < lane->offsets.count)
            return error_set(error, "a batch is lost: it was acknowledged at offset %" PRId64,
                             lane->offsets.items[lane->audited]);
    }
    return true;
}
