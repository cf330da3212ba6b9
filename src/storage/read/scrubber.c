/*
 * The scrubber reads sealed segments back, at a limited rate, so that damage is found while other
 * replicas still have good copies. Every segment is checked soon after a start, then at intervals,
 * and at once if a read finds damage in it. The shard chooses what to check, and the cleaner's
 * helper checks it, one slice at a time.
 */
#include "storage/files.h"
#include "storage/read_path.h"
#include "storage/verifier.h"

enum {
    SLICE_BYTES = MIB,
    FIRST_DELAY_MS = 2000, /* start-up has better uses for the disk */
    RETRY_MS = 1000,
};

struct scrubber {
    struct storage *storage;
    TAILQ_HEAD(, segment) queue; /* every sealed segment, the most urgent first */
    struct segment *segment;     /* the one being checked, or NULL */
    int64_t position;            /* how far that check has come */
    int64_t offset;
    bool busy; /* a slice is with the helper */
    struct timer timer;
};

/* The helper's job: to check the next SLICE_BYTES of a segment. */
struct scrub_job {
    struct job job;
    struct log *log;
    struct summary summary;
    epoch_vector epochs;
    int64_t position;
    int64_t offset;
    bool is_suspect;
    enum { SLICE_SOUND, SLICE_DAMAGED, SLICE_UNREAD } verdict;
};

static struct storage *storage_of(const struct segment *segment)
{
    return segment->log->shard_folder->storage;
}

static void wake_in(struct storage *storage, int64_t delay_ms)
{
    if (storage->stopped == NULL && !storage->scrubber->busy)
        timer_start(storage->loop, &storage->scrubber->timer, MAX(delay_ms, 0));
}

/* Only the head of the queue is timed, so a segment that is due sooner still waits for its turn. */
static void enqueue(struct segment *segment, int64_t delay_ms, bool at_front)
{
    struct storage *storage = storage_of(segment);
    struct scrubber *scrubber = storage->scrubber;

    segment->scrub_due_ms = loop_now_ms(storage->loop) + MIN(delay_ms, INT64_MAX / 4);
    if (at_front)
        TAILQ_INSERT_HEAD(&scrubber->queue, segment, scrub_link);
    else
        TAILQ_INSERT_TAIL(&scrubber->queue, segment, scrub_link);
    if (scrubber->segment == NULL && segment == TAILQ_FIRST(&scrubber->queue))
        wake_in(storage, delay_ms);
}

void scrub_add(struct segment *segment, bool is_old)
{
    struct storage *storage = storage_of(segment);

    if (segment->damage_reported)
        enqueue(segment, 0, true);
    else
        enqueue(segment, is_old ? FIRST_DELAY_MS : storage->options.scrub_interval_ms, is_old);
}

void scrub_restart(struct segment *segment)
{
    struct scrubber *scrubber = storage_of(segment)->scrubber;

    if (scrubber->segment == segment)
        scrubber->segment = NULL;
}

void scrub_remove(struct segment *segment)
{
    TAILQ_REMOVE(&storage_of(segment)->scrubber->queue, segment, scrub_link);
    scrub_restart(segment);
}

void scrub_prioritize(struct segment *segment)
{
    struct scrubber *scrubber = storage_of(segment)->scrubber;

    /* The damage has been located already, and waits for its repair. */
    if (segment->damaged_offset >= 0)
        return;
    if (scrubber->segment != NULL && !scrubber->segment->damage_reported)
        scrubber->segment = NULL; /* that one can start again later */
    TAILQ_REMOVE(&scrubber->queue, segment, scrub_link);
    enqueue(segment, 0, true);
}

/* It reads with direct I/O, since the page cache may hold a good copy of a bad block. */
static void check_slice(struct job *job, struct loop *loop)
{
    struct scrub_job *slice = CONTAINER_OF(job, struct scrub_job, job);
    struct disk *disk = loop_io(loop)->disk;
    int64_t size = slice->summary.size_bytes, end = MIN(slice->position + SLICE_BYTES, size);
    /*
     * The page cache may also hold a bad copy of a good block, and readers would then keep finding
     * damage that the disk does not have. So a suspect segment is dropped from the page cache.
     */
    int flags = DISK_DIRECT | (slice->is_suspect && slice->position == 0 ? DISK_EVICT : 0);
    int file = disk->open(
        disk, segment_path(slice->log->path, slice->summary.base_offset, "log").text, flags);
    struct verifier verifier = {.disk = disk,
                                .log_path = slice->log->path,
                                .summary = &slice->summary,
                                .epochs = &slice->epochs};
    struct window window = {.disk = disk,
                            .file = file,
                            .size_bytes = size,
                            .file_bytes = size,
                            .memory = NULL,
                            .read_ahead_bytes = SLICE_BYTES / 4};
    struct batch_header batch;

    slice->verdict = SLICE_UNREAD;
    if (file < 0)
        return;
    while (slice->position < end &&
           verifier_check_batch(
               &verifier, &window,
               (struct batch_place){.position = slice->position, .offset = slice->offset},
               &batch)) {
        slice->position += batch.size_bytes;
        slice->offset = batch_last_offset(&batch) + 1;
    }
    if (slice->position >= end)
        slice->verdict = SLICE_SOUND;
    else if (window_has_met_damage(&window))
        slice->verdict = SLICE_DAMAGED;
    verifier_free(&verifier);
    window_free(&window);
    disk->close(disk, file);
}

