/*
 * Tracks damage in a log's segments, and repairs it with batches from another replica. Below the
 * high watermark all replicas have the same bytes, unless compaction has rewritten them, so the
 * good bytes go exactly where the bad ones were. The shard runs this, and a helper does the write.
 *
 * A reader reports damage, the scrubber finds its exact position, the log's owner fetches batches
 * from there, and the scrubber checks the segment again once they are written.
 */
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "read_path.h"
#include "write_path.h"

struct repair_job {
    struct job job;
    struct log *log;
    struct segment_repair *request;
    int64_t base_offset;
    int64_t position;
    int64_t offset;
    bool succeeded;
    struct error error;
};

static struct path path_of(const struct segment *segment)
{
    return segment_path(segment->log->path, segment->summary.base_offset, "log");
}

static void report_damage(struct segment *segment, int64_t offset)
{
    if (!segment->damage_reported)
        logger_error(
            "%s is DAMAGED at offset %" PRId64 "; offsets up to %" PRId64 " may be affected. %s",
            path_of(segment).text, offset, segment->summary.end_offset - 1,
            segment->log->bounds.has_peers
                ? "It will be repaired from another replica"
                : "The file is kept, and readers get an error there until they seek past it");
    segment->damage_reported = true;
}

void segment_found_damage(struct segment *segment, int64_t offset)
{
    struct log *log = segment->log;

    /* If the scrubber is checking this segment now, it may already have passed the damage. */
    if (!segment->damage_reported)
        scrub_restart(segment);
    report_damage(segment, offset);
    if (segment->sealed) {
        scrub_prioritize(segment);
    } else if (log->bounds.has_peers && !log_is_frozen(log)) {
        /* Only a sealed segment can be repaired, and readers are waiting, so it is sealed early. */
        if (segment == log_active(log))
            log_roll(log);
        checkpoint_request(log->shard_folder);
    }
}

void segment_set_damage(struct segment *segment, int64_t offset, int64_t position)
{
    struct log *log = segment->log;

    log->damaged_segments += (offset >= 0) - (segment->damaged_offset >= 0);
    segment->damaged_offset = offset;
    segment->damaged_position = position;
    if (offset < 0) {
        if (segment->damage_reported)
            logger_info("%s is repaired: every batch in it is sound", path_of(segment).text);
        segment->damage_reported = segment->has_no_good_copy = false;
        return;
    }
    report_damage(segment, offset);
    log->changed(log->owner);
}

static struct segment *first_damaged(const struct log *log)
{
    for (size_t i = 0; log->damaged_segments > 0 && i < log->segments.count; i++)
        if (log->segments.items[i]->damaged_offset >= 0)
            return log->segments.items[i];
    return NULL;
}

int64_t log_damaged_offset(const struct log *log)
{
    const struct segment *segment = first_damaged(log);

    return segment != NULL ? segment->damaged_offset : -1;
}

void log_note_no_good_copy(struct log *log)
{
    struct segment *first = first_damaged(log);

    log_check_owner(log);
    CHECK(first != NULL);
    if (!first->has_no_good_copy)
        logger_error(
            "%s cannot be repaired, as no other replica has a sound copy of offset %" PRId64
            ". The file is kept, and readers get an error there until they seek past it",
            path_of(first).text, first->damaged_offset);
    /* Repairs go in order of offset, so any later damage has to stay as well. */
    VECTOR_EACH(segment, &log->segments)
        (*segment)->has_no_good_copy = (*segment)->damage_reported;
}

bool log_is_incomplete(const struct log *log)
{
    return !log->shard_folder->failed && !log->is_inaccessible &&
           (log->incomplete || log->damaged_state.count > 0);
}

void log_accept_loss(struct log *log)
{
    log_check_owner(log);
    if (log->incomplete)
        checkpoint_note_change(log->shard_folder);
    log->incomplete = false;
}

/* False if compaction has rewritten the batch. */
static bool is_as_produced(const struct batch_header *batch)
{
    return batch->record_count == batch->last_offset_delta + 1 &&
           !(batch->attributes & BATCH_DELETE_HORIZON);
}

