/*
 * A log's side of replication: it appends the leader's batches, and takes the bounds within which
 * it may be read and cleaned. It runs on the owning shard.
 */
#include "internal.h"
#include "millrace/record/builder.h"
#include "write_path.h"

void log_set_bounds(struct log *log, struct log_bounds bounds)
{
    log_check_owner(log);
    log->bounds = bounds;
    txn_index_mark_replicated(&log->txn_index, log_readable_end(log));
}

int64_t log_stored_high_watermark(const struct log *log)
{
    return clamp(log->stored_high_watermark, log->start_offset, log->durable_offset);
}

int64_t log_clean_offset(const struct log *log)
{
    struct segment *const *segments = log->segments.items;
    size_t first_dirty =
        FIRST_WHERE(i, log->segments.count - 1,
                    segments[i]->summary.cleaned_offset < segments[i]->summary.end_offset);

    return segments[first_dirty]->summary.cleaned_offset;
}

/*
 * Appends batches with no records until the log ends at `end_offset`. Readers and recovery take a
 * gap in the offsets for damage, except in a segment that this broker has compacted.
 */
static void fill_up_to(struct log *log, int64_t end_offset, int32_t leader_epoch,
                       const struct original_spans *original)
{
    for (int64_t offset; (offset = log_active(log)->summary.end_offset) < end_offset;) {
        struct batch_builder builder = {.base_timestamp = BATCH_NO_TIMESTAMP};
        struct batch_header filler = {
            .base_offset = offset,
            .leader_epoch = leader_epoch,
            .last_offset_delta = (int32_t)MIN(end_offset - offset, INT32_MAX) - 1,
            .base_timestamp = BATCH_NO_TIMESTAMP,
            .max_timestamp = BATCH_NO_TIMESTAMP,
            .producer_id = -1,
            .producer_epoch = -1,
            .base_sequence = -1,
        };
        byte_vector bytes = {0};

        batch_builder_finish_as(&builder, &filler, false, &bytes);
        filler = batch_header_read(bytes.items);
        log_add_batch(log, &filler, bytes.items, original);
        batch_builder_free(&builder);
        VECTOR_FREE(&bytes);
    }
}

void log_append_copy(struct log *log, struct slice bytes, const struct original_spans *original)
{
    struct batch_header batch = batch_header_read(bytes.data);

    /* A batch with no records may start before this log's end. Only its later offsets are new. */
    if (batch.base_offset < log_active(log)->summary.end_offset) {
        CHECK(batch.record_count == 0);
        fill_up_to(log, batch_last_offset(&batch) + 1, batch.leader_epoch, original);
        return;
    }
    fill_up_to(log, batch.base_offset, batch.leader_epoch, original);
    log_add_batch(log, &batch, bytes.data, original);
}
