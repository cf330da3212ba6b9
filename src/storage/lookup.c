#include "lookup.h"

#include "files.h"
#include "millrace/base/logger.h"
#include "millrace/record/validate.h"

enum {
    /* Below this, a descriptor and two splices cost more than a copy. */
    SPLICE_MIN_BYTES = 64 * KIB,
    WALK_READ_BYTES = 8 * KIB,
    SCAN_READ_BYTES = MIB,
    /* Fills the part of an index that damage kept from being rebuilt. It sorts after any entry. */
    UNKNOWN_ENTRY_BYTE = 0x7f,
};

struct lookup {
    struct segment_view *view;
    struct disk *disk;
    struct window window;
    struct index_reader indexes[INDEX_KINDS];
    /* The batch that a walk has reached. */
    int64_t position;
    struct batch_header batch;
};

static struct path path_of(const struct segment_view *view, const char *extension)
{
    return segment_path(view->log_path, view->summary.base_offset, extension);
}

static void open_indexes(struct lookup *lookup)
{
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        lookup->indexes[kind] =
            index_reader_open(&lookup->view->indexes[kind], kind, lookup->disk,
                              path_of(lookup->view, index_extensions[kind]).text);
}

static void close_indexes(struct lookup *lookup)
{
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        index_reader_close(&lookup->indexes[kind]);
}

/* Rewrites the part that was in the file, in place: a checkpoint may be appending after it. */
static bool rewrite_index(struct lookup *lookup, enum index_kind kind, const struct index *rebuilt)
{
    struct disk *disk = lookup->disk;
    int64_t size = lookup->view->indexes[kind].file_bytes;
    int file = disk->open(disk, path_of(lookup->view, index_extensions[kind]).text,
                          DISK_WRITE | DISK_CREATE);

    if (file < 0)
        return false;

    uint8_t *bytes = memset(memory_allocate(size), UNKNOWN_ENTRY_BYTE, size);

    if (rebuilt->pending != NULL)
        memcpy(bytes, rebuilt->pending->data, MIN(size, rebuilt->pending_bytes));

    bool written = disk->write(disk, file, bytes, size, 0) == 0;

    free(bytes);
    disk->close(disk, file);
    return written;
}

static void index_batches(struct lookup *lookup, struct index rebuilt[INDEX_KINDS])
{
    const struct summary *known = &lookup->view->summary;
    struct summary summary = summary_empty(known->base_offset, known->index_interval_bytes);
    struct index_entries entries;
    struct batch_header batch;

    lookup->window.read_ahead_bytes = SCAN_READ_BYTES;
    while (window_batch_header(&lookup->window, summary.size_bytes, &batch) &&
           batch.base_offset == summary.end_offset && summary_can_take(&summary, &batch)) {
        entries = summary_add(&summary, &batch, 0);
        index_add(rebuilt, &entries);
    }
    if (lookup->view->rolled) {
        entries = summary_finish(&summary);
        index_add(rebuilt, &entries);
    }
    lookup->window.read_ahead_bytes = WALK_READ_BYTES;
}

static void rebuild_indexes(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;
    struct index rebuilt[INDEX_KINDS] = {0};

    logger_warn("%s: an index is missing or damaged; rebuilding both", path_of(view, "log").text);
    close_indexes(lookup);
    index_batches(lookup, rebuilt);
    view->indexes_checked = lookup->window.failure == 0;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        view->indexes_checked =
            view->indexes_checked && rewrite_index(lookup, kind, &rebuilt[kind]);
        /* This lookup goes on from memory, so it works on a full disk too. */
        index_free(&view->indexes[kind]);
        view->indexes[kind] = rebuilt[kind];
    }
    open_indexes(lookup);
}

static void check_indexes(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;

    view->indexes_checked = true;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        if (!index_has_checksum(&lookup->indexes[kind], view->summary.index_checksums[kind])) {
            rebuild_indexes(lookup);
            return;
        }
    }
}

static bool lookup_open(struct lookup *lookup, struct segment_view *view, struct disk *disk)
{
    int file = -1;

    /* Read-ahead in the page cache would keep zeroes where direct writes are yet to land. */
    if (view->file_bytes > 0 && (file = disk->open(disk, path_of(view, "log").text,
                                                   view->sealed ? DISK_READ : DISK_DIRECT)) < 0) {
        view->failure = file;
        return false;
    }
    *lookup = (struct lookup){
        view,
        disk,
        {disk, file, view->summary.size_bytes, view->file_bytes, &view->memory, WALK_READ_BYTES}};
    open_indexes(lookup);
    return true;
}

static enum read_status lookup_close(struct lookup *lookup, bool found)
{
    close_indexes(lookup);
    window_free(&lookup->window);
    if (lookup->window.file >= 0)
        lookup->disk->close(lookup->disk, lookup->window.file);
    lookup->view->failure = lookup->window.failure;
    return found                                                               ? READ_OK
           : lookup->window.failure != 0 && lookup->window.failure != -ENODATA ? READ_FAILED
                                                                               : READ_DAMAGED;
}

