/*
 * Reads batches from one segment, and searches it by time, on the helper for reads. Every batch is
 * verified before it is returned, and a read ends before the first one that fails.
 */
#include "batch_search.h"
#include "index_walk.h"

/* Below this, a descriptor and two splices cost more than a copy. */
enum { SPLICE_MIN_BYTES = 64 * KIB };

/* The part of a read that has passed its checks. */
struct checked_run {
    struct lookup *lookup;
    struct batch_place end;
};

static struct checked_run begin_run(struct lookup *lookup)
{
    return (struct checked_run){
        .lookup = lookup,
        .end = {.position = lookup->position, .offset = lookup->batch.base_offset}};
}

static void extend_run(void *argument, struct slice bytes)
{
    struct checked_run *run = argument;

    verifier_check_run(&run->lookup->verifier, bytes, run->lookup->view->end_offset, &run->end);
}

/* Checks the batches in the page cache, from where a splice will then send the same pages. */
static bool lend_file(struct lookup *lookup, int64_t limit, struct log_read *read)
{
    struct checked_run run = begin_run(lookup);
    int64_t start = lookup->position;

    /* If a page cannot be read, the batches before it are still good. */
    lookup->disk->inspect(lookup->disk, lookup->window.file, limit - start, start, extend_run,
                          &run);
    if (run.end.position == start)
        return false;
    read->end_offset = run.end.offset;
    read->bytes.size_bytes = run.end.position - start;
    VECTOR_PUSH(&read->bytes.pieces, (struct piece){.buffer = NULL,
                                                    .file = lookup->window.file,
                                                    .position = start,
                                                    .size_bytes = read->bytes.size_bytes});
    return true;
}

/* Reads the batches into a buffer, and returns a reference to that. */
static bool lend_buffer(struct lookup *lookup, int64_t limit, struct log_read *read)
{
    struct window *window = &lookup->window;
    struct checked_run run = begin_run(lookup);
    int64_t start = lookup->position;
    const struct loaded_bytes *loaded =
        limit <= window->file_bytes
            ? attempt_find_bytes(lookup->view->attempt, start, limit - start)
            : NULL;
    const uint8_t *bytes = loaded != NULL ? loaded->buffer->data + (start - loaded->position)
                                          : window_read(window, start, limit - start);

    /* The part that cannot be read may lie past the first batch. */
    if (bytes == NULL) {
        window_retry(window);
        limit = batch_end(lookup);
        bytes = window_read(window, start, limit - start);
    }
    if (bytes != NULL)
        extend_run(&run, slice_of(bytes, limit - start));
    if (run.end.position == start)
        return false;

    struct buffer *buffer = loaded != NULL ? loaded->buffer : window->buffer;

    read->end_offset = run.end.offset;
    read->bytes.size_bytes = run.end.position - start;
    VECTOR_PUSH(&read->bytes.pieces, (struct piece){.buffer = buffer_hold(buffer),
                                                    .file = -1,
                                                    .position = bytes - buffer->data,
                                                    .size_bytes = read->bytes.size_bytes});
    return true;
}

/*
 * Some clients fail on a response that has batches but no record, so a consumer's read never starts
 * with an empty batch. If the segment has nothing else left, the view becomes `exhausted`.
 */
static bool skip_empty_batches(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;

    while (lookup->batch.record_count == 0) {
        if (!lookup_check_batch(lookup))
            return false;
        if (batch_end(lookup) == view->durable_bytes) {
            view->exhausted = view->followed;
            break;
        }
        if (!go_to_next_batch(lookup))
            return false;
    }
    return true;
}

/*
 * Lowers `durable_bytes` to the position of the end offset. If damage hides that position, the read
 * is still correct, because verifier_check_run also stops at the end offset.
 */
static void stop_at_end_offset(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;

    if (view->end_offset < view->summary.end_offset && go_to_offset(lookup, view->end_offset))
        view->durable_bytes = MIN(view->durable_bytes, lookup->position);
    window_retry(&lookup->window);
}

static bool is_at_end(const struct lookup *lookup)
{
    return lookup->position >= lookup->view->durable_bytes ||
           batch_last_offset(&lookup->batch) >= lookup->view->end_offset;
}