/*
 * The size of the leading batches that are certain to be what this segment held from its damage on.
 * It is 0 for a compacted segment, whose bytes no other replica need share.
 */
static size_t fitting_bytes(const struct segment *segment, struct slice batches)
{
    int64_t offset = segment->damaged_offset, size = 0;
    int64_t room =
        MIN(segment->summary.size_bytes - segment->damaged_position, (int64_t)batches.size);

    while (!summary_is_cleaned(&segment->summary) && room - size >= BATCH_HEADER_BYTES) {
        struct batch_header batch = batch_header_read(batches.data + size);

        if (!batch_header_is_plausible(&batch) || batch.size_bytes > room - size ||
            batch.base_offset != offset || !is_as_produced(&batch) ||
            batch.leader_epoch != epochs_at(&segment->log->epochs, offset) ||
            !batch_checksum_matches(slice_of(batches.data + size, batch.size_bytes)))
            break;
        size += batch.size_bytes;
        offset = batch_last_offset(&batch) + 1;
    }
    return size;
}

static void write_batches(struct job *job, struct loop *loop)
{
    struct repair_job *repair = CONTAINER_OF(job, struct repair_job, job);
    struct disk *disk = loop_io(loop)->disk;
    struct slice bytes = repair->request->batches;
    struct path path = segment_path(repair->log->path, repair->base_offset, "log");

    if (bytes.size == 0)
        return;

    int file = disk->open(disk, path.text, DISK_WRITE);

    if (!succeeded(file, "open", path.text, &repair->error))
        return;
    repair->succeeded =
        succeeded(disk->write(disk, file, bytes.data, (int64_t)bytes.size, repair->position),
                  "write", path.text, &repair->error) &&
        succeeded(disk->flush(disk, file), "flush", path.text, &repair->error);
    disk->close(disk, file);
}

static void conclude(const struct repair_job *repair, struct segment *segment)
{
    /* The damage stays on record, so the repair is tried again. */
    if (!repair->succeeded && is_shortage(repair->error.code)) {
        logger_warn_limited("%s; retrying", repair->error.text);
        return;
    }
    if (!repair->succeeded) {
        logger_warn("%s cannot be mended in place, so the partition needs a new copy: %s",
                    path_of(segment).text, repair->error.text);
        segment->log->incomplete = true;
        checkpoint_note_change(segment->log->shard_folder);
        return;
    }
    /*
     * The scrubber checks the segment again, since there may be more damage. The indexes need
     * another check too: one that was rebuilt meanwhile stops at the damage.
     */
    segment->log->damaged_segments--;
    segment->damaged_offset = -1;
    segment->indexes_checked = segment->has_no_good_copy = false;
    scrub_prioritize(segment);
}

static void on_written(struct job *job)
{
    struct repair_job *repair = CONTAINER_OF(job, struct repair_job, job);
    struct log *log = repair->log;
    struct segment *segment = log->removal == NULL ? log_find_segment(log, repair->offset) : NULL;

    log->shard_folder->storage->in_flight--;
    if (segment != NULL && segment->damaged_offset == repair->offset)
        conclude(repair, segment);
    repair->request->done(repair->request);
    log_release(log);
    free(repair);
}

void segment_repair(struct log *log, struct segment_repair *request)
{
    const struct segment *segment = first_damaged(log);
    struct repair_job *repair = NEW(struct repair_job);

    log_check_owner(log);
    CHECK(segment != NULL && segment->sealed);
    *repair = (struct repair_job){.job = {.work = write_batches, .done = on_written},
                                  .log = log,
                                  .request = request,
                                  .base_offset = segment->summary.base_offset,
                                  .position = segment->damaged_position,
                                  .offset = segment->damaged_offset};
    request->batches.size = fitting_bytes(segment, request->batches);
    /* This is the reason that is logged if no batch fits, when the helper writes nothing. */
    error_describe(&repair->error, 0, "compaction or deletion has made the replicas' files differ");
    log->holds++;
    /*
     * This helper also renames compacted segments, so the file cannot be replaced under the write.
     */
    storage_start_job(log->shard_folder->storage, HELPER_READS, &repair->job);
}
