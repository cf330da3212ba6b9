/*
 * The shard's side of reading. It serves a read from the tail cache at once. For anything else it
 * takes a view of one segment, has the helper for reads look into that (read_queue.h), and then
 * deals with whatever has happened to the log meanwhile.
 */
#include "millrace/base/logger.h"
#include "read_queue.h"
#include "storage/files.h"
#include "storage/write_path.h"

/*
 * A smaller read of an unsealed segment goes through the page cache, which may spare it the disk.
 * A larger one is direct, which spares it a copy.
 */
enum { DIRECT_MIN_BYTES = 512 * KIB };

void log_bytes_release(struct log_bytes *bytes, struct disk *disk)
{
    shared_file_release(bytes->file, true, disk);
    pieces_release(&bytes->pieces);
    VECTOR_FREE(&bytes->aborted);
    *bytes = (struct log_bytes){0};
}

static int64_t find_cached(const struct segment *segment, int64_t offset)
{
    return tail_find(&segment->tail, offset - segment->summary.base_offset);
}

/* Estimates where an offset is, as if the segment's records were all of one size. */
static int64_t estimate_position(const struct summary *summary, int64_t offset)
{
    int64_t before = MAX(offset - summary->base_offset, 0);

    return summary->size_bytes * before / (summary->end_offset - summary->base_offset);
}

static int64_t end_for(const struct log *log, enum log_isolation isolation)
{
    if (isolation == ISOLATION_LAST_STABLE)
        return log_stable_offset(log);
    return isolation == ISOLATION_FOLLOWER ? log_offsets(log).end : log_readable_end(log);
}

/* The position at which the batches below `end_offset` end. An earlier batch must be cached. */
static int64_t cached_end(const struct segment *segment, int64_t end_offset)
{
    if (end_offset >= segment->summary.end_offset)
        return segment->summary.size_bytes;
    return end_offset == segment->log->durable_offset ? segment->durable_bytes
                                                      : find_cached(segment, end_offset);
}

/* Whether the cached batch at a position has no records, like those that fill a follower's gaps. */
static bool is_empty_batch(const struct segment *segment, int64_t position)
{
    uint8_t count[sizeof(int32_t)];

    position += BATCH_AT_RECORD_COUNT;
    tail_copy(&segment->tail, position, position + (int64_t)sizeof(count), count);
    return load_i32(count) == 0;
}

struct log_backlog log_backlog(const struct log *log, int64_t offset, int64_t limit_bytes,
                               enum log_isolation isolation)
{
    int64_t end_offset = end_for(log, isolation);

    if (offset >= end_offset)
        return (struct log_backlog){0};

    const struct segment *segment = log_find_segment(log, offset);

    /* The offset is in a segment that was lost, and nothing readable follows it yet. */
    if (segment == NULL || segment->summary.base_offset >= end_offset)
        return (struct log_backlog){0};

    int64_t position = find_cached(segment, offset);

    /* A batch that is not durable is read only from the cache. If it was evicted, it must wait. */
    if (position < 0 && MAX(offset, segment->summary.base_offset) >= log->durable_offset)
        return (struct log_backlog){0};

    int64_t readable =
        position >= 0 ? cached_end(segment, end_offset) - position : segment->durable_bytes;
    int64_t likely = position >= 0
                         ? readable
                         : segment->durable_bytes - estimate_position(&segment->summary, offset);

    /* The read may go on in a later segment, if this one has only empty batches left. */
    if (summary_is_cleaned(&segment->summary))
        readable = limit_bytes;
    /* A reader on an older segment is behind, and as in Kafka it is not kept waiting for more. */
    if (segment->summary.end_offset < end_offset)
        likely = INT32_MAX;
    else
        likely = clamp(likely, 1, MAX(limit_bytes, 1));
    return (struct log_backlog){.likely_bytes = likely,
                                .readable_bytes = clamp(readable, 1, MAX(limit_bytes, 1))};
}

static int64_t cached_offset_at(const struct segment *segment, int64_t position)
{
    uint8_t offset[sizeof(int64_t)];

    if (position == segment->summary.size_bytes)
        return segment->summary.end_offset;
    tail_copy(&segment->tail, position, position + (int64_t)sizeof(offset), offset);
    return load_i64(offset);
}