static bool can_splice(const struct segment_view *view)
{
    return view->may_splice && view->shared_file != NULL;
}

static bool read_batches(struct lookup *lookup, int64_t offset, struct log_read *read)
{
    struct segment_view *view = lookup->view;

    if (view->attempt != NULL && can_splice(view))
        view->attempt->splice_bytes = read->max_bytes;
    stop_at_end_offset(lookup);
    /*
     * Bytes that will be copied come in the same read as the walk to the first of them. A large
     * read does so only from the segment's start, since a walk may begin a large batch earlier.
     */
    if (read->max_bytes < SPLICE_MIN_BYTES ||
        (!can_splice(view) && offset <= view->summary.base_offset))
        lookup->window.read_ahead_bytes += read->max_bytes;
    if (!go_to_offset(lookup, offset))
        return false;
    if (!is_at_end(lookup) && read->isolation != ISOLATION_FOLLOWER && !skip_empty_batches(lookup))
        return false;
    /*
     * There seems to be nothing to read. The batch is checked all the same, since a damaged header
     * could claim to be past the end, and keep the reader waiting for ever.
     */
    if (is_at_end(lookup))
        return lookup_check_batch(lookup);
    if (view->exhausted || (lookup->batch.size_bytes > read->max_bytes && !read->at_least_one))
        return true;

    int64_t limit =
        MIN(lookup->position + MAX(read->max_bytes, lookup->batch.size_bytes), view->durable_bytes);
    bool may_splice = can_splice(view) && limit - lookup->position >= SPLICE_MIN_BYTES;

    /* If the splice's check passes no batch, a plain read finds out why. */
    view->damaged_offset = lookup->batch.base_offset;
    return (may_splice && lend_file(lookup, limit, read)) || lend_buffer(lookup, limit, read);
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
    bool sound = bytes != NULL &&
                 batch_search(lookup->search, decompressor, lookup->window.buffer, batch, search);

    decompressor_destroy(decompressor);
    return sound;
}

/*
 * Walks from the present batch until it finds a record or the durable bytes end. False on damage.
 */
static bool walk_by_time(struct lookup *lookup, struct time_search *search)
{
    const struct batch_header *batch = &lookup->batch;

    do {
        if (!lookup_check_batch(lookup))
            return false;
        /*
         * A batch that is too early is skipped by its header. That header does not give the largest
         * remaining timestamp if the batch is empty or partly deleted, so such a batch is read.
         */
        if (batch->max_timestamp < search->timestamp && batch->base_offset >= search->from_offset &&
            batch->record_count > 0)
            search->max_timestamp = MAX(search->max_timestamp, batch->max_timestamp);
        else if (!search_batch(lookup, search))
            return false;
        if (search->found || batch_end(lookup) >= lookup->view->durable_bytes)
            return true;
    } while (go_to_next_batch(lookup));
    return false;
}

static bool search_batches(struct lookup *lookup, struct time_search *search)
{
    bool has_deleted_records = search->from_offset > lookup->view->summary.base_offset;

    if (!go_before_time(lookup, search->timestamp) ||
        (lookup->batch.base_offset < search->from_offset &&
         !go_to_offset(lookup, search->from_offset)))
        return false;
    /*
     * The summary says that such a record exists, so unless it was deleted, its absence is damage.
     */
    return walk_by_time(lookup, search) && (search->found || has_deleted_records);
}

static bool search_segment(struct lookup *lookup, int64_t later_max_timestamp,
                           struct log_search *out)
{
    struct time_search search = {.from_offset = lookup->view->start_offset,
                                 .timestamp = out->timestamp};

    if (!search_batches(lookup, &search))
        return false;
    /*
     * The record with the largest timestamp is below the start offset. No index knows the next
     * largest, so the rest of the segment is walked to find it.
     */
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

    search->status = READ_FAILED;
    if (!lookup_open(&lookup, view, disk))
        return;
    lookup.search = search;
    search->status = lookup_close(&lookup, search_segment(&lookup, later_max_timestamp, search));
    if (log_search_has_batch(search))
        search->status = READ_UNFINISHED;
}
