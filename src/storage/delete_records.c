/* Raises a log's start offset on request. The next checkpoint makes it durable. */
#include "internal.h"
#include "write_path.h"

enum { PATIENCE_MS = 30 * 1000, STALLED_PATIENCE_MS = 3000 };

static void raise_start(struct log *log, int64_t offset)
{
    const struct summary *active = &log_active(log)->summary;

    log->start_offset = offset;
    log->start_lap = journal_lap(log->volume);
    if (active->end_offset == offset && active->size_bytes > 0)
        log_roll(log);
    /* Without waiting for the checkpoint, which may need the room. */
    retention_apply(log);
}

void log_raise_start(struct log *log, int64_t offset)
{
    CHECK(offset <= log->durable_offset);
    if (offset <= log->start_offset || log_is_frozen(log))
        return;
    raise_start(log, offset);
    checkpoint_note_change(log->volume);
}

void log_delete_below(struct log *log, struct log_delete_records *cut)
{
    struct volume *volume = log->volume;

    CHECK(cut->offset <= log->durable_offset || log_is_offline(log));
    if (cut->offset > log->start_offset && !log_is_frozen(log))
        raise_start(log, cut->offset);
    if (log->start_lap == journal_lap(volume))
        checkpoint_request(volume);
    cut->log = log;
    cut->lap = log->start_lap;
    cut->began_ms = loop_now_ms(volume->storage->loop);
    TAILQ_INSERT_TAIL(&volume->delete_records, cut, link);
    delete_records_check(volume);
}

bool log_start_is_durable(const struct log *log)
{
    return lap_is_retired(log->volume, log->start_lap);
}

void delete_records_check(struct volume *volume)
{
    if (!TAILQ_EMPTY(&volume->delete_records))
        loop_defer(volume->storage->loop, &volume->answer_delete_records);
}

static bool is_out_of_time(const struct volume *volume, const struct log_delete_records *cut)
{
    int64_t waited_ms = loop_now_ms(volume->storage->loop) - cut->began_ms;

    return waited_ms > (cut->timeout_ms ?: PATIENCE_MS) ||
           (volume->stalled &&
            (waited_ms > STALLED_PATIENCE_MS || volume->storage->stopped != NULL));
}

void delete_records_answer(struct task *task)
{
    struct volume *volume = CONTAINER_OF(task, struct volume, answer_delete_records);

    for (struct log_delete_records *cut = TAILQ_FIRST(&volume->delete_records), *next; cut != NULL;
         cut = next) {
        bool lost = cut->log == NULL || log_is_offline(cut->log);
        bool stored = !lost && lap_is_retired(volume, cut->lap);

        next = TAILQ_NEXT(cut, link);
        if (lost || stored || is_out_of_time(volume, cut)) {
            TAILQ_REMOVE(&volume->delete_records, cut, link);
            cut->done(cut, stored);
        }
    }
}

void delete_records_forget(struct log *log)
{
    struct log_delete_records *cut;

    TAILQ_FOREACH(cut, &log->volume->delete_records, link)
        if (cut->log == log)
            cut->log = NULL;
    delete_records_check(log->volume);
}
