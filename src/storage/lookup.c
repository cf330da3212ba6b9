#include "millrace/record/reader.h"
#include "walk.h"

/* Below this, a descriptor and two splices cost more than a copy. */
enum { SPLICE_MIN_BYTES = 64 * KIB };
/* A read may fall short by an index interval, if that is no more than this part of it. */
enum { SHORTFALL_PARTS = 64 };

/* The end of the last whole batch within the limit, or nearly, starting from the present one. */
static int64_t find_end(struct lookup *lookup, int64_t limit)
{
    struct index_reader *index = &lookup->indexes[INDEX_OFFSET];
    int64_t end = batch_end(lookup);

    if (limit == lookup->view->committed_bytes || limit - end < BATCH_HEADER_BYTES)
        return limit == lookup->view->committed_bytes ? limit : end;

    size_t after = FIRST_WHERE(i, index_count(index), index_entry(index, i).value > limit);
    int64_t indexed = after > 0 ? index_entry(index, after - 1).value : 0;

    /* A look at the file so far ahead would wait for the disk, and break up its read-ahead. */
    if (!lookup->view->needs_end_offset && indexed >= end && after < index_count(index) &&
        lookup->view->summary.index_interval_bytes <=
            (indexed - lookup->position) / SHORTFALL_PARTS)
        return indexed;

    bool found = go_to_entry_before(lookup, after);

    for (; found && lookup->position <= limit;
         found = batch_end(lookup) <= limit && go_to_next_batch(lookup))
        end = MAX(end, batch_end(lookup) <= limit ? batch_end(lookup) : lookup->position);
    return end;
}

static void lend_file(struct lookup *lookup, int64_t limit, struct log_bytes *bytes)
{
    int64_t start = lookup->position;

    bytes->size_bytes = find_end(lookup, limit) - start;
    VECTOR_PUSH(&bytes->pieces,
                (struct piece){NULL, lookup->window.file, start, bytes->size_bytes});
}

/* These bytes pass through memory anyway, so each batch's checksum is verified. */
static bool lend_buffer(struct lookup *lookup, int64_t limit, struct log_bytes *bytes)
{
    struct window *window = &lookup->window;
    int64_t start = lookup->position, end = start;

    lookup->view->damaged_offset = lookup->batch.base_offset;
    if (window_read(window, start, limit - start) == NULL)
        return false;
    while (batch_end(lookup) <= limit &&
           window_batch_is_intact(window, lookup->position, &lookup->batch)) {
        end = batch_end(lookup);
        if (limit - end < BATCH_HEADER_BYTES || !go_to_next_batch(lookup))
            break;
    }
    if (end == start)
        return false;
    bytes->size_bytes = end - start;
    VECTOR_PUSH(&bytes->pieces, (struct piece){buffer_hold(window->buffer), -1,
                                               start - window->start, end - start});
    return true;
}

/* Some clients fail on a reply that has batches but no record, so none starts with an empty one. */
static bool skip_empty_batches(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;

    while (lookup->batch.record_count == 0) {
        if (!window_batch_is_intact(&lookup->window, lookup->position, &lookup->batch))
            return false;
        if (batch_end(lookup) == view->committed_bytes) {
            view->exhausted = view->followed;
            break;
        }
        if (!go_to_next_batch(lookup))
            return false;
    }
    return true;
}

static bool stop_at_end_offset(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;

    if (view->end_offset >= view->summary.end_offset)
        return true;
    if (!go_to_offset(lookup, view->end_offset))
        return false;
    view->committed_bytes = MIN(view->committed_bytes, lookup->position);
    return true;
}

/* No lower than the offset at a position. The walk has mostly just come that far. */
static int64_t offset_beyond(const struct lookup *lookup, int64_t position)
{
    const struct segment_view *view = lookup->view;

    if (lookup->position == position)
        return view->damaged_offset; /* what the walk expected there, whatever it found */
    if (lookup->position < position && batch_end(lookup) == position)
        return batch_last_offset(&lookup->batch) + 1;
    return MIN(view->end_offset, view->summary.end_offset);
}

