/*
 * Index files are never flushed and may rot, so an entry is believed only if the batch that it
 * leads to agrees with it. Each move notes in the view's `damaged_offset` where it is, in case it
 * fails.
 */
#include "index_walk.h"

#include "millrace/base/logger.h"
#include "storage/files.h"

enum {
    WALK_READ_BYTES = 8 * KIB,
    SCAN_READ_BYTES = MIB,
    /* Fills the part of an index that damage kept from being rebuilt. It sorts after any entry. */
    UNKNOWN_ENTRY_BYTE = 0x7f,
};

static struct path path_of(const struct segment_view *view, const char *extension)
{
    return segment_path(view->log_path, view->summary.base_offset, extension);
}

static void close_indexes(struct lookup *lookup)
{
    for (int kind = 0; kind < INDEX_KINDS && lookup->has_opened_indexes; kind++) {
        index_reader_close(&lookup->indexes[kind]);
        lookup->indexes[kind].failed = false;
    }
    lookup->has_opened_indexes = false;
}

/* An index that cannot be opened for want of descriptors or memory does not need rebuilding. */
static bool open_indexes(struct lookup *lookup)
{
    lookup->has_opened_indexes = true;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        const struct index *index = &lookup->view->indexes[kind];
        struct index_reader *reader = &lookup->indexes[kind];

        *reader = index_reader_open(
            index, kind, lookup->disk,
            index->file_bytes > 0 ? path_of(lookup->view, index_extensions[kind]).text : NULL);
        if (reader->failed && is_shortage(-reader->file))
            lookup->window.failure = reader->file;
    }
    if (is_shortage(-lookup->window.failure))
        close_indexes(lookup);
    return lookup->has_opened_indexes;
}

/* Indexes only grow, so a kept copy is current if it is as long as the view's. */
static bool has_kept_indexes(const struct segment_view *view)
{
    bool is_current = view->shared_file != NULL;

    for (int kind = 0; kind < INDEX_KINDS; kind++)
        is_current = is_current && view->shared_file->indexes[kind].pending_bytes ==
                                       view->summary.index_bytes[kind];
    return is_current;
}

/* Loads small indexes for this lookup and later ones. Any that is damaged is left in its file. */
static void keep_indexes(struct lookup *lookup)
{
    const struct summary *summary = &lookup->view->summary;
    struct shared_file *file = lookup->view->shared_file;

    if (file == NULL || summary->index_bytes[INDEX_OFFSET] + summary->index_bytes[INDEX_TIME] >
                            file->index_limit_bytes)
        return;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        index_free(&file->indexes[kind]);
        file->indexes[kind] = index_load(&lookup->indexes[kind], summary->index_checksums[kind]);
    }
}

/* Opens the indexes at their first use, since a read from a segment's start needs none. */
static bool need_indexes(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;

    if (lookup->has_opened_indexes)
        return true;
    if (!has_kept_indexes(view)) {
        if (!open_indexes(lookup))
            return false;
        keep_indexes(lookup);
        if (!has_kept_indexes(view))
            return true;
        close_indexes(lookup);
        view->indexes_checked = true;
    }
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        index_free(&view->indexes[kind]);
        view->indexes[kind] = index_copy(&view->shared_file->indexes[kind]);
    }
    lookup->has_checked_indexes = true;
    return open_indexes(lookup);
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

    summary.indexes_gaps = known->indexes_gaps;
    lookup->window.read_ahead_bytes = SCAN_READ_BYTES;
    while (window_batch_header(&lookup->window, summary.size_bytes, &batch) &&
           summary_expects(known, summary.end_offset, &batch) &&
           summary_can_take(&summary, &batch)) {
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
    window_retry(&lookup->window);
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        view->indexes_checked =
            view->indexes_checked && rewrite_index(lookup, kind, &rebuilt[kind]);
        /* This lookup goes on from memory, so it works on a full disk too. */
        index_free(&view->indexes[kind]);
        view->indexes[kind] = rebuilt[kind];
    }
    CHECK(open_indexes(lookup)); /* they are in memory now */
}

static void check_indexes(struct lookup *lookup)
{
    struct segment_view *view = lookup->view;

    view->indexes_checked = lookup->has_checked_indexes = true;
    for (int kind = 0; kind < INDEX_KINDS; kind++) {
        if (!index_has_checksum(&lookup->indexes[kind], view->summary.index_checksums[kind])) {
            /* In an attempt the index may merely not be cached, and nothing may be written. */
            if (view->attempt != NULL) {
                view->indexes_checked = false;
                attempt_give_up(view->attempt);
            } else {
                rebuild_indexes(lookup);
            }
            return;
        }
    }
}