bool log_read_cached(struct log *log, struct log_read *read)
{
    const struct segment *segment = log_find_segment(log, read->offset);
    int64_t start = find_cached(segment, read->offset);

    log_check_owner(log);
    /* A consumer's read must not start with an empty batch, and only the helper skips those. */
    if (start < 0 || (log->bounds.has_peers && read->isolation != ISOLATION_FOLLOWER &&
                      is_empty_batch(segment, start)))
        return false;

    int64_t limit = cached_end(segment, end_for(log, read->isolation)), end = limit;

    if (end - start > read->max_bytes)
        end = tail_batch_at(&segment->tail, start + MAX(read->max_bytes, 0));
    if (end == start && start < limit && read->at_least_one) {
        int64_t next = tail_batch_after(&segment->tail, start);

        end = next >= 0 ? next : limit;
    }
    read->status = READ_OK;
    read->bytes = (struct log_bytes){.size_bytes = end - start};
    tail_lend(&segment->tail, start, end, &read->bytes.pieces);
    if (read->isolation == ISOLATION_LAST_STABLE && log->txn_index.aborted.count > 0)
        txn_index_list_aborted(&log->txn_index, read->offset, cached_offset_at(segment, end),
                               &read->bytes.aborted);
    return true;
}

static bool is_followed(const struct segment *segment, int64_t end_offset)
{
    const struct segment *next = log_find_segment(segment->log, segment->summary.end_offset);

    return next != NULL && next->durable_bytes > 0 && next->summary.base_offset < end_offset;
}

struct segment_view segment_view_of(const struct segment *segment, int64_t end_offset)
{
    int64_t size = segment->summary.size_bytes;
    struct segment_view view = {
        .log_path = segment->log->path,
        .summary = segment->summary,
        .epochs = epochs_copy(&segment->log->epochs, segment->summary.base_offset,
                              segment->summary.end_offset),
        .durable_bytes = segment->durable_bytes,
        .file_bytes = segment_file_bytes(segment),
        .start_offset = segment->log->start_offset,
        .end_offset = end_offset < segment->log->durable_offset ? end_offset : INT64_MAX,
        .rolled = segment != log_active(segment->log),
        .sealed = segment->sealed,
        .followed = is_followed(segment, end_offset),
        .indexes_checked = segment->indexes_checked,
    };

    for (int kind = 0; kind < INDEX_KINDS; kind++)
        view.indexes[kind] = index_copy(&segment->indexes[kind]);
    tail_lend(&segment->tail, view.file_bytes, size, &view.memory);
    return view;
}

void segment_view_free(struct segment_view *view)
{
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        index_free(&view->indexes[kind]);
    VECTOR_FREE(&view->epochs);
    pieces_release(&view->memory);
}

struct segment_view *segment_view_create(const struct segment *segment)
{
    struct segment_view *view = NEW(struct segment_view);

    *view = segment_view_of(segment, INT64_MAX);
    return view;
}

void segment_view_destroy(struct segment_view *view)
{
    if (view != NULL)
        segment_view_free(view);
    free(view);
}

/* Returns what the reader is told. */
static enum read_status report(struct segment *segment, const struct segment_view *view,
                               enum read_status status)
{
    struct path path = segment_path(view->log_path, view->summary.base_offset, "log");
    bool has_failed = view->failure != 0 && view->failure != -ENODATA;

    if (has_failed)
        logger_warn_limited("cannot read %s: %s", path.text, strerror(-view->failure));
    if (status != READ_DAMAGED || segment->log->removal != NULL)
        return status;
    segment_found_damage(segment, view->damaged_offset);
    if (segment->log->bounds.has_peers && !segment->has_no_good_copy)
        return READ_REPAIRING;
    /* An I/O error may not recur, so it is not reported as damage. Wrong bytes will stay wrong. */
    return has_failed ? READ_FAILED : READ_DAMAGED;
}

