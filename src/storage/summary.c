/*
 * Index entries are made here, and counted into the summary's sizes and checksums at once. So an
 * index file that was never flushed can still be verified against its segment's summary.
 */
#include "summary.h"

#include "millrace/base/bytes.h"
#include "millrace/base/checksum.h"

const char *const index_extensions[INDEX_KINDS] = {"index", "timeindex"};

/* `indexes_gaps` is stored as this bit of the index interval, which is never that large. */
static const int64_t INDEXES_GAPS_BIT = (int64_t)1 << 62;

/* The 64-bit fields, in the order in which they are stored. */
static const size_t wide_fields[] = {
    offsetof(struct summary, base_offset),
    offsetof(struct summary, end_offset),
    offsetof(struct summary, size_bytes),
    offsetof(struct summary, max_timestamp),
    offsetof(struct summary, offset_of_max_timestamp),
    offsetof(struct summary, first_append_ms),
    offsetof(struct summary, last_append_ms),
    offsetof(struct summary, cleaned_offset),
    offsetof(struct summary, delete_horizon_ms),
    offsetof(struct summary, index_interval_bytes),
    offsetof(struct summary, indexed_position),
    offsetof(struct summary, indexed_timestamp),
    offsetof(struct summary, index_bytes[INDEX_OFFSET]),
    offsetof(struct summary, index_bytes[INDEX_TIME]),
};

struct summary summary_empty(int64_t base_offset, int64_t index_interval_bytes)
{
    return (struct summary){
        .base_offset = base_offset,
        .end_offset = base_offset,
        .max_timestamp = -1,
        .offset_of_max_timestamp = base_offset,
        .cleaned_offset = base_offset,
        .delete_horizon_ms = INT64_MAX,
        .index_interval_bytes = index_interval_bytes,
        .indexed_timestamp = -1,
    };
}

bool summary_expects(const struct summary *summary, int64_t next_offset,
                     const struct batch_header *batch)
{
    if (!summary_is_cleaned(summary))
        return batch->base_offset == next_offset;
    return batch->base_offset >= next_offset && batch_last_offset(batch) < summary->end_offset;
}

bool summary_can_take(const struct summary *summary, const struct batch_header *batch)
{
    return summary->size_bytes + batch->size_bytes <= INT32_MAX &&
           batch_last_offset(batch) - summary->base_offset <= INT32_MAX;
}

bool summary_fills_index(const struct summary *summary, int64_t limit_bytes)
{
    /* A batch adds a time entry, or leaves the one that summary_finish adds, but not both. */
    return summary->index_bytes[INDEX_OFFSET] + OFFSET_ENTRY_BYTES > limit_bytes ||
           summary->index_bytes[INDEX_TIME] + TIME_ENTRY_BYTES > limit_bytes;
}

static void count_entry(struct summary *summary, struct index_entries *entries,
                        enum index_kind kind, size_t size)
{
    entries->sizes[kind] = size;
    summary->index_bytes[kind] += (int64_t)size;
    summary->index_checksums[kind] =
        checksum_extend(summary->index_checksums[kind], slice_of(entries->bytes[kind], size));
}

static void index_time(struct summary *summary, struct index_entries *entries)
{
    uint8_t *entry = entries->bytes[INDEX_TIME];

    if (summary->max_timestamp <= summary->indexed_timestamp)
        return;
    summary->indexed_timestamp = summary->max_timestamp;
    store_i64(entry, summary->max_timestamp);
    store_i32(entry + 8, (int32_t)(summary->offset_of_max_timestamp - summary->base_offset));
    count_entry(summary, entries, INDEX_TIME, TIME_ENTRY_BYTES);
}

static void index_offset(struct summary *summary, struct index_entries *entries, int64_t offset)
{
    uint8_t *entry = entries->bytes[INDEX_OFFSET];

    summary->indexed_position = summary->size_bytes;
    store_i32(entry, (int32_t)(offset - summary->base_offset));
    store_i32(entry + 4, (int32_t)summary->size_bytes);
    count_entry(summary, entries, INDEX_OFFSET, OFFSET_ENTRY_BYTES);
}

struct index_entries summary_add(struct summary *summary, const struct batch_header *batch,
                                 int64_t append_ms)
{
    struct index_entries entries = {0};
    int64_t last_offset = batch_last_offset(batch);

    /* A batch that compaction has emptied keeps its timestamp, but no record has that time. */
    if (batch->max_timestamp > summary->max_timestamp && batch->record_count > 0) {
        summary->max_timestamp = batch->max_timestamp;
        summary->offset_of_max_timestamp = last_offset;
    }
    if (summary->size_bytes - summary->indexed_position > summary->index_interval_bytes ||
        (summary->indexes_gaps && batch->base_offset != summary->end_offset)) {
        index_offset(summary, &entries, last_offset);
        index_time(summary, &entries);
    }
    if (summary->size_bytes == 0)
        summary->first_append_ms = append_ms;
    summary->last_append_ms = MAX(summary->last_append_ms, append_ms);
    summary->size_bytes += batch->size_bytes;
    summary->end_offset = last_offset + 1;
    return entries;
}

struct index_entries summary_finish(struct summary *summary)
{
    struct index_entries entries = {0};

    index_time(summary, &entries);
    return entries;
}

static bool is_within(int64_t value, int64_t low, int64_t high)
{
    return value >= low && value <= high;
}

bool summary_is_plausible(const struct summary *summary)
{
    const int64_t far = INT64_MAX / 4;
    int64_t base = summary->base_offset, size = summary->size_bytes;

    return is_within(base, 0, far) && is_within(summary->end_offset, base, base + INT32_MAX + 1) &&
           is_within(size, 0, INT32_MAX) && (size == 0) == (summary->end_offset == base) &&
           is_within(summary->offset_of_max_timestamp, base, summary->end_offset) &&
           is_within(summary->cleaned_offset, base, summary->end_offset) &&
           is_within(summary->first_append_ms, -far, far) &&
           is_within(summary->last_append_ms, -far, far) &&
           is_within(summary->indexed_position, 0, size) &&
           is_within(summary->index_bytes[INDEX_OFFSET], 0, size) &&
           summary->index_bytes[INDEX_OFFSET] % OFFSET_ENTRY_BYTES == 0 &&
           is_within(summary->index_bytes[INDEX_TIME], 0, size) &&
           summary->index_bytes[INDEX_TIME] % TIME_ENTRY_BYTES == 0;
}

void summary_pack(const struct summary *summary, byte_vector *out)
{
    struct summary stored = *summary;

    stored.index_interval_bytes |= summary->indexes_gaps ? INDEXES_GAPS_BIT : 0;
    for (size_t i = 0; i < COUNT_OF(wide_fields); i++)
        pack_i64(out, *(const int64_t *)((const char *)&stored + wide_fields[i]));
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        pack_i32(out, (int32_t)summary->index_checksums[kind]);
}

struct summary summary_unpack(struct unpacker *in)
{
    struct summary summary;

    for (size_t i = 0; i < COUNT_OF(wide_fields); i++)
        *(int64_t *)((char *)&summary + wide_fields[i]) = unpack_i64(in);
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        summary.index_checksums[kind] = (uint32_t)unpack_i32(in);
    summary.indexes_gaps = (summary.index_interval_bytes & INDEXES_GAPS_BIT) != 0;
    summary.index_interval_bytes &= ~INDEXES_GAPS_BIT;
    return summary;
}