static int open_segment(const struct segment_view *view, struct disk *disk)
{
    struct shared_file *shared = view->shared_file;

    if (shared != NULL && shared->descriptor >= 0)
        return shared->descriptor;

    /*
     * Read-ahead in an unsealed segment would leave zeroes in the page cache where direct writes
     * are yet to land. So it is read directly, or with no read-ahead.
     */
    int flags = view->sealed ? DISK_READ : DISK_DIRECT;

    if (shared != NULL)
        flags = view->sealed ? DISK_IN_ORDER : DISK_NO_READ_AHEAD;

    int file = disk->open(disk, path_of(view, "log").text, flags);

    if (shared != NULL)
        shared->descriptor = MAX(file, -1);
    return file;
}

bool lookup_open(struct lookup *lookup, struct segment_view *view, struct disk *disk)
{
    int file = -1;

    if (view->file_bytes > 0 && (file = open_segment(view, disk)) < 0) {
        view->failure = file;
        return false;
    }
    if (view->attempt != NULL) {
        view->attempt->segment_file = file;
        view->attempt->segment_file_bytes = view->file_bytes;
        view->attempt->is_direct = !view->sealed && view->shared_file == NULL;
    }
    *lookup = (struct lookup){
        .view = view,
        .disk = disk,
        .window = {.disk = disk,
                   .file = file,
                   .size_bytes = view->summary.size_bytes,
                   .file_bytes = view->file_bytes,
                   .memory = &view->memory,
                   .read_ahead_bytes = WALK_READ_BYTES},
        .verifier = {.disk = disk,
                     .log_path = view->log_path,
                     .summary = &view->summary,
                     .epochs = &view->epochs},
    };
    return true;
}

enum read_status lookup_close(struct lookup *lookup, bool found)
{
    close_indexes(lookup);
    verifier_free(&lookup->verifier);
    window_free(&lookup->window);
    if (lookup->window.file >= 0 && lookup->view->shared_file == NULL)
        lookup->disk->close(lookup->disk, lookup->window.file);
    lookup->view->failure = lookup->window.failure;
    if (found)
        return READ_OK;
    return window_has_met_damage(&lookup->window) ? READ_DAMAGED : READ_FAILED;
}

static bool go_to_entry(struct lookup *lookup, bool has_entry, struct index_entry entry)
{
    int64_t base_offset = lookup->view->summary.base_offset;

    lookup->position = entry.value;
    lookup->view->damaged_offset = base_offset + entry.relative_offset;
    if (lookup->indexes[INDEX_OFFSET].failed ||
        !window_batch_header(&lookup->window, lookup->position, &lookup->batch))
        return false;
    return has_entry ? batch_last_offset(&lookup->batch) == base_offset + entry.relative_offset
                     : verifier_check_offsets(&lookup->verifier,
                                              (struct batch_place){.offset = base_offset},
                                              &lookup->batch);
}

static struct index_entry entry_before(struct lookup *lookup, size_t number)
{
    return number > 0 ? index_entry(&lookup->indexes[INDEX_OFFSET], number - 1)
                      : (struct index_entry){0};
}

bool go_to_entry_before(struct lookup *lookup, size_t number)
{
    return go_to_entry(lookup, number > 0, entry_before(lookup, number));
}

static bool go_near_offset(struct lookup *lookup, int64_t offset)
{
    struct index_reader *index = &lookup->indexes[INDEX_OFFSET];
    struct attempt *attempt = lookup->view->attempt;
    int64_t relative_offset = offset - lookup->view->summary.base_offset;
    size_t number =
        FIRST_WHERE(i, index_count(index), index_entry(index, i).relative_offset > relative_offset);
    struct bisection found = {
        .offset = offset, .has_entry = number > 0, .entry = entry_before(lookup, number)};

    if (attempt != NULL && !attempt_has_missed(attempt) && !index->failed &&
        attempt->bisection_count < COUNT_OF(attempt->bisections))
        attempt->bisections[attempt->bisection_count++] = found;
    return go_to_entry(lookup, found.has_entry, found.entry);
}