/* Brings what the lookup learnt back to the segment, if that is still there. */
static enum read_status conclude(struct read_job *job, enum read_status status)
{
    struct segment_view *view = &job->view;
    struct segment *segment = log_find_segment(job->log, view->summary.base_offset);

    segment_view_free(view);
    if (segment == NULL || segment->summary.base_offset != view->summary.base_offset)
        return status == READ_OK ? READ_OK : READ_EXPIRED;
    segment->indexes_checked = segment->indexes_checked || view->indexes_checked;
    return status == READ_OK ? READ_OK : report(segment, view, status);
}

static struct read_job *new_job(struct log *log, const struct segment *segment, int64_t end_offset)
{
    struct read_job *job = NEW(struct read_job);

    job->log = log;
    if (segment != NULL)
        job->view = segment_view_of(segment, end_offset);
    log->holds++;
    return job;
}

static void free_job(struct read_job *job)
{
    log_release(job->log);
    free(job);
}

static void read_from(struct log *log, int64_t offset, struct log_read *read);

/* If retention has overtaken the read, the log may no longer know what in it was aborted. */
static void list_aborted(struct log *log, struct log_read *read)
{
    if (log->removal == NULL && !log_is_truncating(log) && read->offset >= log->start_offset) {
        txn_index_list_aborted(&log->txn_index, read->offset, read->end_offset,
                               &read->bytes.aborted);
        return;
    }
    log_bytes_release(&read->bytes, log->shard_folder->storage->disk);
    read->status = READ_EXPIRED;
}

static void on_read(struct read_job *job)
{
    struct log_read *read = job->read;

    /* A range of the file takes over the job's hold on the descriptor. */
    if (read->bytes.pieces.count > 0 && read->bytes.pieces.items[0].buffer == NULL)
        read->bytes.file = job->view.shared_file;
    else
        shared_file_release(job->view.shared_file, job->view.may_splice,
                            job->log->shard_folder->storage->disk);
    read->status = conclude(job, read->status);

    /* The segment had only empty batches left, so the read goes on in the next one. */
    bool again = job->view.exhausted && job->log->removal == NULL && !log_is_frozen(job->log) &&
                 read->offset >= job->log->start_offset;

    if (again)
        read_from(job->log, job->view.summary.end_offset, read);
    else if (job->view.exhausted)
        read->status = READ_EXPIRED;
    else if (read->isolation == ISOLATION_LAST_STABLE && read->bytes.size_bytes > 0)
        list_aborted(job->log, read);
    free_job(job);
    if (!again)
        read->done(read);
}

static void read_from(struct log *log, int64_t offset, struct log_read *read)
{
    struct segment *segment = log_find_segment(log, offset);
    struct read_job *job = new_job(log, segment, end_for(log, read->isolation));

    read->bytes = (struct log_bytes){0};
    job->done = on_read;
    job->read = read;
    job->offset = offset;
    job->view.may_splice = !read->in_memory && segment->sealed;
    if (job->view.may_splice)
        job->view.shared_file = segment_share_file(segment);
    else if (segment->sealed || read->max_bytes < DIRECT_MIN_BYTES)
        job->view.shared_file = segment_keep_file(segment);
    read_queue_add(job);
}

void log_read_stored(struct log *log, struct log_read *read)
{
    log_check_owner(log);
    read_from(log, read->offset, read);
}

/* The index of the first segment with durable records at or after an offset, or the count. */
static size_t first_from(const struct log *log, int64_t offset)
{
    size_t count = log->segments.count;

    return offset >= log->durable_offset
               ? count
               : FIRST_WHERE(i, count, log->segments.items[i]->summary.end_offset > offset);
}

static int64_t max_timestamp_from(const struct log *log, int64_t offset)
{
    int64_t largest = -1;

    for (size_t i = first_from(log, offset); i < log->segments.count; i++)
        largest = MAX(largest, log->segments.items[i]->durable_max_timestamp);
    return largest;
}

static struct segment *find_by_time(const struct log *log, int64_t offset, int64_t timestamp)
{
    struct segment *const *segments = log->segments.items;
    size_t count = log->segments.count;
    size_t found = FIRST_WHERE(
        i, count,
        MAX(segments[i]->earlier_max_timestamp, segments[i]->summary.max_timestamp) >= timestamp);

