/*
 * Fetches what an append will touch into the processor's cache, one level of pointers at a time. It
 * runs on the owning shard, and changes nothing.
 */
#include "internal.h"
#include "millrace/base/bytes.h"

static void prefetch_log(const struct log *log, int64_t producer_id)
{
    memory_prefetch(&VECTOR_LAST(&log->segments), 1);
    if (log->epochs.count > 0)
        memory_prefetch(&VECTOR_LAST(&log->epochs), 1);
    if (log->ages.count > 0)
        memory_prefetch(&VECTOR_LAST(&log->ages), 1);
    producers_prefetch_slot(&log->producers, producer_id);
}

static void prefetch_segment(const struct segment *segment)
{
    if (segment->writer != NULL)
        memory_prefetch(segment->writer, sizeof(*segment->writer));
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        if (segment->indexes[kind].pending != NULL)
            memory_prefetch(segment->indexes[kind].pending, 1);
}

void log_prefetch(const struct log *log, const uint8_t *batch, int step)
{
    int64_t producer_id = load_i64(batch + BATCH_AT_PRODUCER_ID);

    if (step == 0) {
        memory_prefetch(log, sizeof(*log));
    } else if (step == 1) {
        prefetch_log(log, producer_id);
    } else if (step == 2) {
        memory_prefetch(log_active(log), sizeof(struct segment));
        producers_prefetch(&log->producers, producer_id);
    } else {
        if (step == 3)
            prefetch_segment(log_active(log));
        tail_prefetch(&log_active(log)->tail, log_active(log)->summary.size_bytes, step - 3);
    }
}
