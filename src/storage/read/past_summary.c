/*
 * Works out a segment's summary as it was before some batch, for a truncation. It runs on the
 * helper for reads. The indexes give the summary as of the last offset entry before that batch, so
 * only one index interval of batches is read.
 */
#include "index_walk.h"

static void keep_entries(struct lookup *lookup, enum index_kind kind, size_t count,
                         struct summary *summary)
{
    summary->index_bytes[kind] =
        (int64_t)count * (kind == INDEX_OFFSET ? OFFSET_ENTRY_BYTES : TIME_ENTRY_BYTES);
    summary->index_checksums[kind] =
        index_checksum(&lookup->indexes[kind], summary->index_bytes[kind]);
}

/*
 * Sets the summary to what it was just after the lookup's present batch was added. That batch made
 * the offset index's entry `entry_count - 1`, and a time entry if the largest timestamp had risen.
 */
static void restore_at_entry(struct lookup *lookup, size_t entry_count, struct summary *summary)
{
    struct index_reader *times = &lookup->indexes[INDEX_TIME];
    int64_t last = batch_last_offset(&lookup->batch) - summary->base_offset;
    size_t time_count =
        FIRST_WHERE(i, index_count(times), index_entry(times, i).relative_offset > last);

    keep_entries(lookup, INDEX_OFFSET, entry_count, summary);
    keep_entries(lookup, INDEX_TIME, time_count, summary);
    if (time_count > 0) {
        struct index_entry entry = index_entry(times, time_count - 1);

        summary->max_timestamp = summary->indexed_timestamp = entry.value;
        summary->offset_of_max_timestamp = summary->base_offset + entry.relative_offset;
    }
    summary->indexed_position = lookup->position;
    summary->size_bytes = batch_end(lookup);
    summary->end_offset = summary->base_offset + last + 1;
}

static bool summarize(struct lookup *lookup, int64_t offset, struct summary *summary)
{
    struct index_reader *index = &lookup->indexes[INDEX_OFFSET];

    /* The new summary's checksums come from the index files, so those are checked afresh. */
    lookup->view->indexes_checked = false;
    if (!go_to_offset(lookup, offset))
        return false;

    int64_t end = lookup->position;
    size_t count = FIRST_WHERE(i, index_count(index), index_entry(index, i).value >= end);
    bool found = go_to_entry_before(lookup, count);

    if (found && count > 0) {
        restore_at_entry(lookup, count, summary);
        found = go_to_next_batch(lookup);
    }
    while (found && lookup->position < end) {
        if (!lookup_check_batch(lookup))
            return false;
        summary_add(summary, &lookup->batch, 0);
        found = go_to_next_batch(lookup);
    }
    return found && !index->failed && !lookup->indexes[INDEX_TIME].failed;
}

bool segment_view_summary_before(struct segment_view *view, struct disk *disk, int64_t offset,
                                 struct summary *summary, int *failure)
{
    struct lookup lookup;
    bool found = offset <= view->summary.base_offset;

    *summary = summary_empty(view->summary.base_offset, view->summary.index_interval_bytes);
    if (!found && lookup_open(&lookup, view, disk)) {
        found = summarize(&lookup, offset, summary);
        summary->first_append_ms = view->summary.first_append_ms;
        summary->last_append_ms = view->summary.last_append_ms;
        lookup_close(&lookup, found);
    }
    *failure = view->failure;
    return found;
}