    /* The running maximum may come from a removed record, so the bisection gives a lower bound. */
    for (found = MAX(found, first_from(log, offset)); found < count; found++)
        if (segments[found]->durable_max_timestamp >= timestamp)
            return segments[found];
    return NULL;
}

static void search_from(struct log *log, int64_t offset, struct log_search *search);

static void on_searched(struct read_job *job)
{
    struct log_search *search = job->search;
    struct log *log = job->log;
    bool looked = job->view.log_path != NULL;

    shared_file_release(job->view.shared_file, false, log->shard_folder->storage->disk);
    if (looked)
        search->status = conclude(job, search->status);
    if (search->found_offset >= 0 && search->found_offset < log->start_offset)
        search->status = READ_EXPIRED;
    if (search->status != READ_UNFINISHED)
        log_search_drop_batch(search);

    /*
     * If the segment's match was deleted, the search goes on in the next segment. If the segment or
     * the record found has been removed meanwhile, it starts over.
     */
    bool missed = looked && search->status == READ_OK && search->found_offset < 0;
    bool again =
        (missed || search->status == READ_EXPIRED) && log->removal == NULL && !log_is_frozen(log);

    if (again && missed)
        search_from(log, MAX(job->view.summary.end_offset, log->start_offset), search);
    else if (again)
        log_search(log, search);
    else if (missed)
        search->status = READ_EXPIRED;
    free_job(job);
    if (!again)
        search->done(search);
}

/* Clears the result, and returns the first segment from an offset on that may hold the answer. */
static struct segment *begin_search(const struct log *log, int64_t offset,
                                    struct log_search *search)
{
    if (search->largest)
        search->timestamp = MAX(max_timestamp_from(log, offset), 0);
    CHECK(search->timestamp >= 0);
    search->status = READ_OK;
    search->found_offset = search->found_timestamp = search->leader_epoch = -1;
    return find_by_time(log, offset, search->timestamp);
}

static void search_from(struct log *log, int64_t offset, struct log_search *search)
{
    struct segment *segment = begin_search(log, offset, search);
    struct read_job *job = new_job(log, segment, log->durable_offset);

    if (segment != NULL && search->largest)
        job->later_max_timestamp = max_timestamp_from(log, segment->summary.end_offset);
    job->done = on_searched;
    job->search = search;
    if (segment != NULL)
        job->view.shared_file = segment_keep_file(segment);
    read_queue_add(job);
}

bool log_search_cached(struct log *log, struct log_search *search,
                       struct decompressor *decompressor)
{
    static const struct batch_budget budget = {.effort = 256 * KIB, .held_bytes = 256 * KIB};

    log_check_owner(log);

    const struct segment *segment = begin_search(log, log->start_offset, search);

    if (segment == NULL)
        return true;

    /* The segment's durable batches reach the timestamp, so the first that does is durable. */
    int64_t start = tail_find_time(&segment->tail, search->timestamp);

    if (start < 0)
        return false;
    CHECK(start < segment->durable_bytes);

    int64_t next = tail_batch_after(&segment->tail, start);
    int64_t size = (next >= 0 ? next : segment->summary.size_bytes) - start;

    if (size > budget.effort)
        return false;

    uint8_t *batch = memory_allocate(size);
    struct time_search attempt = {
        .from_offset = log->start_offset, .timestamp = search->timestamp, .budget = &budget};

    tail_copy(&segment->tail, start, start + size, batch);
    /* If the record has been deleted, the helper looks further. */
    if (batch_find_time(decompressor, slice_of(batch, size), &attempt) && attempt.found) {
        search->found_offset = attempt.found_offset;
        search->found_timestamp = attempt.max_timestamp;
        search->leader_epoch = batch_header_read(batch).leader_epoch;
    }
    free(batch);
    return search->found_offset >= 0;
}

void log_search(struct log *log, struct log_search *search)
{
    log_check_owner(log);
    CHECK(!log_search_has_batch(search));
    search_from(log, log->start_offset, search);
}
