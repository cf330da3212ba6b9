/*
 * Keeps a durable copy of a shared store in one of this broker's log folders, from which
 * startup/restore.c can rebuild the store.
 *
 * The control thread packs the catalog's changes, and another thread writes them, one frame at a
 * time. Only the answers to clients' changes wait for that thread, and only up to a timeout. Once
 * the changes outweigh the last snapshot, they are dropped in favour of a new one. That bounds the
 * file and the memory that a hung disk can tie up, and keeps the cost in proportion to the changes.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/storage/metadata_file.h"

enum {
    /* Fewer changes than this are never worth a new snapshot. */
    MIN_CHANGES_BYTES = 256 * KIB,
    /* After one write has taken this long, answers to clients stop waiting for the copy. */
    WRITE_TIMEOUT_MS = 5000,
    /* A retry packs a whole snapshot, so a large cluster waits longer. */
    RETRY_MS = 1000,
    RETRY_BYTES_PER_MS = 4 * KIB,
};

/* Runs on the copy's own thread. */
static void write_frame(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, copy.job);
    struct metadata_copy *copy = &control->copy;

    copy->succeeded =
        metadata_file_write(loop_io(loop)->disk, &control->broker->options.folders[copy->folder],
                            &copy->file_end, packed(&copy->frame), &copy->error);
}

static void pack_snapshot(struct metadata_copy *copy, const struct catalog *catalog)
{
    CATALOG_EACH(entry, catalog, "")
        if (key_is_copied(entry->stored.key))
            copy_pack_entry(&copy->frame, &entry->stored);
    copy_pack_revision(&copy->frame, catalog->revision);
    copy->snapshot_bytes = copy->frame.count;
    copy->changes_bytes = 0;
    copy->file_end = 0;
    copy->wants_snapshot = false;
}

static void start_write(struct control *control)
{
    struct metadata_copy *copy = &control->copy;

    if (copy->busy || timer_is_running(&copy->retry) ||
        (!copy->wants_snapshot && copy->pending.count == 0))
        return;
    if (copy->wants_snapshot) {
        pack_snapshot(copy, &control->catalog);
    } else {
        copy->frame = copy->pending;
        copy->pending = (byte_vector){0};
    }
    copy->busy = true;
    copy->writing_count = copy->taken_count;
    timer_start(control->loop, &copy->write_timeout, WRITE_TIMEOUT_MS);
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_COPY], &copy->job);
}

static void request_snapshot(struct metadata_copy *copy)
{
    copy->wants_snapshot = true;
    VECTOR_FREE(&copy->pending);
}

static void note_failure(struct metadata_copy *copy, const char *cause)
{
    if (!copy->is_failing)
        logger_warn("this broker's copy of the metadata is falling behind etcd: %s", cause);
    copy->is_failing = true;
}

static void on_written(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, copy.job);
    struct metadata_copy *copy = &control->copy;

    copy->busy = false;
    timer_stop(control->loop, &copy->write_timeout);
    VECTOR_FREE(&copy->frame);
    if (copy->succeeded) {
        if (copy->is_failing)
            logger_info("this broker's copy of the metadata is being written again");
        copy->is_failing = false;
        copy->durable_count = copy->writing_count;
    } else {
        note_failure(copy, copy->error.text);
        request_snapshot(copy);
        /* The disk may be at fault, so the next attempt uses the next log folder. */
        copy->folder = (copy->folder + 1) % control->broker->options.config->log_dir_count;
        timer_start(control->loop, &copy->retry,
                    MAX(RETRY_MS, (int64_t)copy->snapshot_bytes / RETRY_BYTES_PER_MS));
    }
    start_write(control);
    control_wake(control);
}

static void on_write_timeout(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, copy.write_timeout);

    note_failure(&control->copy, "its disk does not answer");
    control_wake(control);
}

static void on_retry(struct timer *timer)
{
    start_write(CONTAINER_OF(timer, struct control, copy.retry));
}

void metadata_copy_start(struct control *control)
{
    control->copy = (struct metadata_copy){
        .job = {.work = write_frame, .done = on_written},
        .write_timeout.fire = on_write_timeout,
        .retry.fire = on_retry,
        .wants_snapshot = control->store->is_shared,
        .taken_count = control->store->is_shared,
    };
    /* The loop has yet to run, so a timer starts the first write. */
    timer_start(control->loop, &control->copy.retry, 0);
}

void metadata_copy_take_changes(struct control *control)
{
    struct metadata_copy *copy = &control->copy;
    size_t before = copy->pending.count;
    bool has_changes = false;

    if (!control->store->is_shared)
        return;
    VECTOR_EACH(entry, &control->catalog.changed) {
        if (!key_is_copied((*entry)->stored.key))
            continue;
        has_changes = true;
        if (!copy->wants_snapshot)
            copy_pack_entry(&copy->pending, &(*entry)->stored);
    }
    if (!has_changes)
        return;
    copy->taken_count++;
    copy_pack_revision(&copy->pending, control->catalog.revision);
    copy->changes_bytes += copy->pending.count - before;
    if (copy->wants_snapshot ||
        copy->changes_bytes > MAX(copy->snapshot_bytes, (size_t)MIN_CHANGES_BYTES))
        request_snapshot(copy);
    start_write(control);
}

bool metadata_copy_has_caught_up(const struct control *control, int64_t *ticket)
{
    const struct metadata_copy *copy = &control->copy;

    if (*ticket == 0)
        *ticket = copy->taken_count;
    return copy->durable_count >= *ticket || copy->is_failing;
}

void metadata_copy_free(struct control *control)
{
    VECTOR_FREE(&control->copy.pending);
    VECTOR_FREE(&control->copy.frame);
}