/* Moves to the batch of the offset entry before the given number, or to the first batch. */
static bool go_to_entry_before(struct lookup *lookup, size_t number)
{
    struct index_reader *index = &lookup->indexes[INDEX_OFFSET];
    int64_t base_offset = lookup->view->summary.base_offset;
    struct index_entry entry =
        number > 0 ? index_entry(index, number - 1) : (struct index_entry){0};

    lookup->position = entry.value;
    lookup->view->damaged_offset = base_offset + entry.relative_offset;
    if (index->failed || !window_batch_header(&lookup->window, lookup->position, &lookup->batch))
        return false;
    return number > 0 ? batch_last_offset(&lookup->batch) == base_offset + entry.relative_offset
                      : lookup->batch.base_offset == base_offset;
}

static bool go_near_offset(struct lookup *lookup, int64_t offset)
{
    struct index_reader *index = &lookup->indexes[INDEX_OFFSET];
    int64_t relative_offset = offset - lookup->view->summary.base_offset;

    return go_to_entry_before(lookup,
                              FIRST_WHERE(i, index_count(index),
                                          index_entry(index, i).relative_offset > relative_offset));
}

/*
 * A time entry is made at the first offset entry after the maximum has risen. So the answer lies
 * after the last offset entry that precedes the first time entry to reach the timestamp.
 */
static bool go_near_time(struct lookup *lookup, int64_t timestamp)
{
    struct index_reader *index = &lookup->indexes[INDEX_TIME];
    const struct summary *summary = &lookup->view->summary;
    size_t found = FIRST_WHERE(i, index_count(index), index_entry(index, i).value >= timestamp);
    int64_t offset = found < index_count(index)
                         ? summary->base_offset + index_entry(index, found).relative_offset
                         : summary->end_offset;

    return !index->failed && go_near_offset(lookup, offset - 1);
}

/* An index that passed its check earlier may have been damaged since. */
static bool go_near(struct lookup *lookup, bool (*go)(struct lookup *, int64_t), int64_t target)
{
    if (lookup->view->indexes_checked && go(lookup, target))
        return true;
    check_indexes(lookup);
    return go(lookup, target);
}

static bool go_to_next_batch(struct lookup *lookup)
{
    int64_t offset = batch_last_offset(&lookup->batch) + 1;

    lookup->position += lookup->batch.size_bytes;
    lookup->view->damaged_offset = offset;
    return window_batch_header(&lookup->window, lookup->position, &lookup->batch) &&
           lookup->batch.base_offset == offset;
}

static bool go_to_offset(struct lookup *lookup, int64_t offset)
{
    bool found = go_near(lookup, go_near_offset, offset);

    while (found && batch_last_offset(&lookup->batch) < offset)
        found = go_to_next_batch(lookup);
    return found;
}

static int64_t batch_end(const struct lookup *lookup)
{
    return lookup->position + lookup->batch.size_bytes;
}

/* The end of the last whole batch within the limit, starting from the present one. */
static int64_t find_end(struct lookup *lookup, int64_t limit)
{
    struct index_reader *index = &lookup->indexes[INDEX_OFFSET];
    int64_t end = batch_end(lookup);

    if (limit == lookup->view->committed_bytes || limit - end < BATCH_HEADER_BYTES)
        return limit == lookup->view->committed_bytes ? limit : end;

    bool found = go_to_entry_before(
        lookup, FIRST_WHERE(i, index_count(index), index_entry(index, i).value > limit));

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
    lookup->window.file = -1;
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

static bool read_batches(struct lookup *lookup, bool may_lend_file, struct log_read *read)
{
    if (!go_to_offset(lookup, read->offset))
        return false;
    if (lookup->batch.size_bytes > read->max_bytes && !read->at_least_one)
        return true;

    int64_t limit = MIN(lookup->position + MAX(read->max_bytes, lookup->batch.size_bytes),
                        lookup->view->committed_bytes);

    if (!may_lend_file || !lookup->view->sealed || limit - lookup->position < SPLICE_MIN_BYTES)
        return lend_buffer(lookup, limit, &read->bytes);
    lend_file(lookup, limit, &read->bytes);
    return true;
}

void lookup_read(struct segment_view *view, struct disk *disk, bool may_lend_file,
                 struct log_read *read)
{
    struct lookup lookup;

    read->status = lookup_open(&lookup, view, disk)
                       ? lookup_close(&lookup, read_batches(&lookup, may_lend_file, read))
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
        if (batch->max_timestamp < search->timestamp && batch->base_offset >= search->from_offset)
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

    if (!go_near(lookup, go_near_time, search->timestamp) ||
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