static bool walk_to_offset(struct lookup *lookup, int64_t offset)
{
    while (batch_last_offset(&lookup->batch) < offset) {
        struct batch_header skipped = lookup->batch;
        int64_t position = lookup->position;

        if (!go_to_next_batch(lookup))
            return false;
        /*
         * The offset seems to be in a gap left by compaction. Damage to the previous batch's last
         * offset would look the same, so that batch's CRC is checked.
         */
        if (lookup->batch.base_offset > offset &&
            !window_batch_is_intact(&lookup->window, position, &skipped))
            return false;
    }
    return true;
}

/* Whether a time entry agrees with the batch that it names. */
static bool confirm_time_entry(struct lookup *lookup, size_t number)
{
    struct index_entry entry = index_entry(&lookup->indexes[INDEX_TIME], number);
    int64_t offset = lookup->view->summary.base_offset + entry.relative_offset;

    return go_near_offset(lookup, offset) && walk_to_offset(lookup, offset) &&
           batch_last_offset(&lookup->batch) == offset &&
           lookup->batch.max_timestamp == entry.value;
}

/*
 * A time entry is made at the first offset entry after the maximum has risen. So the answer lies
 * after the last offset entry that precedes the first time entry to reach the timestamp.
 */
static bool go_near_time(struct lookup *lookup, int64_t timestamp)
{
    struct index_reader *index = &lookup->indexes[INDEX_TIME];
    const struct summary *summary = &lookup->view->summary;
    size_t count = index_count(index);
    size_t found = FIRST_WHERE(i, count, index_entry(index, i).value >= timestamp);
    int64_t offset = found < count
                         ? summary->base_offset + index_entry(index, found).relative_offset
                         : summary->end_offset;

    if (index->failed)
        return false;
    if (lookup->has_checked_indexes)
        return go_near_offset(lookup, offset - 1);
    /*
     * The index may have been damaged since its check, and could then lead past the answer. So the
     * entries on either side must match their batches, and the walk must start before the answer.
     */
    return (found == 0 || confirm_time_entry(lookup, found - 1)) &&
           (found == count || confirm_time_entry(lookup, found)) &&
           go_near_offset(lookup, offset - 1) &&
           (lookup->position == 0 || lookup->batch.max_timestamp < timestamp ||
            lookup->batch.record_count == 0);
}

/* An index that passed its check earlier may have been damaged since. */
static bool go_near(struct lookup *lookup, bool (*go)(struct lookup *, int64_t), int64_t target)
{
    if (!need_indexes(lookup))
        return false;
    if (lookup->has_checked_indexes)
        return go(lookup, target);
    if (lookup->view->indexes_checked && go(lookup, target))
        return true;
    if (attempt_has_missed(lookup->view->attempt))
        return false;
    window_retry(&lookup->window);
    check_indexes(lookup);
    return go(lookup, target);
}

bool go_to_next_batch(struct lookup *lookup)
{
    int64_t offset = batch_last_offset(&lookup->batch) + 1;

    lookup->position += lookup->batch.size_bytes;
    lookup->view->damaged_offset = offset;
    return window_batch_header(&lookup->window, lookup->position, &lookup->batch) &&
           verifier_check_offsets(
               &lookup->verifier,
               (struct batch_place){.position = lookup->position, .offset = offset},
               &lookup->batch);
}

bool lookup_check_batch(struct lookup *lookup)
{
    lookup->view->damaged_offset = lookup->batch.base_offset;
    return verifier_check_epoch(&lookup->verifier, &lookup->batch) &&
           window_batch_is_intact(&lookup->window, lookup->position, &lookup->batch);
}

bool go_to_offset(struct lookup *lookup, int64_t offset)
{
    const struct attempt *attempt = lookup->view->attempt;

    /* An earlier attempt may have bisected the index already. */
    for (size_t i = 0; attempt != NULL && i < attempt->bisection_count; i++) {
        const struct bisection *known = &attempt->bisections[i];

        if (known->offset == offset)
            return go_to_entry(lookup, known->has_entry, known->entry) &&
                   walk_to_offset(lookup, offset);
    }
    if (offset <= lookup->view->summary.base_offset && lookup->view->indexes_checked)
        return go_to_entry_before(lookup, 0);
    return go_near(lookup, go_near_offset, offset) && walk_to_offset(lookup, offset);
}

bool go_before_time(struct lookup *lookup, int64_t timestamp)
{
    return go_near(lookup, go_near_time, timestamp);
}