static bool read_batches(struct lookup *lookup, int64_t offset, struct log_read *read)
{
    if (!stop_at_end_offset(lookup) || !go_to_offset(lookup, offset))
        return false;
    if (lookup->position >= lookup->view->committed_bytes)
        return true;
    if (read->reach != REACH_FOLLOWER && !skip_empty_batches(lookup))
        return false;
    if (lookup->view->exhausted ||
        (lookup->batch.size_bytes > read->max_bytes && !read->at_least_one))
        return true;

    int64_t start = lookup->position;
    int64_t limit = MIN(lookup->position + MAX(read->max_bytes, lookup->batch.size_bytes),
                        lookup->view->committed_bytes);

    if (lookup->view->shared_file != NULL && limit - lookup->position >= SPLICE_MIN_BYTES)
        lend_file(lookup, limit, &read->bytes);
    else if (!lend_buffer(lookup, limit, &read->bytes))
        return false;
    read->end_offset = offset_beyond(lookup, start + read->bytes.size_bytes);
    return true;
}

void lookup_read(struct segment_view *view, struct disk *disk, int64_t offset,
                 struct log_read *read)
{
    struct lookup lookup;

    read->status = lookup_open(&lookup, view, disk)
                       ? lookup_close(&lookup, read_batches(&lookup, offset, read))
                       : READ_FAILED;
}

static bool search_batch(struct lookup *lookup, struct time_search *search)
{
    const uint8_t *bytes = window_read(&lookup->window, lookup->position, lookup->batch.size_bytes);
    struct slice batch = slice_of(bytes, lookup->batch.size_bytes);
    struct decompressor *decompressor = decompressor_create();
    bool sound = bytes != NULL && batch_checksum_matches(batch) &&
                 batch_find_time(decompressor, batch, search);

    decompressor_destroy(decompressor);
    return sound;
}

/* From the present batch until a record is found or the committed bytes end. False on damage. */
static bool walk_by_time(struct lookup *lookup, struct time_search *search)
{
    const struct batch_header *batch = &lookup->batch;

    do {
        /* An empty batch still has the largest timestamp of the records that it had. */
        if (batch->max_timestamp < search->timestamp && batch->base_offset >= search->from_offset &&
            batch->record_count > 0)
            search->max_timestamp = MAX(search->max_timestamp, batch->max_timestamp);
        else if (!search_batch(lookup, search))
            return false;
        if (search->found || batch_end(lookup) >= lookup->view->committed_bytes)
            return true;
    } while (go_to_next_batch(lookup));
    return false;
}

static bool search_batches(struct lookup *lookup, struct time_search *search)
{
    bool is_cut = search->from_offset > lookup->view->summary.base_offset;

    if (!go_before_time(lookup, search->timestamp) ||
        (lookup->batch.base_offset < search->from_offset &&
         !go_to_offset(lookup, search->from_offset)))
        return false;
    /* The summary promised a record, and only a deletion excuses its absence. */
    return walk_by_time(lookup, search) && (search->found || is_cut);
}

static bool search_segment(struct lookup *lookup, int64_t later_max_timestamp,
                           struct log_search *out)
{
    struct time_search search = {lookup->view->start_offset, out->timestamp};

    if (!search_batches(lookup, &search))
        return false;
    /* The largest was deleted, and no index knows the next largest. */
    if (!search.found && out->largest) {
        if (!go_to_offset(lookup, search.from_offset) || !walk_by_time(lookup, &search))
            return false;
        search.timestamp = MAX(search.max_timestamp, later_max_timestamp);
        if (!search_batches(lookup, &search))
            return false;
    }
    if (search.found) {
        out->found_offset = search.found_offset;
        out->found_timestamp = search.max_timestamp;
        out->leader_epoch = lookup->batch.leader_epoch;
    }
    return true;
}

void lookup_time(struct segment_view *view, struct disk *disk, int64_t later_max_timestamp,
                 struct log_search *search)
{
    struct lookup lookup;

    search->status =
        lookup_open(&lookup, view, disk)
            ? lookup_close(&lookup, search_segment(&lookup, later_max_timestamp, search))
            : READ_FAILED;
}