static void finish_segment(struct segment *segment, const struct scrub_job *slice)
{
    struct storage *storage = storage_of(segment);

    scrub_remove(segment);
    enqueue(segment, storage->options.scrub_interval_ms, false);
    if (slice->verdict != SLICE_UNREAD)
        segment_set_damage(segment, slice->verdict == SLICE_DAMAGED ? slice->offset : -1,
                           slice->position);
}

static void on_checked(struct job *job)
{
    struct scrub_job *slice = CONTAINER_OF(job, struct scrub_job, job);
    struct storage *storage = slice->log->shard_folder->storage;
    struct scrubber *scrubber = storage->scrubber;
    struct segment *segment = slice->log->removal == NULL ? scrubber->segment : NULL;
    int64_t rate = storage->options.scrub_bytes_per_second;
    /* Readers may be waiting for a suspect segment's repair, so its check is not rate-limited. */
    int64_t pause_ms = slice->is_suspect ? 0 : (slice->position - scrubber->position) * 1000 / rate;

    scrubber->position = slice->position;
    scrubber->offset = slice->offset;
    if (segment != NULL &&
        (slice->verdict != SLICE_SOUND || slice->position >= slice->summary.size_bytes))
        finish_segment(segment, slice);
    scrubber->busy = false;
    storage->in_flight--;
    wake_in(storage, MAX(pause_ms, 1));
    log_release(slice->log);
    VECTOR_FREE(&slice->epochs);
    free(slice);
}

static void start_slice(struct storage *storage)
{
    struct scrubber *scrubber = storage->scrubber;
    struct log *log = scrubber->segment->log;
    const struct summary *summary = &scrubber->segment->summary;
    struct scrub_job *slice = NEW(struct scrub_job);

    *slice = (struct scrub_job){
        .job = {.work = check_slice, .done = on_checked},
        .log = log,
        .summary = *summary,
        .epochs = epochs_copy(&log->epochs, summary->base_offset, summary->end_offset),
        .position = scrubber->position,
        .offset = scrubber->offset,
        .is_suspect = scrubber->segment->damage_reported,
    };
    scrubber->busy = true;
    log->holds++;
    storage_start_job(storage, HELPER_CLEANING, &slice->job);
}

static void wake(struct timer *timer)
{
    struct storage *storage = CONTAINER_OF(timer, struct scrubber, timer)->storage;
    struct scrubber *scrubber = storage->scrubber;
    struct segment *segment = scrubber->segment ?: TAILQ_FIRST(&scrubber->queue);

    if (segment == NULL)
        return;
    /* With scrubbing turned off, a repair still needs to know where the damage starts. */
    if (storage->options.scrub_bytes_per_second == 0 &&
        !(segment->damage_reported && segment->log->bounds.has_peers))
        return;
    if (segment->scrub_due_ms > loop_now_ms(storage->loop)) {
        wake_in(storage, segment->scrub_due_ms - loop_now_ms(storage->loop));
    } else if (log_is_offline(segment->log)) {
        finish_segment(segment, &(struct scrub_job){.verdict = SLICE_UNREAD});
        wake_in(storage, 1);
    } else if (log_is_truncating(segment->log) || segment->log->swapping ||
               segment->log->removal != NULL) {
        wake_in(storage, RETRY_MS);
    } else {
        if (scrubber->segment == NULL) {
            scrubber->position = 0;
            scrubber->offset = segment->summary.base_offset;
        }
        scrubber->segment = segment;
        start_slice(storage);
    }
}

struct scrubber *scrubber_create(struct storage *storage)
{
    struct scrubber *scrubber = NEW(struct scrubber);

    scrubber->storage = storage;
    scrubber->timer.fire = wake;
    TAILQ_INIT(&scrubber->queue);
    return scrubber;
}

void scrubber_stop(struct scrubber *scrubber)
{
    timer_stop(scrubber->storage->loop, &scrubber->timer);
}

void scrubber_destroy(struct scrubber *scrubber)
{
    CHECK(TAILQ_EMPTY(&scrubber->queue) && !scrubber->busy);
    free(scrubber);
}
