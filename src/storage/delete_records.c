/*
 * Raises a log's start offset, on the owning shard. The new start applies to readers at once. It is
 * durable when the lap in which it moved is retired, or when retention has removed every file below
 * it.
 */
#include "internal.h"
#include "write_path.h"

enum { DEFAULT_TIMEOUT_MS = 30 * 1000, STALLED_TIMEOUT_MS = 3000 };

static void raise_start(struct log *log, int64_t offset)
{
    const struct summary *active = &log_active(log)->summary;

    log->start_offset = offset;
    log_check_offsets(log);
    log->start_lap = journal_lap(log->shard_folder);
    /* Every record is deleted, but the active segment cannot be removed until it has rolled. */
    if (active->end_offset == offset && active->size_bytes > 0)
        log_roll(log);
    /* The files go without waiting for the checkpoint, which may need the space that they free. */
    retention_apply(log);
}

void log_raise_start(struct log *log, int64_t offset)
{
    log_check_owner(log);
    CHECK(offset <= log->durable_offset);
    if (offset <= log->start_offset || log_is_frozen(log))
        return;
    raise_start(log, offset);
    checkpoint_note_change(log->shard_folder);
}

void log_delete_below(struct log *log, struct log_delete_records *request)
{
    struct shard_folder *shard_folder = log->shard_folder;

    log_check_owner(log);
    CHECK(request->offset <= log->durable_offset || log_is_offline(log));
    if (request->offset > log->start_offset && !log_is_frozen(log))
        raise_start(log, request->offset);
    if (log->start_lap == journal_lap(shard_folder))
        checkpoint_request(shard_folder);
    request->log = log;
    request->lap = log->start_lap;
    request->began_ms = loop_now_ms(shard_folder->storage->loop);
    TAILQ_INSERT_TAIL(&shard_folder->delete_records, request, link);
    delete_records_check(shard_folder);
}

bool log_start_is_durable(const struct log *log)
{
    return lap_is_retired(log->shard_folder, log->start_lap);
}

void delete_records_check(struct shard_folder *shard_folder)
{
    if (!TAILQ_EMPTY(&shard_folder->delete_records))
        loop_defer(shard_folder->storage->loop, &shard_folder->answer_delete_records);
}

static bool is_out_of_time(const struct shard_folder *shard_folder,
                           const struct log_delete_records *request)
{
    int64_t waited_ms = loop_now_ms(shard_folder->storage->loop) - request->began_ms;

    /* A stalled folder may never checkpoint, so its requests fail sooner, or at once at a stop. */
    return waited_ms > (request->timeout_ms ?: DEFAULT_TIMEOUT_MS) ||
           (shard_folder->stalled &&
            (waited_ms > STALLED_TIMEOUT_MS || shard_folder->storage->stopped != NULL));
}

void delete_records_answer(struct task *task)
{
    struct shard_folder *shard_folder =
        CONTAINER_OF(task, struct shard_folder, answer_delete_records);

    for (struct log_delete_records *request = TAILQ_FIRST(&shard_folder->delete_records), *next;
         request != NULL; request = next) {
        bool lost = request->log == NULL || log_is_offline(request->log);
        bool stored = !lost && lap_is_retired(shard_folder, request->lap);

        next = TAILQ_NEXT(request, link);
        if (lost || stored || is_out_of_time(shard_folder, request)) {
            TAILQ_REMOVE(&shard_folder->delete_records, request, link);
            request->done(request, stored);
        }
    }
}

void delete_records_forget(struct log *log)
{
    struct log_delete_records *request;

    TAILQ_FOREACH(request, &log->shard_folder->delete_records, link)
        if (request->log == log)
            request->log = NULL;
    delete_records_check(log->shard_folder);
}
